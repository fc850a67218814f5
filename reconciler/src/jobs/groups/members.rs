//! Reads each of a content's volumes, from vCenter and the cluster.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use volwarden_shared::api::FreezeVolume;
use volwarden_shared::views::NodeAttachment;
use volwarden_shared::views::PersistentVolume;
use volwarden_shared::views::group::{GroupSnapshot, SourceClaim, VolumeSnapshotContent};
use volwarden_shared::{Cache, ObjectError};
use volwarden_vsphere::{Snapshot, Volume, VolumeId, VolumeKind};

use super::problem::Name;
use super::record::{PREFIX, Phase, Record};
use super::world::{Attachment, Block, Cns, Member, World};
use crate::context::Context;
use crate::vcenters::Vcenter;
use crate::volume::slots::Keeper;
use crate::volume::{Access, Guard, Protection, being_cut, live_records};

pub struct Members<'a> {
    pub context: &'a Context,
    pub groups: &'a Cache<GroupSnapshot>,
    pub snapshot_contents: &'a Cache<VolumeSnapshotContent>,
    pub world: &'a World,
    pub guard: &'a Guard,
    pub supervisor_limit: Option<usize>,
}

impl Members<'_> {
    pub async fn read(&self) -> Result<Vec<Member>, ObjectError> {
        let members = stream::iter(self.world.content.volumes()).map(|it| self.member(it));
        let at_once = self.world.settings.concurrency.get();
        members.buffered(at_once).try_collect().await
    }

    async fn member(&self, volume: VolumeId) -> Result<Member, ObjectError> {
        // Before CNS is read, for the same reason as the unwatched tasks.
        let access = self.guard.access(&volume);
        let running = match &access {
            Access::Running(it) => Some((it.clone(), it.owner == self.guard.owner)),
            Access::Locked | Access::Moving(_) | Access::Free => None,
        };
        let is_moving = matches!(access, Access::Moving(_));
        let pvs = self.context.volumes.cache.find(volume.as_str());
        let namespace = &self.world.content.spec.group.namespace;
        let mut claims = pvs.iter().filter_map(|pv| pv.claim_key());
        let claim = claims.find(|claim| claim.namespace == *namespace);
        let mut cns = match self.context.vcenters.locate(&volume).await {
            _ if let Access::Moving(name) = access => Cns::Unknown(format!("VolumeMove {name}")),
            Ok(None) => Cns::Absent,
            Ok(Some((_, found))) if found.kind == VolumeKind::File => Cns::File,
            Ok(Some((vcenter, found))) => match self.block(&vcenter, &found, &pvs).await {
                Ok(block) => block.map_or(Cns::Absent, Cns::Block),
                Err(error) => Cns::Unknown(error.summary()),
            },
            Err(error) => Cns::Unknown(error.summary()),
        };
        if cns == Cns::Absent && self.world.is_deleting() {
            cns = match self.context.vcenters.find_disk(&volume).await {
                Ok(disk) => disk.map_or(Cns::Absent, |_| Cns::Forgotten),
                Err(error) => Cns::Unknown(error.summary()),
            };
        }
        let claims = pvs.iter().filter_map(|pv| pv.spec.claim_ref.as_ref());
        let mut namespaces: Vec<_> = claims.map(|claim| claim.namespace.as_str()).collect();
        namespaces.push(namespace);
        let records = live_records(&self.context.volume_infos, volume.as_str(), namespaces).await?;
        let records: Vec<_> = records.into_iter().map(Arc::new).collect();
        let holder = records.iter().find_map(|record| record.holder());
        Ok(Member {
            name: claim.map_or_else(|| Name::Volume(volume.to_string()), Name::Claim),
            source: pvs.iter().find_map(|pv| self.source(namespace, pv)),
            protection: Protection::of(&records, &pvs, &self.context.claims.cache),
            holder: holder.map(|vm| vm.name.to_owned()),
            running,
            is_moving,
            cns,
            volume,
        })
    }

    /// `None` unless a claim in the namespace is bound to it.
    fn source(&self, namespace: &str, pv: &PersistentVolume) -> Option<SourceClaim> {
        let claim = self.context.bound_claim(pv)?;
        SourceClaim::of(&claim, pv).filter(|_| claim.metadata.namespace == namespace)
    }

    fn attachments(&self, namespace: &str, pv: &PersistentVolume) -> Vec<Attachment> {
        let describe = |it: &Arc<NodeAttachment>| Attachment {
            node: it.node().to_owned(),
            is_own: self.source(namespace, pv).is_some(),
            volume: it
                .disk_uuid()
                .zip(pv.volume_id())
                .map(|(uuid, handle)| FreezeVolume {
                    volume_handle: handle.to_owned(),
                    attachment: it.metadata.name.clone(),
                    attachment_uid: it.metadata.uid.clone(),
                    disk_uuid: uuid.to_owned(),
                    block: pv.spec.volume_mode == "Block",
                }),
        };
        let found = self.context.nodes.attachments.find(&pv.metadata.name);
        found.iter().map(describe).collect()
    }

    fn keeper(&self, snapshot: &Snapshot) -> Keeper {
        let contents = &self.context.group_contents;
        Keeper::of(snapshot, self.groups, contents, self.snapshot_contents)
    }

    /// `None` if the volume or its disk turns out to be gone.
    async fn block(
        &self,
        vcenter: &Vcenter,
        volume: &Volume,
        pvs: &[Arc<PersistentVolume>],
    ) -> volwarden_vsphere::Result<Option<Block>> {
        let (world, reads, nodes) = (self.world, &vcenter.reads, &self.context.nodes);
        let (id, datastore) = (&volume.id, &volume.datastore_url);
        let (mut consumers, mut unrecorded) = (Vec::new(), Vec::new());
        if world.may_publish() {
            let Some(fcd) = reads.fcd(id, datastore).await? else {
                return Ok(None);
            };
            consumers = fcd.consumers;
            if world.content.phase() == Phase::Waiting {
                unrecorded = reads.fcd_snapshots(id, datastore).await?;
            }
        }
        let Some(snapshots) = reads.snapshots(id).await? else {
            return Ok(None);
        };
        let is_listed = |it: &Snapshot| snapshots.iter().any(|listed| listed.id == it.id);
        unrecorded.retain(|it| it.description.starts_with(PREFIX) && !is_listed(it));
        let cutting = being_cut(&self.context.group_contents, id).into_iter();
        let rivals = cutting.filter(|it| {
            it.metadata.uid != world.content.metadata.uid && it.phase() == Phase::Cutting
        });
        let limit = vcenter.snapshot_limits.for_datastore(datastore);
        let namespace = &world.content.spec.group.namespace;
        Ok(Some(Block {
            vcenter: vcenter.host.clone(),
            capacity_bytes: volume.capacity_bytes,
            keepers: snapshots.iter().map(|it| self.keeper(it)).collect(),
            snapshots,
            unrecorded,
            limit: self.supervisor_limit.unwrap_or(limit),
            rivals: rivals.count(),
            consumers: consumers.len(),
            attachments: pvs
                .iter()
                .flat_map(|pv| self.attachments(namespace, pv))
                .collect(),
            detached_at: nodes.detached_at(pvs),
        }))
    }
}
