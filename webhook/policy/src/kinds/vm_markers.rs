//! The mutations of VirtualMachines.

use std::collections::BTreeMap;

use serde::Deserialize;
use volwarden_shared::markers::vm as marker;
use volwarden_shared::or_default;

use crate::caller::Caller;
use crate::review::{Change, Write};
use crate::{Cluster, Edit, Jobs};

/// Labels that mark a VM as a Cluster API node, whose volumes the guest cluster's driver manages.
const NODE_LABELS: [&str; 3] = [
    "capv.vmware.com/cluster.role",
    "capw.vmware.com/cluster.role",
    "cluster.x-k8s.io/cluster-name",
];

/// Only the metadata, so that no spec can be odd enough to cost a VM its hold.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct MarkedVm {
    metadata: Markers,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Markers {
    namespace: String,
    #[serde(deserialize_with = "or_default")]
    labels: BTreeMap<String, String>,
    /// A patch must tell a missing map from one with nothing of ours in it.
    annotations: Option<BTreeMap<String, String>>,
    #[serde(deserialize_with = "or_default")]
    finalizers: Vec<String>,
}

impl Markers {
    fn annotation(&self, name: &str) -> Option<&str> {
        self.annotations.as_ref()?.get(name).map(String::as_str)
    }
}

pub(crate) fn mutate(write: Write<MarkedVm>, cluster: &Cluster, jobs: Jobs) -> Vec<Edit> {
    match write.change {
        Change::Create(new) if jobs.ownership => opt_in(new.metadata, cluster),
        Change::Update { old, new } => restore(&old.metadata, new.metadata, write.caller),
        _ => Vec::new(),
    }
}

fn opt_in(mut new: Markers, cluster: &Cluster) -> Vec<Edit> {
    let choice = new.annotation(marker::OWNED_VOLUMES);
    let is_node = NODE_LABELS
        .iter()
        .any(|label| new.labels.contains_key(*label));
    if choice == Some("false") || is_node || !cluster.is_opted_in(&new.namespace) {
        return Vec::new();
    }
    let annotation = (choice != Some("true"))
        .then(|| Edit::annotation(&mut new.annotations, marker::OWNED_VOLUMES, "true"));
    annotation
        .into_iter()
        .chain(Edit::finalizer(&new.finalizers, marker::FINALIZER))
        .collect()
}

/// Puts back what a replace or a revert drops.
fn restore(old: &Markers, mut new: Markers, caller: Caller) -> Vec<Edit> {
    let kept: &[&'static str] = match caller {
        Caller::Privileged => &[marker::OWNED_VOLUMES],
        _ => &[marker::OWNED_VOLUMES, marker::HOLD],
    };
    let mut edits = Vec::new();
    for name in kept {
        if let (Some(value), None) = (old.annotation(name), new.annotation(name)) {
            edits.push(Edit::annotation(&mut new.annotations, name, value));
        }
    }
    // A replace from a manifest drops the finalizer with the annotations. Dropped on its own, it
    // was meant to go, and `markers-protected` judges that.
    if !edits.is_empty() && old.finalizers.iter().any(|name| name == marker::FINALIZER) {
        edits.extend(Edit::finalizer(&new.finalizers, marker::FINALIZER));
    }
    edits
}
