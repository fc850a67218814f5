//! Where the moves' observer reads.

use volwarden_shared::api::VolumeMove;

use super::{nodes::NodeVms, recent::Recent};
use crate::cluster::{Cluster, Live};
use crate::context::Context;
use crate::jobs::moves::affinity::Affinity;
use crate::jobs::moves::world::Settings;
use crate::volume::DiskUser;

pub struct Sources {
    pub context: Context,
    pub settings: Settings,
    pub(super) moves: Live<VolumeMove>,
    pub(super) affinities: Live<Affinity>,
    pub(super) nodes: NodeVms,
    /// The VMs on a datastore, by its URL.
    pub(super) vms: Recent<Vec<DiskUser>>,
}

impl Sources {
    pub fn new(context: Context, settings: Settings, cluster: &impl Cluster) -> Self {
        Self {
            moves: cluster.live(),
            affinities: cluster.live(),
            nodes: NodeVms::new(cluster, context.clock),
            vms: Recent::new(context.clock),
            context,
            settings,
        }
    }
}
