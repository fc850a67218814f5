//! A work queue that runs each key once at a time, with bounded concurrency and backoff by key.

use std::collections::{HashMap, HashSet, VecDeque};
use std::hash::Hash;
use std::num::NonZeroUsize;
use std::time::Duration;

use futures::{StreamExt, stream::FuturesUnordered};
use tokio::sync::mpsc;
use tokio_util::time::{DelayQueue, delay_queue};

/// When a key wants to run again. Being added runs it at once in any case.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    /// At once: effects were performed, and the next plan depends on them.
    Again,
    Rest,
    After(Duration),
    /// Soon, and less often as the wait goes on: it should be short, and nothing will announce its end.
    Poll,
    /// After a wait that doubles with each such answer in a row.
    Backoff,
}

/// The wait after `failures` in a row: from a quarter of a second up to `limit`.
pub fn backoff(failures: u32, limit: Duration) -> Duration {
    let doublings = failures.saturating_sub(1).min(20);
    (Duration::from_millis(250) * (1 << doublings)).min(limit)
}

/// The wait after `polls` in a row: a tenth of the time so far, but at least 400 ms.
fn poll_pause(polls: u32, limit: Duration) -> Duration {
    let growth = 1.1_f64.powf(polls.clamp(10, 100).into()) / 1.1_f64.powi(10);
    Duration::from_millis(400).mul_f64(growth).min(limit)
}

/// Where keys are added. Cheap to clone.
#[derive(Clone)]
pub struct Queue<K>(mpsc::UnboundedSender<(K, Rank)>);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Rank {
    First,
    Last,
}

/// The other end of a [`Queue`].
pub struct Workers<K> {
    added: mpsc::UnboundedReceiver<(K, Rank)>,
    schedule: Schedule<K>,
}

impl<K: Clone + Eq + Hash> Queue<K> {
    pub fn new(longest_backoff: Duration) -> (Self, Workers<K>) {
        let (sender, added) = mpsc::unbounded_channel();
        let schedule = Schedule {
            longest_backoff,
            order: VecDeque::new(),
            due: HashSet::new(),
            running: HashSet::new(),
            streaks: HashMap::new(),
            timers: DelayQueue::new(),
            timer_of: HashMap::new(),
        };
        (Self(sender), Workers { added, schedule })
    }

    /// Runs `key` soon. If it is running, it runs once more afterwards.
    pub fn add(&self, key: K) {
        // The workers are gone only while the process is stopping.
        let _ = self.0.send((key, Rank::Last));
    }

    /// The same, ahead of every key that waits for a worker.
    pub fn add_first(&self, key: K) {
        let _ = self.0.send((key, Rank::First));
    }
}

impl<K: Clone + Eq + Hash> Workers<K> {
    /// Works until dropped, which also stops the work in hand.
    pub async fn run<F: Future<Output = Next>>(
        mut self,
        concurrency: NonZeroUsize,
        work: impl Fn(K) -> F,
    ) {
        let schedule = &mut self.schedule;
        let mut running = FuturesUnordered::new();
        loop {
            // One run answers all that was asked before it, as when each cache replays at the start.
            while let Ok((key, rank)) = self.added.try_recv() {
                schedule.add_at(key, rank);
            }
            while running.len() < concurrency.get()
                && let Some(key) = schedule.start()
            {
                let job = work(key.clone());
                running.push(async move { (key, job.await) });
            }
            tokio::select! {
                Some((key, rank)) = self.added.recv() => schedule.add_at(key, rank),
                Some((key, next)) = running.next() => schedule.finish(key, next),
                Some(timer) = schedule.timers.next() => {
                    let key = timer.into_inner();
                    schedule.timer_of.remove(&key);
                    schedule.add(key);
                }
                else => return,
            }
        }
    }
}

struct Schedule<K> {
    longest_backoff: Duration,
    /// The keys that are due and not running, oldest first.
    order: VecDeque<K>,
    due: HashSet<K>,
    running: HashSet<K>,
    /// Each waiting key's last answer, and how often in a row it has given it.
    streaks: HashMap<K, (Next, u32)>,
    timers: DelayQueue<K>,
    timer_of: HashMap<K, delay_queue::Key>,
}

impl<K: Clone + Eq + Hash> Schedule<K> {
    fn add(&mut self, key: K) {
        if self.due.insert(key.clone()) && !self.running.contains(&key) {
            self.order.push_back(key);
        }
    }

    fn add_at(&mut self, key: K, rank: Rank) {
        self.add(key.clone());
        if rank == Rank::First && !self.running.contains(&key) {
            self.order.retain(|it| *it != key);
            self.order.push_front(key);
        }
    }

    fn start(&mut self) -> Option<K> {
        let key = self.order.pop_front()?;
        self.due.remove(&key);
        if let Some(timer) = self.timer_of.remove(&key) {
            self.timers.remove(&timer);
        }
        self.running.insert(key.clone());
        Some(key)
    }

    fn finish(&mut self, key: K, next: Next) {
        self.running.remove(&key);
        let earlier = self.streaks.remove(&key).filter(|(last, _)| *last == next);
        let streak = earlier.map_or(1, |(_, streak)| streak.saturating_add(1));
        let wait = match next {
            Next::Again => Some(Duration::ZERO),
            Next::Rest => None,
            Next::After(wait) => Some(wait),
            Next::Poll => Some(poll_pause(streak, self.longest_backoff)),
            Next::Backoff => Some(backoff(streak, self.longest_backoff)),
        };
        if wait.is_some() {
            self.streaks.insert(key.clone(), (next, streak));
        }
        if self.due.contains(&key) {
            self.order.push_back(key);
        } else if let Some(wait) = wait {
            // The timer wheel cannot hold a wait of years, and waking early does no harm.
            let wait = wait.min(Duration::from_hours(24));
            let timer = self.timers.insert(key.clone(), wait);
            self.timer_of.insert(key, timer);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn schedule() -> Schedule<&'static str> {
        Queue::new(Duration::from_mins(1)).1.schedule
    }

    #[tokio::test]
    async fn a_key_added_while_it_runs_runs_once_more_afterwards() {
        let mut schedule = schedule();
        schedule.add("a");
        assert_eq!(schedule.start(), Some("a"));
        schedule.add("a");
        schedule.add("a");
        assert_eq!(schedule.start(), None);
        schedule.finish("a", Next::Rest);
        assert_eq!((schedule.start(), schedule.start()), (Some("a"), None));
    }

    #[tokio::test]
    async fn a_key_added_first_goes_ahead_and_runs_once() {
        let mut schedule = schedule();
        schedule.add("a");
        schedule.add("b");
        schedule.add_at("b", Rank::First);
        assert_eq!(
            [(); 3].map(|()| schedule.start()),
            [Some("b"), Some("a"), None]
        );
    }

    #[tokio::test]
    async fn a_key_added_twice_before_it_runs_runs_once() {
        let (queue, workers) = Queue::new(Duration::from_mins(1));
        queue.add("a");
        queue.add("a");
        drop(queue);
        let runs = std::cell::Cell::new(0);
        let work = |_| {
            runs.set(runs.get() + 1);
            async { Next::Rest }
        };
        workers.run(NonZeroUsize::MIN, work).await;
        assert_eq!(runs.get(), 1);
    }

    #[tokio::test]
    async fn a_key_at_rest_leaves_nothing_behind() {
        let mut schedule = schedule();
        for next in [Next::Backoff, Next::Backoff, Next::Rest] {
            schedule.add("a");
            schedule.start();
            schedule.finish("a", next);
        }
        assert!(schedule.streaks.is_empty());
        assert!(schedule.timers.is_empty() && schedule.timer_of.is_empty());
    }

    #[test]
    fn backoff_doubles_up_to_its_limit() {
        let waits = [1, 2, 3, u32::MAX]
            .map(|failures| backoff(failures, Duration::from_secs(30)).as_millis());
        assert_eq!(waits, [250, 500, 1000, 30_000]);
        let pauses = [1, 10, 34, u32::MAX]
            .map(|polls| poll_pause(polls, Duration::from_secs(30)).as_millis() / 100);
        assert_eq!(pauses, [4, 4, 39, 300]);
    }
}
