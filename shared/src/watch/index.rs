//! Finds views by their index terms.

use std::{
    collections::BTreeMap,
    hash::{BuildHasher, RandomState},
    ops::RangeInclusive,
    sync::Arc,
};

use crate::View;

/// A term's hash, and a number that keeps its views in the order in which they came.
type Slot = (u64, u64);

/// Keeps no term, since each view can give its own again: that takes a quarter of the memory.
pub(super) struct Index<V> {
    views: BTreeMap<Slot, Arc<V>>,
    hasher: RandomState,
    inserted: u64,
}

impl<V: View> Index<V> {
    pub fn new() -> Self {
        Self {
            views: BTreeMap::new(),
            hasher: RandomState::new(),
            inserted: 0,
        }
    }

    pub fn find(&self, term: &str) -> Vec<Arc<V>> {
        let candidates = self.views.range(self.slots(term)).map(|(_, view)| view);
        let has_it = |view: &&Arc<V>| view.index_terms().iter().any(|own| own == term);
        candidates.filter(has_it).cloned().collect()
    }

    pub fn insert(&mut self, view: &Arc<V>) {
        for term in view.index_terms() {
            self.inserted += 1;
            let slot = (self.hasher.hash_one(term.as_str()), self.inserted);
            self.views.insert(slot, view.clone());
        }
    }

    pub fn remove(&mut self, view: &Arc<V>) {
        for term in view.index_terms() {
            let slots = self.slots(&term);
            let own = self.views.extract_if(slots, |_, it| Arc::ptr_eq(it, view));
            own.for_each(drop);
        }
    }

    fn slots(&self, term: &str) -> RangeInclusive<Slot> {
        let hash = self.hasher.hash_one(term);
        (hash, 0)..=(hash, u64::MAX)
    }
}
