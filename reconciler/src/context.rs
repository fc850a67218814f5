//! What the jobs share.

use kube::Client;
use volwarden_shared::{
    Cache, Mode, Objects, Scope,
    api::CsiVolumeInfo,
    monitoring::Metrics,
    views::{Claim, PersistentVolume},
};

use crate::{events::Events, locks::VolumeLocks, vcenters::Vcenters};

/// Cheap to clone.
#[derive(Clone)]
pub struct Context {
    pub client: Client,
    pub mode: Mode,
    /// The reconciler's own namespace.
    pub namespace: String,
    pub metrics: Metrics,
    pub vcenters: Vcenters,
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
}

impl Context {
    /// Starts the shared watches, and returns once they have listed everything.
    pub async fn start(
        client: Client,
        mode: Mode,
        namespace: String,
        metrics: Metrics,
        vcenters: Vcenters,
    ) -> Self {
        let context = Self {
            mode,
            namespace,
            metrics,
            vcenters,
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
