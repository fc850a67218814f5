//! `kubectl volwarden move` and `evacuate`. Both ask for a batch of VolumeMoves, and follow it.

mod batch;
pub(crate) mod claims;
pub(crate) mod evacuate;
mod meter;
mod options;
mod outcome;
mod session;
#[cfg(test)]
mod tests;
