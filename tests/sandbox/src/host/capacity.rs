//! How many sandboxes run at once.

use std::{fs, num::NonZeroUsize, sync::Arc, thread, time::Duration};

use tokio::{
    sync::{Mutex, OwnedSemaphorePermit, Semaphore},
    time::sleep,
};

use crate::{Error, Result};

/// So many run however busy the machine is.
const FEWEST: u32 = 3;
/// Each needs up to a gigabyte of memory.
const MOST: u32 = 8;
const MOST_PER_CORE: u32 = 3;
const SAMPLE: Duration = Duration::from_secs(1);

/// Suites differ widely in how much of their time they only wait, so a fixed number either leaves processors idle or
/// starves the tests. Past the first few, a sandbox starts only while the machine has time to spare.
pub(crate) struct Capacity {
    most: u32,
    free: Arc<Semaphore>,
    queue: Mutex<()>,
}

impl Capacity {
    pub fn of_this_machine() -> Self {
        let cores = thread::available_parallelism().map_or(1, NonZeroUsize::get);
        let most = u32::try_from(cores).map_or(MOST, |cores| MOST.min(cores * MOST_PER_CORE));
        Self {
            most,
            free: Arc::new(Semaphore::new(most as usize)),
            queue: Mutex::default(),
        }
    }

    /// Waits, in order of arrival, for room for one sandbox, or for one that must run `alone`.
    pub async fn reserve(&self, alone: bool) -> Result<OwnedSemaphorePermit> {
        let _first = self.queue.lock().await;
        let wanted = if alone { self.most } else { 1 };
        let permit = self.free.clone().acquire_many_owned(wanted).await;
        let permit = permit.map_err(Error::failed)?;
        let others = || (self.most - wanted) as usize - self.free.available_permits();
        while others() >= FEWEST as usize && !has_time_to_spare().await {}
        Ok(permit)
    }
}

async fn has_time_to_spare() -> bool {
    let read = || Ticks::parse(&fs::read_to_string("/proc/stat").ok()?);
    let before = read();
    sleep(SAMPLE).await;
    before
        .zip(read())
        .is_some_and(|(before, after)| after.were_partly_idle_since(before))
}

/// The time of all processors since the machine started.
#[derive(Clone, Copy)]
struct Ticks {
    idle: u64,
    all: u64,
}

impl Ticks {
    fn parse(stat: &str) -> Option<Self> {
        // User, nice, system, idle, I/O wait, interrupts, soft interrupts and stolen time.
        let columns = stat.lines().next()?.split_whitespace().skip(1).take(8);
        let ticks: Vec<u64> = columns.map(|it| it.parse().ok()).collect::<Option<_>>()?;
        Some(Self {
            idle: *ticks.get(3)?,
            all: ticks.iter().sum(),
        })
    }

    /// For more than a fifth of the time.
    fn were_partly_idle_since(self, earlier: Self) -> bool {
        self.idle.saturating_sub(earlier.idle) * 5 > self.all.saturating_sub(earlier.all)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn niced_and_stolen_time_is_not_idle() {
        let start = Ticks::parse("cpu  10 10 10 500 0 0 0 0 7 0\ncpu0 1").unwrap();
        for (stat, idle) in [
            ("cpu  110 10 10 600 0 0 0 0 7 0", true),
            ("cpu  10 190 10 520 0 0 0 0 7 0", false),
            ("cpu  10 10 10 520 0 0 0 180 7 0", false),
        ] {
            let now = Ticks::parse(stat).unwrap();
            assert_eq!(now.were_partly_idle_since(start), idle, "{stat}");
        }
    }
}
