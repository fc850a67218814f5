//! A test's handle on a mounted claim.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use rustix::{
    fs::CWD,
    io::Errno,
    mount::{FsPickFlags, fsconfig_reconfigure, fspick},
};
use tokio::task::spawn_blocking;

use super::keeper::Keeper;
use crate::{AtPath, Error, Result, ensure, eventually, proxy::Disturbance};

/// It asks nothing of the API server, and may outlive the mount.
#[derive(Clone)]
pub struct Disk {
    pub(super) keeper: Arc<Keeper>,
    pub(super) node: String,
    pub(super) uuid: String,
    pub(super) device: PathBuf,
    pub(super) link: PathBuf,
    pub(super) staging: PathBuf,
    pub(super) published: PathBuf,
}

impl Disk {
    pub fn node(&self) -> &str {
        &self.node
    }

    /// As the VolumeAttachment gives it.
    pub fn uuid(&self) -> &str {
        &self.uuid
    }

    pub fn device(&self) -> &Path {
        &self.device
    }

    /// The claim, as this process reaches it. A write blocks its thread while the file system is frozen.
    pub fn path(&self) -> PathBuf {
        self.keeper.reach(&self.published)
    }

    /// Where the driver would stage it, in the mount namespace.
    pub fn staging_path(&self) -> &Path {
        &self.staging
    }

    /// Its link in the node's `/dev/disk/by-id`, in the mount namespace.
    pub fn link(&self) -> &Path {
        &self.link
    }

    /// Whether the loop device is still this disk's.
    pub fn has_device(&self) -> bool {
        let image = fs::read_to_string(self.in_sysfs("block").join("loop/backing_file"));
        image.is_ok_and(|image| image.contains(&self.uuid))
    }

    /// True from the moment that writers are blocked. Asking writes nothing, and waits for no thaw.
    pub async fn is_frozen(&self) -> Result<bool> {
        let Some(mount) = self.mount() else {
            // Only a freeze keeps a file system alive for long without a mount.
            let alive = ["fs/ext4", "fs/xfs"].map(|kind| self.in_sysfs(kind).exists());
            return Ok(alive.contains(&true) && self.has_device());
        };
        let mount = self.keeper.reach(mount);
        // The kernel refuses to reconfigure a frozen file system, even when nothing is to change.
        let ask = move || {
            let picked = fspick(CWD, &mount, FsPickFlags::FSPICK_CLOEXEC);
            match picked.and_then(fsconfig_reconfigure) {
                Ok(()) => Ok(false),
                Err(Errno::BUSY) => Ok(true),
                Err(error) => Err(std::io::Error::from(error)).at(&mount),
            }
        };
        spawn_blocking(ask).await.map_err(Error::failed)?
    }

    /// Waits until it is frozen.
    pub async fn frozen(&self) -> Result {
        self.until_frozen_is(true, "frozen").await
    }

    /// Waits until it is not frozen.
    pub async fn thawed(&self) -> Result {
        self.until_frozen_is(false, "thawed").await
    }

    async fn until_frozen_is(&self, wanted: bool, word: &str) -> Result {
        let what = format!("{} is {word}", self.published.display());
        eventually(&what, || async {
            ensure!(self.is_frozen().await? == wanted, "it is not");
            Ok(())
        })
        .await
    }

    /// As a user's hook would.
    pub async fn freeze(&self) -> Result {
        self.fsfreeze("--freeze").await
    }

    pub async fn thaw(&self) -> Result {
        self.fsfreeze("--unfreeze").await
    }

    async fn fsfreeze(&self, flag: &str) -> Result {
        let unmounted = || Error::Failed(format!("{} is not mounted", self.published.display()));
        let arguments = [flag.as_ref(), self.mount().ok_or_else(unmounted)?];
        self.keeper.call("fsfreeze", &arguments).await.map(drop)
    }

    /// Switches the device's counters off, until the result is dropped.
    pub fn stop_counting(&self) -> Result<Disturbance> {
        self.count("0")?;
        let disk = self.clone();
        // It fails only if the device has been released, which switches them on too.
        Ok(Disturbance::undone_by(move || drop(disk.count("1"))))
    }

    fn count(&self, setting: &str) -> Result {
        ensure!(self.has_device(), "the disk has been detached");
        let switch = self.in_sysfs("block").join("queue/iostats");
        fs::write(&switch, setting).at(switch)
    }

    /// One of its mounts that has been neither removed nor replaced.
    fn mount(&self) -> Option<&Path> {
        let number = fs::metadata(&self.device).ok()?.rdev();
        let is_own = |path: &&PathBuf| {
            fs::symlink_metadata(self.keeper.reach(path)).is_ok_and(|found| found.dev() == number)
        };
        let mount = [&self.published, &self.staging].into_iter().find(is_own)?;
        self.has_device().then_some(mount)
    }

    fn in_sysfs(&self, class: &str) -> PathBuf {
        let name = self.device.file_name().unwrap_or_default();
        Path::new("/sys").join(class).join(name)
    }
}
