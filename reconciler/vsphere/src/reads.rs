//! The client's reads alone. Code that is given only these cannot write, and can be run against a model.

use std::collections::BTreeSet;

use futures::future::BoxFuture;

use crate::client::Client;
use crate::cns::{PendingUnregister, Snapshot, Volume};
use crate::datastore_states::DatastoreState;
use crate::disks::{Fcd, FcdDetails};
use crate::error::Result;
use crate::ids::{DatastorePath, DiskUuid, MoRef, VolumeId};
use crate::session::{About, UnregisterSupport};
use crate::tasks::RunningTask;
use crate::vm::Vm;

type Vms = Vec<Result<Option<Vm>>>;

macro_rules! reads {
    ($($name:ident($($argument:ident: $kind:ty),*) -> $answer:ty;)*) => {
        /// Each method is described at its namesake on [`Client`].
        #[allow(clippy::elidable_lifetime_names, reason = "only some have no argument")]
        pub trait Reads: std::fmt::Debug + Send + Sync {
            $(fn $name<'a>(&'a self, $($argument: &'a $kind),*) -> BoxFuture<'a, Result<$answer>>;)*

            /// Sharing changes no answer, so a model need not have it.
            fn vms_sharing<'a>(&'a self, _datastore: &'a str, vms: &'a [MoRef]) -> BoxFuture<'a, Result<Vms>> {
                self.vms(vms)
            }
        }

        #[allow(clippy::elidable_lifetime_names, reason = "only some have no argument")]
        impl Reads for Client {
            $(fn $name<'a>(&'a self, $($argument: &'a $kind),*) -> BoxFuture<'a, Result<$answer>> {
                Box::pin(Client::$name(self, $($argument),*))
            })*

            fn vms_sharing<'a>(&'a self, datastore: &'a str, vms: &'a [MoRef]) -> BoxFuture<'a, Result<Vms>> {
                Box::pin(Client::vms_sharing(self, datastore, vms))
            }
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
    vms(vms: [MoRef]) -> Vms;
    vm_name(vm: MoRef) -> Option<String>;
    vms_on_datastore(datastore: str) -> Vec<MoRef>;
    fcd_ids(datastore_url: str) -> Vec<VolumeId>;
    fcd_holders(id: VolumeId, datastore_url: str) -> Vec<MoRef>;
    datastore_names() -> Vec<(String, String)>;
    datastore_state(datastore_url: str) -> DatastoreState;
    datastore_volumes(datastore_url: str) -> Vec<Volume>;
    refresh_space(datastore_url: str) -> ();
    policy_objections(policy_id: str, datastore_url: str) -> Vec<String>;
    suspension_marks(datastore_url: str) -> Vec<String>;
    hosts_beside(hosts: [MoRef]) -> Vec<(MoRef, String)>;
    find_vms_by_bios_uuid(uuid: str) -> Vec<MoRef>;
    vm_names(vms: [MoRef]) -> Vec<(MoRef, String)>;
    task_progress(task: MoRef) -> Option<u8>;
}
