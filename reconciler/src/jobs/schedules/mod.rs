//! Schedules: they create VolumeGroupSnapshots when those are due, and delete the older ones.
//!
//! The groups job cuts and deletes the snapshots. This one only reads vCenter, and its whole record is
//! each schedule's status.

mod hold;
mod job;
mod metrics;
mod observe;
mod plan;
mod restores;
mod run;
mod turns;
mod world;

use std::convert::Infallible;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::timeout;
use volwarden_shared::api::GroupSnapshotSchedule;
use volwarden_shared::markers::group as markers;
use volwarden_shared::views::Claim;
use volwarden_shared::views::group::{GroupContent, GroupSnapshot};
use volwarden_shared::{Cache, Key};

use self::job::Schedules;
use self::observe::Observer;
use crate::context::Context;
use crate::runner::{Memories, Next, Queue, Runner};

const SCHEDULES_AT_ONCE: NonZeroUsize = NonZeroUsize::MIN.saturating_add(3);
const LONGEST_BACKOFF: Duration = Duration::from_mins(1);
/// Nothing announces that a group has been stuck for too long to count.
const REDEAL: Duration = Duration::from_secs(15);

/// Works until it is dropped.
pub async fn run(context: Context, runner: Runner, has_agents: bool) -> Infallible {
    let (queue, workers) = Queue::new(LONGEST_BACKOFF);
    let job = Schedules::new(context, has_agents, &runner.server, queue.clone());
    let (observer, memories) = (&job.observer, Memories::default());
    let work = async |key: Key| {
        let next = memories.turn(&runner, &job, key.clone()).await;
        if next == Next::Backoff {
            observer.give_up_turn(&key);
        }
        next
    };
    // The groups that another process started take up capacity too.
    observer.filled().await;
    job.metrics
        .register(&observer.context, &observer.schedules.cache);
    let freed = Arc::new(Notify::new());
    feed(observer, &queue);
    feed_from_groups(observer, &queue, freed.clone());
    let dealing = async {
        loop {
            let _ = timeout(REDEAL, freed.notified()).await;
            observer.deal();
        }
    };
    tokio::join!(dealing, workers.run(SCHEDULES_AT_ONCE, &work)).0
}

type Concerned<'a> = &'a dyn Fn(&GroupSnapshotSchedule) -> bool;

/// Queues those of a namespace's schedules, or of the cluster's, that a change concerns.
fn waker(
    schedules: &Cache<GroupSnapshotSchedule>,
    queue: &Queue<Key>,
) -> impl Fn(Option<&str>, Concerned<'_>) + use<> {
    let (schedules, queue) = (schedules.clone(), queue.clone());
    move |namespace, is_concerned| {
        let all = namespace.map_or_else(|| schedules.all(), |it| schedules.in_namespace(it));
        for schedule in all.iter().filter(|it| is_concerned(it)) {
            queue.add(schedule.metadata.key());
        }
    }
}

fn feed(observer: &Observer, queue: &Queue<Key>) {
    let (schedules, on_schedule) = (&observer.schedules.cache, queue.clone());
    schedules.on_change(move |old, new| {
        if let Some(schedule) = new.or(old) {
            on_schedule.add(schedule.metadata.key());
        }
    });
    // Those that take the same claims share their slots.
    let (wake, claims) = (
        waker(schedules, queue),
        observer.context.claims.cache.clone(),
    );
    schedules.on_change(move |old, new| {
        let share =
            |it: &GroupSnapshotSchedule| (it.spec.keep, it.spec.suspend, it.spec.selector.clone());
        let Some(changed) = new.or(old).filter(|_| old.map(share) != new.map(share)) else {
            return;
        };
        let namespace = &changed.metadata.namespace;
        let mut taken = claims.in_namespace(namespace);
        taken.retain(|claim| {
            old.into_iter()
                .chain(new)
                .any(|it| it.spec.selector.selects(&claim.metadata))
        });
        wake(Some(namespace), &|it| {
            taken
                .iter()
                .any(|claim| it.spec.selector.selects(&claim.metadata))
        });
    });
    let wake = waker(schedules, queue);
    observer.classes.on_change(move |old, new| {
        let name = new.or(old).map(|class| &class.metadata.name);
        wake(None, &|it| {
            let named = it.spec.volume_group_snapshot_class_name.as_ref();
            named.is_none() || named == name
        });
    });
    let wake = waker(schedules, queue);
    observer.context.claims.cache.on_change(move |old, new| {
        let volume_of = |claim: &Claim| claim.spec.volume_name.clone();
        let is_rebound = old.map(volume_of) != new.map(volume_of);
        let namespace = new.or(old).map(|claim| claim.metadata.namespace.as_str());
        wake(namespace, &|it| {
            let [was, is] = [old, new]
                .map(|claim| claim.is_some_and(|claim| it.spec.selector.selects(&claim.metadata)));
            let may_have_restored = it
                .status
                .runs
                .iter()
                .any(|run| !run.kept_because.is_empty());
            was != is || is_rebound && (is || may_have_restored)
        });
    });
}

fn feed_from_groups(observer: &Observer, queue: &Queue<Key>, freed: Arc<Notify>) {
    let wake = waker(&observer.schedules.cache, queue);
    observer.groups.cache.on_change(move |old, new| {
        let Some(group) = new.or(old).filter(|_| old.map(gist) != new.map(gist)) else {
            return;
        };
        freed.notify_one();
        let is_restoring =
            |it: &GroupSnapshot| it.metadata.annotation(markers::RESTORING).is_some();
        let is_restore = old.is_some_and(is_restoring) != new.is_some_and(is_restoring);
        let meta = &group.metadata;
        wake(Some(&meta.namespace), &|it| {
            is_restore
                || meta.annotation(markers::SCHEDULE_UID) == Some(&it.metadata.uid)
                || it.status.runs.iter().any(|run| run.uid == meta.uid)
        });
    });
    let wake = waker(&observer.schedules.cache, queue);
    observer.contents.cache.on_change(move |old, new| {
        let gist = |it: &GroupContent| {
            let is_retained = it.spec.deletion_policy != "Delete";
            (run::gave_up(it), is_retained, it.status.pairs.is_empty())
        };
        if let Some((old, new)) = old.zip(new)
            && gist(old) != gist(new)
        {
            let group = &new.spec.group;
            wake(Some(&group.namespace), &|it| {
                it.status.runs.iter().any(|run| run.uid == group.uid)
            });
        }
    });
}

/// What a schedule heeds of a group. The controllers write much else while it is cut.
fn gist(group: &GroupSnapshot) -> impl PartialEq {
    let meta = &group.metadata;
    let restoring = meta.annotation(markers::RESTORING);
    let markers = (meta.label(markers::SCHEDULE), restoring);
    let state = (group.is_ready(), group.error(), meta.is_terminating());
    (&meta.uid, markers, state)
}
