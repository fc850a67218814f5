//! FullSync: makes CNS match the cluster's PVs, claims and pods, and shows what is left over.
//!
//! ```text
//! events (run) ───────┐
//!                     ├─▶ one queue per vCenter (site) ─▶ job: observe ─▶ world ─▶ plan
//! full passes (pass) ─┘
//! ```
//!
//! A key in the queue says only which volume to look at. What to do comes from the state at that
//! moment, so an event and a pass cannot race. Only [`record_deletions`] runs on standbys too.

mod cluster;
mod departure;
mod diff;
mod in_tree;
mod job;
mod listing;
mod metrics;
mod names;
mod observe;
mod orphan;
mod pass;
mod plan;
mod problem;
mod recall;
mod repair;
mod run;
#[cfg(test)]
mod samples;
mod settings;
mod site;
mod sources;
mod status;
mod sweep;
mod views;
mod world;

pub use self::cluster::Target;
pub use self::departure::record_deletions;
pub use self::plan::Note;
pub use self::problem::Problem;
pub use self::repair::Occasion;
pub use self::run::run;
pub use self::settings::{OrphanPolicy, Settings};
pub use self::sources::Volumes;
pub use self::world::{Findings, Key, Memory, Ticket, Turn, World};
