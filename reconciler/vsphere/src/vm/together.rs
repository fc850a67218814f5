//! Lets callers share a read of many VMs. Each gets only a read that began after it asked, so nothing is cached.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::Vm;
use crate::error::Result;
use crate::ids::MoRef;

type States = HashMap<MoRef, Result<Option<Vm>>>;

/// By datastore, for as long as some caller waits.
#[derive(Default)]
pub(crate) struct Lines(Mutex<HashMap<String, Weak<Line>>>);

#[derive(Default)]
struct Line {
    next: Mutex<Next>,
    /// The latest read that ended, with its number. It is locked while one runs.
    last: tokio::sync::Mutex<Option<(u64, Result<States>)>>,
}

/// The read that has yet to begin.
#[derive(Default)]
struct Next {
    number: u64,
    vms: HashSet<MoRef>,
}

impl Lines {
    /// What `read` gives for each of these VMs. It may be asked for other callers' VMs too, or not be called.
    pub async fn share<F: Future<Output = Result<Vec<Result<Option<Vm>>>>>>(
        &self,
        datastore: &str,
        vms: &[MoRef],
        read: impl Fn(Vec<MoRef>) -> F,
    ) -> Result<Vec<Result<Option<Vm>>>> {
        if vms.is_empty() {
            return Ok(Vec::new());
        }
        let line = self.join(datastore);
        let earliest = line.ask_for(vms);
        let mut last = line.last.lock().await;
        loop {
            if let Some((_, states)) = last.as_ref().filter(|(number, _)| *number >= earliest) {
                let states = states.as_ref().map_err(Clone::clone)?;
                // Some may be missing, if the caller who was to read them gave up.
                if let Some(own) = vms.iter().map(|vm| states.get(vm).cloned()).collect() {
                    return Ok(own);
                }
            }
            line.ask_for(vms);
            let (number, all) = line.begin();
            let states = read(all.clone()).await;
            *last = Some((number, states.map(|it| all.into_iter().zip(it).collect())));
        }
    }

    fn join(&self, datastore: &str) -> Arc<Line> {
        let mut lines = self.0.lock();
        lines.retain(|_, line| line.strong_count() > 0);
        let known = lines.entry(datastore.to_owned()).or_default();
        let line = known.upgrade().unwrap_or_default();
        *known = Arc::downgrade(&line);
        line
    }
}

impl Line {
    /// Gives the number of the read that will have them.
    fn ask_for(&self, vms: &[MoRef]) -> u64 {
        let mut next = self.next.lock();
        next.vms.extend(vms.iter().cloned());
        next.number
    }

    fn begin(&self) -> (u64, Vec<MoRef>) {
        let mut next = self.next.lock();
        let number = next.number;
        next.number += 1;
        (number, next.vms.drain().collect())
    }
}
