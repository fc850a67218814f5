//! A schedule whose runs fall due when the test says so, with the real clock.
//!
//! It is due once a year, on the day before yesterday. Each [`Schedule::fall_due`] moves that on by a minute, so
//! one more due time has passed since the last run.

use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use volwarden_sandbox::proxy::Write;
use volwarden_sandbox::{Namespace, Result, ensure, ensure_eq, eventually, fixtures::Manifest};

use crate::groups::scene::{GROUP, text};

pub const SCHEDULE: &str = "GroupSnapshotSchedule";
pub const LABEL: &str = "volwarden.io/schedule";

pub struct Schedule {
    pub ns: Namespace,
    pub name: String,
    /// Some time on that day.
    day: Timestamp,
    minutes: AtomicU8,
}

pub fn days_ago(days: i64) -> Timestamp {
    Timestamp::now() - SignedDuration::from_hours(24 * days)
}

/// Of the claims that are labelled `app=db`, with the class that is named after the namespace.
pub fn manifest(namespace: &str, name: &str, spec: Value) -> Value {
    let plain = json!({
        "apiVersion": "volwarden.io/v1alpha1",
        "kind": SCHEDULE,
        "metadata": {"namespace": namespace, "name": name},
        "spec": {
            "schedule": days_ago(2).strftime("0 0 %-d %-m *").to_string(),
            "selector": {"matchLabels": {"app": "db"}},
            "volumeGroupSnapshotClassName": namespace,
        },
    });
    plain.with(Value::from_iter([("spec", spec)]))
}

impl Schedule {
    /// `spec` is a merge patch of the [`manifest`]'s.
    pub async fn create(ns: &Namespace, name: &str, spec: Value) -> Result<Self> {
        ns.create(&manifest(ns.name(), name, spec)).await?;
        Ok(Self::existing(ns, name))
    }

    pub fn existing(ns: &Namespace, name: &str) -> Self {
        Self {
            ns: ns.clone(),
            name: name.to_owned(),
            day: days_ago(2),
            minutes: AtomicU8::new(0),
        }
    }

    pub async fn edit(&self, spec: Value) -> Result {
        let patch = json!({"spec": spec});
        self.ns.patch(SCHEDULE, &self.name, &patch).await.map(drop)
    }

    pub async fn edit_status(&self, status: Value) -> Result {
        let patch = json!({"status": status});
        (self.ns.patch_status(SCHEDULE, &self.name, &patch).await).map(drop)
    }

    /// The name of the run that [`Self::fall_due`] will make due.
    pub fn next_run(&self) -> String {
        let (day, minute) = (self.day.strftime("%Y%m%d"), self.minutes.load(Relaxed));
        format!("{}-{day}-00{minute:02}", self.name)
    }

    /// Gives the name of the run that is now due.
    pub async fn fall_due(&self) -> Result<String> {
        let (run, minute) = (self.next_run(), self.minutes.fetch_add(1, Relaxed));
        let expression = format!("{minute} 0 {}", self.day.strftime("%-d %-m *"));
        self.edit(json!({"schedule": expression})).await?;
        // Or else nothing that was due before its creation would count.
        if self.status().await?["lastScheduleTime"].is_null() {
            let earlier = format!("{:.0}", days_ago(4));
            self.edit_status(json!({"lastScheduleTime": earlier}))
                .await?;
        }
        Ok(run)
    }

    /// Has a run succeed, and gives its group's name.
    pub async fn run(&self) -> Result<String> {
        let run = self.fall_due().await?;
        self.succeeded(&run).await?;
        Ok(run)
    }

    pub async fn succeeded(&self, run: &str) -> Result {
        eventually(&format!("run {run} has succeeded"), || async {
            let status = self.status().await?;
            ensure!(
                status["lastSuccessfulGroup"] == run,
                "the status is {status}"
            );
            Ok(())
        })
        .await
    }

    pub async fn status(&self) -> Result<Value> {
        Ok(self.ns.get(SCHEDULE, &self.name).await?["status"].take())
    }

    /// Gives the status, once this condition has this reason and all these words.
    pub async fn says(&self, kind: &str, reason: &str, words: &[&str]) -> Result<Value> {
        eventually(&format!("{kind} is {reason}, with {words:?}"), || async {
            let status = self.status().await?;
            let mut conditions = status["conditions"].as_array().into_iter().flatten();
            let is_it = conditions.any(|it| {
                let has_words = words.iter().all(|word| text(&it["message"]).contains(word));
                it["type"] == kind && it["reason"] == reason && has_words
            });
            ensure!(is_it, "the status is {status}");
            Ok(status)
        })
        .await
    }

    /// The names of all the namespace's groups, whoever made them. One that is being deleted has a `!` too.
    pub async fn groups(&self) -> Result<Vec<String>> {
        let name = |group: &Value| match &group["metadata"] {
            meta if meta["deletionTimestamp"].is_null() => text(&meta["name"]).to_owned(),
            meta => format!("{}!", text(&meta["name"])),
        };
        Ok(self.ns.list(GROUP).await?.iter().map(name).collect())
    }

    /// Waits until the namespace has exactly these groups.
    pub async fn leaves(&self, expected: &[&str]) -> Result {
        let mut expected = expected.to_vec();
        expected.sort_unstable();
        eventually("only the expected groups are left", || async {
            ensure_eq!(self.groups().await?, expected);
            Ok(())
        })
        .await
    }

    /// The names in the reconciler's requests for the namespace's groups with this method, whatever the answers.
    pub fn sent(&self, method: &str) -> Vec<String> {
        let mut writes = self.ns.sandbox().proxy().writes();
        writes.retain(|it| is_for_group(it, self.ns.name(), method));
        writes.into_iter().map(|it| it.name).collect()
    }

    pub async fn has_event(&self, reason: &str, words: &str) -> Result {
        eventually(&format!("there is an event {reason}"), || async {
            let mut events = self.ns.list("Event").await?;
            events.retain(|it| it["involvedObject"]["kind"] == SCHEDULE);
            let is_it = |it: &Value| it["reason"] == reason && text(&it["message"]).contains(words);
            ensure!(events.iter().any(is_it), "{events:?}");
            Ok(())
        })
        .await
    }
}

pub fn is_for_group(write: &Write, namespace: &str, method: &str) -> bool {
    write.resource == "volumegroupsnapshots"
        && write.namespace == namespace
        && write.method == method
}
