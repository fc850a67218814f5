//! The rules and mutations of each kind. Text from objects is always quoted with `{:?}`, so that
//! it cannot pass for ours or put control characters in a terminal.

pub(crate) mod attachment;
pub(crate) mod claim;
pub(crate) mod claim_markers;
pub(crate) mod group_class;
pub(crate) mod group_content;
pub(crate) mod group_member;
mod group_pairs;
pub(crate) mod group_snapshot;
pub(crate) mod persistent_volume;
pub(crate) mod pod;
pub(crate) mod schedule;
mod snapshot_warnings;
pub(crate) mod velero_member;
pub(crate) mod vm;
pub(crate) mod vm_markers;
pub(crate) mod vm_snapshot;
pub(crate) mod volume_freeze;
pub(crate) mod volume_info;
pub(crate) mod volume_snapshot;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Arc;

use volwarden_shared::View;

use crate::Rule;
use crate::caller::Caller;
use crate::cluster::HeldDisk;
use crate::review::{Change, Write};

/// The reconciler's jobs that are on. A finalizer is added only if its job is there to remove it.
#[derive(Clone, Copy, Debug)]
pub struct Jobs {
    pub ownership: bool,
    pub groups: bool,
}

/// A broken rule, before the settings say what to do about it.
pub(crate) struct Violation {
    pub rule: Rule,
    pub field: String,
    pub message: String,
    pub only_warns: bool,
}

impl Rule {
    fn broken(
        self,
        field: impl Into<String>,
        cause: impl Display,
        remedy: impl Display,
    ) -> Violation {
        Violation {
            rule: self,
            field: field.into(),
            message: format!("{cause}; {remedy}"),
            only_warns: false,
        }
    }
}

impl Violation {
    fn only_warning(self, only_warns: bool) -> Self {
        Self { only_warns, ..self }
    }
}

impl HeldDisk {
    /// A violation that this disk's return would cure. `refusal` says what cannot be done till then.
    fn forbids(&self, rule: Rule, field: impl Into<String>, refusal: &str) -> Violation {
        let (cause, remedy) = self.cause_and_remedy();
        rule.broken(field, format_args!("{refusal} while {cause}"), remedy)
    }
}

fn claim_field(index: usize) -> String {
    format!("spec.volumes[{index}].persistentVolumeClaim.claimName")
}

fn annotation_field(name: &str) -> String {
    format!("metadata.annotations[{name}]")
}

/// The entries of `new` that repeat a key more often than `old` did, by index.
fn new_repeats<K: Ord + Copy>(
    old: impl Iterator<Item = Option<K>>,
    new: impl Iterator<Item = Option<K>>,
) -> Vec<(usize, K)> {
    let mut allowed = BTreeMap::<K, usize>::new();
    for key in old.flatten() {
        *allowed.entry(key).or_default() += 1;
    }
    let repeats = new.enumerate().filter_map(|(index, key)| {
        let key = key?;
        let left = allowed.entry(key).or_insert(1);
        let is_repeat = *left == 0;
        *left = left.saturating_sub(1);
        is_repeat.then_some((index, key))
    });
    repeats.collect()
}

/// `markers-protected` for one finalizer. `protected` finds a disk that depends on it.
fn finalizer_kept<V: View>(
    write: &Write<V>,
    finalizer: &str,
    protected: impl FnOnce(&V) -> Option<Arc<HeldDisk>>,
) -> Option<Violation> {
    let Change::Update { old, new } = &write.change else {
        return None;
    };
    let is_dropped = old.meta().has_finalizer(finalizer) && !new.meta().has_finalizer(finalizer);
    if !is_dropped {
        return None;
    }
    let is_privileged = write.caller == Caller::Privileged;
    let refusal = format!(
        "{finalizer} {} stay",
        if is_privileged { "should" } else { "must" }
    );
    let violation =
        protected(old)?.forbids(Rule::MarkersProtected, "metadata.finalizers", &refusal);
    Some(violation.only_warning(is_privileged))
}
