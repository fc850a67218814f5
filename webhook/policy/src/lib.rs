//! Volwarden's admission rules and mutations, as pure functions.
