//! Runs one step, and decides nothing.

use std::sync::atomic::{AtomicBool, Ordering};

use futures::{StreamExt, stream};
use jiff::Timestamp;
use serde_json::{Value, json};
use tracing::{info, warn};
use volwarden_shared::{MetaPatch, ObjectError};
use volwarden_vsphere::{Error, Fault, FaultKind, Snapshot};

use super::{
    Job,
    plan::{Publication, Step, format_skew},
    problem::Problem,
    record::{Record, handle},
    world::{Cut, Member, World},
};

/// Why one call left no snapshot that can be published.
struct Miss {
    problem: Problem,
    in_doubt: bool,
    unrecorded: Option<String>,
}

impl Job {
    /// Snapshots the members side by side, and starts no more calls once one has been refused.
    pub(super) async fn cut(&self, world: &World, intent: &MetaPatch) -> Result<(), ObjectError> {
        self.contents.live.mark(intent).await?;
        let (attempt, members) = (world.content.attempt(), &world.storage.members);
        info!(attempt, volumes = members.len(), "cutting a group snapshot");
        let refused = AtomicBool::new(false);
        let calls = members.iter().map(|member| async {
            if refused.load(Ordering::Relaxed) {
                return None;
            }
            let miss = self.snapshot(world, member).await.err()?;
            refused.fetch_or(!miss.in_doubt, Ordering::Relaxed);
            Some(miss)
        });
        let outcomes: Vec<_> = self.side_by_side(calls.collect()).await;
        let misses: Vec<_> = outcomes.into_iter().flatten().collect();
        let cut = Cut {
            attempt,
            started: Some(world.storage.read_at),
            ended: Timestamp::now(),
            in_doubt: misses.iter().any(|miss| miss.in_doubt),
            unrecorded: misses
                .iter()
                .filter_map(|miss| miss.unrecorded.clone())
                .collect(),
            failure: misses
                .into_iter()
                .min_by_key(|miss| miss.in_doubt)
                .map(|miss| miss.problem),
        };
        self.memories
            .lock()
            .entry(world.content.metadata.uid.clone())
            .or_default()
            .remember(cut);
        Ok(())
    }

    async fn snapshot(&self, world: &World, member: &Member) -> Result<(), Miss> {
        let not_cut = |reason| Miss {
            problem: Problem::NotCut {
                member: member.name.clone(),
                reason,
            },
            in_doubt: false,
            unrecorded: None,
        };
        let client = self.client_of(member).map_err(not_cut)?;
        let description = world.content.description(&member.volume);
        let Err(error) = client.create_snapshot(&member.volume, &description).await else {
            return Ok(());
        };
        warn!(volume = %member.volume, %error, "a member's snapshot failed");
        let mut faults = error.fault().into_iter().flat_map(Fault::chain);
        let unrecorded = faults.find_map(|fault| match &fault.kind {
            FaultKind::SnapshotCreated(id) => Some(format!("{}+{id}", member.volume)),
            _ => None,
        });
        Err(Miss {
            in_doubt: matches!(error, Error::Unknown(_)),
            unrecorded,
            ..not_cut(error.summary())
        })
    }

    /// Tries every one, and gives the first failure.
    pub(super) async fn delete(&self, world: &World, doomed: &[Snapshot]) -> Result<(), Problem> {
        info!(
            snapshots = doomed.len(),
            "deleting CNS snapshots of a group"
        );
        let calls = world.storage.members.iter().map(|member| async {
            // One at a time on a volume, since its tasks must not overlap.
            for snapshot in doomed
                .iter()
                .filter(|snapshot| snapshot.volume == member.volume)
            {
                let failed = |reason| Problem::NotDeleted {
                    handle: handle(snapshot),
                    reason,
                };
                let client = self.client_of(member).map_err(failed)?;
                let deleted = client.delete_snapshot(&member.volume, &snapshot.id).await;
                deleted.map_err(|error| failed(error.summary()))?;
            }
            Ok(())
        });
        self.side_by_side(calls.collect())
            .await
            .into_iter()
            .collect()
    }

    /// The outcomes keep the order of the calls, so that the failure reported is always the same one.
    async fn side_by_side<T>(&self, calls: Vec<impl Future<Output = T>>) -> Vec<T> {
        let numbered = calls
            .into_iter()
            .zip(0_usize..)
            .map(|(call, place)| async move { (place, call.await) });
        let running = stream::iter(numbered).buffer_unordered(self.settings.concurrency.get());
        let mut outcomes: Vec<_> = running.collect().await;
        outcomes.sort_by_key(|(place, _)| *place);
        outcomes.into_iter().map(|(_, outcome)| outcome).collect()
    }

    fn client_of(&self, member: &Member) -> Result<volwarden_vsphere::Client, String> {
        let host = member.block().map_or("", |block| &block.vcenter);
        let vcenter = self
            .context
            .vcenters
            .get(host)
            .map_err(|error| error.summary())?;
        Ok(vcenter.client)
    }

    pub(super) async fn publish(
        &self,
        world: &World,
        publication: &Publication,
    ) -> Result<(), ObjectError> {
        let version = self.contents.live.version().await?;
        let mut status = json!({
            "volumeGroupSnapshotHandle": publication.group_handle,
            "creationTime": creation_time(publication.created, version),
            "readyToUse": true,
        });
        if let Some((field, pairs)) = &publication.list {
            status[field.name()] = pairs.spelled_as(*field);
        }
        // This fails if the attempt's number has advanced, so a rollback and a publication exclude each other.
        self.contents
            .live
            .replace_status(&world.content.metadata, &status)
            .await?;

        let note = match publication.skew.map(format_skew) {
            None => "the snapshot is ready".to_owned(),
            Some(skew) if world.needs_quiet() => {
                format!("cut within {skew}, with no volume attached")
            }
            Some(skew) => {
                format!("cut within {skew}; the members agree only if nothing wrote in that time")
            }
        };
        info!(
            handle = publication.group_handle,
            note, "published a group snapshot"
        );
        self.metrics.published(publication.skew);
        if let Some(group) = &world.group {
            self.context
                .events
                .normal(group, "GroupSnapshotPublished", &note);
        }
        Ok(())
    }

    /// For a step that succeeded and is needed again, as a deletion is on an inaccessible datastore.
    pub(super) async fn report_no_effect(
        &self,
        world: &World,
        step: &Step,
    ) -> Result<(), ObjectError> {
        let Step::Delete(doomed) = step else {
            warn!(?step, "a write to the content had no effect");
            return Ok(());
        };
        let problem = Problem::NotDeleted {
            handle: doomed.first().map(handle).unwrap_or_default(),
            reason: "it is still listed; check that its datastore is accessible".to_owned(),
        };
        self.report(world, &problem).await
    }

    /// Writes the problem on the content, unless it is there already.
    pub(super) async fn report(&self, world: &World, problem: &Problem) -> Result<(), ObjectError> {
        let (content, message) = (&world.content, problem.to_string());
        if content.error() == message {
            return Ok(());
        }
        // The snapshot controller needs both the message and the time.
        let patch = json!({
            "metadata": {"resourceVersion": content.metadata.resource_version},
            "status": {
                "error": {"message": message, "time": in_seconds(world.now)},
                "readyToUse": content.status.ready_to_use,
            },
        });
        self.contents
            .live
            .patch_status(&content.metadata.key(), &patch)
            .await?;

        warn!(problem = message, "a group snapshot is held up");
        self.metrics.reported(problem);
        let reason = if world.is_deleting() {
            "GroupSnapshotDeleteError"
        } else {
            "GroupSnapshotCreationFailed"
        };
        match &world.group {
            Some(group) => self.context.events.warning(group, reason, &message),
            None => self.context.events.warning(content, reason, &message),
        }
        Ok(())
    }
}

fn in_seconds(time: Timestamp) -> String {
    format!("{time:.0}")
}

/// v1alpha1 counts nanoseconds, and later versions have a timestamp.
fn creation_time(time: Timestamp, version: Option<&str>) -> Value {
    match version {
        Some("v1alpha1") => json!(i64::try_from(time.as_nanosecond()).ok()),
        _ => json!(in_seconds(time)),
    }
}
