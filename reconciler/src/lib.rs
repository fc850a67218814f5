//! Keeps Kubernetes and vSphere Cloud Native Storage in agreement.
//!
//! Each of the [`jobs`] observes the world into plain data, and a pure function plans effects from
//! it. The [`runner`] performs them and decides nothing. There is no recovery path: after a crash the
//! same function sees the same world. What all jobs must know of a volume is in [`volume`].
//!
//! This library exists for the binary and its tests. It is not an API.

pub mod cluster;
pub mod context;
mod gauges;
pub mod jobs;
pub mod leader;
pub mod leave;
mod names;
mod process;
pub mod runner;
pub mod vcenters;
pub mod volume;

pub use process::main;
