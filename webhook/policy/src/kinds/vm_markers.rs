//! The mutations of VirtualMachines.

use serde::Deserialize;
use serde_json::value::RawValue;
use volwarden_shared::markers::vm::{FINALIZER, GIVE_UP_DISKS, HOLD, HOLD_REASON, OWNED_VOLUMES};

use crate::caller::Caller;
use crate::edit::Map::{Annotation, Label};
use crate::edit::Markers;
use crate::review::{Change, Write};
use crate::{Cluster, Edit, Jobs};

/// Labels that mark a VM as a Cluster API node, whose volumes the guest cluster's driver manages.
const NODE_LABELS: [&str; 3] = [
    "capv.vmware.com/cluster.role",
    "capw.vmware.com/cluster.role",
    "cluster.x-k8s.io/cluster-name",
];

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct MarkedVm {
    metadata: Markers,
    /// Left unread, so that none can be odd enough to cost the VM its hold.
    spec: Option<Box<RawValue>>,
}

#[derive(Deserialize)]
struct Identity {
    #[serde(rename = "instanceUUID")]
    instance_uuid: Option<String>,
}

pub(crate) fn mutate(write: Write<MarkedVm>, cluster: &Cluster, jobs: Jobs) -> Vec<Edit> {
    match write.change {
        Change::Create(MarkedVm {
            metadata: mut new,
            spec,
        }) => {
            if jobs.ownership {
                opt_in(&mut new, cluster);
            }
            new.remove(Annotation, GIVE_UP_DISKS);
            // VM Operator lets only its privileged users name a vCenter VM, and they may set a hold too.
            let identity = spec.and_then(|spec| serde_json::from_str::<Identity>(spec.get()).ok());
            let uuid = identity.and_then(|vm| vm.instance_uuid);
            let has_disks = uuid.is_some_and(|uuid| cluster.has_disks_on(&new.namespace, &uuid));
            if has_disks && (jobs.ownership || new.get(Annotation, HOLD).is_some()) {
                new.set(Annotation, HOLD, HOLD_REASON);
                new.add_finalizer(FINALIZER);
            } else {
                strip_copied(&mut new, jobs);
            }
            new.edits
        }
        Change::Update { old, mut new } => {
            restore(&old.metadata, &mut new.metadata, write.caller);
            new.metadata.edits
        }
        Change::Delete(_) => Vec::new(),
    }
}

fn opt_in(new: &mut Markers, cluster: &Cluster) {
    let opts_out = new.get(Annotation, OWNED_VOLUMES) == Some("false");
    let is_node = NODE_LABELS
        .iter()
        .any(|label| new.get(Label, label).is_some());
    if !opts_out && !is_node && cluster.is_opted_in(&new.namespace) {
        new.set(Annotation, OWNED_VOLUMES, "true");
        new.add_finalizer(FINALIZER);
    }
}

/// A backup or a copied manifest brings the markers of another VM, whose disks this one does not have.
fn strip_copied(new: &mut Markers, jobs: Jobs) {
    new.remove(Annotation, HOLD);
    if !jobs.ownership || new.get(Annotation, OWNED_VOLUMES) != Some("true") {
        new.remove_finalizer(FINALIZER);
    }
}

/// Puts back what a replace or a revert drops (S12).
fn restore(old: &Markers, new: &mut Markers, caller: Caller) {
    let dropped = |name| {
        old.get(Annotation, name)
            .filter(|_| new.get(Annotation, name).is_none())
    };
    let (ownership, hold) = (dropped(OWNED_VOLUMES), dropped(HOLD));
    let consent = new.get(Annotation, GIVE_UP_DISKS);
    let consent_is_new = consent != old.get(Annotation, GIVE_UP_DISKS);
    let gives_up = caller == Caller::Privileged
        && hold.is_some()
        && consent_is_new
        && consent.is_some_and(|uid| !uid.is_empty() && uid == old.uid);
    let way_out = || {
        format!(
            "to give the VM's disks up, a privileged user removes {HOLD} and adds {GIVE_UP_DISKS}={} in one write",
            old.uid.escape_debug()
        )
    };

    if let Some(value) = ownership {
        new.set(Annotation, OWNED_VOLUMES, value);
    }
    if let Some(value) = hold.filter(|_| !gives_up)
        && let Some(edit) = new.set(Annotation, HOLD, value)
        && caller == Caller::Privileged
    {
        edit.warn(format!(
            "Volwarden kept the hold, without which deleting the VM destroys its disks; {}",
            way_out()
        ));
    }
    // A replace from a manifest drops the finalizer with the annotations. Dropped on its own, it
    // was meant to go, and `markers-protected` judges that.
    if !new.edits.is_empty() && old.has_finalizer(FINALIZER) {
        new.add_finalizer(FINALIZER);
    }
    // Consent that did not release the hold must not lie in wait for a later accident.
    if !gives_up
        && (consent_is_new || hold.is_some())
        && let Some(edit) = new.remove(Annotation, GIVE_UP_DISKS)
    {
        edit.warn(format!("Volwarden ignored {GIVE_UP_DISKS}; {}", way_out()));
    }
}
