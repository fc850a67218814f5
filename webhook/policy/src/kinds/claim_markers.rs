//! The mutations of PersistentVolumeClaims.

use serde::Deserialize;
use volwarden_shared::markers::claim as marker;
use volwarden_shared::or_default;

use crate::caller::Caller;
use crate::edit::Map::{Annotation, Label};
use crate::edit::Markers;
use crate::review::{Change, Write};
use crate::{Edit, Jobs};

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct MarkedClaim {
    metadata: Markers,
    #[serde(deserialize_with = "or_default")]
    spec: Binding,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Binding {
    volume_name: String,
}

pub(crate) fn mutate(write: Write<MarkedClaim>, jobs: Jobs) -> Vec<Edit> {
    match write.change {
        // The volume that a restored claim names may be out of CNS, which only the reconciler can tell.
        Change::Create(mut new) if new.spec.volume_name.is_empty() => {
            strip_copied(&mut new.metadata, jobs);
            new.metadata.edits
        }
        // `markers-protected` refuses everyone else.
        Change::Update { old, mut new } if jobs.ownership && write.caller == Caller::Privileged => {
            restore(&old.metadata, &mut new.metadata);
            new.metadata.edits
        }
        _ => Vec::new(),
    }
}

fn strip_copied(new: &mut Markers, jobs: Jobs) {
    new.remove(Label, marker::OWNERSHIP);
    new.remove_finalizer(marker::FINALIZER);
    // With ownership on, we are the only controller that marks a claim as attached through CNS.
    let is_ours = |name: &&String| jobs.ownership && name.starts_with(marker::USED_BY_PREFIX);
    let used_by: Vec<_> = new.names(Annotation).filter(is_ours).cloned().collect();
    for name in &used_by {
        new.remove(Annotation, name);
    }
    if !used_by.is_empty() {
        new.remove_finalizer(marker::CNS_FINALIZER);
    }
}

/// A replace drops the finalizer with the label. Dropped on its own, it was meant to go.
fn restore(old: &Markers, new: &mut Markers) {
    let had_finalizer = old.has_finalizer(marker::FINALIZER);
    let label = old
        .get(Label, marker::OWNERSHIP)
        .filter(|label| had_finalizer || *label != marker::CSI_OWNED);
    let is_restored = label.is_some_and(|label| new.set(Label, marker::OWNERSHIP, label).is_some());
    if is_restored && had_finalizer {
        new.add_finalizer(marker::FINALIZER);
    }
}
