//! What the observers of all jobs share. Nothing here can write.

use std::sync::Arc;

use jiff::Timestamp;
use volwarden_shared::api::CsiVolumeInfo;
use volwarden_shared::monitoring::Metrics;
use volwarden_shared::views::group::GroupContent;
use volwarden_shared::views::{Claim, PersistentVolume};
use volwarden_shared::{Cache, Mode};

use crate::cluster::Watched;
use crate::vcenters::Vcenters;
use crate::volume::{DiskUsers, Moves, Nodes};

/// Cheap to clone.
#[derive(Clone)]
pub struct Context {
    pub mode: Mode,
    /// The reconciler's own namespace.
    pub namespace: String,
    pub clock: fn() -> Timestamp,
    /// When this process took over. No other can have called vCenter since.
    pub leading_since: Timestamp,
    pub metrics: Metrics,
    pub vcenters: Vcenters,
    pub disk_users: DiskUsers,
    pub claims: Watched<Claim>,
    pub volumes: Watched<PersistentVolume>,
    pub volume_infos: Watched<CsiVolumeInfo>,
    /// Empty while sync alone is on, which has no right to read them.
    pub nodes: Nodes,
    /// Empty while group snapshots are off.
    pub group_contents: Cache<GroupContent>,
    pub moves: Moves,
}

impl Context {
    pub fn now(&self) -> Timestamp {
        (self.clock)()
    }

    /// The cached claim that the PersistentVolume is bound to.
    pub fn bound_claim(&self, pv: &PersistentVolume) -> Option<Arc<Claim>> {
        let claim = self.claims.cache.get(&pv.claim_key()?);
        claim.filter(|claim| pv.is_bound_to(claim))
    }

    /// Waits for the vCenters' settings, and for the first listing of what every job needs.
    pub async fn filled(&self) {
        self.vcenters.loaded().await;
        self.claims.cache.filled().await;
        self.volumes.cache.filled().await;
        self.volume_infos.cache.filled().await;
        self.moves.cache.filled().await;
    }
}
