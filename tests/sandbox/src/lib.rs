//! Runs all of Volwarden on one machine, for the demo, the tests and the benchmarks.
//!
//! A [`Sandbox`] is a real Kubernetes control plane, a simulated vCenter and stand-ins for the controllers around
//! Volwarden, which arrives by Helm. End-to-end tests are grouped into a [`Suite`] for each sandbox that they need.

mod access;
mod account;
mod audit;
mod command;
mod component;
mod control_plane;
pub mod demo;
mod disks;
mod error;
pub mod fixtures;
mod host;
mod kubelet;
mod namespace;
mod neighbours;
mod node;
mod options;
pub mod proxy;
mod release;
mod sandbox;
mod sidecars;
mod simulator;
pub mod stand_ins;
mod suite;
pub mod tenant;
pub mod torture;
pub mod vcenter;
mod wait;
mod writer;

pub use account::Account;
pub use command::{Invocation, Output};
pub use component::Component;
pub use disks::{Disk, check_loop_disks};
pub use error::{AtPath, Error, Result};
pub use host::{ONE_TICK, Programs, Usage, install_packages, install_tools};
pub use kubelet::Replica;
pub use namespace::Namespace;
pub use neighbours::{Called, Neighbour};
pub use node::Node;
pub use options::{Disks, Options};
pub use proxy::Moment;
pub use release::{RELEASE, RELEASE_NAMESPACE};
pub use sandbox::{Sandbox, USERS};
pub use simulator::{Endpoint, Simulator, driver_config};
pub use stand_ins::StandIn;
pub use suite::{Suite, run_suites};
pub use wait::{PATIENCE, eventually, eventually_within};
pub use writer::{Sequence, Writer};
