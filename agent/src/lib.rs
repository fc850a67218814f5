//! The node agent: it stills a node's disks for a group snapshot, and witnesses that they stayed still.
//!
//! Read [`protocol`] first, which decides everything. `run` and `watchdog` carry its
//! decisions out, in two containers, and `host` is all that either does to the node.

pub mod protocol;

mod error;
mod host;
mod process;
mod run;
mod settings;
mod watchdog;

pub use process::main;
