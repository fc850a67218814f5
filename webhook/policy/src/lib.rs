//! Volwarden's admission rules and mutations. Pure: no I/O, no clock and no async.
//!
//! ```text
//! AdmissionReview ──▶ Review ──▶ Policy::mutate   ──▶ edits
//!                        └─────▶ Policy::validate ──▶ findings
//!                                   ▲
//!                     Cluster: watch caches, or the files given to `check`
//! ```
//!
//! A rule judges only what a request changes, so an object that is already invalid can still be
//! deleted. Each kind has a file under `kinds`.

mod bounded;
mod caller;
mod cluster;
mod edit;
mod identity;
mod kinds;
mod policy;
mod review;
mod rule;
mod snapshots;

pub use cluster::{Cluster, Source};
pub use edit::Edit;
pub use kinds::Jobs;
pub use policy::{Finding, Policy, Verdict};
pub use review::{Review, ReviewError, in_plain_words};
pub use rule::Rule;
