//! What the agent and its watchdog decide, as pure functions of plain data.
//!
//! ```text
//! agent      Record ▶        ▶ Mark, Freeze ▶ Count ▶ (the cuts) ▶ Count ▶ Thaw, Mark ▶ Close
//! watchdog         Acknowledge ──── thaws what is marked, if the agent dies or is late ────▶ Close
//! ```
//!
//! The two share nothing but the [`Record`]. Either may die between any two effects.

pub mod agent;
pub mod watchdog;

mod attempt;
mod fault;
mod messages;
mod record;
#[cfg(test)]
mod tests;

pub(crate) use fault::fault_of;
pub use record::{Guard, Mark, Record};
