//! VirtualMachineSnapshots.

use volwarden_shared::markers::vm_snapshot::FINALIZER;
use volwarden_shared::views::VmSnapshot;

use super::{Violation, finalizer_kept};
use crate::review::Write;
use crate::{Cluster, Edit};

pub(crate) fn mutate(new: &VmSnapshot, cluster: &Cluster) -> Option<Edit> {
    cluster.vms.get(&new.vm()).filter(|vm| vm.owns_volumes)?;
    Edit::finalizer(&new.metadata.finalizers, FINALIZER)
}

pub(crate) fn validate(write: &Write<VmSnapshot>, cluster: &Cluster) -> Vec<Violation> {
    let retained = |snapshot: &VmSnapshot| {
        let is_in = |snapshots: &Vec<String>| snapshots.contains(&snapshot.metadata.name);
        cluster
            .disks_of(&snapshot.vm())
            .find(|disk| disk.retained_in.as_ref().is_some_and(is_in))
    };
    finalizer_kept(write, FINALIZER, retained)
        .into_iter()
        .collect()
}
