//! Shares listings among removals: a cache may lack a PV that exists, and PVs cannot be looked up by handle.

use std::sync::{Arc, OnceLock};
use std::{collections::HashSet, mem::take};

use parking_lot::Mutex;
use volwarden_shared::View;
use volwarden_vsphere::{DatastorePath, Volume};

use super::names::{in_tree_path, may_be_one_file};

pub struct Listings<T> {
    /// The one that has not begun. A removal may use no other, since that could predate its read of CNS.
    next: Mutex<(Sought, Arc<OnceLock<T>>)>,
    /// Removals gather in the next listing while one runs.
    running: tokio::sync::Mutex<()>,
}

impl<T: Clone> Listings<T> {
    pub fn new() -> Self {
        let (next, running) = Default::default();
        Self { next, running }
    }

    /// Gives the result of a listing that seeks the volume. Only one of those who share it calls `list`.
    pub async fn join<F>(&self, volume: &Volume, claim: &str, list: impl Fn(Sought) -> F) -> T
    where
        F: Future<Output = T>,
    {
        loop {
            let result = {
                let mut next = self.next.lock();
                next.0.add(volume, claim);
                next.1.clone()
            };
            let _running = self.running.lock().await;
            if let Some(listed) = result.get() {
                return listed.clone();
            }
            // Otherwise the removal that began our listing was dropped, and we join another.
            if Arc::ptr_eq(&result, &self.next.lock().1) {
                let (sought, _) = take(&mut *self.next.lock());
                let listed = list(sought).await;
                return result.get_or_init(|| listed).clone();
            }
        }
    }
}

/// What an object must name to matter to the removals at hand.
#[derive(Default)]
pub struct Sought {
    /// Ids, paths, and claims' UIDs and keys.
    terms: HashSet<String>,
    files: Vec<DatastorePath>,
}

impl Sought {
    fn add(&mut self, volume: &Volume, last_claim: &str) {
        let Self { terms, files } = self;
        terms.extend([volume.id.to_string(), last_claim.to_owned()]);
        terms.extend(volume.name.strip_prefix("pvc-").map(str::to_owned));
        terms.extend(volume.path.as_ref().map(ToString::to_string));
        files.extend(volume.path.clone());
    }

    pub fn has(&self, term: &str) -> bool {
        self.terms.contains(term)
    }

    pub fn is_in(&self, object: &impl View) -> bool {
        object.index_terms().iter().any(|term| self.has(term))
    }

    pub fn may_be(&self, text: &str) -> bool {
        in_tree_path(text).is_ok_and(|path| self.files.iter().any(|it| may_be_one_file(&path, it)))
    }
}

#[cfg(test)]
mod tests {
    use futures::{future::join3, poll};
    use tokio::task::yield_now;

    use super::*;

    #[tokio::test]
    async fn a_removal_joins_only_a_listing_that_has_not_begun() {
        let (listings, volume) = (Listings::new(), Volume::default());
        let list = |sought: Sought| async move {
            yield_now().await;
            ["a", "b", "c"].map(|claim| sought.has(claim))
        };
        let join = |claim| Box::pin(listings.join(&volume, claim, list));
        let [mut a, mut b, mut c] = ["a", "b", "c"].map(join);
        assert!(poll!(join3(&mut a, &mut b, &mut c)).is_pending());
        assert_eq!(a.await, [true, false, false]);
        assert_eq!([b.await, c.await], [[false, true, true]; 2]);

        // One whose listing is dropped midway gets another.
        let [mut a, mut b, mut c] = ["a", "b", "c"].map(join);
        assert!(poll!(join3(&mut a, &mut b, &mut c)).is_pending());
        drop(a);
        assert!(poll!(&mut b).is_pending());
        drop(b);
        assert_eq!(c.await, [false, false, true]);
    }
}
