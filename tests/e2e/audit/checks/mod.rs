//! Each check finds its fault, names the right thing, and lets the finding go with its cause.

mod datastores;
mod nodes;
mod snapshots;
mod volumes;

use futures::{FutureExt, future::LocalBoxFuture};
use volwarden_sandbox::{Result, Sandbox, Suite, ensure};
use volwarden_shared::api::Check;

use super::scene::Scene;

pub fn add_to(suite: Suite) -> Suite {
    Check::ALL.iter().fold(suite, |suite, &check| {
        let name = format!("{check}_is_found_and_goes_with_its_cause").replace('-', "_");
        let test = move |sandbox| prove(sandbox, check);
        match check {
            // It compares all nodes.
            Check::ChangeTrackingMismatch => suite.exclusive_named(name, test),
            _ => suite.test_named(name, test),
        }
    })
}

async fn prove(sandbox: Sandbox, check: Check) -> Result {
    let scene = Scene::new(&sandbox, check.into()).await?;
    scene.is_clear().await?;
    story(&scene, check).await?;
    scene.is_clear().await?;
    let writes = sandbox.proxy().writes();
    let mut confirmed = writes.iter().filter(|it| it.confirms_a_finding());
    ensure!(
        confirmed.any(|it| it.body["spec"]["check"] == check.to_string()),
        "the story never had {check} confirmed"
    );
    Ok(())
}

/// Each plants a fault and cures it. A new check does not compile until it has one.
fn story(scene: &Scene, check: Check) -> LocalBoxFuture<'_, Result> {
    match check {
        Check::MissingDisk => volumes::missing_disk(scene).boxed_local(),
        Check::MissingSnapshot => snapshots::missing(scene).boxed_local(),
        Check::MissingAttachment => nodes::missing_attachment(scene).boxed_local(),
        Check::StrayAttachment => nodes::stray_attachment(scene).boxed_local(),
        Check::NodeVmDown => nodes::down(scene).boxed_local(),
        Check::DatastoreUnreachable => datastores::unreachable(scene).boxed_local(),
        Check::DatastoreFull => datastores::full(scene).boxed_local(),
        Check::DiesWithVm => volumes::dies_with_vm(scene).boxed_local(),
        Check::UnhealthyVolume => volumes::unhealthy(scene).boxed_local(),
        Check::SizeMismatch => volumes::size_mismatch(scene).boxed_local(),
        Check::UnknownSnapshot => snapshots::unknown(scene).boxed_local(),
        Check::NodeVmSnapshot => nodes::snapshotted(scene).boxed_local(),
        Check::DiskUuidOff => nodes::disk_uuid_off(scene).boxed_local(),
        Check::ChangeTrackingMismatch => nodes::change_tracking(scene).boxed_local(),
        Check::UnregisteredDisk => datastores::unregistered_disk(scene).boxed_local(),
        Check::ReleasedVolume => volumes::released(scene).boxed_local(),
    }
}
