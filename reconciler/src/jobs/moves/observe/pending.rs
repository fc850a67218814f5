//! Reads what the checks need, and stops at the first that fails.

use std::sync::Arc;

use futures::future::try_join_all;
use itertools::Itertools;
use jiff::Timestamp;
use volwarden_shared::api::{MoveAttachment, MoveReason as Reason, MoveStatus, Place, VolumeMove};
use volwarden_shared::views::PersistentVolume;
use volwarden_shared::{Cache, Key, Mode};
use volwarden_vsphere::{FcdDetails, Volume, VolumeId, VolumeKind};

use super::{nodes::NodeVm, sources::Sources};
use crate::jobs::moves::checks::volume::{self as check, Holders};
use crate::jobs::moves::turns;
use crate::jobs::moves::verdict::Verdict;
use crate::jobs::moves::world::{Memory, NodePlace, Prospect, State, Target};
use crate::runner::Next;
use crate::vcenters::Vcenter;
use crate::volume::{Access, Fact, Guard, Protection, being_cut, live_records, machines};

pub async fn observe(
    sources: &Sources,
    object: &VolumeMove,
    memory: &Memory,
    guard: &mut Guard,
) -> Result<State, Next> {
    let (context, reason) = (&sources.context, object.status.reason);
    if let Some(left) = memory.pause_left(object.status.attempts, context.now()) {
        return Err(Next::After(left));
    }
    let other_moves = || {
        let mut all = context.moves.all();
        all.retain(|it| it.metadata.name != object.metadata.name);
        all
    };
    let is_due = !object.status.to.url.is_empty()
        && turns::is_due(object, &other_moves(), sources.settings.concurrency);
    if reason == Some(Reason::Queued) && !is_due {
        return Err(Next::Rest);
    }
    let mut reader = Reader {
        sources,
        object,
        guard,
        is_due,
        // A move that is held up looks again because something may have changed.
        since: match reason {
            None | Some(Reason::Queued) => memory.first_seen,
            Some(_) => context.now(),
        },
        status: object.status.clone(),
    };
    let mut prospect = reader.prospect().await;
    if let Ok(prospect) = &mut prospect {
        // Last, since other moves wait for it.
        if (is_due || object.spec.dry_run) && !reader.guard.lock_move_queue().await {
            return Err(Next::Poll);
        }
        (prospect.other_moves, prospect.may_start) = (other_moves(), is_due);
    }
    Ok(State::Pending(reader.status, prospect))
}

struct Reader<'a> {
    sources: &'a Sources,
    object: &'a VolumeMove,
    guard: &'a mut Guard,
    is_due: bool,
    /// What other moves have read after this is fresh enough for a first check.
    since: Timestamp,
    status: MoveStatus,
}

impl Reader<'_> {
    async fn prospect(&mut self) -> Result<Prospect, Verdict> {
        let context = &self.sources.context;
        let (pv, id) = self.persistent_volume().await?;
        if context.mode == Mode::Observe && !self.object.spec.dry_run {
            let message = "Volwarden only observes; set the chart value mode to enforce";
            return Err(Verdict::new(Reason::ObserveMode, message));
        }
        self.lock(&id).await?;
        let (vcenter, volume) = self.volume(&pv, &id).await?;
        let places = self.places(&vcenter, &volume).await?;
        let (reads, measured_at) = (&vcenter.reads, context.now());
        let vcenters = context.vcenters.current().unwrap_or_default();
        let nodes = self.sources.nodes.since(self.since, &vcenters).await?;
        let eligible = self.eligible(&nodes).await?;
        let own = eligible.iter().filter(|it| it.vcenter == vcenter.host);
        let hosts = own.filter_map(|it| it.host.clone()).unique().collect_vec();
        let targets = places.into_iter().map(|it| target(&vcenter, it, &volume));
        // The volume's own refusals come first, since no other target would help.
        let (disk, surroundings) = tokio::join!(self.disk(&vcenter, &volume, &pv, &nodes), async {
            tokio::try_join!(
                reads.datastore_state(&volume.datastore_url),
                try_join_all(targets),
                reads.hosts_beside(&hosts),
            )
        });
        let (disk, attachment) = disk?;
        self.status.bytes = check::bytes(&volume, &disk);
        self.status.keep_after_delete_vm = disk.fcd.keep_after_delete_vm;
        self.status.attachment = attachment;
        let (source, targets, hosts) = surroundings?;
        self.lock_vm(&id).await?;
        Ok(Prospect {
            source,
            targets,
            measured_at,
            nodes: eligible,
            hosts,
            ..Prospect::default()
        })
    }

    async fn persistent_volume(&mut self) -> Result<(Arc<PersistentVolume>, VolumeId), Verdict> {
        let key = Key::cluster(&self.object.spec.persistent_volume_name);
        let pv = self.sources.context.volumes.live.get(&key).await?;
        let absent = format!("there is no PersistentVolume {:?}", key.name);
        let pv = pv.ok_or_else(|| Verdict::new(Reason::VolumeNotFound, absent))?;
        self.status.claim = pv.claim_key().map(|it| it.to_string()).unwrap_or_default();
        let id = check::id_of(&pv)?;
        self.status.volume_id = id.to_string();
        Ok((Arc::new(pv), id))
    }

    async fn lock(&mut self, id: &VolumeId) -> Result<(), Verdict> {
        let mut holders = self.sources.context.moves.holding(id);
        holders.retain(|it| it.status.volume_id == id.0);
        if let Some(other) = holders.first() {
            let message = format!("VolumeMove {} has the volume", other.metadata.name);
            return Err(Verdict::new(Reason::VolumeBusy, message));
        }
        if self.is_due {
            self.guard.lock([id.clone()]).await;
            self.is_idle(id)?;
        }
        Ok(())
    }

    /// The move locks the VM, so no work may be under way on any of its volumes.
    async fn lock_vm(&mut self, id: &VolumeId) -> Result<(), Verdict> {
        let Some(attachment) = self.status.attachment.as_ref().filter(|_| self.is_due) else {
            return Ok(());
        };
        let others = attachment
            .other_volumes
            .iter()
            .map(|it| VolumeId::from(it.as_str()));
        self.guard.lock(others.clone()).await;
        if !self.guard.lock_nodes([attachment.node.clone()]).await {
            let message = format!("a group snapshot is being cut on node {}", attachment.node);
            return Err(Verdict::new(Reason::VolumeBusy, message));
        }
        others
            .chain([id.clone()])
            .try_for_each(|it| self.is_idle(&it))
    }

    fn is_idle(&self, id: &VolumeId) -> Result<(), Verdict> {
        let is_cut = !being_cut(&self.sources.context.group_contents, id).is_empty();
        let message = match self.guard.access_apart_from_moves(id) {
            Access::Free if !is_cut => return Ok(()),
            Access::Running(it) => format!("vCenter's task {} has volume {id}", it.task),
            _ if is_cut => format!("a group snapshot of volume {id} is being cut"),
            _ => format!("other work has volume {id}"),
        };
        Err(Verdict::new(Reason::VolumeBusy, message))
    }

    async fn volume(
        &mut self,
        pv: &Arc<PersistentVolume>,
        id: &VolumeId,
    ) -> Result<(Vcenter, Volume), Verdict> {
        let (context, claim) = (&self.sources.context, pv.claim_key());
        let namespace = claim.as_ref().map(|it| it.namespace.as_str());
        let (records, claims, located) = tokio::join!(
            live_records(&context.volume_infos, id.as_str(), namespace),
            context.claims.get_all(claim.iter().cloned().collect()),
            context.vcenters.locate(id),
        );
        let (records, claims) = (records?.into_iter().map(Arc::new).collect_vec(), claims?);
        let mut pvs = context.volumes.cache.find(id.as_str());
        pvs.push(pv.clone());
        if claims.iter().any(|claim| claim.used_by().next().is_some())
            || Protection::of(&records, &pvs, &Cache::from_iter(claims)) != Protection::None
        {
            let message = "a VM has the volume; take the claim off the VM, or move the VM with Storage vMotion";
            return Err(Verdict::new(Reason::VmOwned, message));
        }
        let absent = "CNS does not have the volume; `kubectl volwarden explain` says why";
        let (vcenter, volume) =
            located?.ok_or_else(|| Verdict::new(Reason::VolumeNotFound, absent))?;
        if volume.kind == VolumeKind::File {
            return Err(check::file_volume());
        }
        if let Some(other) = (context.disk_users).other_cluster(&volume, &vcenter.cluster.id) {
            let message = format!(
                "cluster {other:?} uses the volume too, and its nodes cannot be checked; take it out of that cluster first"
            );
            return Err(Verdict::new(Reason::UsedByOtherCluster, message));
        }
        self.status.vcenter.clone_from(&vcenter.host);
        self.status.policy_id = volume.policy_id.clone().unwrap_or_default();
        Ok((vcenter, volume))
    }

    /// The targets.
    async fn places(&mut self, vcenter: &Vcenter, volume: &Volume) -> Result<Vec<Place>, Verdict> {
        let (reads, spec) = (&vcenter.reads, &self.object.spec);
        let (about, known) = tokio::try_join!(reads.about(), reads.datastore_names())?;
        check::is_new_enough(&about)?;
        let source = check::find_datastore(&volume.datastore_url, &known);
        self.status.from = source.map_err(|it| Verdict::unread(it.message))?;
        let wanted = [&spec.datastore].into_iter().chain(&spec.other_datastores);
        let places: Vec<_> = wanted
            .map(|it| check::find_datastore(it, &known))
            .try_collect()?;
        // CNS may lag behind somebody else's move, so its word alone is no evidence.
        if places.contains(&self.status.from)
            && reads
                .fcd(&volume.id, &volume.datastore_url)
                .await?
                .is_some()
        {
            self.status.to = self.status.from.clone();
            let message = format!(
                "the volume is on datastore {:?} already",
                self.status.to.name
            );
            return Err(Verdict::new(Reason::AlreadyThere, message));
        }
        Ok(places)
    }

    async fn eligible(&self, nodes: &[NodeVm]) -> Result<Vec<NodePlace>, Verdict> {
        let key = Key::cluster(&self.object.spec.persistent_volume_name);
        let affinity = self.sources.affinities.get(&key).await?.unwrap_or_default();
        let mut places = Vec::new();
        for it in nodes.iter().filter(|it| affinity.admits(&it.node)) {
            let node = it.node.name.clone();
            match &it.machine {
                Fact::Known(Some(machine)) => places.push(NodePlace {
                    node,
                    vcenter: machine.vcenter.clone(),
                    host: machine.host.clone(),
                }),
                Fact::Unknown(cause) => {
                    return Err(Verdict::unread(format!("node {node}: {cause}")));
                }
                // With no VM, it runs no pod.
                Fact::Known(None) | Fact::Unread => {}
            }
        }
        Ok(places)
    }

    async fn disk(
        &self,
        vcenter: &Vcenter,
        volume: &Volume,
        pv: &Arc<PersistentVolume>,
        nodes: &[NodeVm],
    ) -> Result<(FcdDetails, Option<MoveAttachment>), Verdict> {
        let (context, id, url) = (&self.sources.context, &volume.id, &volume.datastore_url);
        let since = if self.is_due {
            context.now()
        } else {
            self.since
        };
        let vms = (context.disk_users).on(&*vcenter.reads, &self.status.from.name, None);
        let (disk, vms) = tokio::try_join!(
            vcenter.reads.fcd_details(id, url),
            self.sources.vms.get(url, since, vms),
        )?;
        let Some(disk) = disk else {
            return Err(self.lost(id).await?);
        };
        let holder = self.holder(vcenter, volume, &disk, nodes).await?;
        let expected_node = context.nodes.having(std::slice::from_ref(pv));
        let holders = Holders {
            id,
            disk: &disk,
            node: holder
                .as_ref()
                .map(|(node, machine)| (node.as_str(), machine)),
            expected_node: expected_node.as_deref(),
            vms: &vms,
        };
        let attachment = holders.judge(self.object.spec.allow_attached)?;
        if let Some((node, _)) = holder.filter(|(_, it)| it.is_busy && self.is_due) {
            let message = format!("vCenter is running a task on the VM of node {node}");
            return Err(Verdict::new(Reason::VolumeBusy, message));
        }
        Ok((disk, attachment))
    }

    /// The node whose VM has the disk, read live.
    async fn holder(
        &self,
        vcenter: &Vcenter,
        volume: &Volume,
        disk: &FcdDetails,
        nodes: &[NodeVm],
    ) -> Result<Option<(String, machines::Machine)>, Verdict> {
        if disk.fcd.consumers.is_empty() {
            return Ok(None);
        }
        let vms = (vcenter.reads.fcd_holders(&volume.id, &volume.datastore_url)).await?;
        let has_it = |it: &&NodeVm| {
            let machine = it.machine.known().and_then(Option::as_ref);
            machine.is_some_and(|it| it.vcenter == vcenter.host && vms.contains(&it.moref))
        };
        let node = nodes.iter().find(has_it);
        let Some((node, uuid)) = node.and_then(|it| Some((&it.node.name, it.bios_uuid.as_ref()?)))
        else {
            return Ok(None);
        };
        let machine = machines::read_one(std::slice::from_ref(vcenter), uuid).await;
        Ok(machine
            .map_err(Verdict::unread)?
            .map(|it| (node.clone(), it)))
    }

    async fn lost(&self, id: &VolumeId) -> Result<Verdict, Verdict> {
        let listed = &self.status.from.name;
        Ok(match self.sources.context.vcenters.find_disk(id).await? {
            Some((_, disk)) => Verdict::unread(format!(
                "CNS lists the volume on datastore {listed:?}, and its disk is on {:?}",
                disk.path.datastore
            )),
            None => Verdict::new(
                Reason::DiskNotFound,
                "no datastore has the volume's disk; `kubectl volwarden audit` says what to do",
            ),
        })
    }
}

async fn target(
    vcenter: &Vcenter,
    place: Place,
    volume: &Volume,
) -> volwarden_vsphere::Result<Target> {
    let (reads, url) = (&vcenter.reads, &place.url);
    let measured = async {
        let refreshed = reads.refresh_space(url).await;
        let state = reads.datastore_state(url).await?;
        // One that is not accessible cannot be measured, and is refused for that.
        state.space.map_or(Ok(()), |_| refreshed).map(|()| state)
    };
    let objections = async {
        match &volume.policy_id {
            Some(policy) => reads.policy_objections(policy, url).await,
            None => Ok(Vec::new()),
        }
    };
    let (state, marks, objections) =
        tokio::try_join!(measured, reads.suspension_marks(url), objections)?;
    Ok(Target {
        place,
        state,
        marks,
        objections,
    })
}
