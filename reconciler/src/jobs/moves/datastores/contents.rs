//! Everything on a datastore, and whose it is.

use std::collections::{BTreeMap, BTreeSet};
use std::slice;

use futures::{StreamExt, stream};
use itertools::Itertools;
use volwarden_shared::Key;
use volwarden_shared::api::{Contents, Occupant, OccupantKind};
use volwarden_vsphere::{
    self as vsphere, DatastorePath, EntityKind, MoRef, Volume, VolumeId, VolumeKind,
};

use crate::context::Context;
use crate::jobs::moves::observe::NodeVms;
use crate::vcenters::Vcenter;
use crate::volume::machines::Machine;

/// These keep the object well within what etcd takes.
const MOST_VOLUMES: usize = 10_000;
const MOST_OTHERS: usize = 1000;
const READS_AT_ONCE: usize = 8;

pub fn unread(cause: String) -> Contents {
    Contents {
        unread: vec![cause],
        ..Contents::default()
    }
}

pub async fn list(
    context: &Context,
    nodes: &NodeVms,
    vcenter: &Vcenter,
    url: &str,
    name: &str,
) -> Contents {
    let mut contents = Contents::default();
    for (id, volume) in volumes(vcenter, url, &mut contents.unread).await {
        let pvs = persistent_volumes(context, &vcenter.cluster.id, &id, volume.as_ref());
        if pvs.is_empty() {
            contents
                .others
                .push(stranger(context, &vcenter.cluster.id, &id, volume.as_ref()));
        }
        contents.persistent_volumes.extend(pvs);
    }
    // A VM-owned volume's disk is neither in CNS nor in the catalog.
    for pv in context.volumes.cache.all() {
        let records = context
            .volume_infos
            .cache
            .find(pv.volume_id().unwrap_or_default());
        let mut out = records.iter().filter(|it| it.is_out_of_cns());
        let is_here = |path: &str| {
            path.parse()
                .is_ok_and(|it: DatastorePath| it.datastore == name)
        };
        if out.any(|it| is_here(&it.status.disk_path))
            || pv.holder().is_some_and(|it| is_here(&it.disk_path))
        {
            contents.persistent_volumes.push(pv.metadata.name.clone());
        }
    }
    match vms(context, nodes, vcenter, name).await {
        Ok(vms) => contents.others.extend(vms),
        Err(error) => contents
            .unread
            .push(format!("its VMs: {}", error.summary())),
    }
    let (pvs, others) = (
        contents.persistent_volumes.iter().unique(),
        contents.others.iter(),
    );
    Contents {
        omitted: pvs.clone().skip(MOST_VOLUMES).count() + others.len().saturating_sub(MOST_OTHERS),
        persistent_volumes: pvs.sorted().take(MOST_VOLUMES).cloned().collect(),
        others: others.sorted().take(MOST_OTHERS).cloned().collect(),
        ..contents
    }
}

/// A node that cannot be read only leaves its VM with no owner.
async fn vms(
    context: &Context,
    nodes: &NodeVms,
    vcenter: &Vcenter,
    datastore: &str,
) -> vsphere::Result<Vec<Occupant>> {
    let vms = vcenter.reads.vms_on_datastore(datastore).await?;
    if vms.is_empty() {
        return Ok(Vec::new());
    }
    let nodes = nodes.since(context.now(), slice::from_ref(vcenter)).await;
    let nodes = nodes.unwrap_or_default();
    let owner = |vm: &MoRef| {
        let is_its = |it: &Option<Machine>| it.as_ref().is_some_and(|it| it.moref == *vm);
        let node = nodes
            .iter()
            .find(|it| it.machine.known().is_some_and(is_its))?;
        Some(format!("this cluster's node {}", node.node.name))
    };
    let named = vcenter.reads.vm_names(&vms).await?.into_iter();
    let occupant = |(vm, name)| Occupant {
        kind: OccupantKind::Vm,
        owner: owner(&vm).unwrap_or_default(),
        name,
    };
    Ok(named.map(occupant).collect())
}

/// CNS and the catalog may each be out of date, so where they disagree, the disk decides.
async fn volumes(
    vcenter: &Vcenter,
    url: &str,
    unread: &mut Vec<String>,
) -> BTreeMap<VolumeId, Option<Volume>> {
    let reads = &vcenter.reads;
    let mut note = |what: &str, error: &vsphere::Error| {
        let cause = format!("{what}: {}", error.summary());
        unread.extend((!unread.contains(&cause)).then_some(cause));
    };
    let (in_cns, in_catalog) = tokio::join!(reads.datastore_volumes(url), reads.fcd_ids(url));
    let in_cns = in_cns
        .inspect_err(|error| note("its volumes", error))
        .unwrap_or_default();
    let in_catalog = in_catalog
        .inspect_err(|error| note("its disks", error))
        .unwrap_or_default();
    let mut found: BTreeMap<_, _> = in_cns
        .into_iter()
        .map(|it| (it.id.clone(), Some(it)))
        .collect();
    let in_catalog = BTreeSet::from_iter(in_catalog);
    let only_in_catalog = in_catalog
        .iter()
        .filter(|id| !found.contains_key(id))
        .cloned()
        .collect_vec();
    let only_in_cns = found.values().flatten();
    let only_in_cns =
        only_in_cns.filter(|it| it.kind == VolumeKind::Block && !in_catalog.contains(&it.id));
    let disputed = only_in_cns
        .map(|it| it.id.clone())
        .chain(only_in_catalog.clone())
        .collect_vec();
    found.extend(only_in_catalog.iter().map(|id| (id.clone(), None)));
    match reads.volumes(&only_in_catalog).await {
        Ok(listed) => found.extend(listed.into_iter().map(|it| (it.id.clone(), Some(it)))),
        Err(error) => note("its volumes", &error),
    }
    let looks = stream::iter(disputed).map(|id| async move { (reads.fcd(&id, url).await, id) });
    for (disk, id) in looks.buffered(READS_AT_ONCE).collect::<Vec<_>>().await {
        match disk {
            Ok(None) => drop(found.remove(&id)),
            Ok(Some(_)) => {}
            Err(error) => note("some disks", &error),
        }
    }
    found
}

/// An in-tree PV does not have its volume's id, so it is known by the name that CNS has for it.
fn persistent_volumes(
    context: &Context,
    cluster: &str,
    id: &VolumeId,
    volume: Option<&Volume>,
) -> Vec<String> {
    let (cache, entities) = (
        &context.volumes.cache,
        volume.iter().flat_map(|it| &it.entities),
    );
    let named = entities
        .filter(|it| it.id.cluster_id == cluster && it.id.kind == EntityKind::PersistentVolume)
        .filter_map(|it| cache.get(&Key::cluster(&it.id.name)));
    let in_tree = named.filter(|pv| pv.in_tree_path().is_some());
    let pvs = cache.find(id.as_str()).into_iter().chain(in_tree);
    pvs.map(|pv| pv.metadata.name.clone()).collect()
}

fn stranger(context: &Context, cluster: &str, id: &VolumeId, volume: Option<&Volume>) -> Occupant {
    let name = id.to_string();
    let Some(volume) = volume else {
        let (kind, owner) = (OccupantKind::Disk, String::new());
        return Occupant { kind, name, owner };
    };
    let other = context.disk_users.other_cluster(volume, cluster);
    let kind = match (other, volume.kind) {
        (None, _) if !volume.clusters.is_empty() => OccupantKind::Orphan,
        (_, VolumeKind::File) => OccupantKind::FileShare,
        (_, VolumeKind::Block) => OccupantKind::Volume,
    };
    let claims = volume
        .entities
        .iter()
        .filter(|it| it.id.kind == EntityKind::Claim);
    let claims =
        claims.map(|it| Key::new(it.id.namespace.clone().unwrap_or_default(), &it.id.name));
    let claims = claims.map(|key| format!("claim {key}"));
    let owner = other
        .map(|it| format!("cluster {it}"))
        .into_iter()
        .chain(claims.take(1))
        .join(", ");
    Occupant { kind, name, owner }
}
