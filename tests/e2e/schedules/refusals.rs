//! Schedules that cannot run, and people who may not write one.

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};
use volwarden_sandbox::{
    Invocation, Namespace, RELEASE_NAMESPACE, Result, Sandbox, Suite, ensure, ensure_eq, eventually,
};

use super::scene::{Schedule, is_for_group, manifest};
use crate::groups::scene::{Scene, text};

pub fn add_to(suite: Suite) -> Suite {
    suite
        .test(a_bad_schedule_that_got_past_admission_says_so_and_runs_once_it_is_mended)
        .test(a_schedule_gives_nobody_a_right_over_groups_that_they_lack)
}

async fn a_bad_schedule_that_got_past_admission_says_so_and_runs_once_it_is_mended(
    sandbox: Sandbox,
) -> Result {
    let scene = Scene::new(&sandbox, 1).await?;
    let (ns, name) = (&scene.ns, scene.ns.name());
    let schedule = Schedule::create(ns, "nightly", json!({})).await?;
    let due = schedule.fall_due().await?;
    schedule
        .says("Ready", "BadClass", &["does not exist"])
        .await?;
    scene.class(json!({"deletionPolicy": "Retain"})).await?;
    schedule
        .says("Ready", "BadClass", &["Retain", "free no snapshot slot"])
        .await?;

    // No hook sees this account's writes.
    let unseen = format!("system:serviceaccount:{RELEASE_NAMESPACE}:volwarden-reconciler");
    let sneak = async |spec: Value| {
        let patch = ns
            .kubectl("patch gss nightly --type=merge")
            .arg(format!("--patch={}", json!({"spec": spec})));
        patch.as_user(&unseen).run().await
    };
    let expressions = json!([{"key": "tier", "operator": "Exists"}]);
    sneak(json!({"timeZone": "Berlin", "selector": {"matchExpressions": expressions}})).await?;
    schedule
        .says("Ready", "InvalidSpec", &["\"Berlin\" is not a time zone"])
        .await?;
    scene.delete("VolumeGroupSnapshotClass", name).await?;
    scene.class(json!({})).await?;
    sneak(json!({"timeZone": null})).await?;
    schedule
        .says("Ready", "InvalidSpec", &["matchExpressions"])
        .await?;
    ensure_eq!(schedule.sent("POST"), [""; 0]);

    let namespace = name.to_owned();
    let quota = sandbox
        .proxy()
        .fail(403, move |it| is_for_group(it, &namespace, "POST"));
    sneak(json!({"selector": {"matchExpressions": null}})).await?;
    schedule
        .says("Ready", "RunRefused", &["cannot create the group"])
        .await?;
    drop(quota);
    schedule.succeeded(&due).await?;

    let keeps_none = manifest(name, "nightly", json!({"keep": 0}));
    let check = sandbox
        .plugin("check -f -")
        .manifests(&[keeps_none])
        .output()
        .await?;
    ensure!(
        check.code == 1 && check.stdout.contains("schedule-retention: spec.keep"),
        "{}",
        check.stdout
    );
    Ok(())
}

async fn grant(ns: &Namespace, user: &str, verb: &str) -> Result {
    let role = format!("{user}-{verb}");
    let resource = "volumegroupsnapshots.groupsnapshot.storage.k8s.io";
    let create = format!("create role {role} --verb={verb} --resource={resource}");
    ns.kubectl(&create).run().await?;
    let bind = format!("create rolebinding {role} --role={role} --user={user}");
    ns.kubectl(&bind).run().await.map(drop)
}

async fn a_schedule_gives_nobody_a_right_over_groups_that_they_lack(sandbox: Sandbox) -> Result {
    let (ns, elsewhere) =
        tokio::try_join!(sandbox.namespace("rights"), sandbox.namespace("other"))?;
    for binding in [
        "dev --clusterrole=edit --user=dev",
        "viewer --clusterrole=view --user=viewer",
    ] {
        ns.kubectl(&format!("create rolebinding {binding}"))
            .run()
            .await?;
    }
    let schedule = [manifest(ns.name(), "nightly", json!({}))];
    let create = ns.kubectl("create --as=dev -f -").manifests(&schedule);
    let patch = |spec: Value| {
        ns.kubectl("patch gss nightly --as=dev --type=merge")
            .arg(format!("--patch={}", json!({"spec": spec})))
    };
    let is_refused = async |request: Invocation, words: &str| {
        eventually("the request is refused for that reason", || async {
            let refusal = request.refused().await?;
            ensure!(refusal.contains(words), "{refusal}");
            Ok(())
        })
        .await
    };

    grant(&elsewhere, "dev", "create").await?;
    let trial = ns
        .kubectl("create --as=dev --dry-run=server -f -")
        .manifests(&schedule);
    is_refused(trial, "schedule-rights: a schedule creates").await?;
    grant(&ns, "dev", "create").await?;
    eventually("the right has arrived", || create.run()).await?;

    for sooner in [json!({"keep": 1}), json!({"schedule": "* * * * *"})] {
        is_refused(patch(sooner), "schedule-rights: this change").await?;
    }
    let record =
        ns.kubectl("patch gss nightly --as=dev --subresource=status --type=merge --patch={}");
    is_refused(record, "groupsnapshotschedules/status").await?;
    patch(json!({"suspend": true})).run().await?;
    grant(&ns, "dev", "delete").await?;
    let lower = patch(json!({"keep": 1}));
    eventually("the right has arrived", || lower.run()).await?;

    ns.kubectl("delete rolebinding dev-create").run().await?;
    is_refused(
        patch(json!({"suspend": false})).arg("--dry-run=server"),
        "schedule-rights: a schedule creates",
    )
    .await?;
    ns.kubectl("get gss nightly --as=viewer").run().await?;
    is_refused(
        ns.kubectl("delete gss nightly --as=viewer"),
        "cannot delete",
    )
    .await
}

pub async fn observe_mode_creates_no_group(sandbox: Sandbox) -> Result {
    let scene = Scene::new(&sandbox, 1).await?;
    scene.class(json!({})).await?;
    let schedule = Schedule::create(&scene.ns, "nightly", json!({})).await?;
    schedule.fall_due().await?;
    eventually("it has seen that a run is due", || async {
        let status = schedule
            .says("Ready", "Observing", &["mode: enforce"])
            .await?;
        let next = text(&status["nextScheduleTime"]).parse::<Timestamp>();
        ensure!(next.is_ok_and(|it| it < Timestamp::now()), "{status}");
        Ok(())
    })
    .await?;
    ensure_eq!(schedule.sent("POST"), [""; 0]);
    Ok(())
}
