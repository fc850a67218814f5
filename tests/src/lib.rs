//! Runs all of Volwarden on one machine, for the demo, the tests and the benchmarks.

mod error;
pub mod fixtures;
pub mod stand_ins;
pub mod vcenter;
mod wait;

pub use error::{AtPath, Error, Result};
pub use wait::{eventually, eventually_within};
