//! Whether a volume can be moved at all.

use volwarden_shared::api::{MoveAttachment, MoveReason as Reason, Place};
use volwarden_shared::views::PersistentVolume;
use volwarden_vsphere::{About, FcdDetails, Volume, VolumeId};

use crate::jobs::moves::verdict::Verdict;
use crate::volume::machines::Machine;
use crate::volume::{DiskUser, Evidence, User};

pub fn id_of(pv: &PersistentVolume) -> Result<VolumeId, Verdict> {
    let (reason, message) = match pv.volume_id() {
        _ if pv.metadata.is_terminating() => (Reason::VolumeNotFound, "the PV is being deleted"),
        None if pv.in_tree_path().is_some() => (
            Reason::UnsupportedVolume,
            "an in-tree PV names its disk by a path, which a move would make wrong; \
             copy its data to a new claim",
        ),
        None => (
            Reason::UnsupportedVolume,
            "the PV is not one of the vSphere CSI driver's",
        ),
        Some(_) if pv.is_file() => return Err(file_volume()),
        Some(id) => return Ok(id.into()),
    };
    Err(Verdict::new(reason, message))
}

pub fn file_volume() -> Verdict {
    let message = "vCenter cannot move a file volume; copy its data to a new claim";
    Verdict::new(Reason::FileVolume, message)
}

pub fn is_new_enough(about: &About) -> Result<(), Verdict> {
    if about.can_relocate() {
        return Ok(());
    }
    let message = format!(
        "vCenter is at {} (build {}), and moves need 7.0 Update 3o, or 8.0 Update 2 or later; update it",
        about.version, about.build
    );
    Err(Verdict::new(Reason::VcenterTooOld, message))
}

/// `known` has the URL and the name of each datastore.
pub fn find_datastore(wanted: &str, known: &[(String, String)]) -> Result<Place, Verdict> {
    let is_it = |(url, name): &&(String, String)| {
        name == wanted || url.trim_end_matches('/') == wanted.trim_end_matches('/')
    };
    let mut found: Vec<_> = known.iter().filter(is_it).collect();
    found.sort();
    found.dedup_by_key(|(url, _)| url.clone());
    let message = match found[..] {
        [(url, name)] => {
            let (name, url) = (name.clone(), url.clone());
            return Ok(Place { name, url });
        }
        [] => format!(
            "the volume's vCenter shows no datastore {wanted:?} to Volwarden's user; give its exact name or its URL"
        ),
        [(first, _), (second, _), ..] => {
            format!(
                "several datastores are named {wanted:?}; give a URL, such as {first} or {second}"
            )
        }
    };
    Err(Verdict::new(Reason::DatastoreNotFound, message))
}

/// The most that it can take on the target, where a thin disk may thicken.
pub fn bytes(volume: &Volume, disk: &FcdDetails) -> u64 {
    let own = volume.capacity_bytes.max(disk.fcd.capacity_bytes);
    let at_worst = own.saturating_mul(disk.snapshots.len() as u64);
    let reported = volume.snapshot_bytes.filter(|bytes| *bytes > 0);
    own.saturating_add(reported.unwrap_or(at_worst))
}

/// Who has the disk.
pub struct Holders<'a> {
    pub id: &'a VolumeId,
    pub disk: &'a FcdDetails,
    /// The node whose VM has it.
    pub node: Option<(&'a str, &'a Machine)>,
    /// A node that Kubernetes is giving it to, or has.
    pub expected_node: Option<&'a str>,
    /// Those on its datastore.
    pub vms: &'a [DiskUser],
}

impl Holders<'_> {
    /// The attachment that the move must take along, if nothing forbids the move.
    pub fn judge(&self, allow_attached: bool) -> Result<Option<MoveAttachment>, Verdict> {
        if self.disk.fcd.relocation_disabled {
            let message = "the disk has the flag relocationDisabled; whoever set it must clear it";
            return Err(Verdict::new(Reason::RelocationDisabled, message));
        }
        self.is_free_of_other_vms()?;
        let Some(node) = self.node.map(|(node, _)| node).or(self.expected_node) else {
            return Ok(None);
        };
        if !allow_attached {
            let message = format!(
                "node {node} has the volume; stop its pod, or allow an attached move (--attached, or \
                 spec.allowAttached), during which no volume can join or leave that node"
            );
            return Err(Verdict::new(Reason::Attached, message));
        }
        let Some((node, machine)) = self.node else {
            let message = format!("the volume is being attached to node {node}, or detached");
            return Err(Verdict::new(Reason::VolumeBusy, message));
        };
        if !self.disk.snapshots.is_empty() {
            let message = format!(
                "node {node} has the volume, and it has snapshots, which is not known to be safe to move; \
                 stop its pod, or delete the snapshots"
            );
            return Err(Verdict::new(Reason::AttachedWithSnapshots, message));
        }
        let others = machine.volumes.iter().filter(|it| *it != self.id);
        Ok(Some(MoveAttachment {
            node: node.to_owned(),
            host: machine.host.clone().unwrap_or_default().id,
            other_volumes: others.map(ToString::to_string).collect(),
        }))
    }

    fn is_free_of_other_vms(&self) -> Result<(), Verdict> {
        let (fcd, own) = (&self.disk.fcd, self.node.map(|(_, machine)| machine));
        let under_snapshot = |vm: &str| {
            let message = format!(
                "a snapshot of VM {vm:?} has the disk, or that VM itself does, and a move would break it; \
                 remove the VM's snapshots first"
            );
            Verdict::new(Reason::UnderVmSnapshot, message)
        };
        if let Some(own) = own.filter(|it| it.snapshotted.contains(self.id)) {
            return Err(under_snapshot(&own.name));
        }
        if fcd.consumers.len() > usize::from(own.is_some()) {
            let message = "the disk is attached to a VM that is no node of this cluster, or to several; \
                           detach it first (`kubectl volwarden audit` names the VM)";
            return Err(Verdict::new(Reason::AttachedElsewhere, message));
        }
        let evidence = Evidence {
            vms: self.vms,
            uuid: Some(&self.disk.uuid),
            files: [&fcd.path].into_iter().chain(&fcd.parent).collect(),
            ..Evidence::default()
        };
        let mut users = evidence.users();
        let is_own =
            |it: &User| matches!(it, User::Vm(name) if own.is_some_and(|own| own.name == *name));
        if let Some(place) = users.iter().position(is_own) {
            users.remove(place);
        }
        match users.first() {
            None => Ok(()),
            Some(User::Vm(name)) => Err(under_snapshot(name)),
            Some(unreadable) => Err(Verdict::unread(unreadable)),
        }
    }
}
