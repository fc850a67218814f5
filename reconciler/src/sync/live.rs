//! Reads the cluster past the caches, for the steps that a lagging watch must not cause (S5).

use std::collections::BTreeSet;

use volwarden_shared::{Cache, Key, ObjectError, Objects, View, api::CsiVolumeInfo};

use super::{
    cluster::{Cluster, Standing, Wanted},
    site::Visit,
};

impl Visit<'_> {
    /// The volume's standing by its live record. A transfer may have begun since the cache last heard.
    pub async fn standing_by_live_record(&self, wanted: &Wanted) -> Result<Standing, ObjectError> {
        self.standing_in(self.job.cluster.clone(), &wanted.claims)
            .await
    }

    /// The volume's standing by its live PVs, claims and record.
    pub async fn live_standing(&self, claims: &[Key]) -> Result<Standing, ObjectError> {
        let cluster = Cluster {
            claims: read(
                &self.job.context.claims.live,
                claims.iter().cloned().collect(),
            )
            .await?,
            ..self.with_live_volumes().await?
        };
        self.standing_in(cluster, claims).await
    }

    /// Whether one of the PVs that the cache has for the volume still names it.
    pub async fn has_live_volume(&self) -> Result<bool, ObjectError> {
        let cluster = self.with_live_volumes().await?;
        Ok(!cluster.volumes_of(self.target).is_empty())
    }

    /// A cache may lack a PV that exists, and PVs cannot be looked up by handle. Pods are left
    /// out, since they can only use an in-tree volume, which is never removed.
    pub async fn live_cluster(&self) -> Result<Cluster, ObjectError> {
        let context = &self.job.context;
        Ok(Cluster {
            claims: Cache::from_iter(context.claims.live.list("").await?),
            migrations: Cache::from_iter(self.job.migrations.list("").await?),
            volume_infos: Cache::from_iter(context.volume_infos.live.list("").await?),
            volumes: Cache::from_iter(context.volumes.live.list("").await?),
            pods: self.job.cluster.pods.clone(),
        })
    }

    async fn with_live_volumes(&self) -> Result<Cluster, ObjectError> {
        let cached = self.job.cluster.volumes_of(self.target);
        let keys = cached.iter().map(|volume| volume.metadata.key()).collect();
        Ok(Cluster {
            volumes: read(&self.job.context.volumes.live, keys).await?,
            ..self.job.cluster.clone()
        })
    }

    async fn standing_in(
        &self,
        mut cluster: Cluster,
        claims: &[Key],
    ) -> Result<Standing, ObjectError> {
        let id = self.target.to_string();
        let cached = cluster.volume_infos.find(&id);
        let namespaces = claims.iter().map(|claim| &claim.namespace);
        let keys = namespaces
            .map(|namespace| CsiVolumeInfo::key(namespace, &id))
            .chain(cached.iter().map(|info| info.metadata.key()));
        cluster.volume_infos = read(&self.job.context.volume_infos.live, keys.collect()).await?;
        Ok(cluster.standing(&self.vcenter.cluster.id, self.target))
    }
}

/// Those of the objects that exist. A PV's handle and claim can be any text.
async fn read<V: View>(objects: &Objects<V>, keys: BTreeSet<Key>) -> Result<Cache<V>, ObjectError> {
    let mut found = Vec::new();
    for key in keys.iter().filter(|key| key.can_exist()) {
        found.extend(objects.get(key).await?);
    }
    Ok(Cache::from_iter(found))
}
