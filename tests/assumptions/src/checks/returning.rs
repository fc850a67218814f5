//! A volume's way out of CNS to a plain disk, and back.

use std::slice;

use volwarden_vsphere::wire::Xml;
use volwarden_vsphere::{Backing, DatastorePath, DiskUuid, FaultKind, UnregisterSupport, VolumeId};

use super::{Check, Feature};
use crate::check::{Answer, Finding, Seen, Stop, require, way};
use crate::lab::{Lab, soon};
use crate::scaffold::cns;

pub const CHECKS: &[Check] = &[
    Check::new(
        "unregister-calls",
        |lab| Box::pin(calls(lab)),
        "vCenter has the two-phase unregister, the one-phase one, or neither",
    ),
    Check::new(
        "unregister-keeps-file",
        |lab| Box::pin(keeps_file(lab)),
        "Unregistering to `LEGACY_DISK` ends the volume and the FCD, and leaves the file in place with its UUID",
    )
    .risks(Feature::Ownership, "The probe fails, and nothing is transferred"),
    Check::new(
        "unregister-two-phase",
        |lab| Box::pin(two_phase(lab)),
        "`CnsUnregisterVolumeEx`, `CnsQueryPendingUnregisters` and `CnsAcknowledgeUnregister` are as in \
         [govmomi's draft](https://github.com/vmware/govmomi/pull/4027)",
    )
    .risks(Feature::Ownership, "A volume stays in CNS, or its pending row does"),
    Check::new(
        "unregister-repeated",
        |lab| Box::pin(repeated(lab)),
        "A repeated first phase gives the pending row, or is refused",
    )
    .detects(&["repeatUnregister"]),
    Check::new(
        "unregister-uuid",
        |lab| Box::pin(row_uuid(lab)),
        "A pending row may lack the disk's UUID. Volwarden reads it from the file",
    )
    .detects(&["unregisterReportsUuid"]),
    Check::new(
        "unregister-in-use",
        |lab| Box::pin(in_use(lab)),
        "Unregistering an attached volume may or may not be refused. Volwarden looks first",
    )
    .detects(&["unregisterInUse"]),
    Check::new(
        "return-keeps-id",
        |lab| Box::pin(keeps_id(lab)),
        "`CnsCreateVolume` by URL (9.2) or `RegisterDisk` (9.1) honours the id asked for. The URL's `dcPath` is the \
         datacenter's inventory path, with no leading slash",
    )
    .risks(Feature::Ownership, "The probe fails, and nothing is transferred")
    .detects(&["keepId", "keepIdOnCreate"]),
    Check::new(
        "return-twice",
        |lab| Box::pin(twice(lab)),
        "Registering a file again gives `CnsAlreadyRegisteredFault` or `AlreadyExists`, with its id",
    )
    .risks(Feature::Ownership, "An interrupted return waits"),
    Check::new(
        "return-policy",
        |lab| Box::pin(policy(lab)),
        "A returned volume takes its storage policy from its registration or from `UpdateVStorageObjectPolicy_Task`",
    )
    .risks(Feature::Ownership, "It gets `PolicyNotRestored`")
    .detects(&["registerIgnoresPolicy"]),
    Check::new(
        "plain-disk-by-id",
        |lab| Box::pin(by_id(lab)),
        "`CnsCreateVolume` for a disk that is no longer an FCD fails with `NotFound`",
    )
    .risks(Feature::Ownership, "The driver's syncer registers a disk that a VM holds"),
];

async fn calls(lab: &mut Lab<'_>) -> Finding {
    Ok(Seen::Way(match lab.client.unregister_support().await? {
        UnregisterSupport::TwoPhase => "two phases",
        UnregisterSupport::OnePhase => "one phase",
        UnregisterSupport::None => "neither, so no VM can own a volume",
    }))
}

async fn keeps_file(lab: &mut Lab<'_>) -> Finding {
    lab.unregister_support().await?;
    let id = lab.volume().await?;
    let (file, uuid) = lab.prepare_to_unregister(&id).await?;
    lab.client.make_plain_disk(&id).await.tested()?;
    let found = lab.client.disk_uuid(&file).await?;
    require(found == Some(uuid), "the file is gone, or has another UUID")?;
    let fcd = lab.client.fcd(&id, &lab.site.home.url).await?;
    require(fcd.is_none(), "it is still an FCD")?;
    let gone = soon(async || Ok(lab.client.volume(&id).await?.is_none().then_some(())));
    require(gone.await?.is_some(), "CNS still lists it")?;
    Ok(Seen::Holds)
}

async fn two_phase(lab: &mut Lab<'_>) -> Finding {
    let (id, file, _) = two_phase_volume(lab).await?;
    let row = lab.client.begin_unregister(&id).await.tested()?;
    require(row.path == Some(file), "the result does not give the file")?;
    let rows = lab.client.pending_unregisters().await.tested()?;
    require(rows.contains(&row), "there is no such pending row")?;
    for _ in 0..2 {
        (lab.client
            .acknowledge_unregister(slice::from_ref(&id))
            .await)
            .tested()?;
    }
    let rows = lab.client.pending_unregisters().await.tested()?;
    require(
        !rows.contains(&row),
        "the row stays once it is acknowledged",
    )?;
    Ok(Seen::Holds)
}

async fn repeated(lab: &mut Lab<'_>) -> Finding {
    let (id, ..) = two_phase_volume(lab).await?;
    lab.client.begin_unregister(&id).await?;
    let refused = lab.client.begin_unregister(&id).await.was_refused()?;
    Ok(way(refused, "it is refused", "it gives the row"))
}

async fn row_uuid(lab: &mut Lab<'_>) -> Finding {
    let (id, _, uuid) = two_phase_volume(lab).await?;
    lab.client.begin_unregister(&id).await?;
    let rows = (lab
        .scaffold
        .call("CnsQueryPendingUnregisters", &cns(), Xml::new()))
    .await?;
    let mut rows = rows.element().children("returnval");
    let row = rows.find(|row| row.id::<VolumeId>("volumeId").as_ref() == Some(&id));
    let row = row.ok_or(Stop::Blocked("there is no pending row"))?;
    Ok(match row.text_of("diskUUID") {
        None => Seen::Way("it has none"),
        Some(text) => way(
            text.parse() == Ok(uuid),
            "it has the UUID",
            "it has another",
        ),
    })
}

async fn in_use(lab: &mut Lab<'_>) -> Finding {
    lab.unregister_support().await?;
    let (_, id) = lab.vm_with_volume().await?;
    lab.prepare_to_unregister(&id).await?;
    let refused = lab.client.make_plain_disk(&id).await.was_refused()?;
    Ok(way(refused, "it is refused", "it is allowed"))
}

async fn keeps_id(lab: &mut Lab<'_>) -> Finding {
    let (id, path) = lab.unregistered(None).await?;
    let returned = lab.try_register(file(path, &id), None).await?.tested()?;
    require(returned.id == id, "the volume got another id")?;
    Ok(Seen::Holds)
}

async fn twice(lab: &mut Lab<'_>) -> Finding {
    let (id, path) = lab.unregistered(None).await?;
    let first = lab.try_register(file(path.clone(), &id), None).await??.id;
    let by_url = Backing::Vmdk {
        path: path.clone(),
        id: None,
    };
    let in_cns = lab.try_register(by_url, None).await?.tested()?;
    require(
        in_cns.already && in_cns.id == first,
        "CNS registers it anew",
    )?;
    let as_fcd = lab
        .client
        .register_disk(&path, "scratch", &first)
        .await
        .tested()?;
    lab.note_id(&as_fcd)?;
    require(as_fcd == first, "RegisterDisk gives it another id")?;
    Ok(Seen::Holds)
}

async fn policy(lab: &mut Lab<'_>) -> Finding {
    let policy = lab.policy()?;
    let (id, path) = lab.unregistered(Some(policy)).await?;
    let id = lab.try_register(file(path, &id), Some(policy)).await??.id;
    if lab.listed(&id).await?.policy_id.as_deref() == Some(policy) {
        return Ok(Seen::Way("the registration applies it"));
    }
    set_policy_again(lab, &id, &lab.site.home.url).await
}

pub async fn set_policy_again(lab: &Lab<'_>, id: &VolumeId, url: &str) -> Finding {
    let policy = lab.policy()?;
    lab.client.set_fcd_policy(id, url, policy).await.tested()?;
    let shown = soon(async || {
        let volume = lab.client.volume(id).await?;
        Ok(volume.filter(|it| it.policy_id.as_deref() == Some(policy)))
    });
    require(shown.await?.is_some(), "the policy cannot be set again")?;
    Ok(Seen::Way("it must be set again"))
}

async fn by_id(lab: &mut Lab<'_>) -> Finding {
    let (id, _) = lab.unregistered(None).await?;
    match lab.try_register(Backing::Fcd(id), None).await? {
        Err(error) if error.is(&FaultKind::NotFound) => Ok(Seen::Holds),
        other => other
            .tested()
            .and(Err(Stop::Fails("the disk is registered"))),
    }
}

fn file(path: DatastorePath, id: &VolumeId) -> Backing {
    let id = Some(id.clone());
    Backing::Vmdk { path, id }
}

async fn two_phase_volume(lab: &mut Lab<'_>) -> Result<(VolumeId, DatastorePath, DiskUuid), Stop> {
    if lab.client.unregister_support().await? != UnregisterSupport::TwoPhase {
        return Err(Stop::Skipped("it needs the two-phase unregister"));
    }
    let id = lab.volume().await?;
    let (file, uuid) = lab.prepare_to_unregister(&id).await?;
    Ok((id, file, uuid))
}
