//! Reads a repair's world. The cluster comes last, so that its word is the freshest.

use std::sync::Arc;

use volwarden_shared::api::{Check, Finding};
use volwarden_shared::views::NodeAttachment;
use volwarden_shared::views::PersistentVolume;
use volwarden_shared::{Cache, Key, ObjectError};
use volwarden_vsphere::{ClusterFlavor, VolumeId};

use super::world::{NodeUse, Observation, Target, World};
use crate::jobs::audit::sources::Sources;
use crate::jobs::audit::views::Pod;
use crate::runner::Next;
use crate::volume::machines;
use crate::volume::node_views::bios_uuid;
use crate::volume::{Access, Guard, Outcome, Protection, being_cut, live_records};

/// Why a precondition could not be read.
#[derive(Debug, thiserror::Error)]
enum Unread {
    #[error(transparent)]
    Cluster(#[from] ObjectError),
    #[error("{0}")]
    Other(String),
}

pub async fn observe(
    sources: &Sources,
    name: &str,
    ended: Option<Outcome>,
    guard: &mut Guard,
) -> Result<Observation, ObjectError> {
    let finding = sources.findings.live.get(&Key::cluster(name)).await?;
    let Some(finding) = finding.filter(Finding::awaits_repair) else {
        return Ok(Observation::Later(Next::Rest));
    };
    let id = VolumeId::from(finding.spec.subject.volume_id.as_str());
    guard.lock([id.clone()]).await;
    if guard.access(&id) != Access::Free {
        return Ok(Observation::Later(Next::Poll));
    }
    let target = match target(sources, &finding, id).await {
        Err(Unread::Cluster(error)) => return Err(error),
        target => target.map_err(|unread| unread.to_string()),
    };
    Ok(Observation::World(Box::new(World {
        now: sources.context.now(),
        mode: sources.context.mode,
        ended: guard.ended.pop().map(|(_, _, outcome)| outcome).or(ended),
        finding,
        target,
    })))
}

async fn target(sources: &Sources, finding: &Finding, id: VolumeId) -> Result<Target, Unread> {
    let (context, subject) = (&sources.context, &finding.spec.subject);
    let other = |text: &str| Unread::Other(text.to_owned());
    if !finding.spec.check.can_be_repaired() {
        return Err(other(
            "only stray-attachment and dies-with-vm can be repaired; follow this finding's remedy",
        ));
    }
    let located = context
        .vcenters
        .locate(&id)
        .await
        .map_err(|error| other(&error.summary()))?;
    let (vcenter, volume) = located.ok_or_else(|| other("CNS does not have the volume"))?;
    let other_cluster = (context.disk_users).other_cluster(&volume, &vcenter.cluster.id);
    let mut target = Target {
        vcenter: vcenter.host.clone(),
        datastore_url: volume.datastore_url.clone(),
        other_cluster: other_cluster.map(str::to_owned),
        is_supervisors: vcenter.cluster.flavor == ClusterFlavor::Workload,
        is_being_cut: !being_cut(&context.group_contents, &id).is_empty(),
        ..Target::default()
    };
    let pv = context
        .volumes
        .live
        .get(&Key::cluster(&subject.persistent_volume))
        .await?;
    let pv = pv.filter(|pv| sources.id_of(pv).as_ref() == Some(&id));
    let pv = Arc::new(
        pv.ok_or_else(|| other("no PersistentVolume of that name has the volume any more"))?,
    );
    let mut pvs = context
        .volumes
        .cache
        .find(pv.in_tree_path().unwrap_or(id.as_str()));
    pvs.retain(|it| it.metadata.name != pv.metadata.name);
    pvs.push(pv);
    if finding.spec.check == Check::DiesWithVm {
        let disk = vcenter.reads.fcd(&id, &volume.datastore_url).await;
        target.disk = disk.map_err(|error| other(&error.summary()))?;
    } else {
        target.node = node_use(sources, &subject.node, &id, &pvs).await?;
    }
    let keys: Vec<_> = pvs.iter().filter_map(|pv| pv.claim_key()).collect();
    let namespaces = keys
        .iter()
        .map(|key| key.namespace.as_str())
        .collect::<Vec<_>>();
    let records = live_records(&context.volume_infos, id.as_str(), namespaces).await?;
    let records: Vec<_> = records.into_iter().map(Arc::new).collect();
    let claims = context.claims.get_all(keys.into_iter().collect()).await?;
    target.is_vms = claims.iter().any(|claim| claim.used_by().next().is_some())
        || Protection::of(&records, &pvs, &Cache::from_iter(claims)) != Protection::None;
    Ok(Target { id, ..target })
}

async fn node_use(
    sources: &Sources,
    name: &str,
    id: &VolumeId,
    pvs: &[Arc<PersistentVolume>],
) -> Result<Option<NodeUse>, Unread> {
    let key = Key::cluster(name);
    let (csi_node, node) = (
        sources.csi_nodes.get(&key).await?,
        sources.nodes.get(&key).await?,
    );
    let Some(uuid) = bios_uuid(csi_node.as_ref(), node.as_ref(), None) else {
        return Ok(None);
    };
    let vcenters = sources.context.vcenters.current().unwrap_or_default();
    let machine = machines::read_one(&vcenters, &uuid)
        .await
        .map_err(Unread::Other)?;

    let path = pvs.iter().find_map(|pv| pv.in_tree_path());
    let mut pods = Vec::new();
    for claim in pvs.iter().filter_map(|pv| pv.claim_key()) {
        let uses = |pod: &Pod| pod.uses(name, Some(&claim.name), None);
        pods.extend(sources.pods.list_where(&claim.namespace, &uses).await?);
    }
    if path.is_some() {
        pods.extend(
            sources
                .pods
                .list_where("", &|pod| pod.uses(name, None, path))
                .await?,
        );
    }
    let pairs = |it: &NodeAttachment| {
        let is_of_a_pv = pvs
            .iter()
            .any(|pv| it.volume_name() == Some(&pv.metadata.name));
        it.node() == name && (is_of_a_pv || sources.id_behind(it).as_ref() == Some(id))
    };
    let attachments = sources.attachments.list_where("", &pairs).await?;
    let Some(node) = sources.nodes.get(&key).await? else {
        return Ok(None);
    };
    let is_listed = node.lists(id.as_str()) || path.is_some_and(|path| node.lists(path));
    let user = (pods.first().map(|it| format!("pod {}", it.metadata.key())))
        .or_else(|| {
            Some(format!(
                "VolumeAttachment {}",
                attachments.first()?.metadata.name
            ))
        })
        .or_else(|| is_listed.then(|| "the Node's status".to_owned()));
    let is_ready = node.is_ready();
    Ok(Some(NodeUse {
        is_ready,
        machine,
        user,
    }))
}
