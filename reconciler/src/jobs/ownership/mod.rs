//! VM-owned volumes: a claim's disk leaves CNS to join its VM, and returns under the same id.
//!
//! The unit of work is one VM. The state machine is in `plan/transitions.rs`.

mod attempts;

mod cause;
mod copied_markers;
mod job;
mod metrics;
mod observe;
mod plan;
mod probe;
mod probe_results;
mod rival;
mod run;
mod sources;
mod work;
mod world;

pub use self::attempts::{Attempt, Attempts, Memory};
pub use self::sources::{Ownership, Settings};
pub use self::{plan::Note, run::run, work::Work, world::Subject};
