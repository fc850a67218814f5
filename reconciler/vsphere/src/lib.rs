//! A small client of vCenter and its Cloud Native Storage (CNS), which knows nothing of Kubernetes.
//!
//! It keeps three promises:
//!
//! - **It cannot delete a disk.** No method takes `deleteDisk` or a `fileOperation`, and none sends a raw request.
//! - **Unknown is not absent.** `None` or an empty list means that vCenter said so. A partial, unreadable or
//!   unauthenticated answer is an [`Error`].
//! - **A write is never resent blindly.** Its [`Error`] says whether it was not sent, was refused, or may have happened.

mod client;
mod cns;
mod connection;
mod datastore_states;
mod datastores;
mod disks;
mod error;
mod fault;
#[cfg(feature = "fuzzing")]
#[doc(hidden)]
pub mod fuzzing;
mod hosts;
mod ids;
mod inventory;
mod options;
mod policies;
mod properties;
mod reads;
mod session;
mod soap;
mod suspension;
mod tasks;
mod thumbprint;
mod tls;
mod updates;
mod vm;

pub use client::Client;
pub use cns::{
    Attachment, Backing, ClusterFlavor, ContainerCluster, Entity, EntityKind, EntityRef,
    PendingUnregister, Registered, Registration, Snapshot, Volume, VolumeKind,
};
pub use connection::Health;
pub use datastore_states::{DatastoreState, HostMount, Space};
pub use disks::{Fcd, FcdDetails};
pub use error::{Error, NotSent, Result, SetupError, Unknown};
pub use fault::{Fault, FaultKind};
pub use ids::{DatastorePath, DiskUuid, MoRef, ParseError, SnapshotId, VolumeId};
pub use options::{Address, Credentials, Endpoint, Gate, Observer, Options, Outcome, Refusals};
pub use reads::Reads;
pub use session::{About, ApiVersion, UnregisterSupport};
pub use tasks::RunningTask;
pub use thumbprint::Thumbprint;
pub use tls::Trust;
pub use vm::{Controller, ControllerKind, Disk, NewDisk, PowerState, Vm, VmSnapshot};

/// For `cargo conformance`, which makes and destroys its scratch objects in a session of its own. None of it sends.
#[doc(hidden)]
pub mod wire {
    pub use crate::soap::{Element, Fragment, Xml};
    pub use crate::tls::client_config;
}
