//! Waits for tasks. One poller asks after all of them in one request, so the load does not grow with concurrency.
//! While vCenter announces their ends, it asks only now and then, in case an announcement was lost.

use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, sleep_until};

use crate::connection::Connection;
use crate::error::{Error, NotSent, Result, Unknown, one_line};
use crate::fault::Fault;
use crate::ids::MoRef;
use crate::properties::Objects;
use crate::soap::{Element, Fragment};
use crate::updates::{self, News, Tasks};

const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// A database may be frozen until we learn that its snapshot is cut.
const LONGEST_PAUSE_FOR_A_CUT: Duration = Duration::from_millis(100);
pub(crate) const CUT: &str = "CnsCreateSnapshots";

/// A task that has ended.
pub(crate) struct Finished {
    method: &'static str,
    info: Fragment,
}

impl Finished {
    pub fn result(&self) -> Result<Element<'_>> {
        self.info.element().require("result")
    }

    /// Fails if `holder`, which is part of this task's result, has a fault in that field.
    pub fn check(&self, holder: Element<'_>, field: &'static str) -> Result<()> {
        let Some(fault) = holder.child(field) else {
            return Ok(());
        };
        let operation_id = self.info.element().text_of("activationId").map(one_line);
        Err(Fault {
            operation_id,
            ..Fault::from_localized(self.method, fault)
        }
        .into())
    }
}

/// A task that has not ended. Its times are by our own clock, since vCenter's may differ.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RunningTask {
    pub id: MoRef,
    /// It began after this. `None` if every scan has shown it.
    pub absent_at: Option<Timestamp>,
    pub first_seen: Timestamp,
}

/// What the latest scan for running tasks showed.
#[derive(Default)]
pub(crate) struct Scans {
    asked_at: Option<Timestamp>,
    running: Vec<RunningTask>,
}

impl Scans {
    pub fn add(&mut self, asked_at: Timestamp, running: Vec<MoRef>) -> Vec<RunningTask> {
        // Replies can overtake each other, and a later scan says nothing of when an earlier one's tasks began.
        let absent_at = self.asked_at.filter(|last| *last <= asked_at);
        let date = |id: MoRef| {
            let known = self.running.iter().find(|task| task.id == id).cloned();
            known.unwrap_or(RunningTask {
                id,
                absent_at,
                first_seen: asked_at,
            })
        };
        let running: Vec<_> = running.into_iter().map(date).collect();
        if self.asked_at == absent_at {
            self.asked_at = Some(asked_at);
            self.running.clone_from(&running);
        }
        running
    }
}

struct Waiter {
    task: MoRef,
    method: &'static str,
    since: Instant,
    seen_running: bool,
    done: oneshot::Sender<Result<Finished>>,
}

/// Starts the poller on first use. It ends when this is dropped.
#[derive(Default)]
pub(crate) struct Poller {
    arrivals: OnceLock<mpsc::UnboundedSender<Waiter>>,
    /// Each is alive for as long as its caller waits.
    watched: Mutex<Vec<Weak<MoRef>>>,
    pub scans: Mutex<Scans>,
}

impl Poller {
    /// The tasks that some caller is waiting for.
    pub fn watched(&self) -> Vec<MoRef> {
        self.watched
            .lock()
            .iter()
            .filter_map(|task| task.upgrade().as_deref().cloned())
            .collect()
    }

    fn watch(&self, task: &MoRef) -> Arc<MoRef> {
        let task = Arc::new(task.clone());
        let mut watched = self.watched.lock();
        watched.retain(|other| other.strong_count() > 0);
        watched.push(Arc::downgrade(&task));
        task
    }

    pub async fn wait(
        &self,
        connection: &Arc<Connection>,
        method: &'static str,
        task: MoRef,
    ) -> Result<Finished> {
        let _watching = self.watch(&task);
        let arrivals = self.arrivals.get_or_init(|| {
            let (sender, receiver) = mpsc::unbounded_channel();
            tokio::spawn(poll(Arc::clone(connection), receiver));
            sender
        });
        let (done, outcome) = oneshot::channel();
        // If the poller has stopped, `done` is dropped here and the wait below ends at once.
        drop(arrivals.send(Waiter {
            task,
            method,
            since: Instant::now(),
            seen_running: false,
            done,
        }));
        outcome
            .await
            .unwrap_or_else(|_| Err(unfinished(method, "the client has stopped")))
    }
}

async fn poll(connection: Arc<Connection>, mut arrivals: mpsc::UnboundedReceiver<Waiter>) {
    let (wanted, to_follow) = watch::channel(Tasks::new());
    let (reporter, mut news) = mpsc::unbounded_channel();
    let following = updates::follow(Arc::clone(&connection), to_follow, reporter);
    tokio::spawn(following);
    let mut waiters: Vec<Waiter> = Vec::new();
    let mut polled_at = Instant::now();
    let (mut failing, mut announced) = (false, false);
    loop {
        // Asking for announcements costs three requests, so it waits until a task outlasts a poll.
        let followed = waiters.iter().filter(|it| announced || it.seen_running);
        wanted.send_replace(followed.map(|waiter| waiter.task.clone()).collect());
        let pace = match (failing, announced) {
            (true, _) => Pace::Failing,
            (_, true) => Pace::Announced,
            _ => Pace::Polling,
        };
        let due = waiters
            .iter()
            .map(|waiter| next_poll(waiter.method, waiter.since, polled_at, pace))
            .min();
        tokio::select! {
            biased;
            arrival = arrivals.recv() => match arrival {
                Some(waiter) => waiters.push(waiter),
                None => return,
            },
            Some(news) = news.recv() => match news {
                News::Announcing(is_on) => announced = is_on,
                News::Changed(task, info) => {
                    let info = info.element();
                    let is_over = |it: &mut Waiter| it.task == task && has_ended(info.text_of("state"));
                    for waiter in waiters.extract_if(.., is_over) {
                        drop(waiter.done.send(conclude(waiter.method, info)));
                    }
                }
            },
            () = sleep_until(due.unwrap_or(polled_at)), if due.is_some() => {
                waiters.retain(|waiter| !waiter.done.is_closed());
                let tasks: Vec<_> = waiters.iter().map(|waiter| waiter.task.clone()).collect();
                let seen = connection.retrieve(&tasks, &[("Task", &["info"])], &[]).await;
                (polled_at, failing) = (Instant::now(), seen.is_err());
                waiters = waiters.into_iter().filter_map(|waiter| waiter.settle(&seen, connection.options.task_timeout)).collect();
            }
        }
    }
}

#[derive(Clone, Copy)]
enum Pace {
    Polling,
    /// vCenter announces the tasks' ends.
    Announced,
    /// The last poll failed.
    Failing,
}

/// Pausing for a tenth of a task's age delays its caller by a twentieth on average, however long it runs.
fn next_poll(method: &str, since: Instant, polled_at: Instant, pace: Pace) -> Instant {
    let longest = match method {
        CUT => LONGEST_PAUSE_FOR_A_CUT,
        _ => LONGEST_PAUSE,
    };
    let pause = match pace {
        Pace::Polling => longest.min(polled_at.saturating_duration_since(since) / 10),
        Pace::Announced => longest,
        Pace::Failing => LONGEST_PAUSE,
    };
    polled_at.max(since) + pause.max(SHORTEST_PAUSE)
}

impl Waiter {
    /// Answers the caller, or gives the waiter back to be polled again. A task outlives our session and a short
    /// outage, so a failed poll alone does not end the wait.
    fn settle(mut self, seen: &Result<Objects>, timeout: Duration) -> Option<Self> {
        let method = self.method;
        let task = seen
            .as_ref()
            .map_err(Clone::clone)
            .and_then(|objects| objects.get(&self.task));
        let outcome = match task.map(|task| task.map(|task| task.get("info"))) {
            Ok(None) => Err(Unknown::TaskVanished { method }.into()),
            Ok(Some(Some(info))) if has_ended(info.text_of("state")) => conclude(method, info),
            Err(Error::NotSent(NotSent::GateClosed)) => {
                Err(unfinished(method, NotSent::GateClosed.to_string()))
            }
            _ if self.since.elapsed() < timeout => {
                self.seen_running = seen.is_ok();
                return Some(self);
            }
            Ok(Some(_)) => Err(unfinished(
                method,
                format!("it was still running after {timeout:?}"),
            )),
            Err(error) => Err(unfinished(method, error.summary())),
        };
        // The caller may have stopped waiting.
        drop(self.done.send(outcome));
        None
    }
}

pub(crate) fn has_ended(state: Option<&str>) -> bool {
    matches!(state, Some("success" | "error"))
}

fn conclude(method: &'static str, info: Element<'_>) -> Result<Finished> {
    let finished = Finished {
        method,
        info: info.to_fragment(),
    };
    finished.check(info, "error")?;
    if info.text_of("state") == Some("success") {
        Ok(finished)
    } else {
        Err(info.lacks("error"))
    }
}

fn unfinished(method: &'static str, reason: impl Into<String>) -> Error {
    Unknown::TaskUnfinished {
        method,
        reason: reason.into(),
    }
    .into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_task_is_dated_by_the_last_scan_that_lacked_it() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let mut scans = Scans::default();
        let mut scan = |second, ids: &[&str]| {
            let ids = ids.iter().map(|id| MoRef::new("Task", *id)).collect();
            let running = scans.add(at(second), ids).into_iter();
            running.map(|task| task.absent_at).collect::<Vec<_>>()
        };
        assert_eq!(scan(1, &["a"]), [None]);
        assert_eq!(scan(3, &["a", "b"]), [None, Some(at(1))]);
        assert_eq!(scan(2, &["late"]), [None]);
        assert_eq!(scan(4, &["b", "c"]), [Some(at(1)), Some(at(3))]);
    }

    #[test]
    fn polls_start_quickly_and_slow_down_with_age_or_failure() {
        let since = Instant::now();
        let pause = |age, pace| {
            let polled_at = since + Duration::from_millis(age);
            (next_poll("", since, polled_at, pace) - polled_at).as_millis()
        };
        assert_eq!(
            [0, 200, 3_000, 60_000].map(|age| pause(age, Pace::Polling)),
            [10, 20, 300, 1_000]
        );
        assert_eq!(pause(0, Pace::Failing), 1_000);
        assert_eq!(pause(0, Pace::Announced), 1_000);
        let late = since + Duration::from_secs(12);
        for pace in [Pace::Polling, Pace::Announced] {
            assert_eq!((next_poll(CUT, since, late, pace) - late).as_millis(), 100);
        }
    }
}
