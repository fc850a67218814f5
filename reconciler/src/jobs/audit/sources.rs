//! What the audit reads from the cluster. What only a pass needs is listed live, and not kept.

use volwarden_shared::api::{Audit, Datastore, Finding, OrphanVolume};
use volwarden_shared::views::NodeAttachment;
use volwarden_shared::views::group::{GroupContent, VolumeSnapshotContent};
use volwarden_shared::views::{Migration, PersistentVolume};
use volwarden_shared::{Cache, Scope};
use volwarden_vsphere::VolumeId;

use super::settings::Settings;
use super::views::Pod;
use crate::cluster::{Cluster, Live, Watched};
use crate::context::Context;
use crate::volume::node_views::{CsiNode, Node};

pub struct Sources {
    pub context: Context,
    pub settings: Settings,
    pub audits: Watched<Audit>,
    pub findings: Watched<Finding>,
    pub migrations: Cache<Migration>,
    pub attachments: Live<NodeAttachment>,
    pub csi_nodes: Live<CsiNode>,
    pub datastores: Live<Datastore>,
    pub group_contents: Live<GroupContent>,
    pub nodes: Live<Node>,
    pub orphans: Live<OrphanVolume>,
    pub pods: Live<Pod>,
    pub snapshot_contents: Live<VolumeSnapshotContent>,
}

impl Sources {
    pub fn new(context: Context, settings: Settings, cluster: &impl Cluster) -> Self {
        Self {
            context,
            settings,
            audits: cluster.watch(),
            findings: cluster.watch(),
            migrations: cluster.cache(Scope::default()),
            attachments: cluster.live(),
            csi_nodes: cluster.live(),
            datastores: cluster.live(),
            group_contents: cluster.live(),
            nodes: cluster.live(),
            orphans: cluster.live(),
            pods: cluster.live(),
            snapshot_contents: cluster.live(),
        }
    }

    pub async fn filled(&self) {
        self.audits.cache.filled().await;
        self.findings.cache.filled().await;
        self.migrations.filled().await;
        self.context.nodes.attachments.filled().await;
    }

    /// `None` for another driver's, and for an in-tree disk that the driver has not taken over.
    pub fn id_of(&self, pv: &PersistentVolume) -> Option<VolumeId> {
        let migrated = || self.id_at(pv.in_tree_path()?);
        pv.volume_id().map(VolumeId::from).or_else(migrated)
    }

    pub fn id_at(&self, path: &str) -> Option<VolumeId> {
        let migrations = self.migrations.find(path);
        Some(migrations.first()?.spec.volume_id.as_str().into())
    }

    pub fn id_behind(&self, attachment: &NodeAttachment) -> Option<VolumeId> {
        let Some(name) = attachment.volume_name() else {
            return self.id_at(attachment.inline_path()?);
        };
        let key = volwarden_shared::Key::cluster(name);
        self.id_of(&*self.context.volumes.cache.get(&key)?)
    }
}
