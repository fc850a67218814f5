//! The flags of the two subcommands.

use std::path::PathBuf;

use volwarden_shared::monitoring;

#[derive(Debug, clap::Args)]
pub struct Folders {
    /// A folder on a tmpfs of the host, for what must outlast the Pod and not a reboot.
    #[arg(long, value_name = "DIR", default_value = "/run/volwarden")]
    pub(crate) state_dir: PathBuf,

    /// Where the kubelet has the vSphere CSI driver stage its volumes.
    #[arg(
        long,
        value_name = "DIR",
        default_value = "/var/lib/kubelet/plugins/kubernetes.io/csi/csi.vsphere.vmware.com"
    )]
    pub(crate) staging_dir: PathBuf,
}

#[derive(Debug, clap::Args)]
pub struct Settings {
    /// The node that this agent runs on.
    #[arg(long, env = "NODE_NAME")]
    pub(crate) node_name: String,

    #[command(flatten)]
    pub(crate) folders: Folders,

    /// The host's /dev. No device is opened.
    #[arg(long, value_name = "DIR", default_value = "/dev")]
    pub(crate) dev_dir: PathBuf,

    #[command(flatten)]
    pub(crate) monitoring: monitoring::Settings,
}
