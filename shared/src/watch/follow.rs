//! Keeps a cache current, through outages and as CRDs come and go.

use std::{collections::BTreeSet, convert::Infallible, mem::take, time::Duration};

use futures::{Stream, StreamExt, stream::BoxStream};
use kube::{
    Api, Client,
    api::ApiResource,
    runtime::{WatchStreamExt, watcher},
};
use tokio::time::sleep;
use tracing::{debug, warn};

use super::{Cache, item::Item};
use crate::{Key, Objects, View, supervision};

const WHILE_MISSING: Duration = Duration::from_secs(3);
/// A served kind can still go, or gain a better version.
const WHILE_SERVED: Duration = Duration::from_secs(20);

/// Which objects of a kind to watch. The default is all of them.
#[derive(Clone, Debug, Default)]
pub struct Scope {
    pub namespace: Option<String>,
    pub labels: Option<String>,
    pub fields: Option<String>,
}

impl Scope {
    /// A single object, which RBAC can grant by name.
    pub fn object(key: &Key) -> Self {
        Self {
            namespace: Some(key.namespace.clone()).filter(|namespace| !namespace.is_empty()),
            labels: None,
            fields: Some(format!("metadata.name={}", key.name)),
        }
    }
}

impl<V: View> Cache<V> {
    /// Starts a watch that lasts as long as the runtime.
    pub fn watch(objects: &Objects<V>, scope: Scope) -> Self {
        let cache = Self::unfilled();
        supervision::spawn(
            V::KIND.plural,
            follow(cache.clone(), objects.clone(), scope),
        );
        cache
    }
}

/// Each object of a built-in kind as it was when it was deleted. It keeps nothing, so it misses
/// what is deleted while an expired watch is being replaced.
pub fn deletions<V: View>(client: Client) -> impl Stream<Item = V> {
    let resource = Objects::<V>::resource(V::KIND.versions[0]);
    let events = events(client, &resource, &Scope::default());
    events.filter_map(|event| async move {
        match event {
            Ok(watcher::Event::Delete(item)) => item.view().ok(),
            Ok(_) => None,
            Err(error) => {
                warn!(kind = V::KIND.name, %error, "the watch broke; resuming");
                None
            }
        }
    })
}

async fn follow<V: View>(cache: Cache<V>, objects: Objects<V>, scope: Scope) -> Infallible {
    loop {
        match objects.discover().await {
            Ok(Some(version)) => {
                debug!(kind = V::KIND.name, version, "watching");
                tokio::select! {
                    () = stream(&cache, &objects, &scope, version) => {}
                    () = superseded(&objects, version) => continue,
                }
            }
            Ok(None) => cache.finish_listing(cache.keys(), None),
            Err(error) => warn!(kind = V::KIND.name, %error, "discovery failed; trying again"),
        }
        sleep(WHILE_MISSING).await;
    }
}

async fn superseded<V: View>(objects: &Objects<V>, version: &str) {
    loop {
        sleep(WHILE_SERVED).await;
        if objects
            .discover()
            .await
            .is_ok_and(|best| best != Some(version))
        {
            return;
        }
    }
}

/// Returns when this version is no longer served.
async fn stream<V: View>(
    cache: &Cache<V>,
    objects: &Objects<V>,
    scope: &Scope,
    version: &'static str,
) {
    let mut events = events(objects.client(), &Objects::<V>::resource(version), scope);
    let mut unlisted = BTreeSet::new();
    while let Some(event) = events.next().await {
        match event {
            Ok(watcher::Event::Init) => unlisted = cache.keys(),
            Ok(watcher::Event::InitApply(item)) => {
                unlisted.remove(&item.key);
                store(cache, &item);
            }
            Ok(watcher::Event::InitDone) => {
                cache.finish_listing(take(&mut unlisted), Some(version));
            }
            Ok(watcher::Event::Apply(item)) => store(cache, &item),
            Ok(watcher::Event::Delete(item)) => cache.set(&item.key, None),
            Err(error) if is_unserved(&error) => return,
            Err(error) => warn!(kind = V::KIND.name, %error, "the watch broke; resuming"),
        }
    }
}

fn events(
    client: Client,
    resource: &ApiResource,
    scope: &Scope,
) -> BoxStream<'static, watcher::Result<watcher::Event<Item>>> {
    let api = match &scope.namespace {
        Some(namespace) => Api::namespaced_with(client, namespace, resource),
        None => Api::all_with(client, resource),
    };
    let config = watcher::Config {
        label_selector: scope.labels.clone(),
        field_selector: scope.fields.clone(),
        ..watcher::Config::default()
    };
    watcher(api, config).default_backoff().boxed()
}

fn store<V: View>(cache: &Cache<V>, item: &Item) {
    match item.view() {
        Ok(view) => cache.set(&item.key, Some(view).filter(V::is_worth_caching)),
        Err(error) => {
            warn!(kind = V::KIND.name, object = %item.key, %error, "skipping an unreadable object");
        }
    }
}

fn is_unserved(error: &watcher::Error) -> bool {
    use watcher::Error::{InitialListFailed, WatchFailed, WatchStartFailed};
    matches!(
        error,
        InitialListFailed(kube::Error::Api(status))
        | WatchStartFailed(kube::Error::Api(status))
        | WatchFailed(kube::Error::Api(status)) if status.code == 404
    )
}
