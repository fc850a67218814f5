//! The kubectl plugin for Volwarden.
