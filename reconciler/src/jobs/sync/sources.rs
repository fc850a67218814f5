//! What sync reads: the caches, and past them for the steps that a lagging watch must not cause (S5).

use std::{collections::HashSet, time::Duration};

use tokio::time::timeout;
use volwarden_shared::api::{CsiVolumeInfo, OrphanVolume};
use volwarden_shared::views::{Claim, Migration, PersistentVolume};
use volwarden_shared::{Cache, Scope};
use volwarden_vsphere::{Volume, VolumeId};

use super::cluster::Caches;
use super::listing::{Listings, Sought};
use super::problem::Problem;
use super::settings::Settings;
use crate::cluster::{Cluster, Live, Watched};
use crate::context::Context;

/// Another vCenter that hangs must not hold this one's workers for long.
pub const PATIENCE_FOR_OTHERS: Duration = Duration::from_secs(10);

pub struct Volumes {
    pub settings: Settings,
    pub(super) context: Context,
    pub(super) caches: Caches,
    pub(super) orphans: Watched<OrphanVolume>,
    migrations: Live<Migration>,
    listings: Listings<Result<Caches, Problem>>,
}

impl Volumes {
    pub fn new(context: Context, settings: Settings, cluster: &impl Cluster) -> Self {
        Self {
            caches: Caches {
                volumes: context.volumes.cache.clone(),
                claims: context.claims.cache.clone(),
                volume_infos: context.volume_infos.cache.clone(),
                migrations: cluster.cache(Scope::default()),
                pods: cluster.cache(Scope::default()),
            },
            orphans: cluster.watch(),
            migrations: cluster.live(),
            listings: Listings::new(),
            context,
            settings,
        }
    }

    pub(super) async fn filled(&self) {
        self.context.filled().await;
        self.caches.pods.filled().await;
        self.caches.migrations.filled().await;
        self.orphans.cache.filled().await;
    }

    pub(super) fn has_several_vcenters(&self) -> bool {
        matches!(self.context.vcenters.current(), Ok(all) if all.len() > 1)
    }

    /// The answer to a question for every vCenter, unless there are several and one hangs.
    pub(super) async fn in_time<T>(&self, question: impl Future<Output = T>) -> Option<T> {
        if self.has_several_vcenters() {
            timeout(PATIENCE_FOR_OTHERS, question).await.ok()
        } else {
            Some(question.await)
        }
    }

    pub(super) async fn is_nowhere(&self, id: &VolumeId) -> bool {
        let located = self.in_time(self.context.vcenters.locate(id)).await;
        matches!(located, Some(Ok(None)))
    }

    /// Whether an in-tree disk has been given an id, which the cache may not have heard yet.
    pub(super) async fn has_id(&self, path: &str) -> Result<bool, Problem> {
        let keep = |it: &Migration| it.spec.path == path;
        Ok(!self.migrations.list_where("", &keep).await?.is_empty())
    }

    /// Whether the volume is an orphan by a listing of the cluster that begins after this call.
    pub(super) async fn is_removable(&self, volume: &Volume, claim: &str) -> Result<bool, Problem> {
        let list = |sought| self.list(sought);
        let live = self.listings.join(volume, claim, list).await?;
        Ok(live.is_orphan(volume) && !live.is_in_tree(&volume.id) && !live.is_stranded(claim))
    }

    /// Pods are the cached ones, since they can only use an in-tree volume, which is never removed.
    async fn list(&self, sought: Sought) -> Result<Caches, Problem> {
        let context = &self.context;
        let keep = |it: &Claim| sought.is_in(it) || sought.has(&it.metadata.key().to_string());
        let claims = context.claims.live.list_where("", &keep).await?;
        let keep = |it: &Migration| sought.is_in(it) || sought.may_be(&it.spec.path);
        let migrations = self.migrations.list_where("", &keep).await?;
        let keep = |it: &CsiVolumeInfo| sought.is_in(it);
        let records = context.volume_infos.live.list_where("", &keep).await?;
        let bound: HashSet<_> = claims.iter().map(|it| &it.spec.volume_name).collect();
        let keep = |it: &PersistentVolume| {
            let may_be_it = it.in_tree_path().is_some_and(|path| sought.may_be(path));
            sought.is_in(it) || may_be_it || bound.contains(&it.metadata.name)
        };
        let volumes = context.volumes.live.list_where("", &keep).await?;
        Ok(Caches {
            claims: Cache::from_iter(claims),
            migrations: Cache::from_iter(migrations),
            volume_infos: Cache::from_iter(records),
            volumes: Cache::from_iter(volumes),
            pods: self.caches.pods.clone(),
        })
    }
}
