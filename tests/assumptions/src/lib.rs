//! Checks Volwarden's assumptions on a vCenter, through the product's own client.
//!
//! That client can neither make nor destroy a VM or a disk, so a second session does both. It destroys only what it
//! has first written into its record.
//!
//! This library exists for the binary and its tests. It is not an API.

mod check;
mod checks;
mod cleanup;
mod lab;
mod page;
mod record;
mod report;
mod run;
mod scaffold;
mod site;
mod terminal;

pub use checks::{TOPICS, UNCHECKED};
pub use page::page;
pub use run::{Arguments, run};
