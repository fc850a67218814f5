//! The objects that a watch has seen, with an index and listeners.

use std::{
    collections::BTreeSet,
    ops::Bound::{Included, Unbounded},
    sync::Arc,
};

use parking_lot::RwLock;
use tokio::sync::watch;

use super::by_key::{ByKey, Named};
use super::index::Index;
use crate::{Key, View};

/// Views of one kind as last seen. It may lag, so absence here justifies no removal. Cheap to clone.
#[derive(Clone)]
pub struct Cache<V>(Arc<Shared<V>>);

type Listener<V> = Box<dyn Fn(Option<&V>, Option<&V>) + Send + Sync>;

struct Shared<V> {
    store: RwLock<Store<V>>,
    listeners: RwLock<Vec<Listener<V>>>,
    filled: watch::Sender<bool>,
}

struct Store<V> {
    objects: BTreeSet<ByKey<V>>,
    index: Index<V>,
    version: Option<&'static str>,
}

impl<V: View> Cache<V> {
    pub fn get(&self, key: &Key) -> Option<Arc<V>> {
        let store = self.0.store.read();
        Some(store.objects.get::<dyn Named>(key)?.0.clone())
    }

    pub fn all(&self) -> Vec<Arc<V>> {
        let store = self.0.store.read();
        store.objects.iter().map(|view| view.0.clone()).collect()
    }

    pub fn in_namespace(&self, namespace: &str) -> Vec<Arc<V>> {
        let store = self.0.store.read();
        let first: &dyn Named = &Key::new(namespace, "");
        let onwards = store
            .objects
            .range::<dyn Named, _>((Included(first), Unbounded));
        onwards
            .take_while(|view| view.0.meta().namespace == namespace)
            .map(|view| view.0.clone())
            .collect()
    }

    /// The objects that have `term` among their [`View::index_terms`].
    pub fn find(&self, term: &str) -> Vec<Arc<V>> {
        self.0.store.read().index.find(term)
    }

    /// The version being watched, or `None` while the kind is not served.
    pub fn version(&self) -> Option<&'static str> {
        self.0.store.read().version
    }

    /// Whether the first listing has ended. A kind that is not served counts as listed.
    pub fn is_filled(&self) -> bool {
        *self.0.filled.borrow()
    }

    pub async fn filled(&self) {
        // Cannot fail: the sender lives in `self`.
        let _ = self.0.filled.subscribe().wait_for(|filled| *filled).await;
    }

    /// Calls `listener` with each present object, then with the old and new view of every change
    /// to a field that the view keeps. It runs on the watch's task, so it must be quick.
    pub fn on_change(&self, listener: impl Fn(Option<&V>, Option<&V>) + Send + Sync + 'static) {
        let mut listeners = self.0.listeners.write();
        for view in self.all() {
            listener(None, Some(&view));
        }
        listeners.push(Box::new(listener));
    }

    pub(super) fn unfilled() -> Self {
        let store = Store {
            objects: BTreeSet::new(),
            index: Index::new(),
            version: None,
        };
        Self(Arc::new(Shared {
            store: RwLock::new(store),
            listeners: RwLock::default(),
            filled: watch::Sender::new(false),
        }))
    }

    pub(super) fn set(&self, key: &Key, new: Option<V>) {
        let new = new.map(Arc::new);
        let old = self.0.store.write().replace(key, new.clone());
        if differs(old.as_deref(), new.as_deref()) {
            for listener in self.0.listeners.read().iter() {
                listener(old.as_deref(), new.as_deref());
            }
        }
    }

    pub(super) fn keys(&self) -> BTreeSet<Key> {
        self.all().iter().map(|view| view.meta().key()).collect()
    }

    /// Drops what a complete listing did not show: it was deleted while nobody watched.
    pub(super) fn finish_listing(&self, unlisted: BTreeSet<Key>, version: Option<&'static str>) {
        self.0.store.write().version = version;
        for key in unlisted {
            self.set(&key, None);
        }
        self.0.filled.send_replace(true);
    }
}

/// A cache of fixed objects, for work with no cluster.
impl<V: View> FromIterator<V> for Cache<V> {
    fn from_iter<I: IntoIterator<Item = V>>(views: I) -> Self {
        let cache = Self::unfilled();
        for view in views {
            cache.set(&view.meta().key(), Some(view));
        }
        cache.0.filled.send_replace(true);
        cache
    }
}

impl<V: View> Store<V> {
    fn replace(&mut self, key: &Key, new: Option<Arc<V>>) -> Option<Arc<V>> {
        let old = self.objects.take::<dyn Named>(key).map(|view| view.0);
        if let Some(old) = &old {
            self.index.remove(old);
        }
        if let Some(new) = new {
            self.index.insert(&new);
            self.objects.insert(ByKey(new));
        }
        old
    }
}

fn differs<V: View>(old: Option<&V>, new: Option<&V>) -> bool {
    let (Some(old), Some(new)) = (old, new) else {
        return old.is_some() || new.is_some();
    };
    let mut old = old.clone();
    old.meta_mut()
        .resource_version
        .clone_from(&new.meta().resource_version);
    old != *new
}

#[cfg(test)]
mod tests {
    use parking_lot::Mutex;
    use serde_json::json;

    use super::*;
    use crate::views::Vm;

    fn vm(namespace: &str, name: &str, version: &str, uuid: &str) -> Vm {
        let metadata = json!({"namespace": namespace, "name": name, "resourceVersion": version});
        serde_json::from_value(json!({"metadata": metadata, "status": {"instanceUUID": uuid}}))
            .unwrap()
    }

    #[test]
    fn the_index_follows_changes() {
        let cache = Cache::from_iter([vm("a", "db", "1", "first")]);
        cache.set(&Key::new("a", "db"), Some(vm("a", "db", "2", "second")));
        assert!(cache.find("first").is_empty());
        assert_eq!(cache.find("second").len(), 1);
    }

    #[test]
    fn objects_that_share_a_term_leave_the_index_one_by_one() {
        let cache = Cache::from_iter(["z", "x", "y"].map(|name| vm("a", name, "1", "u")));
        cache.set(&Key::new("a", "x"), None);
        let found = cache.find("u");
        let names: Vec<_> = found.iter().map(|it| &it.metadata.name).collect();
        assert_eq!(names, ["z", "y"]);
    }

    #[test]
    fn a_namespace_is_not_a_prefix() {
        let cache = Cache::from_iter([vm("a", "x", "1", ""), vm("ab", "y", "1", "")]);
        assert_eq!(cache.in_namespace("a").len(), 1);
    }

    #[test]
    fn listeners_hear_of_missed_deletions_but_not_of_unread_fields() {
        let cache = Cache::from_iter([vm("a", "db", "1", "u")]);
        let heard = Arc::new(Mutex::new(Vec::new()));
        let log = heard.clone();
        cache.on_change(move |old, new| log.lock().push((old.is_some(), new.is_some())));
        cache.set(&Key::new("a", "db"), Some(vm("a", "db", "2", "u")));
        cache.finish_listing(cache.keys(), Some("v1alpha6"));
        assert_eq!(*heard.lock(), [(false, true), (true, false)]);
    }
}
