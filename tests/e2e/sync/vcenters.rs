//! Two vCenters, their health, and observe mode.

use serde_json::{Value, json};
use volwarden_sandbox::{
    Result, Sandbox, Suite, driver_config, ensure, ensure_eq, eventually,
    fixtures::{self, Manifest},
    vcenter::{CLUSTER_ID, Entity, Rule, VCenter},
};
use volwarden_shared::{
    api::{FullSync, OrphanState},
    conditions,
};

use super::{available, gets_entities, has_entities, orphan, orphan_until, stray, sync_all};

pub fn tests(suite: Suite) -> Suite {
    suite
        .exclusive(each_volume_goes_to_its_own_vcenter_and_one_that_hangs_holds_up_no_other)
        .exclusive(a_volume_that_no_vcenter_lists_is_followed_to_the_one_with_its_disk)
        .exclusive(a_missing_secret_and_a_refused_login_show_in_the_status)
        .exclusive(observe_mode_reports_the_exact_changes_and_writes_nothing)
}

/// A volume with a static PV of this name, once CNS has that.
async fn synced(sandbox: &Sandbox, vcenter: &VCenter, name: &str) -> Result<String> {
    let id = stray(vcenter).await?;
    available(&sandbox.in_namespace("default"), fixtures::pv(name, &id)).await?;
    gets_entities(vcenter, &id, &[Entity::pv(CLUSTER_ID, name)]).await?;
    Ok(id)
}

fn labelled() -> Value {
    json!({}).label("app", "db")
}

async fn each_volume_goes_to_its_own_vcenter_and_one_that_hangs_holds_up_no_other(
    sandbox: Sandbox,
) -> Result {
    let (ns, first, second) = (
        sandbox.in_namespace("default"),
        &sandbox.vcenters()[0],
        &sandbox.vcenters()[1],
    );
    let (a, b) = (
        synced(&sandbox, first, "a").await?,
        synced(&sandbox, second, "b").await?,
    );
    let left = stray(second).await?;
    second.forget_volume(&b).await?;
    sync_all(&sandbox).await?;
    has_entities(second, &b, &[Entity::pv(CLUSTER_ID, "b")]).await?;
    let host = &sandbox.endpoints()[1].host;
    assert_eq!(
        orphan(&sandbox, &left).await?.map(|it| it.vcenter).as_ref(),
        Some(host)
    );

    let marks = [first.mark().await?, second.mark().await?];
    let passes = sync_all(&sandbox)
        .await?
        .into_iter()
        .filter_map(|it| it.status.last_pass);
    assert_eq!(passes.map(|pass| pass.failed).collect::<Vec<_>>(), [0, 0]);
    assert_eq!(
        [
            first.writes(marks[0]).await?,
            second.writes(marks[1]).await?
        ],
        [[], []]
    );

    let hang = second.inject(Rule::hold(Rule::ANY_CALL).forever()).await?;
    ns.patch("PersistentVolume", "b", &labelled()).await?;
    ns.patch("PersistentVolume", "a", &labelled()).await?;
    gets_entities(first, &a, &[Entity::pv(CLUSTER_ID, "a").label("app", "db")]).await?;
    hang.fired().await?;
    hang.release().await?;
    gets_entities(
        second,
        &b,
        &[Entity::pv(CLUSTER_ID, "b").label("app", "db")],
    )
    .await?;

    second.outage(true).await?;
    let alone = sandbox
        .plugin("sync")
        .arg(&sandbox.endpoints()[0].host)
        .run()
        .await;
    second.outage(false).await?;
    assert!(alone?.contains("0 failed"));
    Ok(())
}

async fn a_volume_that_no_vcenter_lists_is_followed_to_the_one_with_its_disk(
    sandbox: Sandbox,
) -> Result {
    let (ns, second) = (sandbox.in_namespace("default"), &sandbox.vcenters()[1]);
    let id = synced(&sandbox, second, "retained").await?;
    let stale = sandbox.proxy().stall_watches_of("persistentvolumes");
    ns.delete("PersistentVolume", "retained").await?;
    ns.gone("PersistentVolume", "retained").await?;
    second.forget_volume(&id).await?;
    drop(stale);
    let status = orphan_until(&sandbox, &id, |it| it.state == OrphanState::Unregistered).await?;
    assert_eq!(status.vcenter, sandbox.endpoints()[1].host);
    second.delete_disk(&id).await?;
    sync_all(&sandbox).await?;
    ns.gone("OrphanVolume", &id).await
}

/// Waits until the FullSync objects are exactly these, each with this reason for the condition.
async fn shown(sandbox: &Sandbox, condition: &str, expected: &[(&str, &str)]) -> Result {
    eventually(
        &format!("the {condition} conditions are as expected"),
        || async {
            let objects = sandbox.in_namespace("default").list("FullSync").await?;
            let objects: Vec<FullSync> = serde_json::from_value(objects.into())?;
            let reasons = objects.iter().map(|object| {
                let found = conditions::find(&object.status.conditions, condition);
                (
                    object.metadata.name.as_str(),
                    found.map_or("", |it| it.reason.as_str()),
                )
            });
            ensure_eq!(reasons.collect::<Vec<_>>(), expected);
            Ok(())
        },
    )
    .await
}

async fn a_missing_secret_and_a_refused_login_show_in_the_status(sandbox: Sandbox) -> Result {
    let ns = sandbox.in_namespace("vmware-system-csi");
    let secret = |endpoints: &[_]| {
        [json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": "vsphere-config-secret"},
            "stringData": {"csi-vsphere.conf": driver_config(endpoints)},
        })]
    };
    let [first, second] = [0, 1].map(|index| sandbox.endpoints()[index].host.as_str());
    ns.delete("Secret", "vsphere-config-secret").await?;
    shown(
        &sandbox,
        FullSync::CONFIGURED,
        &[(first, "Invalid"), (second, "Invalid")],
    )
    .await?;
    sandbox.reconciler().restart().await?;
    shown(
        &sandbox,
        FullSync::CONFIGURED,
        &[(FullSync::UNCONFIGURED, "Invalid")],
    )
    .await?;
    let refusal = sandbox.plugin("sync").refused().await?;
    ensure!(refusal.contains("vsphere-config-secret"), "{refusal}");

    let mut wrong = sandbox.endpoints().to_vec();
    wrong[1].password = "wrong".into();
    ns.apply(&secret(&wrong)).await?;
    shown(
        &sandbox,
        FullSync::CONNECTED,
        &[(first, "Connected"), (second, "LoginRefused")],
    )
    .await?;
    ns.apply(&secret(sandbox.endpoints())).await?;
    shown(
        &sandbox,
        FullSync::SYNCED,
        &[(first, "Synced"), (second, "Synced")],
    )
    .await
}

async fn observe_mode_reports_the_exact_changes_and_writes_nothing(sandbox: Sandbox) -> Result {
    let (ns, vcenter) = (sandbox.in_namespace("default"), sandbox.vcenter());
    let drifted = synced(&sandbox, vcenter, "drifted").await?;
    let lost = synced(&sandbox, vcenter, "lost").await?;
    let left = stray(vcenter).await?;
    sandbox.upgrade(&["mode=observe"]).await?;
    sync_all(&sandbox).await?;

    let mark = vcenter.mark().await?;
    ns.patch(
        "OrphanVolume",
        &left,
        &json!({"spec": {"unregister": true}}),
    )
    .await?;
    vcenter
        .add_metadata(
            &drifted,
            &[],
            &[Entity::pod(CLUSTER_ID, "shop", "web", "data")],
        )
        .await?;
    ns.patch("PersistentVolume", "drifted", &labelled()).await?;
    vcenter.forget_volume(&lost).await?;
    let expected = [
        "would register 1, update 1 and unregister 1".to_owned(),
        format!("update {drifted}: remove pod shop/web; set PV drifted {{app=db}}\n"),
        format!("register {lost}: set PV lost\n"),
        format!("unregister {left}: {}\n", vcenter.volume(&left).await?.path),
    ];
    eventually("a pass reports each change", || async {
        let printed = sandbox.plugin("sync").run().await?;
        ensure!(
            expected.iter().all(|line| printed.contains(line)),
            "{printed}"
        );
        Ok(())
    })
    .await?;
    assert_eq!(vcenter.writes(mark).await?, []);
    assert_eq!(
        orphan(&sandbox, &left).await?.map(|it| it.state),
        Some(OrphanState::Registered)
    );
    sandbox.upgrade(&[]).await
}
