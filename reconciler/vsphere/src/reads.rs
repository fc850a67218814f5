//! The client's reads alone. Code that is given only these cannot write, and can be run against a model.

use std::collections::BTreeSet;

use futures::future::BoxFuture;

use crate::client::Client;
use crate::cns::{PendingUnregister, Snapshot, Volume};
use crate::disks::{Fcd, FcdDetails};
use crate::error::Result;
use crate::ids::{DatastorePath, DiskUuid, MoRef, VolumeId};
use crate::session::{About, UnregisterSupport};
use crate::tasks::RunningTask;
use crate::vm::Vm;

macro_rules! reads {
    ($($name:ident($($argument:ident: $kind:ty),*) -> $answer:ty;)*) => {
        /// Each method is described at its namesake on [`Client`].
        #[allow(clippy::elidable_lifetime_names, reason = "only some have no argument")]
        pub trait Reads: std::fmt::Debug + Send + Sync {
            $(fn $name<'a>(&'a self, $($argument: &'a $kind),*) -> BoxFuture<'a, Result<$answer>>;)*
        }

        #[allow(clippy::elidable_lifetime_names, reason = "only some have no argument")]
        impl Reads for Client {
            $(fn $name<'a>(&'a self, $($argument: &'a $kind),*) -> BoxFuture<'a, Result<$answer>> {
                Box::pin(Client::$name(self, $($argument),*))
            })*
        }
    };
}

reads! {
    about() -> About;
    unregister_support() -> UnregisterSupport;
    pending_unregisters() -> Vec<PendingUnregister>;
    unwatched_cns_tasks() -> Vec<RunningTask>;
    volume(id: VolumeId) -> Option<Volume>;
    volumes(ids: [VolumeId]) -> Vec<Volume>;
    snapshots(volume: VolumeId) -> Option<Vec<Snapshot>>;
    fcd(id: VolumeId, datastore_url: str) -> Option<Fcd>;
    fcd_details(id: VolumeId, datastore_url: str) -> Option<FcdDetails>;
    fcd_snapshots(id: VolumeId, datastore_url: str) -> Vec<Snapshot>;
    datastore_urls() -> BTreeSet<String>;
    disk_files(folder: DatastorePath) -> Vec<DatastorePath>;
    disk_uuid(file: DatastorePath) -> Option<DiskUuid>;
    disk_parent(file: DatastorePath) -> Option<DatastorePath>;
    find_vm(instance_uuid: str) -> Option<MoRef>;
    vm(vm: MoRef) -> Option<Vm>;
    vms(vms: [MoRef]) -> Vec<Result<Option<Vm>>>;
    vm_name(vm: MoRef) -> Option<String>;
    vms_on_datastore(datastore: str) -> Vec<MoRef>;
}
