//! How observers read the cluster: from caches, or live. They cannot write, and can be run against a model.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::future::{BoxFuture, try_join_all};
use volwarden_shared::{ApiServer, Cache, Key, ObjectError, Objects, Scope, View};

/// A request costs the API server at least as much as this many more objects in a list.
const OBJECTS_PER_REQUEST: usize = 4;

pub trait Cluster {
    fn live<V: View>(&self) -> Live<V>;

    fn cache<V: View>(&self, scope: Scope) -> Cache<V>;

    fn watch<V: View>(&self) -> Watched<V> {
        let (cache, live) = (self.cache(Scope::default()), self.live());
        Watched { cache, live }
    }
}

pub type Live<V> = Arc<dyn Reader<V>>;
pub type Read<'a, T> = BoxFuture<'a, Result<T, ObjectError>>;

/// Each method is described at its namesake on [`Objects`].
pub trait Reader<V: 'static>: Send + Sync {
    fn version(&self) -> Read<'_, Option<&'static str>>;

    fn get<'a>(&'a self, key: &'a Key) -> Read<'a, Option<V>>;

    fn list_where<'a>(
        &'a self,
        namespace: &'a str,
        keep: &'a (dyn Fn(&V) -> bool + Sync),
    ) -> Read<'a, Vec<V>>;

    fn list<'a>(&'a self, namespace: &'a str) -> Read<'a, Vec<V>> {
        self.list_where(namespace, &|_| true)
    }
}

impl Cluster for ApiServer {
    fn live<V: View>(&self) -> Live<V> {
        Arc::new(self.objects())
    }

    fn cache<V: View>(&self, scope: Scope) -> Cache<V> {
        Cache::watch(&self.objects(), scope)
    }
}

impl<V: View> Reader<V> for Objects<V> {
    fn version(&self) -> Read<'_, Option<&'static str>> {
        Box::pin(self.version())
    }

    /// A name may be any text of a user's, and the API server refuses to look up an impossible one.
    fn get<'a>(&'a self, key: &'a Key) -> Read<'a, Option<V>> {
        if !key.can_exist() {
            return Box::pin(async { Ok(None) });
        }
        Box::pin(self.get(key))
    }

    fn list_where<'a>(
        &'a self,
        namespace: &'a str,
        keep: &'a (dyn Fn(&V) -> bool + Sync),
    ) -> Read<'a, Vec<V>> {
        Box::pin(self.list_where(namespace, keep))
    }
}

/// One kind, both as last seen and live.
#[derive(Clone)]
pub struct Watched<V> {
    pub cache: Cache<V>,
    pub live: Live<V>,
}

impl<V: View> Watched<V> {
    /// Those of the objects that exist, read live.
    pub async fn get_all(&self, keys: BTreeSet<Key>) -> Result<Vec<V>, ObjectError> {
        let found = try_join_all(keys.iter().map(|key| self.live.get(key))).await?;
        Ok(found.into_iter().flatten().collect())
    }

    /// The same in one namespace, by name: with one list, unless the namespace has many others.
    pub async fn get_each(
        &self,
        namespace: &str,
        names: BTreeSet<String>,
    ) -> Result<BTreeMap<String, V>, ObjectError> {
        let worth_listing = names.len() > 1
            && self.cache.in_namespace(namespace).len() <= names.len() * OBJECTS_PER_REQUEST;
        let objects = if worth_listing {
            let is_named = |object: &V| names.contains(&object.meta().name);
            self.live.list_where(namespace, &is_named).await?
        } else {
            let keys = names.iter().map(|name| Key::new(namespace, name));
            self.get_all(keys.collect()).await?
        };
        let by_name = |object: V| (object.meta().name.clone(), object);
        Ok(objects.into_iter().map(by_name).collect())
    }
}
