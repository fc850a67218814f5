//! Keeps Kubernetes and vSphere Cloud Native Storage in agreement.
//!
//! Each job reads the world into plain data, asks a pure function for the next step, and runs that
//! step without deciding anything. There is no recovery path: after a crash the same function sees
//! the same world.
//!
//! This library exists for the binary and its tests. It is not an API.

pub mod context;
pub mod disk_users;
pub mod events;
pub mod groups;
pub mod leader;
pub mod leave;
pub mod locks;
pub mod ownership;
pub mod protection;
pub mod queue;
pub mod sync;
pub mod vcenters;
