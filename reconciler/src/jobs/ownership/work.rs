//! Which work an object concerns, and which subjects a piece of work has. Both come from the caches.

use std::{collections::BTreeSet, iter::once};

use volwarden_shared::api::CsiVolumeInfo;
use volwarden_shared::markers::volume_info::FINALIZER;
use volwarden_shared::views::{Attachment, Claim, PersistentVolume, Vm};
use volwarden_shared::{Cache, Key, Meta, View};
use volwarden_vsphere::VolumeId;

use super::{sources::Ownership, world::Subject};
use crate::volume::{Phase, VmId, given};

/// A key of the queue.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Work {
    /// A VirtualMachine's name, which may have stood for several vCenter VMs.
    Vm(Key),
    Other(Subject),
}

impl Work {
    pub(super) fn of_vm(vm: &Vm) -> Vec<Self> {
        let departed = (vm.instance_uuid()).map(|uuid| Self::departed(&vm.metadata, uuid));
        once(Self::Vm(vm.metadata.key())).chain(departed).collect()
    }

    pub(super) fn of_attachment(Attachment { metadata, spec, .. }: &Attachment) -> Vec<Self> {
        let departed = Self::departed(metadata, &spec.instance_uuid);
        vec![Self::Vm(metadata.key()), departed]
    }

    /// The work that clears a VM's markers. It does nothing while an object stands for the VM.
    fn departed(beside: &Meta, instance_uuid: &str) -> Self {
        Self::Other(Subject::Departed {
            namespace: beside.namespace.clone(),
            instance_uuid: instance_uuid.to_owned(),
        })
    }

    fn for_holder(namespace: &str, vm: Option<&VmId>, id: &str, host: &str) -> Self {
        match vm {
            Some(vm) => Self::Vm(Key::new(namespace, &vm.name)),
            None => Self::Other(Subject::Loose {
                namespace: namespace.to_owned(),
                id: id.into(),
                host: given(host),
            }),
        }
    }

    /// The work that looks after a record, if it needs any.
    fn keeping(record: &CsiVolumeInfo) -> Option<Self> {
        let (phase, meta) = (Phase::of(record), &record.metadata);
        let (id, host) = (&record.spec.volume_id, &record.status.vcenter);
        let is_needed = phase.needs_protection() || meta.has_finalizer(FINALIZER);
        is_needed.then(|| Self::for_holder(&meta.namespace, phase.vm(), id, host))
    }

    /// The work on the holder that a PersistentVolume names.
    fn noted_on(volume: &PersistentVolume) -> Option<Self> {
        let (holder, id) = (volume.holder()?, volume.volume_id()?);
        let (vm, host) = (VmId::noted(&holder), &holder.vcenter);
        Some(Self::for_holder(&holder.namespace, vm.as_ref(), id, host))
    }
}

impl Ownership {
    /// All that a new leader queues.
    pub fn all_work(&self) -> BTreeSet<Work> {
        fn of<V: View>(cache: &Cache<V>, concerns: impl Fn(&V) -> Vec<Work>) -> Vec<Work> {
            cache.all().iter().flat_map(|it| concerns(it)).collect()
        }
        let work = [
            of(&self.vms.cache, Work::of_vm),
            of(&self.attachments.cache, Work::of_attachment),
            of(&self.context.volume_infos.cache, |it| {
                self.work_of_record(it)
            }),
            of(&self.context.volumes.cache, |it| self.work_of_volume(it)),
            of(&self.context.claims.cache, |it| self.work_of_claim(it)),
        ];
        work.into_iter().flatten().collect()
    }

    pub fn subjects(&self, work: &Work) -> Vec<Subject> {
        match work {
            Work::Vm(key) => {
                let named = self.instances_named(key);
                let mut uuids: Vec<_> = named.iter().map(|it| given(it)).collect();
                uuids.extend(uuids.is_empty().then_some(None));
                let subject = |instance_uuid| Subject::Vm {
                    key: key.clone(),
                    instance_uuid,
                };
                uuids.into_iter().map(subject).collect()
            }
            Work::Other(subject) => match subject.instance_uuid() {
                Some(uuid) if !self.has_only_markers(subject.namespace(), uuid) => Vec::new(),
                _ => vec![subject.clone()],
            },
        }
    }

    /// The instance UUIDs of the vCenter VMs that anything knows by this name.
    fn instances_named(&self, key: &Key) -> BTreeSet<String> {
        let (vm, attachment) = (self.vms.cache.get(key), self.attachments.cache.get(key));
        let mut uuids = BTreeSet::from_iter(vm.and_then(|vm| given(vm.instance_uuid()?)));
        uuids.extend(attachment.map(|it| it.spec.instance_uuid.clone()));
        for record in self.context.volume_infos.cache.in_namespace(&key.namespace) {
            let holder = record.holder().filter(|vm| vm.name == key.name);
            uuids.extend(holder.map(|vm| vm.instance_uuid.to_owned()));
        }
        let noted = self.context.volumes.cache.find(&key.to_string());
        let holders = noted.iter().filter_map(|volume| volume.holder());
        uuids.extend(holders.map(|holder| holder.vm_instance_uuid));
        uuids
    }

    /// Whether claims are marked with a vCenter VM that no VirtualMachine or attachment names.
    fn has_only_markers(&self, namespace: &str, instance_uuid: &str) -> bool {
        let vms = self.vms.cache.find(instance_uuid);
        let claims = self.context.claims.cache.find(instance_uuid);
        vms.iter().all(|vm| vm.metadata.namespace != namespace)
            && claims.iter().any(|it| it.metadata.namespace == namespace)
            && (self.attachments.cache.in_namespace(namespace).iter())
                .all(|it| it.spec.instance_uuid != instance_uuid)
    }

    pub(super) fn work_of_record(&self, record: &CsiVolumeInfo) -> Vec<Work> {
        let namespace = &record.metadata.namespace;
        let volumes = self.context.volumes.cache.find(&record.spec.volume_id);
        let noted = volumes.iter().find_map(|volume| Work::noted_on(volume));
        // The record of a transfer is blank at first, and then only its PersistentVolume names the VM.
        let named = matches!(&noted, Some(Work::Vm(vm)) if vm.namespace == *namespace);
        let mut work = self.asking_for(&Key::new(namespace, &record.spec.pvc_name));
        work.extend(noted);
        work.extend(Work::keeping(record).filter(|_| !(record.is_blank() && named)));
        // Any held VM may have a disk whose holder nobody knows.
        if record.has_reason(CsiVolumeInfo::RECORD_MISSING) {
            let vms = self.vms.cache.in_namespace(namespace).into_iter();
            let held = vms.filter(|vm| vm.is_held());
            work.extend(held.map(|vm| Work::Vm(vm.metadata.key())));
        }
        work
    }

    /// The work that looks after a volume, by whichever of its record and its markers are left (S12).
    pub(super) fn work_of_volume(&self, volume: &PersistentVolume) -> Vec<Work> {
        let Some(id) = volume.volume_id() else {
            return Vec::new();
        };
        let records = self.context.volume_infos.cache.find(id);
        let usable = records.iter().filter(|record| !record.is_blank());
        let mut work: Vec<Work> = usable.filter_map(|record| Work::keeping(record)).collect();
        work.extend(Work::noted_on(volume));
        let claim = (volume.claim_key()).and_then(|key| self.context.claims.cache.get(&key));
        if work.is_empty() && (volume.is_protected() || claim.is_some_and(|it| it.is_protected())) {
            let host = records.first().map_or("", |record| &record.status.vcenter);
            work.push(self.loose(volume, id, host));
        }
        // A blank record waits for the holder that the volume names, and the volume may just have gone.
        let blank = records.iter().filter(|record| record.is_blank());
        work.extend(blank.flat_map(|record| self.work_of_record(record)));
        work
    }

    pub(super) fn work_of_claim(&self, claim: &Claim) -> Vec<Work> {
        let mut work = self.asking_for(&claim.metadata.key());
        let name = Key::cluster(&claim.spec.volume_name);
        let volume = self.context.volumes.cache.get(&name);
        work.extend(volume.iter().flat_map(|volume| self.work_of_volume(volume)));
        // The VMs that it is marked with, whether or not they still ask for it, or exist.
        let vms = claim.used_by().flat_map(|uuid| self.vms.cache.find(uuid));
        let vms = vms.filter(|vm| vm.metadata.namespace == claim.metadata.namespace);
        work.extend(vms.map(|vm| Work::Vm(vm.metadata.key())));
        let departed = |uuid| Work::departed(&claim.metadata, uuid);
        work.extend(claim.used_by().map(departed));
        work
    }

    /// The work for an unacknowledged unregister. Other clusters' are left alone.
    pub fn work_of_row(&self, id: &VolumeId, host: &str) -> Option<Work> {
        let records = self.context.volume_infos.cache.find(id.as_str());
        let recorded = records.iter().find_map(|record| Work::keeping(record));
        let volume = self.context.volumes.cache.find(id.as_str()).pop();
        recorded.or_else(|| Some(self.loose(&*volume?, id.as_str(), host)))
    }

    fn loose(&self, volume: &PersistentVolume, id: &str, host: &str) -> Work {
        let namespace = volume.claim_key().map(|claim| claim.namespace);
        let namespace = namespace.as_ref().unwrap_or(&self.context.namespace);
        Work::for_holder(namespace, None, id, host)
    }

    fn asking_for(&self, claim: &Key) -> Vec<Work> {
        let attachments = self.attachments.cache.find(&claim.to_string());
        let mut vms = self.vms.cache.in_namespace(&claim.namespace);
        vms.retain(|vm| vm.claims().any(|name| name == claim.name));
        let metas =
            (attachments.iter().map(|it| &it.metadata)).chain(vms.iter().map(|it| &it.metadata));
        metas.map(|meta| Work::Vm(meta.key())).collect()
    }
}
