//! A StatefulSet on real file systems, whose groups a schedule takes.

use futures::future::try_join_all;
use serde_json::json;
use volwarden_sandbox::{
    Moment, Namespace, Result, Sandbox, Suite, ensure, ensure_eq, eventually, proxy::nth,
};

use super::scene::{CLAIM, PV, administrator, has_all, pods_run, refused, stateful_set};
use crate::groups::scene::{GROUP, Scene, text};

const SCHEDULE: &str = "GroupSnapshotSchedule";
const CLAIMS: [&str; 2] = ["data-db-0", "data-db-1"];

/// For the sandbox that has loop disks and the agent.
pub fn add_to(suite: Suite) -> Suite {
    suite
        .section("restoring")
        .test(a_damaged_stateful_set_goes_back_to_its_scheduled_group)
        .test(claims_that_came_back_empty_get_their_old_data)
}

/// Has a run of the schedule `nightly` fall due, by moving it to this minute of the last New Year.
pub async fn fall_due(ns: &Namespace, minute: u8) -> Result {
    let spec = json!({"spec": {"schedule": format!("{minute} 0 1 1 *")}});
    ns.patch(SCHEDULE, "nightly", &spec).await?;
    if minute == 0 {
        let long_ago = json!({"status": {"lastScheduleTime": "2000-01-01T00:00:00Z"}});
        ns.patch_status(SCHEDULE, "nightly", &long_ago).await?;
    }
    Ok(())
}

/// Gives the group of the run that was due at this minute, once the schedule has seen it succeed.
pub async fn succeeded(ns: &Namespace, minute: u8) -> Result<String> {
    eventually("the run has succeeded", || async {
        let status = ns.get(SCHEDULE, "nightly").await?["status"].take();
        let group = text(&status["lastSuccessfulGroup"]);
        ensure!(
            group.ends_with(&format!("{minute:02}")),
            "its status is {status}"
        );
        Ok(group.to_owned())
    })
    .await
}

struct Database(Namespace);

impl Database {
    /// Running, with `monday` on its disks, and a schedule that keeps one frozen group.
    async fn new(sandbox: &Sandbox) -> Result<Self> {
        let scene = Scene::new(sandbox, 0).await?;
        scene
            .class(json!({"parameters": {"consistency": "frozen"}}))
            .await?;
        let database = Self(scene.ns);
        let ns = &database.0;
        ns.create(&stateful_set()).await?;
        pods_run(ns, 2).await?;
        database.write("monday").await?;
        let spec = json!({
            "schedule": "0 0 1 1 *", "keep": 1, "selector": {"matchLabels": {"app": "db"}},
            "volumeGroupSnapshotClassName": ns.name(),
        });
        let (api, metadata) = ("volwarden.io/v1alpha1", json!({"name": "nightly"}));
        let schedule =
            json!({"apiVersion": api, "kind": SCHEDULE, "metadata": metadata, "spec": spec});
        ns.create(&schedule).await?;
        Ok(database)
    }

    async fn run(&self, minute: u8) -> Result<String> {
        fall_due(&self.0, minute).await?;
        succeeded(&self.0, minute).await
    }

    async fn scale(&self, replicas: usize) -> Result {
        let spec = json!({"spec": {"replicas": replicas}});
        self.0.patch("StatefulSet", "db", &spec).await?;
        pods_run(&self.0, replicas).await
    }

    /// With no sync: the freeze or the unmount must flush it.
    async fn write(&self, word: &str) -> Result {
        let script = format!("for it in data-db-0 data-db-1; do echo $it {word} > $it/rows; done");
        self.shell(&script).await.map(drop)
    }

    async fn holds(&self, word: &str) -> Result {
        let rows = self.shell("cat data-db-0/rows data-db-1/rows").await?;
        ensure_eq!(rows, format!("data-db-0 {word}\ndata-db-1 {word}\n"));
        Ok(())
    }

    async fn shell(&self, script: &str) -> Result<String> {
        try_join_all(CLAIMS.map(|claim| self.0.disk(claim))).await?;
        self.0.with_claims(&CLAIMS, "sh -c").arg(script).run().await
    }

    async fn pvs(&self) -> Result<Vec<String>> {
        let claims = try_join_all(CLAIMS.map(|claim| self.0.get(CLAIM, claim))).await?;
        let names = claims
            .iter()
            .map(|it| text(&it["spec"]["volumeName"]).to_owned());
        Ok(names.collect())
    }

    async fn delete_claims(&self) -> Result {
        try_join_all(CLAIMS.map(|claim| self.0.delete(CLAIM, claim))).await?;
        try_join_all(CLAIMS.map(|claim| self.0.gone(CLAIM, claim))).await?;
        Ok(())
    }
}

async fn a_damaged_stateful_set_goes_back_to_its_scheduled_group(sandbox: Sandbox) -> Result {
    let database = Database::new(&sandbox).await?;
    let ns = &database.0;
    let (group, old) = (database.run(0).await?, database.pvs().await?);
    database.write("damaged").await?;
    let listed = ns.plugin("groups -o json").json().await?["items"][0].take();
    ensure_eq!(
        [&listed["schedule"], &listed["consistency"]],
        ["nightly", "frozen"]
    );

    let admin = administrator(ns, "admin").await?;
    let restore = admin.plugin("restore --replace --yes").arg(&group);
    let stall = format!("frozen for {}", text(&listed["frozenFor"]));
    let words = [
        &stall,
        "StatefulSet db is not scaled to zero",
        "used by pod db-0",
    ];
    refused(&admin, &restore, &words).await?;

    database.scale(0).await?;
    let said = restore.run().await?;
    for (pv, claim) in old.iter().zip(CLAIMS) {
        has_all(
            &said,
            &[&format!("{pv} (was {claim}) is needed by {group}")],
        )?;
    }
    database.scale(2).await?;
    database.holds("monday").await?;

    // The replaced disks are still there, and the guide's way back reaches them.
    database.scale(0).await?;
    database.delete_claims().await?;
    let free = json!({"spec": {"claimRef": {"uid": null, "resourceVersion": null}}});
    try_join_all(old.iter().map(|pv| ns.patch(PV, pv, &free))).await?;
    database.scale(2).await?;
    database.holds("damaged").await?;
    database.scale(0).await
}

async fn claims_that_came_back_empty_get_their_old_data(sandbox: Sandbox) -> Result {
    let database = Database::new(&sandbox).await?;
    let ns = &database.0;
    let good = database.run(0).await?;
    database.scale(0).await?;
    database.delete_claims().await?;
    database.scale(2).await?;
    database.shell("! test -e data-db-0/rows").await?;
    let pruned = database.run(1).await?;
    let last = database.run(2).await?;
    ns.gone(GROUP, &pruned).await?;
    database.scale(0).await?;

    // A run falls due when the restore has marked the group, and the claims are still the empty ones.
    let admin = administrator(ns, "admin").await?;
    let restore = admin.plugin("restore --replace --yes").arg(&good);
    let mut hold = sandbox
        .proxy()
        .hold(Moment::After, nth(1, admin.is_writer()));
    let mut killed = restore.spawn(ns.name())?;
    hold.reached().await?;
    killed.kill().await?;
    fall_due(ns, 3).await?;
    eventually("the due run waits for the restore", || async {
        let status = ns.get(SCHEDULE, "nightly").await?["status"].take();
        has_all(text(&status["nextScheduleTime"]), &["-01-01T00:03"])?;
        has_all(&status["conditions"].to_string(), &["\"Restoring\""])
    })
    .await?;
    let groups = ns.list(GROUP).await?;
    let names: Vec<_> = groups
        .iter()
        .map(|it| text(&it["metadata"]["name"]))
        .collect();
    ensure_eq!(names, [good.as_str(), last.as_str()]);

    restore.run().await?;
    succeeded(ns, 3).await?;
    database.scale(2).await?;
    database.holds("monday").await?;
    database.scale(0).await
}
