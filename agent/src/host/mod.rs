//! The node: its disks, their mounts, and the folder in which agent and watchdog meet.

mod disk;
mod ioctl;
mod mount;
mod node;
mod record;
mod state;

pub(crate) use disk::Disk;
pub(crate) use mount::{Mount, Target};
pub(crate) use node::{Node, NodeError, TICK, beside};
pub(crate) use record::RecordFile;
pub(crate) use state::State;
