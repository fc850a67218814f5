//! How many snapshots a volume may have, and what keeps each of those that it has.

use volwarden_shared::views::ConfigMap;
use volwarden_shared::views::group::{GroupContent, GroupSnapshot, VolumeSnapshotContent};
use volwarden_shared::{Cache, Key, ObjectError};
use volwarden_vsphere::{ClusterFlavor, Snapshot};

use crate::cluster::Live;
use crate::vcenters::{Vcenter, Vcenters};

/// A Supervisor's driver takes its limit from this ConfigMap and key in the claim's namespace.
pub const SUPERVISOR_LIMITS: (&str, &str) = ("cns-csi-limits", "max-snapshots-per-volume");

/// What keeps a snapshot that counts against a volume's limit, and so how to remove it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Keeper {
    /// Deleting the object of this kind and key deletes the snapshot.
    Object(&'static str, Key),
    /// The content of this kind and name has it under `Retain`, so no deletion in Kubernetes reaches it.
    Retained(&'static str, String),
    /// Only CNS has it.
    None,
}

impl Keeper {
    /// A group comes first, since its members' deletion leaves their snapshots to it.
    pub fn of(
        snapshot: &Snapshot,
        groups: &Cache<GroupSnapshot>,
        group_contents: &Cache<GroupContent>,
        contents: &Cache<VolumeSnapshotContent>,
    ) -> Self {
        let handle = handle(snapshot);
        if let Some(content) = group_contents.find(&handle).first() {
            let (kind, bound) = ("volumegroupsnapshotcontent", &content.spec.group);
            if content.spec.deletion_policy != "Delete" {
                return Self::Retained(kind, content.metadata.name.clone());
            }
            let group = groups.get(&bound.key());
            return match group.filter(|group| group.metadata.uid == bound.uid) {
                Some(_) => Self::Object("volumegroupsnapshot", bound.key()),
                None => Self::Object(kind, content.metadata.key()),
            };
        }
        match contents.find(&handle).first() {
            Some(it) if it.spec.deletion_policy == "Delete" && it.group_handle().is_none() => {
                Self::Object("volumesnapshot", it.spec.snapshot.key())
            }
            Some(it) => Self::Retained("volumesnapshotcontent", it.metadata.name.clone()),
            None => Self::None,
        }
    }

    /// Names the snapshot, and the command that removes it.
    pub fn remedy(&self, snapshot: &Snapshot) -> String {
        let (id, description) = (&snapshot.id, &snapshot.description);
        let in_cns = format!("`govc volume.snapshot.rm {id} {}`", snapshot.volume);
        match self {
            Self::Object(kind, Key { namespace, name }) => match namespace.as_str() {
                "" => format!("{id} with `kubectl delete {kind} {name}`"),
                _ => format!("{id} with `kubectl -n {namespace} delete {kind} {name}`"),
            },
            Self::Retained(kind, name) => {
                format!("{id}, which {kind} {name} retains, with {in_cns}")
            }
            Self::None => format!("{id} ({description:?}), which only CNS has, with {in_cns}"),
        }
    }
}

/// A snapshot's handle, in the form that the stock driver restores from.
pub fn handle(snapshot: &Snapshot) -> String {
    format!("{}+{}", snapshot.volume, snapshot.id)
}

/// `None` unless the cluster is a Supervisor.
pub async fn supervisor_limit(
    vcenters: &Vcenters,
    config_maps: &Live<ConfigMap>,
    namespace: &str,
) -> Result<Option<usize>, ObjectError> {
    let vcenters = vcenters.current().unwrap_or_default();
    let is_supervisor = |it: &Vcenter| it.cluster.flavor == ClusterFlavor::Workload;
    if !vcenters.iter().any(is_supervisor) {
        return Ok(None);
    }
    let (name, key) = SUPERVISOR_LIMITS;
    let limits = config_maps.get(&Key::new(namespace, name)).await?;
    let setting = limits.as_ref().and_then(|limits| limits.data.get(key));
    Ok(Some(read_supervisor_limit(setting.map(String::as_str))))
}

/// The driver's default is 4, and it caps a setting at 32.
fn read_supervisor_limit(setting: Option<&str>) -> usize {
    let limit = setting.and_then(|text| text.trim().parse().ok());
    limit.unwrap_or(4).min(32)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_supervisors_limit_has_a_default_and_a_cap() {
        let settings = [None, Some("8\n"), Some("100"), Some("many")];
        assert_eq!(settings.map(super::read_supervisor_limit), [4, 8, 32, 4]);
    }
}
