//! The faults of a datastore.

use volwarden_sandbox::{Result, ensure, ensure_eq, fixtures, vcenter::NewVolume};
use volwarden_shared::api::Check;

use crate::audit::scene::{Scene, minutes, says};

pub async fn unreachable(scene: &Scene) -> Result {
    const CHECK: Check = Check::DatastoreUnreachable;
    let (vcenter, name) = (scene.vcenter(), scene.name());
    tokio::try_join!(scene.add_claim("logs"), scene.add_claim("wal"))?;
    scene.is_clear().await?;
    vcenter.lose_datastore(name, "PermanentDeviceLoss").await?;
    let mut finding = scene.confirmed_at_once(CHECK).await?;
    ensure_eq!(finding.spec.subject.datastore, name);
    finding.status.claims.sort();
    let claims = ["data", "logs", "wal"].map(|claim| format!("{name}/{claim}"));
    ensure_eq!(finding.status.claims, claims);
    vcenter.regain_datastore(name).await?;
    scene.is_clear().await?;

    vcenter.set_maintenance(name, "inMaintenance").await?;
    says(&scene.confirmed(CHECK).await?, "maintenance")?;
    vcenter.set_maintenance(name, "normal").await?;
    scene.is_clear().await?;

    scene.add_node().await?;
    vcenter.create_host(name).await?;
    vcenter.migrate_vm(name, name).await?;
    // A pass that began before the node came would see only volumes that some host cannot reach, and list each.
    scene.is_clear().await?;
    (vcenter.lose_datastore_on(name, name, "AllPathsDown_Start")).await?;
    says(&scene.confirmed(CHECK).await?, &format!("node {name}"))?;
    Ok(vcenter.regain_datastore(name).await?)
}

pub async fn full(scene: &Scene) -> Result {
    let (vcenter, name) = (scene.vcenter(), scene.name());
    vcenter.fill_datastore(name, 96).await?;
    let finding = scene.confirmed(Check::DatastoreFull).await?;
    ensure_eq!(finding.spec.subject.datastore, name);
    ensure_eq!(finding.status.claims, [scene.claim()]);
    says(&finding, "less than 5% free")?;
    let volumes = scene.follow_remedy(&finding, "--datastore").await?;
    ensure!(volumes.contains(" data "), "{volumes}");
    Ok(vcenter.fill_datastore(name, 89).await?)
}

pub async fn unregistered_disk(scene: &Scene) -> Result {
    let vcenter = scene.vcenter();
    let others = async |age| -> Result<String> {
        let volume = NewVolume {
            datastore: Some(scene.name().to_owned()),
            ..NewVolume::named("theirs", "another-cluster")
        };
        let id = vcenter.create_volume(volume).await?.id;
        vcenter.age_disk(&id, minutes(age)).await?;
        Ok(id)
    };
    let (young, old) = (others(45).await?, others(61).await?);
    scene.is_clear().await?;
    vcenter.forget_volume(&young).await?;
    scene.too_young(Check::UnregisteredDisk).await?;
    vcenter.delete_disk(&young).await?;
    scene.is_clear().await?;

    vcenter.forget_volume(&old).await?;
    let subject = scene.confirmed(Check::UnregisteredDisk).await?.spec.subject;
    ensure_eq!(
        [&subject.volume_id, &subject.datastore],
        [&old, scene.name()]
    );
    let pv = fixtures::pv(scene.name(), &old);
    scene.ns.create(&pv).await.map(drop)
}
