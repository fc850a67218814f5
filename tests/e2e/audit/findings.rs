//! What becomes of a finding that a person dismisses, deletes or replaces, or that quotes an odd name.

use serde_json::json;
use volwarden_sandbox::{
    Result, Sandbox, Suite, ensure, ensure_eq, eventually, fixtures::Manifest, torture::Alarms,
};
use volwarden_shared::api::{Audit, Check};
use volwarden_shared::markers::persistent_volume::DATASTORE;

use super::scene::{FINDING, PV, Scene, minutes, says};
use crate::groups::scene::text;

pub fn add_to(suite: Suite) -> Suite {
    suite
        .test(a_deleted_or_replaced_finding_comes_back_right)
        .test(names_from_vcenter_stay_text)
        .exclusive(a_dismissed_finding_is_silent)
        .exclusive(a_deleted_audit_comes_back)
}

async fn a_deleted_or_replaced_finding_comes_back_right(sandbox: Sandbox) -> Result {
    const CHECK: Check = Check::SizeMismatch;
    let scene = Scene::new(&sandbox, "replaced").await?;
    scene.vcenter().resize_disk(&scene.volume, 2048).await?;
    let first = scene.confirmed(CHECK).await?;
    let name = &first.metadata.name;
    // The torture's verdict rests on this.
    let alarms = Alarms::in_writes(&sandbox.proxy().writes()).confirmed;
    ensure!(alarms.iter().any(|it| it.contains(name)), "{alarms:?}");

    scene.ns.delete(FINDING, name).await?;
    let second = scene.confirmed(CHECK).await?;
    ensure_eq!((&second.metadata.name, &second.spec), (name, &first.spec));

    let blank = json!({
        "apiVersion": "volwarden.io/v1alpha1",
        "kind": FINDING,
        "metadata": {"name": name},
        "spec": {"check": "missing-disk", "subject": {"volumeID": scene.volume, "node": "none"}},
    });
    let replace = sandbox.kubectl("replace -f -").manifests(&[blank]);
    eventually("the finding is replaced", || replace.run()).await?;
    let mut third = scene.confirmed(CHECK).await?;
    ensure!(
        third.status.first_seen > second.status.first_seen,
        "{third:#?}"
    );
    third.status.first_seen = first.status.first_seen;
    ensure_eq!((&third.spec, &third.status), (&first.spec, &first.status));
    scene.vcenter().resize_disk(&scene.volume, 1024).await?;
    scene.is_clear().await
}

async fn names_from_vcenter_stay_text(sandbox: Sandbox) -> Result {
    const MARKUP: &str = r#"<b>"a" & 'b'</b> {{.x}} $(c)"#;
    const ESCAPES: &str = "red\u{9b}31m\nnext\r";
    // The client refuses a path with control characters, so the datastore has none.
    let (store, odd) = (MARKUP.replace('/', ""), format!("<i>'vm' {ESCAPES}"));
    let scene = Scene::on(sandbox.namespace("odd").await?, &store).await?;
    let (vcenter, volume) = (scene.vcenter(), &scene.volume);
    let vm = scene.add_node().await?.moref;
    vcenter.rename_vm(&vm, &odd).await?;
    scene.leave_on(&vm).await?;
    let stray = scene.confirmed(Check::StrayAttachment).await?;
    let subject = &stray.spec.subject;
    ensure_eq!([&subject.vm, &subject.datastore], [&odd, &store]);
    let pv = scene.ns.get(PV, &scene.pv).await?;
    ensure_eq!(pv["metadata"]["annotations"][DATASTORE], store);
    let datastores = scene.ns.list("Datastore").await?;
    let mut names = datastores.iter().map(|it| text(&it["status"]["name"]));
    ensure!(names.any(|it| it == store), "{datastores:?}");

    scene.attach().await?;
    vcenter.show_disk_uuids(&vm, false).await?;
    let setting = scene.confirmed_at_once(Check::DiskUuidOff).await?;
    vcenter.show_disk_uuids(&vm, true).await?;
    let description = format!("{MARKUP} {ESCAPES}");
    let snapshot = vcenter.snapshot_volume_ago(volume, &description, minutes(61));
    let snapshot = snapshot.await?.id;
    let unknown = scene.confirmed(Check::UnknownSnapshot).await?;
    says(&unknown, &format!("{description:?}"))?;
    for finding in [stray, setting, unknown] {
        let mut prose = scene.notes(&scene.claim(), finding.spec.check).await?;
        prose.extend([finding.status.evidence, finding.status.remedy]);
        let raw = prose.iter().find(|it| it.contains(char::is_control));
        ensure_eq!(raw, None::<&String>);
    }
    vcenter.delete_volume_snapshot(volume, &snapshot).await?;
    scene.is_clear().await
}

async fn a_dismissed_finding_is_silent(sandbox: Sandbox) -> Result {
    const CHECK: Check = Check::UnhealthyVolume;
    let scene = Scene::new(&sandbox, "dismissed").await?;
    let (vcenter, volume) = (scene.vcenter(), &scene.volume);
    let counts = |count: f64| {
        let scene = &scene;
        eventually("the metric follows", move || async move {
            ensure_eq!(scene.counted(CHECK).await?.to_bits(), count.to_bits());
            Ok(())
        })
    };
    let dismissed = |on: bool| json!({"spec": {"dismissed": on}});
    vcenter.set_health(volume, "red").await?;
    let finding = scene.confirmed_at_once(CHECK).await?;
    scene.edit(&finding, dismissed(true)).await?;
    counts(0.0).await?;

    // It stays dismissed when its evidence changes, and when it is confirmed only afterwards.
    vcenter.set_health(volume, "yellow").await?;
    let unconfirmed = json!({"status": {"confirmed": false}});
    (scene.edit(&finding, dismissed(true).with(unconfirmed))).await?;
    let finding = eventually("it is confirmed again", || async {
        let finding = scene.listed(CHECK).await?;
        ensure!(finding.status.confirmed, "{finding:#?}");
        Ok(finding)
    });
    let finding = finding.await?;
    says(&finding, "yellow")?;
    ensure!(finding.spec.dismissed, "{finding:#?}");
    counts(0.0).await?;

    scene.edit(&finding, dismissed(false)).await?;
    counts(1.0).await?;
    vcenter.set_health(volume, "green").await?;
    scene.is_clear().await?;
    counts(0.0).await?;
    ensure_eq!(scene.notes(&scene.claim(), CHECK).await?.len(), 1);
    Ok(())
}

async fn a_deleted_audit_comes_back(sandbox: Sandbox) -> Result {
    sandbox.audit().await?;
    sandbox
        .in_namespace("")
        .delete("Audit", Audit::NAME)
        .await?;
    let nodes = sandbox.in_namespace("").list("CSINode").await?;
    ensure_eq!(sandbox.audit().await?.nodes, nodes.len());
    Ok(())
}
