//! Claims as real file systems on loop devices, in a mount namespace of the sandbox's own.
//!
//! Each disk is an image on an XFS file system in memory, so that the simulator can cut a snapshot as a reflink.

mod commands;
mod devices;
mod disk;
mod keeper;

pub(crate) use commands::write_commands;
pub(crate) use devices::{LoopDisks, Volume};
pub use disk::Disk;
pub use keeper::check_loop_disks;
