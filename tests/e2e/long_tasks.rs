//! A vCenter task that outlasts two changes of leader is sent once, and its result is used.
//!
//! `VOLWARDEN_TASK_SECONDS` makes the tasks run for at least that long, a third under each leader.

use std::{env, time::Duration};

use serde_json::json;
use tokio::time::Instant;
use volwarden_sandbox::{
    Error, RELEASE_NAMESPACE, Result, Sandbox, ensure, ensure_eq, eventually,
    fixtures::Manifest,
    vcenter::{Call, Fault, Gate, Rule},
};

use crate::{
    groups::{
        locks::{is_synced, relabel},
        scene::{CREATE, Group, Scene},
    },
    ownership::guest::{CLAIM, Disk, Guest, attached, condition, text},
};

const REGISTER: &str = "CnsCreateVolume";
const FAULT: &str = "the catalog of datastore1 is being rebuilt";
/// After ten minutes a volume says that its task runs, and it is given two more to do so.
const REPORTED_AFTER: Duration = Duration::from_mins(12);

pub async fn a_long_task_is_sent_once_and_its_result_is_used(sandbox: Sandbox) -> Result {
    let term = duration()? / 3;
    let (succeeding, failing, cutting, bystander) = tokio::try_join!(
        Register::begin(&sandbox, "long-register"),
        Register::begin(&sandbox, "failing-register"),
        Snapshot::begin(&sandbox),
        Scene::new(&sandbox, 1),
    )?;
    let volumes = [
        &succeeding.disk.id,
        &failing.disk.id,
        &cutting.scene.volumes[0],
    ]
    .map(String::clone);
    have_task_ids(&sandbox, &volumes, true).await?;

    let reconciler = sandbox.reconciler();
    for leader in ["first", "second", "third"] {
        match leader {
            "second" => reconciler.kill().await?,
            "third" => reconciler.stop().await?,
            _ => {}
        }
        reconciler.start().await?;
        let until = Instant::now() + term;

        // Work for the sync job. Once the bystander's is done, this leader has seen the others'.
        for register in [&succeeding, &failing] {
            let label = json!({}).label("tier", leader);
            register.disk.ns.patch(CLAIM, "data", &label).await?;
        }
        relabel(&cutting.scene, leader).await?;
        relabel(&bystander, leader).await?;
        is_synced(&bystander, leader).await?;
        get_no_other_call(&sandbox, &volumes, until).await?;
        if term >= REPORTED_AFTER {
            tokio::try_join!(succeeding.names_its_task(), failing.names_its_task())?;
        }
    }

    tokio::try_join!(
        succeeding.succeeds(),
        failing.fails(),
        cutting.gets_published()
    )?;
    have_task_ids(&sandbox, &volumes, false).await
}

fn duration() -> Result<Duration> {
    let seconds = env::var("VOLWARDEN_TASK_SECONDS").unwrap_or_else(|_| "0".to_owned());
    seconds.parse().map(Duration::from_secs).map_err(|_| {
        Error::Failed(format!(
            "VOLWARDEN_TASK_SECONDS is a whole number, not {seconds:?}"
        ))
    })
}

/// Waits until a task's id is stored for each of the volumes, or for none.
async fn have_task_ids(sandbox: &Sandbox, volumes: &[String], wanted: bool) -> Result {
    let release = sandbox.in_namespace(RELEASE_NAMESPACE);
    eventually(
        "the running tasks' ids are stored, and no others",
        || async {
            let stored = release.find("ConfigMap", "volwarden-operations").await?;
            let stored = stored.unwrap_or_default()["data"].to_string();
            let as_wanted = |volume: &String| stored.contains(volume) == wanted;
            ensure!(volumes.iter().all(as_wanted), "the ConfigMap has {stored}");
            Ok(())
        },
    )
    .await
}

/// The writes to a volume, from the first call of one of these methods.
async fn writes_from(sandbox: &Sandbox, volume: &str, methods: &[&str]) -> Result<Vec<Call>> {
    let calls = sandbox.vcenter().writes_to(volume).await?.into_iter();
    let from = calls.skip_while(|call| !methods.contains(&call.method.as_str()));
    Ok(from.collect())
}

/// Checks that each volume's running task is its last write, at least once and until the given time.
async fn get_no_other_call(sandbox: &Sandbox, volumes: &[String], until: Instant) -> Result {
    loop {
        for volume in volumes {
            let calls = writes_from(sandbox, volume, &[REGISTER, CREATE]).await?;
            ensure!(
                matches!(&calls[..], [only] if only.outcome == "running"),
                "another call was sent while a task ran: {calls:#?}"
            );
        }
        if Instant::now() >= until {
            return Ok(());
        }
        tokio::time::sleep_until(until.min(Instant::now() + Duration::from_secs(10))).await;
    }
}

/// A disk that is off its VM, and whose register runs.
struct Register {
    disk: Disk,
    task: Gate,
}

impl Register {
    async fn begin(sandbox: &Sandbox, namespace: &str) -> Result<Self> {
        let (guest, disk) = attached(sandbox, namespace).await?;
        let rule = Rule::hold_task(REGISTER).volume(&disk.id);
        let task = guest.vcenter().inject(rule).await?;
        guest.list(&[]).await?;
        task.fired().await?;
        Ok(Self { disk, task })
    }

    async fn names_its_task(&self) -> Result {
        let ready = condition(&self.disk.reaches(&["TaskRunning"]).await?, "Ready");
        ensure!(text(&ready["message"]).contains("task-"), "it is {ready}");
        Ok(())
    }

    async fn succeeds(self) -> Result {
        self.task.release().await?;
        is_back_after(&self.disk, &["ok"]).await
    }

    /// The next try follows at once, so the condition is looked for among the writes.
    async fn fails(self) -> Result {
        self.task.fail(Fault::new("CnsFault", FAULT)).await?;
        is_back_after(&self.disk, &["CnsFault", "ok"]).await?;
        let mut writes = self.disk.ns.sandbox().proxy().writes();
        writes
            .retain(|write| write.name == self.disk.record_name() && write.subresource == "status");
        ensure!(
            writes
                .iter()
                .any(|write| write.body.to_string().contains(FAULT)),
            "the record's conditions never showed the register's fault"
        );
        Ok(())
    }
}

async fn is_back_after(disk: &Disk, outcomes: &[&str]) -> Result {
    disk.is_back_with("first").await?;
    let mut calls = writes_from(disk.ns.sandbox(), &disk.id, &[REGISTER]).await?;
    calls.retain(|call| call.method == REGISTER);
    let actual: Vec<_> = calls.iter().map(|call| call.outcome.as_str()).collect();
    ensure_eq!(actual, outcomes);
    Ok(())
}

/// A group of two, whose first volume's snapshot runs, and is wanted by a VM meanwhile.
struct Snapshot {
    scene: Scene,
    group: Group,
    guest: Guest,
    task: Gate,
}

impl Snapshot {
    async fn begin(sandbox: &Sandbox) -> Result<Self> {
        let scene = Scene::new(sandbox, 2).await?;
        let guest = Guest::opted_out(&scene.ns, "db").await?;
        let rule = Rule::hold_task(CREATE).volume(&scene.volumes[0]);
        let task = scene.vcenter().inject(rule).await?;
        let group = scene.snapshot(json!({"consistency": "per-volume"})).await?;
        task.fired().await?;
        guest.list(&["data-0"]).await?;
        Ok(Self {
            scene,
            group,
            guest,
            task,
        })
    }

    async fn gets_published(self) -> Result {
        let (scene, group) = (&self.scene, &self.group);
        self.task.release().await?;
        let content = scene.published(group).await?;
        ensure_eq!(content["metadata"]["labels"]["volwarden.io/attempt"], "1");
        ensure_eq!(scene.calls(CREATE).await?, [1, 1]);
        // The work that had to wait.
        is_synced(scene, "third").await?;
        self.guest.attached("data-0").await.map(drop)
    }
}
