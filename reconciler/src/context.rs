//! What the jobs share.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::try_join_all;
use kube::Client;
use volwarden_shared::{
    Cache, Key, Mode, ObjectError, Objects, Scope,
    api::CsiVolumeInfo,
    monitoring::Metrics,
    views::{Claim, PersistentVolume},
};

use crate::{disk_users::DiskUsers, events::Events, locks::VolumeLocks, vcenters::Vcenters};

/// A request costs the API server at least as much as this many more objects in a list.
const OBJECTS_PER_REQUEST: usize = 4;

/// Cheap to clone.
#[derive(Clone)]
pub struct Context {
    pub client: Client,
    pub mode: Mode,
    /// The reconciler's own namespace.
    pub namespace: String,
    pub metrics: Metrics,
    pub vcenters: Vcenters,
    pub disk_users: DiskUsers,
    pub locks: VolumeLocks,
    pub events: Events,
    pub claims: Watched<Claim>,
    pub volumes: Watched<PersistentVolume>,
    pub volume_infos: Watched<CsiVolumeInfo>,
}

/// One kind, both as last seen and live.
#[derive(Clone)]
pub struct Watched<V> {
    pub cache: Cache<V>,
    pub live: Objects<V>,
}

impl<V: volwarden_shared::View> Watched<V> {
    /// Watches every object of the kind.
    pub fn start(client: &Client) -> Self {
        let live = Objects::new(client.clone());
        Self {
            cache: Cache::watch(&live, Scope::default()),
            live,
        }
    }

    /// Those of the named objects that exist, read live: by one list, unless the namespace has many others.
    pub async fn get_each(
        &self,
        namespace: &str,
        names: BTreeSet<String>,
    ) -> Result<BTreeMap<String, V>, ObjectError> {
        let worth_listing = names.len() > 1
            && self.cache.in_namespace(namespace).len() <= names.len() * OBJECTS_PER_REQUEST;
        let objects = if worth_listing {
            self.live.list(namespace).await?
        } else {
            let get = async |name| self.live.get(&Key::new(namespace, name)).await;
            let found = try_join_all(names.iter().map(get)).await?;
            found.into_iter().flatten().collect()
        };
        let entries = objects
            .into_iter()
            .map(|object| (object.meta().name.clone(), object));
        Ok(entries.filter(|(name, _)| names.contains(name)).collect())
    }
}

impl Context {
    /// Starts the shared watches, and returns once they have listed everything.
    pub async fn start(
        client: Client,
        mode: Mode,
        namespace: String,
        metrics: Metrics,
        vcenters: Vcenters,
        disk_users: DiskUsers,
    ) -> Self {
        let context = Self {
            mode,
            namespace,
            metrics,
            vcenters,
            disk_users,
            locks: VolumeLocks::default(),
            events: Events::start(client.clone()),
            claims: Watched::start(&client),
            volumes: Watched::start(&client),
            volume_infos: Watched::start(&client),
            client,
        };
        context.vcenters.loaded().await;
        context.claims.cache.filled().await;
        context.volumes.cache.filled().await;
        context.volume_infos.cache.filled().await;
        context
    }
}
