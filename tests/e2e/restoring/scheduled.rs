//! A StatefulSet on real file systems, whose groups a schedule takes.

use futures::future::try_join_all;
use serde_json::json;
use volwarden_sandbox::{
    Moment, Namespace, Result, Sandbox, Suite, ensure_eq, eventually, proxy::nth,
};

use super::scene::{CLAIM, PV, administrator, has_all, pods_run, refused, stateful_set};
use crate::{
    groups::scene::{GROUP, Scene, text},
    schedules::scene::Schedule,
};

const CLAIMS: [&str; 2] = ["data-db-0", "data-db-1"];

/// For the sandbox that has loop disks and the agent.
pub fn add_to(suite: Suite) -> Suite {
    suite
        .section("restoring")
        .test(a_damaged_stateful_set_goes_back_to_its_scheduled_group)
        .test(claims_that_came_back_empty_get_their_old_data)
}

struct Database {
    ns: Namespace,
    schedule: Schedule,
}

impl Database {
    /// Running, with `monday` on its disks, and a schedule that keeps one frozen group.
    async fn new(sandbox: &Sandbox) -> Result<Self> {
        let scene = Scene::new(sandbox, 0).await?;
        scene
            .class(json!({"parameters": {"consistency": "frozen"}}))
            .await?;
        let ns = scene.ns;
        ns.create(&stateful_set()).await?;
        let schedule = Schedule::create(&ns, "nightly", json!({"keep": 1})).await?;
        pods_run(&ns, 2).await?;
        let database = Self { ns, schedule };
        database.write("monday").await?;
        Ok(database)
    }

    async fn scale(&self, replicas: usize) -> Result {
        let spec = json!({"spec": {"replicas": replicas}});
        self.ns.patch("StatefulSet", "db", &spec).await?;
        pods_run(&self.ns, replicas).await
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
        try_join_all(CLAIMS.map(|claim| self.ns.disk(claim))).await?;
        self.ns
            .with_claims(&CLAIMS, "sh -c")
            .arg(script)
            .run()
            .await
    }

    async fn pvs(&self) -> Result<Vec<String>> {
        let claims = try_join_all(CLAIMS.map(|claim| self.ns.get(CLAIM, claim))).await?;
        let names = claims
            .iter()
            .map(|it| text(&it["spec"]["volumeName"]).to_owned());
        Ok(names.collect())
    }

    async fn delete_claims(&self) -> Result {
        try_join_all(CLAIMS.map(|claim| self.ns.delete(CLAIM, claim))).await?;
        try_join_all(CLAIMS.map(|claim| self.ns.gone(CLAIM, claim))).await?;
        Ok(())
    }
}

async fn a_damaged_stateful_set_goes_back_to_its_scheduled_group(sandbox: Sandbox) -> Result {
    let database = Database::new(&sandbox).await?;
    let ns = &database.ns;
    let (group, old) = (database.schedule.run().await?, database.pvs().await?);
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
    let ns = &database.ns;
    let good = database.schedule.run().await?;
    database.scale(0).await?;
    database.delete_claims().await?;
    database.scale(2).await?;
    database.shell("! test -e data-db-0/rows").await?;
    let pruned = database.schedule.run().await?;
    let last = database.schedule.run().await?;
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
    let due = database.schedule.fall_due().await?;
    eventually("the due run waits for the restore", || async {
        let status = database.schedule.status().await?;
        has_all(text(&status["nextScheduleTime"]), &["T00:03"])?;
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
    database.schedule.succeeded(&due).await?;
    database.scale(2).await?;
    database.holds("monday").await?;
    database.scale(0).await
}
