//! What the rules know of the rest of the cluster, cut down to the fields that they read.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::Deserialize;
use volwarden_shared::api::CsiVolumeInfo;
use volwarden_shared::views::group::{GroupClass, GroupContentCrd};
use volwarden_shared::views::{Claim, PersistentVolume, Vm, VmSnapshot, VolumePhase};
use volwarden_shared::{Cache, Key, Kind, Meta, Scope, View, conditions, markers, view};

use crate::identity::identity;
use crate::snapshots::Snapshots;

/// Where a [`Cluster`]'s objects come from: watches, or files.
pub trait Source {
    fn cache<V: View>(&mut self, scope: Scope) -> Cache<V>;
}

/// The other objects. They may lag, which only ever costs an early refusal.
#[derive(Clone)]
pub struct Cluster {
    pub(crate) vms: Cache<VmSummary>,
    pub(crate) vm_snapshots: Cache<SnapshotSummary>,
    pub(crate) classes: Cache<GroupClass>,
    pub(crate) snapshots: Snapshots,
    pub(crate) content_crd: Cache<GroupContentCrd>,
    volumes: Cache<VolumeSummary>,
    holders: Cache<HolderSummary>,
    opted_in: Option<BTreeSet<String>>,
}

impl Cluster {
    pub fn new(source: &mut impl Source) -> Self {
        Self {
            vms: source.cache(Scope::default()),
            vm_snapshots: source.cache(Scope::default()),
            classes: source.cache(Scope::default()),
            snapshots: Snapshots {
                contents: source.cache(Scope::default()),
                groups: source.cache(Scope::default()),
                singles: source.cache(Scope::default()),
            },
            content_crd: source.cache(Scope::object(&GroupContentCrd::key())),
            volumes: source.cache(Scope::default()),
            holders: source.cache(Scope::default()),
            opted_in: None,
        }
    }

    /// Lets only new VMs in these namespaces own their volumes. The webhook has no need of this:
    /// the API server selects namespaces for it, with no cache of ours to lag.
    pub fn with_opted_in(self, namespaces: BTreeSet<String>) -> Self {
        Self {
            opted_in: Some(namespaces),
            ..self
        }
    }

    /// A kind whose first listing has not ended, if there is one. Those that no denial rests on are not waited for.
    pub fn still_listing(&self) -> Option<&'static str> {
        fn listing<V: View>(cache: &Cache<V>) -> Option<&'static str> {
            (!cache.is_filled()).then_some(V::KIND.plural)
        }
        listing(&self.vms)
            .or(listing(&self.vm_snapshots))
            .or(listing(&self.classes))
            .or(listing(&self.snapshots.contents))
            .or(listing(&self.content_crd))
            .or(listing(&self.volumes))
            .or(listing(&self.holders))
    }

    pub(crate) fn is_opted_in(&self, namespace: &str) -> bool {
        self.opted_in
            .as_ref()
            .is_none_or(|namespaces| namespaces.contains(namespace))
    }

    /// `None` for an unbound claim, and for another driver's.
    pub(crate) fn volume_id_of(&self, claim: &Claim) -> Option<String> {
        let volume = self.holders.get(&Key::cluster(&claim.spec.volume_name))?;
        Some(volume.volume_id.clone())
    }

    /// The disks that are out of CNS, by an index term. A PV stands in for a missing or blank record (S12).
    fn held_disks(&self, wanted: &str) -> impl Iterator<Item = Arc<HeldDisk>> + use<> {
        let recorded = self.volumes.find(wanted).into_iter();
        let mut noted = self.holders.find(wanted);
        noted.retain(|pv| {
            self.volumes
                .find(&term("", "volume", &pv.volume_id))
                .is_empty()
        });
        let noted = noted.into_iter().filter_map(|pv| pv.held_disk.clone());
        recorded
            .filter_map(|volume| volume.held_disk.clone())
            .chain(noted)
    }

    /// Who has the claim's disk, if it is out of CNS.
    pub(crate) fn held_disk_of_claim(&self, namespace: &str, claim: &str) -> Option<Arc<HeldDisk>> {
        self.held_disks(&term(namespace, "claim", claim)).next()
    }

    /// Whether a disk is out of CNS because of this vCenter VM.
    pub(crate) fn has_disks_on(&self, namespace: &str, instance_uuid: &str) -> bool {
        let mut disks = self.held_disks(&term(namespace, "instance", instance_uuid));
        !instance_uuid.is_empty() && disks.next().is_some()
    }

    /// The same, but the claim's own markers stand in for a record that is missing or blank (S12).
    pub(crate) fn held_disk_of_marked_claim(&self, claim: &Claim) -> Option<Arc<HeldDisk>> {
        let Meta {
            namespace, name, ..
        } = &claim.metadata;
        self.held_disk_of_claim(namespace, name).or_else(|| {
            let is_bound = !claim.spec.volume_name.is_empty();
            (claim.is_protected() && is_bound && !self.is_known_in_cns(namespace, name))
                .then(|| HeldDisk::unknown(name))
        })
    }

    pub(crate) fn is_known_in_cns(&self, namespace: &str, claim: &str) -> bool {
        let volumes = self.volumes.find(&term(namespace, "claim", claim));
        !volumes.is_empty() && volumes.iter().all(|volume| volume.held_disk.is_none())
    }

    /// Who has the volume's disk, if it is out of CNS or is marked so and has no record.
    pub(crate) fn held_disk_of_volume(&self, volume: &PersistentVolume) -> Option<Arc<HeldDisk>> {
        let records = self.volumes.find(&term("", "volume", volume.volume_id()?));
        if !records.is_empty() {
            return records.iter().find_map(|record| record.held_disk.clone());
        }
        volume
            .metadata
            .annotation(markers::persistent_volume::HOLDER)?;
        Some(HeldDisk::unknown(
            &volume.claim_key().unwrap_or_default().name,
        ))
    }

    /// The disks that are out of CNS because of this VM.
    pub(crate) fn disks_of(&self, vm: &Key) -> impl Iterator<Item = Arc<HeldDisk>> + use<> {
        self.held_disks(&term(&vm.namespace, "vm", &vm.name))
    }
}

fn term(namespace: &str, kind: &str, name: &str) -> String {
    [namespace, kind, name].join("/")
}

/// A disk that is out of CNS, or may be.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct HeldDisk {
    pub claim: String,
    /// Empty if no record says.
    pub vm: String,
    /// The snapshots that keep it, once it is off the VM.
    pub retained_in: Option<Vec<String>>,
}

impl HeldDisk {
    fn unknown(claim: &str) -> Arc<Self> {
        Arc::new(Self {
            claim: claim.to_owned(),
            vm: String::new(),
            retained_in: None,
        })
    }

    pub fn is_unknown(&self) -> bool {
        self.vm.is_empty()
    }

    /// Why the disk is out of CNS, and what brings it back.
    pub fn cause_and_remedy(&self) -> (String, &'static str) {
        let Self { claim, vm, .. } = self;
        match &self.retained_in {
            Some(snapshots) => (
                format!("claim {claim:?} is retained by snapshots {snapshots:?} of VM {vm:?}"),
                "delete those snapshots and wait for the disk to return to CNS",
            ),
            None if self.is_unknown() => (
                format!("no record says where the disk of claim {claim:?} is"),
                "run kubectl volwarden explain on that claim",
            ),
            None => (
                format!("claim {claim:?} is held by VM {vm:?}"),
                "remove it from that VM and wait for the disk to return to CNS",
            ),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(from = "CsiVolumeInfo")]
struct VolumeSummary {
    metadata: Meta,
    held_disk: Option<Arc<HeldDisk>>,
    /// Empty for a blank record, which says no more than a missing one.
    terms: Vec<String>,
}

view!(VolumeSummary, CsiVolumeInfo::KIND, index: |volume| &volume.terms);

/// What a PersistentVolume says of its disk and of that disk's holder.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "PersistentVolume")]
struct HolderSummary {
    metadata: Meta,
    volume_id: String,
    held_disk: Option<Arc<HeldDisk>>,
    terms: Vec<String>,
}

impl View for HolderSummary {
    const KIND: Kind = PersistentVolume::KIND;

    fn meta(&self) -> &Meta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut Meta {
        &mut self.metadata
    }

    fn index_terms(&self) -> Vec<String> {
        self.terms.clone()
    }

    fn is_worth_caching(&self) -> bool {
        !self.volume_id.is_empty()
    }
}

impl From<PersistentVolume> for HolderSummary {
    fn from(volume: PersistentVolume) -> Self {
        let mut summary = Self {
            volume_id: volume.volume_id().unwrap_or_default().to_owned(),
            ..Self::default()
        };
        if let Some(holder) = volume.holder() {
            let claim = volume.claim_key().unwrap_or_default();
            summary.terms = vec![
                term(&holder.namespace, "vm", &holder.vm_name),
                term(&holder.namespace, "instance", &holder.vm_instance_uuid),
            ];
            // The name of a released PV's claim may have passed to another.
            if volume.status.phase == VolumePhase::Bound {
                summary
                    .terms
                    .push(term(&claim.namespace, "claim", &claim.name));
            }
            summary.held_disk = Some(Arc::new(HeldDisk {
                claim: claim.name,
                vm: holder.vm_name,
                retained_in: None,
            }));
        }
        summary.metadata = identity(volume.metadata);
        summary
    }
}

impl From<CsiVolumeInfo> for VolumeSummary {
    fn from(info: CsiVolumeInfo) -> Self {
        let vm = info
            .holder()
            .map(|holder| holder.name.to_owned())
            .unwrap_or_default();
        let (is_out, is_retained) = (info.is_out_of_cns(), info.is_retained());
        let namespace = &info.metadata.namespace;
        let mut terms = Vec::new();
        if !info.status.disk_uuid.is_empty() {
            terms.push(term(namespace, "claim", &info.spec.pvc_name));
            terms.push(term("", "volume", &info.spec.volume_id));
            terms.extend(is_out.then(|| term(namespace, "vm", &vm)));
            terms.extend((info.holder()).map(|vm| term(namespace, "instance", vm.instance_uuid)));
        }
        let held_disk = HeldDisk {
            claim: info.spec.pvc_name,
            vm,
            retained_in: is_retained.then(|| info.status.retained_by.unwrap_or_default().snapshots),
        };
        Self {
            metadata: identity(info.metadata),
            held_disk: is_out.then(|| Arc::new(held_disk)),
            terms,
        }
    }
}

/// Indexed by instance UUID, in lower case.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(from = "Vm")]
pub(crate) struct VmSummary {
    pub metadata: Meta,
    pub owns_volumes: bool,
    instance_uuid: Option<String>,
}

view!(VmSummary, Vm::KIND, index: |vm| vm.instance_uuid.as_deref());

impl From<Vm> for VmSummary {
    fn from(vm: Vm) -> Self {
        Self {
            owns_volumes: vm.owns_volumes(),
            instance_uuid: vm.instance_uuid().map(str::to_ascii_lowercase),
            metadata: identity(vm.metadata),
        }
    }
}

/// Indexed by its VM's key, as text, for as long as it is being taken.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(from = "VmSnapshot")]
pub(crate) struct SnapshotSummary {
    pub metadata: Meta,
    being_taken_of: Option<String>,
}

view!(SnapshotSummary, VmSnapshot::KIND, index: |snapshot| snapshot.being_taken_of.as_deref());

impl From<VmSnapshot> for SnapshotSummary {
    fn from(snapshot: VmSnapshot) -> Self {
        let created =
            conditions::find(&snapshot.status.conditions, "VirtualMachineSnapshotCreated");
        let has_ended = snapshot.metadata.is_terminating()
            || created.is_some_and(|created| {
                created.holds() || created.reason == "VirtualMachineSnapshotCreationFailed"
            });
        Self {
            being_taken_of: (!has_ended).then(|| snapshot.vm().to_string()),
            metadata: identity(snapshot.metadata),
        }
    }
}
