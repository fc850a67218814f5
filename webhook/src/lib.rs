//! Volwarden's admission webhook.
