//! All that the agent asks of the API server.

use std::{sync::Arc, time::Duration};

use tokio::time::{sleep, timeout};
use tracing::{debug, info, warn};
use volwarden_shared::{
    ApiServer, Cache, Key, Meta, Scope,
    api::{FaultReason, FreezeFault, FreezePhase, FreezeVolume, VolumeFreeze, VolumeFreezeStatus},
    views::NodeAttachment,
};

use super::{attachment, metrics::Attempts};
use crate::protocol::fault_of;

/// The pause before a report is sent again for the same version of its object.
const RETRY: Duration = Duration::from_secs(1);

/// Cheap to clone.
#[derive(Clone)]
pub(super) struct Cluster {
    node: Arc<str>,
    server: ApiServer,
    freezes: Cache<VolumeFreeze>,
    attempts: Attempts,
}

impl Cluster {
    /// Watches every node's VolumeFreezes. They are few, and older clusters cannot select by a field of the spec.
    pub fn watch(client: kube::Client, node: String, attempts: Attempts) -> Self {
        let server = ApiServer::new(client);
        Self {
            node: node.into(),
            freezes: Cache::watch(&server.objects(), Scope::default()),
            server,
            attempts,
        }
    }

    pub fn is_watching(&self) -> bool {
        self.freezes.version().is_some()
    }

    pub fn on_change(&self, listener: impl Fn() + Send + Sync + 'static) {
        self.freezes.on_change(move |_, _| listener());
    }

    /// This node's, from the cache.
    pub fn freezes(&self) -> Vec<Arc<VolumeFreeze>> {
        let mut freezes = self.freezes.find(&self.node);
        freezes.retain(|freeze| freeze.spec.node_name == *self.node);
        freezes
    }

    pub async fn require_attached(&self, volume: &FreezeVolume) -> Result<(), FreezeFault> {
        let key = Key::cluster(attachment::name(volume, &self.node));
        let objection = match self.server.objects::<NodeAttachment>().get(&key).await {
            Ok(Some(found)) => attachment::objection(&found, volume, &self.node).map(str::to_owned),
            Ok(None) => Some("does not exist".to_owned()),
            Err(error) => Some(format!("could not be read ({error})")),
        };
        objection.map_or(Ok(()), |objection| {
            let message = format!(
                "the volume is not known to be attached to {}, since the VolumeAttachment {key} {objection}: \
                 try again once its Pod is running",
                self.node
            );
            Err(fault_of(&volume.volume_handle, FaultReason::NotAttached, message))
        })
    }

    /// Returns when the cache shows a newer version, so that the next decision knows what came of it.
    pub async fn report(&self, meta: &Meta, status: &VolumeFreezeStatus) {
        let freezes = self.server.objects::<VolumeFreeze>();
        match freezes.replace_status(meta, status).await {
            Ok(_) => self.note(&meta.name, status),
            Err(error) if error.is_stale() => debug!(freeze = meta.name, %error, "stale"),
            Err(error) => warn!(freeze = meta.name, %error, "cannot report; trying again"),
        }
        let key = meta.key();
        let is_same = |it: Arc<VolumeFreeze>| it.metadata.resource_version == meta.resource_version;
        let echo = async {
            while self.freezes.get(&key).is_some_and(is_same) {
                sleep(Duration::from_millis(2)).await;
            }
        };
        let _ = timeout(RETRY, echo).await;
    }

    fn note(&self, freeze: &str, status: &VolumeFreezeStatus) {
        let Some(phase) = status.phase else { return };
        if let Some(fault) = &status.fault {
            let (reason, volume) = (fault.reason, &fault.volume_handle);
            warn!(freeze, ?reason, volume, "{}", fault.message);
        } else {
            info!(freeze, ?phase, "reported");
        }
        if phase == FreezePhase::Released {
            self.attempts.count(status.fault.as_ref());
        }
    }
}
