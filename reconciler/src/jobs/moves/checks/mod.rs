//! Why a move is refused before any call. Pure.

pub mod target;
#[cfg(test)]
mod tests;
pub mod volume;
