//! What keeps each snapshot that counts against a volume's limit, and so how to remove it.

use std::fmt;

use volwarden_shared::Key;
use volwarden_vsphere::Snapshot;

use super::{Job, record::handle};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Slot {
    pub snapshot: Snapshot,
    pub keeper: Keeper,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Keeper {
    /// Deleting this object deletes the snapshot.
    Object { kind: &'static str, key: Key },
    /// A content names it under `Retain`, so no deletion in Kubernetes reaches it.
    Retained { kind: &'static str, name: String },
    /// Only CNS has it.
    None,
}

impl fmt::Display for Slot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Snapshot {
            id,
            volume,
            description,
            ..
        } = &self.snapshot;
        let in_cns = format_args!("`govc volume.snapshot.rm {id} {volume}`");
        match &self.keeper {
            Keeper::Object { kind, key } if key.namespace.is_empty() => {
                write!(f, "{id} with `kubectl delete {kind} {}`", key.name)
            }
            Keeper::Object { kind, key } => {
                write!(
                    f,
                    "{id} with `kubectl -n {} delete {kind} {}`",
                    key.namespace, key.name
                )
            }
            Keeper::Retained { kind, name } => {
                write!(f, "{id}, which {kind} {name} retains, with {in_cns}")
            }
            Keeper::None => write!(
                f,
                "{id} ({description:?}), which only CNS has, with {in_cns}"
            ),
        }
    }
}

impl Job {
    pub(super) fn slot(&self, snapshot: &Snapshot) -> Slot {
        Slot {
            keeper: self.keeper(&handle(snapshot)),
            snapshot: snapshot.clone(),
        }
    }

    /// A group comes first, since its members' deletion leaves their snapshots to it.
    fn keeper(&self, handle: &str) -> Keeper {
        let object = |kind, key| Keeper::Object { kind, key };
        let retained = |kind, name: &String| Keeper::Retained {
            kind,
            name: name.clone(),
        };
        if let Some(content) = self.contents.cache.find(handle).first() {
            let (kind, bound) = ("volumegroupsnapshotcontent", &content.spec.group);
            return match self.groups.cache.get(&bound.key()) {
                _ if content.spec.deletion_policy != "Delete" => {
                    retained(kind, &content.metadata.name)
                }
                Some(group) if group.metadata.uid == bound.uid => {
                    object("volumegroupsnapshot", bound.key())
                }
                _ => object(kind, content.metadata.key()),
            };
        }
        match self.snapshot_contents.cache.find(handle).first() {
            Some(content)
                if content.spec.deletion_policy == "Delete" && content.group_handle().is_none() =>
            {
                object("volumesnapshot", content.spec.snapshot.key())
            }
            Some(content) => retained("volumesnapshotcontent", &content.metadata.name),
            None => Keeper::None,
        }
    }
}
