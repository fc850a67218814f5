//! The job's settings, and what its observers read from.

use std::{num::NonZeroUsize, time::Duration};

use volwarden_shared::views::{Attachment, Capabilities, Vm, VmSnapshot};
use volwarden_shared::{Cache, Scope};

use super::{probe_results::ProbeResults, rival::Rival};
use crate::cluster::{Cluster, Watched};
use crate::context::Context;

#[derive(Clone, Debug, clap::Args)]
#[group(id = "ownership_settings")]
pub struct Settings {
    /// Serve VM Operator's attachments, and hand volumes to the VMs that own theirs.
    #[arg(long = "ownership", id = "ownership", default_value_t = false, action = clap::ArgAction::Set)]
    pub enabled: bool,
    /// How many VMs to work on at once.
    #[arg(
        long = "ownership-concurrency",
        id = "ownership_concurrency",
        default_value = "100"
    )]
    pub concurrency: NonZeroUsize,
    /// How often to look for snapshots, moves and other changes made directly in vCenter.
    #[arg(long = "ownership-poll-interval", default_value = "10s", value_parser = humantime::parse_duration)]
    pub poll_interval: Duration,
    /// How long after a CNS call with no known outcome it may still reach vCenter.
    #[arg(long = "ownership-settle-time", id = "ownership_settle_time", default_value = "10s", value_parser = humantime::parse_duration)]
    pub settle_time: Duration,
    /// The StorageClass of the probe's scratch claim. It must bind at once. [default: the cluster's]
    #[arg(long = "ownership-probe-storage-class")]
    pub probe_storage_class: Option<String>,
    /// How long attaches wait for the probe before they go through CNS instead.
    #[arg(long = "ownership-probe-deadline", default_value = "5m", value_parser = humantime::parse_duration)]
    pub probe_deadline: Duration,
}

/// Cheap to clone.
#[derive(Clone)]
pub struct Ownership {
    pub(super) context: Context,
    pub(super) settings: Settings,
    pub(super) vms: Watched<Vm>,
    pub(super) attachments: Watched<Attachment>,
    pub(super) snapshots: Cache<VmSnapshot>,
    pub(super) capabilities: Cache<Capabilities>,
    pub(super) probe: ProbeResults,
    pub(super) rival: Rival,
}

impl Ownership {
    pub fn new(context: Context, settings: Settings, cluster: &impl Cluster) -> Self {
        Self {
            vms: cluster.watch(),
            attachments: cluster.watch(),
            snapshots: cluster.cache(Scope::default()),
            capabilities: cluster.cache(Scope::default()),
            probe: ProbeResults::new(&context.namespace, cluster),
            rival: Rival::default(),
            settings,
            context,
        }
    }

    pub(super) async fn filled(&self) {
        tokio::join!(
            self.vms.cache.filled(),
            self.attachments.cache.filled(),
            self.snapshots.filled(),
            self.capabilities.filled(),
            self.probe.stored.cache.filled(),
            self.context.nodes.attachments.filled(),
            self.context.group_contents.filled(),
        );
    }
}
