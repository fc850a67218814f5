//! What the sandbox needs of the machine: programs, processes, addresses and a folder.

mod background;
mod capacity;
mod folder;
mod isolation;
mod network;
mod process;
mod programs;
mod tools;
mod usage;
mod xfs;

pub(crate) use background::Background;
pub(crate) use capacity::Capacity;
pub(crate) use folder::Folder;
pub(crate) use isolation::ensure_private_ports;
pub(crate) use network::Network;
pub(crate) use process::{Daemon, ProcessGroup, log_tail};
pub use programs::Programs;
pub use tools::{install as install_tools, install_packages};
pub use usage::{ONE_TICK, Usage};
pub(crate) use xfs::install_mkfs_xfs;
