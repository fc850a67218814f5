//! CNS volumes and their snapshots.

use futures::TryStreamExt;
use volwarden_vsphere::wire::Xml;
use volwarden_vsphere::{ApiVersion, Backing, Entity, EntityKind, EntityRef, Error, VolumeId};

use super::{Check, Feature};
use crate::check::{Answer, Finding, Seen, Stop, given, require, way};
use crate::lab::{DISK_MIB, Lab, random_uuid, soon};
use crate::scaffold::{at, cns};

pub const CHECKS: &[Check] = &[
    Check::new(
        "query-by-id",
        |lab| Box::pin(query_by_id(lab)),
        "A query by id that fits one page gives each volume with its datastore, size and cluster, and leaves out an unknown id",
    )
    .risks(Feature::Everything, "No volume can be read"),
    Check::new(
        "query-pages",
        |lab| Box::pin(pages(lab)),
        "A cursor holds the next offset and the total. Pages may repeat or skip a volume",
    )
    .risks(Feature::Sync, "A pass over more than 1,000 volumes fails")
    .detects(&["pagesRepeat", "pagesSkip"]),
    Check::new(
        "query-selection",
        |lab| Box::pin(selection(lab)),
        "The selection names `DATASTORE_URL` and `VOLUME_METADATA` are honoured, refused or left out",
    )
    .detects(&["refuseNewSelections", "ignoreNewSelections"]),
    Check::new(
        "query-policy",
        |lab| Box::pin(policy(lab)),
        "`POLICY_ID` is honoured wherever `DATASTORE_URL` and `VOLUME_METADATA` are",
    )
    .risks(Feature::Ownership, "A volume returns without its policy"),
    Check::new(
        "query-health",
        |lab| Box::pin(health(lab)),
        "`HEALTH_STATUS` and `COMPLIANCE_STATUS` are filled in on a vanilla cluster's volumes",
    )
    .risks(Feature::Audit, "`unhealthy-volume` is missed"),
    Check::new(
        "metadata-merges",
        |lab| Box::pin(metadata(lab)),
        "A metadata update adds or removes the entities that it mentions, and leaves the others",
    )
    .risks(Feature::Sync, "Each pass updates the volume again"),
    Check::new(
        "remove-keeps-disk",
        |lab| Box::pin(remove_keeps_disk(lab)),
        "`CnsDeleteVolume` with `deleteDisk=false` keeps the FCD and its file",
    )
    .risks(Feature::OrphanRemoval, "Removing an orphan destroys its disk"),
    Check::new(
        "remove-attached",
        |lab| Box::pin(remove_attached(lab)),
        "CNS may or may not refuse `deleteDisk=false` for an attached volume",
    )
    .detects(&["forgetAttached"]),
    Check::new(
        "register-fcd",
        |lab| Box::pin(register_fcd(lab)),
        "An FCD that is registered keeps its id, and a query may miss it at first",
    )
    .risks(Feature::Sync, "A volume that CNS has lost cannot be put back")
    .detects(&["lateVisibility"]),
    Check::new(
        "register-fcd-twice",
        |lab| Box::pin(register_twice(lab)),
        "Registering a volume again gives `CnsAlreadyRegisteredFault`, with its id",
    )
    .risks(Feature::Sync, "A repeated registration fails, or replaces the volume's metadata"),
    Check::new(
        "attach-batch",
        |lab| Box::pin(attach_batch(lab)),
        "`CnsAttachVolume` may take several volumes for one VM. Volwarden sends one",
    )
    .detects(&["batchAttach"]),
    Check::new(
        "snapshot-query",
        |lab| Box::pin(snapshot_query(lab)),
        "`CnsQuerySnapshots` is as govmomi has it, and reports an unknown volume in an entry's `error`",
    )
    .risks(Feature::Groups, "Groups fail before any snapshot is taken"),
    Check::new(
        "snapshot-delete",
        |lab| Box::pin(snapshot_delete(lab)),
        "The FCD lists a CNS snapshot too, and deleting it twice gives a fault that means that it is gone",
    )
    .risks(Feature::Groups, "A group's snapshots can leak, or its deletion waits"),
    Check::new(
        "snapshot-query-all",
        |lab| Box::pin(snapshot_query_all(lab)),
        "`CnsQuerySnapshots` with a cursor and no spec pages through every volume's snapshots",
    )
    .risks(Feature::Audit, "`unknown-snapshot` is missed, or could not be checked"),
    Check::new(
        "snapshot-chosen-id",
        |lab| Box::pin(snapshot_chosen_id(lab)),
        "A caller may be able to choose a snapshot's id. Volwarden does not",
    )
    .detects(&["snapshotIdSupported"]),
];

async fn query_by_id(lab: &mut Lab<'_>) -> Finding {
    let ids = [lab.volume().await?, random_uuid().into()];
    let found = soon(async || {
        let volumes = lab.client.volumes(&ids).await?;
        Ok(Some(volumes).filter(|it| !it.is_empty()))
    });
    let found = found.await.tested()?.unwrap_or_default();
    let [volume] = &found[..] else {
        return Err(Stop::Fails(
            "it does not give exactly the volume that exists",
        ));
    };
    let url = |url: &str| url.trim_end_matches('/').to_owned();
    let is_whole = url(&volume.datastore_url) == url(&lab.site.home.url)
        && volume.capacity_bytes == DISK_MIB << 20
        && volume.clusters == [lab.cluster()];
    require(is_whole, "the datastore, the size or the cluster is wrong")?;
    Ok(Seen::Holds)
}

/// With pages of two, since the product's hold a thousand.
async fn pages(lab: &mut Lab<'_>) -> Finding {
    let mut ids = Vec::new();
    for _ in 0..3 {
        ids.push(lab.volume().await?);
    }
    let is_alone = lab.record.scratch.disks.len() == ids.len();
    given(is_alone, "earlier checks' disks could not be removed")?;
    let cluster = lab.cluster().id;
    let mut page = async |offset: usize| {
        let cursor = Xml::new().text("offset", offset).text("limit", 2);
        let filter = Xml::new()
            .text("containerClusterIds", &cluster)
            .nest("cursor", cursor);
        let page = lab.scaffold.query(filter, &[]).await?;
        let (volumes, cursor) = (
            page.element().children("volumes"),
            page.element().require("cursor")?,
        );
        let volumes: Vec<VolumeId> = volumes.filter_map(|it| it.id("volumeId")).collect();
        Ok::<_, Error>((
            volumes,
            cursor.parsed("offset")?,
            cursor.parsed("totalRecords")?,
        ))
    };
    let (first, next, total): (_, Option<usize>, Option<usize>) = page(0).await.tested()?;
    require(first.len() == 2, "the cursor's limit is not kept to")?;
    require(next == Some(2), "the cursor does not hold the next offset")?;
    require(total == Some(3), "the cursor does not hold the total")?;
    let (second, ..) = page(2).await.tested()?;
    if second.iter().any(|id| first.contains(id)) {
        return Ok(Seen::Way("a page repeated a volume"));
    }
    let is_whole = ids
        .iter()
        .all(|id| first.contains(id) || second.contains(id));
    Ok(way(
        is_whole,
        "the pages gave each volume once",
        "a page skipped a volume",
    ))
}

async fn selection(lab: &mut Lab<'_>) -> Finding {
    let filter = Xml::new().id("volumeIds", lab.volume().await?);
    let names = ["VOLUME_NAME", "DATASTORE_URL", "VOLUME_METADATA"];
    let page = lab.scaffold.query(filter, &names).await;
    if page.clone().was_refused()? {
        return Ok(Seen::Way("they are refused"));
    }
    let page = page?;
    let has = |field| at(page.element(), &["volumes", field]).is_some();
    given(has("volumeId"), "CNS does not list the volume")?;
    Ok(way(
        has("datastoreUrl") && has("metadata"),
        "they are honoured",
        "they are left out",
    ))
}

async fn policy(lab: &mut Lab<'_>) -> Finding {
    let policy = lab.policy()?;
    let id = lab.volume_with(Some(policy)).await?;
    let shown = lab.listed(&id).await?.policy_id;
    require(
        shown.as_deref() == Some(policy),
        "the volume's policy is not shown",
    )?;
    Ok(Seen::Holds)
}

async fn health(lab: &mut Lab<'_>) -> Finding {
    let id = lab.volume_with(lab.site.policy_id.as_deref()).await?;
    let cluster = lab.cluster().id;
    let judged = soon(async || {
        let volumes = (lab
            .client
            .cluster_volumes_with_health(&cluster)
            .try_concat())
        .await?;
        // A volume with no policy has nothing to comply with.
        Ok(volumes.into_iter().find(|it| {
            it.id == id
                && it.health.is_some()
                && (it.compliance.is_some() || it.policy_id.is_none())
        }))
    });
    require(judged.await.tested()?.is_some(), "one of them stays empty")?;
    Ok(Seen::Holds)
}

async fn metadata(lab: &mut Lab<'_>) -> Finding {
    let (id, cluster) = (lab.volume().await?, lab.cluster());
    let entity = |kind, namespace: Option<&str>| Entity {
        id: EntityRef {
            cluster_id: cluster.id.clone(),
            kind,
            namespace: namespace.map(str::to_owned),
            name: "scratch".to_owned(),
        },
        labels: [("app".to_owned(), "scratch".to_owned())].into(),
        refers_to: Vec::new(),
    };
    let pv = [entity(EntityKind::PersistentVolume, None)];
    let claim = [entity(EntityKind::Claim, Some("scratch"))];
    for set in [&pv, &claim] {
        (lab.client.update_metadata(&id, &cluster, set, &[]).await).tested()?;
    }
    let both = lab.listed(&id).await?.entities;
    let has_both = both.contains(&pv[0]) && both.contains(&claim[0]);
    require(has_both, "an update dropped or changed an entity")?;
    (lab.client.update_metadata(&id, &cluster, &[], &claim).await).tested()?;
    let rest = lab.listed(&id).await?.entities;
    require(rest == pv, "a removal did not take exactly its entity")?;
    Ok(Seen::Holds)
}

async fn remove_keeps_disk(lab: &mut Lab<'_>) -> Finding {
    let id = lab.volume().await?;
    let (file, uuid) = lab.locate(&id).await?;
    lab.client.remove_keeping_disk(&id).await.tested()?;
    let fcd = lab.client.fcd(&id, &lab.site.home.url).await?;
    require(fcd.is_some(), "the FCD is gone")?;
    require(
        lab.client.disk_uuid(&file).await? == Some(uuid),
        "the file is gone",
    )?;
    Ok(Seen::Holds)
}

async fn remove_attached(lab: &mut Lab<'_>) -> Finding {
    let (_, id) = lab.vm_with_volume().await?;
    let refused = lab.client.remove_keeping_disk(&id).await.was_refused()?;
    Ok(way(refused, "it is refused", "the volume leaves CNS"))
}

async fn register_fcd(lab: &mut Lab<'_>) -> Finding {
    let id = lab.volume().await?;
    lab.client.remove_keeping_disk(&id).await?;
    let registered = lab.try_register(Backing::Fcd(id.clone()), None).await?;
    require(registered.tested()?.id == id, "it got another id")?;
    if lab.client.volume(&id).await?.is_some() {
        return Ok(Seen::Way("the first query shows it"));
    }
    lab.listed(&id).await?;
    Ok(Seen::Way("the first query misses it"))
}

async fn register_twice(lab: &mut Lab<'_>) -> Finding {
    let id = lab.volume().await?;
    let again = (lab.try_register(Backing::Fcd(id.clone()), None).await?).tested()?;
    require(again.already, "it is registered anew")?;
    require(again.id == id, "the fault names another id")?;
    Ok(Seen::Holds)
}

async fn attach_batch(lab: &mut Lab<'_>) -> Finding {
    let vm = lab.vm().await?;
    let ids = [lab.volume().await?, lab.volume().await?];
    let specs = Xml::new().each(&ids, |xml, id| {
        xml.nest(
            "attachSpecs",
            Xml::new().id("volumeId", id).reference("vm", &vm),
        )
    });
    if (lab.scaffold.run("CnsAttachVolume", &cns(), specs).await).was_refused()? {
        return Ok(Seen::Way("it refuses several"));
    }
    let attached = lab.read(&vm).await?.disks.len();
    given(attached > 0, "CnsAttachVolume added no device")?;
    Ok(way(
        attached == ids.len(),
        "it takes several",
        "it attaches only one",
    ))
}

async fn snapshot_query(lab: &mut Lab<'_>) -> Finding {
    let id = lab.volume().await?;
    let taken = lab.client.create_snapshot(&id, "scratch").await.tested()?;
    let listed = lab
        .client
        .snapshots(&id)
        .await
        .tested()?
        .unwrap_or_default();
    let is_listed = matches!(&listed[..], [it] if it.id == taken.id && it.description == "scratch");
    require(is_listed, "the snapshot is not listed as it was taken")?;
    let of_unknown = lab.client.snapshots(&random_uuid().into()).await.tested()?;
    require(
        of_unknown.is_none(),
        "an unknown volume seems to have no snapshots",
    )?;
    Ok(Seen::Holds)
}

async fn snapshot_delete(lab: &mut Lab<'_>) -> Finding {
    let id = lab.volume().await?;
    let taken = lab.client.create_snapshot(&id, "scratch").await?;
    let on_fcd = async || {
        lab.client
            .fcd_snapshots(&id, &lab.site.home.url)
            .await
            .tested()
    };
    let is_listed = on_fcd().await?.iter().any(|it| it.id == taken.id);
    require(is_listed, "the FCD does not list the snapshot")?;
    for _ in 0..2 {
        lab.client.delete_snapshot(&id, &taken.id).await.tested()?;
    }
    require(on_fcd().await?.is_empty(), "the snapshot is still there")?;
    Ok(Seen::Holds)
}

async fn snapshot_query_all(lab: &mut Lab<'_>) -> Finding {
    let id = lab.volume().await?;
    lab.client.create_snapshot(&id, "scratch").await?;
    let ours = lab.client.all_snapshots(&|it| *it == id).await.tested()?;
    require(ours.len() == 1, "the snapshot is not listed")?;
    Ok(Seen::Holds)
}

async fn snapshot_chosen_id(lab: &mut Lab<'_>) -> Finding {
    if lab.client.about().await?.api_version < ApiVersion::V9_1 {
        return Err(Stop::Skipped("it needs vCenter 9.1"));
    }
    let (id, chosen) = (lab.volume().await?, random_uuid());
    let spec = Xml::new()
        .id("volumeId", &id)
        .text("description", "scratch")
        .id("snapshotId", &chosen);
    let specs = Xml::new().nest("snapshotSpecs", spec);
    if (lab.scaffold.run("CnsCreateSnapshots", &cns(), specs).await).was_refused()? {
        return Ok(Seen::Way("an id is refused"));
    }
    let listed = lab.client.snapshots(&id).await?.unwrap_or_default();
    let has_it = listed.iter().any(|it| it.id.as_str() == chosen);
    Ok(way(has_it, "an id is honoured", "an id is ignored"))
}
