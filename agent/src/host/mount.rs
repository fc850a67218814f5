//! A disk's own file system. Every call goes through a descriptor that was checked to be on that
//! disk, so an unmount can never leave us freezing the node's root.

use std::{os::fd::OwnedFd, sync::Arc};

use rustix::{
    fs::{Mode, OFlags, fstat, open, openat, syncfs},
    io::Errno,
};
use serde::{Deserialize, Serialize};
use volwarden_shared::api::{FaultReason, FreezeFault};
use volwarden_shared::sha256;

use super::{disk::Disk, ioctl, node::Node};
use crate::protocol::{
    agent::{Froze, Thawed},
    fault_of,
};

/// A file system to freeze, as the record names it.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct Target {
    pub handle: String,
    pub disk: Disk,
}

impl Target {
    pub fn open(&self, node: &Node) -> Result<Mount, FreezeFault> {
        let folder = node.staging.join(sha256(&self.handle, 64));
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let look = || {
            let parent = open(&folder, flags, Mode::empty())?;
            let root = openat(&parent, "globalmount", flags, Mode::empty())?;
            Ok::<_, Errno>((fstat(&parent)?.st_dev, fstat(&root)?.st_dev, root))
        };
        let why = match look() {
            Err(error) => format!("cannot be opened ({error})"),
            Ok((parent, device, _)) if device == parent => "is not a mount point".to_owned(),
            Ok((_, device, _)) if device != self.disk.device => "is another device's".to_owned(),
            Ok((_, _, root)) => {
                let (handle, root) = (self.handle.clone(), Arc::new(root));
                return Ok(Mount { handle, root });
            }
        };
        let message = format!(
            "the staging path {}/globalmount {why}: check that a running Pod has the volume mounted, and agent.kubeletDir",
            folder.display()
        );
        Err(fault_of(&self.handle, FaultReason::NotItsMount, message))
    }

    /// Thaws through `mount`, or after a restart through the staging path. A freeze outlives an
    /// unmount, so this fails until the file system is mounted again or its disk is gone.
    pub fn thaw(&self, node: &Node, mount: Option<Mount>) -> Result<Thawed, FreezeFault> {
        let mount = mount.map_or_else(|| self.open(node), Ok);
        match mount.and_then(|mount| mount.thaw()) {
            Err(_) if !self.disk.is_present() => Ok(Thawed::ByOther),
            thawed => thawed,
        }
    }
}

/// While it is open, the kubelet cannot unstage the volume. Cheap to clone.
#[derive(Clone, Debug)]
pub(crate) struct Mount {
    handle: String,
    root: Arc<OwnedFd>,
}

impl Mount {
    /// Leaves the freeze less to write while the workload waits.
    pub fn flush(&self) -> Result<(), FreezeFault> {
        syncfs(&self.root).map_err(|error| self.refused("flush", error))
    }

    pub fn freeze(&self) -> Result<Froze, FreezeFault> {
        match ioctl::freeze(&self.root) {
            Ok(()) => Ok(Froze::ByUs),
            Err(Errno::BUSY) => Ok(Froze::ByOther),
            Err(error) => Err(self.refused("freeze", error)),
        }
    }

    fn thaw(&self) -> Result<Thawed, FreezeFault> {
        match ioctl::thaw(&self.root) {
            Ok(()) => Ok(Thawed::ByUs),
            Err(Errno::INVAL) => Ok(Thawed::ByOther),
            Err(error) => Err(self.refused("thaw", error)),
        }
    }

    fn refused(&self, verb: &str, error: Errno) -> FreezeFault {
        let remedy = match error {
            Errno::PERM | Errno::ACCESS => {
                "the agent needs SYS_ADMIN in the host's user namespace, and SELinux's consent"
            }
            Errno::OPNOTSUPP => "use ext4 or XFS",
            _ => "see the node's kernel log",
        };
        let message = format!("cannot {verb} the file system: {error}; {remedy}");
        fault_of(&self.handle, FaultReason::CannotFreeze, message)
    }
}
