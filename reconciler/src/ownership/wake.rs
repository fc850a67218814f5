//! Decides which work a change concerns.

use std::{convert::Infallible, iter::once};

use futures::future::join_all;
use tokio::time::sleep;
use tracing::debug;
use volwarden_shared::{
    Cache, Key, Meta, View,
    api::CsiVolumeInfo,
    markers,
    views::{Attachment, Claim, PersistentVolume, Vm},
};
use volwarden_vsphere::{self as vsphere, MoRef, UnregisterSupport};

use super::{Job, Work};
use crate::{queue::Queue, vcenters::Vcenter};

/// Wakes work for every object there is, and then for each change.
pub(super) fn on_changes(job: &Job, queue: &Queue<Work>) {
    let users = Users {
        vms: job.vms.cache.clone(),
        attachments: job.attachments.cache.clone(),
        volumes: job.context.volumes.cache.clone(),
        records: job.context.volume_infos.cache.clone(),
        claims: job.context.claims.cache.clone(),
        own_namespace: job.context.namespace.clone(),
    };
    wake(queue, &job.vms.cache, |vm| {
        let departed = vm.instance_uuid().map(|uuid| departed(&vm.metadata, uuid));
        once(Work::Vm(vm.metadata.key())).chain(departed).collect()
    });
    wake(queue, &job.attachments.cache, |attachment| {
        let departed = departed(&attachment.metadata, &attachment.spec.instance_uuid);
        vec![Work::Vm(attachment.metadata.key()), departed]
    });
    wake(queue, &job.snapshots.cache, |snapshot| {
        vec![Work::Vm(snapshot.vm())]
    });
    let of = users.clone();
    wake(queue, &job.context.volume_infos.cache, move |record| {
        let claim = Key::new(&record.metadata.namespace, &record.spec.pvc_name);
        let volumes = of.volumes.find(&record.spec.volume_id);
        let noted = volumes.iter().find_map(|volume| holder(volume));
        // The record of a transfer is blank at first, and then only its PersistentVolume names the VM.
        let named = matches!(&noted, Some(Work::Vm(vm)) if vm.namespace == claim.namespace);
        let keeper = keeper(record).filter(|_| !(record.is_blank() && named));
        let others = noted.into_iter().chain(keeper).chain(of.suspects(record));
        of.claim(&claim).into_iter().chain(others).collect()
    });
    let of = users.clone();
    wake(queue, &job.context.volumes.cache, move |volume| {
        of.keepers(volume)
    });
    wake(queue, &job.context.claims.cache, move |claim| {
        let volume = users.volumes.get(&Key::cluster(&claim.spec.volume_name));
        let keepers = volume.iter().flat_map(|volume| users.keepers(volume));
        (users.claim(&claim.metadata.key()).into_iter())
            .chain(keepers)
            .chain(users.marked_on(claim))
            .collect()
    });
}

fn wake<V: View>(
    queue: &Queue<Work>,
    cache: &Cache<V>,
    concerns: impl Fn(&V) -> Vec<Work> + Send + Sync + 'static,
) {
    let queue = queue.clone();
    cache.on_change(move |old, new| {
        old.into_iter()
            .chain(new)
            .flat_map(&concerns)
            .for_each(|work| queue.add(work));
    });
}

#[derive(Clone)]
struct Users {
    vms: Cache<Vm>,
    attachments: Cache<Attachment>,
    volumes: Cache<PersistentVolume>,
    records: Cache<CsiVolumeInfo>,
    claims: Cache<Claim>,
    own_namespace: String,
}

impl Users {
    /// The VMs that ask for a claim.
    fn claim(&self, claim: &Key) -> Vec<Work> {
        let attachments = self
            .attachments
            .find(&claim.to_string())
            .into_iter()
            .map(|attachment| attachment.metadata.key());
        let vms = self.vms.in_namespace(&claim.namespace).into_iter();
        let vms = vms
            .filter(|vm| vm.claims().any(|name| name == claim.name))
            .map(|vm| vm.metadata.key());
        attachments.chain(vms).map(Work::Vm).collect()
    }

    /// The work that looks after a volume, by whichever of its record and its markers are left (S12).
    fn keepers(&self, volume: &PersistentVolume) -> Vec<Work> {
        let Some(id) = volume.volume_id() else {
            return Vec::new();
        };
        let records = self.records.find(id);
        let usable = records.iter().filter(|record| !record.is_blank());
        let mut keepers: Vec<Work> = usable.filter_map(|record| keeper(record)).collect();
        keepers.extend(holder(volume));
        let claim = volume.claim_key();
        let protected = volume.is_protected()
            || (claim.as_ref().and_then(|claim| self.claims.get(claim)))
                .is_some_and(|claim| claim.is_protected());
        if keepers.is_empty() && protected {
            keepers.push(Work::Loose {
                namespace: claim
                    .map_or_else(|| self.own_namespace.clone(), |claim| claim.namespace),
                id: id.into(),
                host: (records.first())
                    .map(|record| record.status.vcenter.clone())
                    .unwrap_or_default(),
            });
        }
        keepers
    }

    /// The VMs that may have a disk whose holder nobody knows.
    fn suspects(&self, record: &CsiVolumeInfo) -> Vec<Work> {
        if !record.has_reason(CsiVolumeInfo::RECORD_MISSING) {
            return Vec::new();
        }
        let vms = self
            .vms
            .in_namespace(&record.metadata.namespace)
            .into_iter();
        (vms.filter(|vm| vm.is_held())
            .map(|vm| Work::Vm(vm.metadata.key())))
        .collect()
    }

    /// The VMs that a claim is marked with, whether or not they still ask for it, or exist.
    fn marked_on(&self, claim: &Claim) -> Vec<Work> {
        let vms = (claim.used_by().flat_map(|uuid| self.vms.find(uuid)))
            .filter(|vm| vm.metadata.namespace == claim.metadata.namespace)
            .map(|vm| Work::Vm(vm.metadata.key()));
        let departed = claim.used_by().map(|uuid| departed(&claim.metadata, uuid));
        vms.chain(departed).collect()
    }
}

/// The work that clears a VM's markers. It does nothing while an object stands for the VM.
fn departed(beside: &Meta, instance_uuid: &str) -> Work {
    Work::Departed {
        namespace: beside.namespace.clone(),
        instance_uuid: instance_uuid.to_owned(),
    }
}

/// The work that looks after a record, if it needs any.
fn keeper(record: &CsiVolumeInfo) -> Option<Work> {
    if let Some(vm) = record.holder() {
        return Some(Work::Vm(Key::new(&record.metadata.namespace, vm.name)));
    }
    let unfinished = record.is_out_of_cns()
        || record
            .metadata
            .has_finalizer(markers::volume_info::FINALIZER);
    unfinished.then(|| loose(record))
}

/// The work on the holder that a PersistentVolume names.
fn holder(volume: &PersistentVolume) -> Option<Work> {
    let holder = volume.holder()?;
    Some(if holder.vm_name.is_empty() {
        Work::Loose {
            namespace: holder.namespace,
            id: volume.volume_id()?.into(),
            host: holder.vcenter,
        }
    } else {
        Work::Vm(holder.vm())
    })
}

fn loose(record: &CsiVolumeInfo) -> Work {
    Work::Loose {
        namespace: record.metadata.namespace.clone(),
        id: record.spec.volume_id.as_str().into(),
        host: record.status.vcenter.clone(),
    }
}

/// Wakes work for what changes in vCenter, where nothing announces it: one batched read an interval.
pub(super) async fn on_vcenter_changes(job: &Job, queue: &Queue<Work>) -> Infallible {
    loop {
        let vcenters = job.context.vcenters.current().unwrap_or_default();
        let polls = vcenters.iter().map(|vcenter| async move {
            let (vms, rows) = tokio::join!(changed_vms(job, vcenter), pending_rows(job, vcenter));
            for found in [vms, rows] {
                match found {
                    Ok(found) => found.into_iter().for_each(|work| queue.add(work)),
                    Err(error) => debug!(vcenter = vcenter.host, %error, "could not poll vCenter"),
                }
            }
        });
        join_all(polls).await;
        sleep(job.settings.poll_interval).await;
    }
}

async fn changed_vms(job: &Job, vcenter: &Vcenter) -> vsphere::Result<Vec<Work>> {
    let mut known: Vec<(Work, vsphere::Vm)> = Vec::new();
    for (work, memories) in job.memories.lock().iter() {
        let seen = memories
            .values()
            .filter_map(|memory| memory.last_seen.as_ref());
        known.extend(
            seen.filter(|(host, _)| *host == vcenter.host)
                .map(|(_, vm)| (work.clone(), vm.clone())),
        );
    }
    if known.is_empty() {
        return Ok(Vec::new());
    }
    let morefs: Vec<MoRef> = known.iter().map(|(_, vm)| vm.moref.clone()).collect();
    let now = vcenter.client.vms(&morefs).await?;
    let changed = known
        .into_iter()
        .zip(now)
        .filter(|((_, before), now)| now.as_ref().is_ok_and(|now| now.as_ref() != Some(before)));
    Ok(changed.map(|((work, _), _)| work).collect())
}

/// The work for each unacknowledged unregister of one of our volumes. Other clusters' rows are left alone.
async fn pending_rows(job: &Job, vcenter: &Vcenter) -> vsphere::Result<Vec<Work>> {
    if vcenter.client.unregister_support().await? != UnregisterSupport::TwoPhase {
        return Ok(Vec::new());
    }
    let rows = vcenter.client.pending_unregisters().await?;
    let work = rows.into_iter().filter_map(|row| {
        let records = job.context.volume_infos.cache.find(row.volume.as_str());
        records
            .iter()
            .find_map(|record| keeper(record))
            .or_else(|| {
                let volume = job.context.volumes.cache.find(row.volume.as_str()).pop()?;
                let namespace = volume
                    .claim_key()
                    .map_or_else(|| job.context.namespace.clone(), |claim| claim.namespace);
                Some(Work::Loose {
                    namespace,
                    id: row.volume,
                    host: vcenter.host.clone(),
                })
            })
    });
    Ok(work.collect())
}
