//! The flags of a recovery.

use crate::names;
use crate::orphans::last_use::{BLOCK, FILESYSTEM};

#[derive(Debug, Default, clap::Args)]
#[group(id = "recover")]
pub(crate) struct Args {
    /// The volume ids of the orphans
    #[arg(value_name = "ID")]
    pub ids: Vec<String>,

    /// How the disks named by ID were used, where that is unknown. Filesystem has a raw device formatted
    #[arg(long, value_name = "MODE", requires = "ids", value_parser = [FILESYSTEM, BLOCK])]
    pub volume_mode: Option<String>,

    /// The class of the volumes whose class is unknown [default: none]
    #[arg(long, value_name = "NAME", value_parser = names::name)]
    pub storage_class: Option<String>,

    /// The file system on the disks whose type is unknown [default: none, which the driver takes for ext4]
    #[arg(long, value_name = "TYPE", value_parser = names::name)]
    pub fs_type: Option<String>,

    /// Print the manifests, and change nothing
    #[arg(long)]
    pub dry_run: bool,
}
