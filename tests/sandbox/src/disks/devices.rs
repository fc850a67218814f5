//! Which disk is on which loop device, plugged into which node, and mounted where.

use std::{
    collections::HashMap,
    fmt::Write,
    path::{Path, PathBuf},
    sync::Arc,
};

use ring::digest::{SHA256, digest};
use tokio::sync::Mutex;

use super::{Disk, keeper::Keeper};
use crate::{
    Error, Result, ensure,
    fixtures::DRIVER,
    host::{Folder, ProcessGroup},
    stand_ins::objects::Key,
};

/// A claim's volume, as a kubelet knows it.
pub(crate) struct Volume {
    pub claim: Key,
    pub handle: String,
    /// `None` for a raw block volume.
    pub file_system: Option<String>,
}

pub(crate) struct LoopDisks {
    pub keeper: Arc<Keeper>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// By the disk's UUID. Each stays until it is neither plugged in nor mounted.
    devices: HashMap<String, PathBuf>,
    /// By the name of the VolumeAttachment.
    plugs: HashMap<String, Plug>,
    /// By node and volume handle, from the first try at mounting until the last unmount.
    mounts: HashMap<(String, String), Mount>,
}

struct Plug {
    node: String,
    handle: String,
    uuid: String,
    device: PathBuf,
}

struct Mount {
    claim: Key,
    disk: Disk,
    usable: bool,
}

impl LoopDisks {
    pub async fn start(folder: &Folder, processes: Arc<ProcessGroup>) -> Result<Self> {
        Ok(Self {
            keeper: Arc::new(Keeper::start(folder, processes).await?),
            state: Mutex::default(),
        })
    }

    /// Has each disk's image under its UUID. The simulator copies and deletes them.
    pub fn images(&self) -> PathBuf {
        self.keeper.root.join("images")
    }

    pub fn nodes(&self) -> PathBuf {
        self.keeper.root.join("nodes")
    }

    pub fn claims(&self, namespace: &str) -> PathBuf {
        self.keeper.root.join("claims").join(namespace)
    }

    fn link(&self, node: &str, uuid: &str) -> PathBuf {
        self.nodes()
            .join(format!("{node}/dev/disk/by-id/wwn-0x{uuid}"))
    }

    fn staging(&self, node: &str, handle: &str) -> PathBuf {
        let plugin = format!("{node}/var/lib/kubelet/plugins/kubernetes.io/csi/{DRIVER}");
        let volume = self.nodes().join(plugin).join(sha256(handle));
        volume.join("globalmount")
    }

    /// Shows an attached disk to its node.
    pub async fn plug(
        &self,
        attachment: &str,
        node: &str,
        handle: &str,
        uuid: &str,
        mebibytes: u64,
    ) -> Result {
        ensure!(
            !uuid.is_empty() && uuid.bytes().all(|byte| byte.is_ascii_hexdigit()),
            "{uuid:?} is no disk's UUID"
        );
        let mut state = self.state.lock().await;
        if state.plugs.contains_key(attachment) {
            return Ok(());
        }
        if !state.devices.contains_key(uuid) {
            let (image, size) = (self.images().join(uuid), mebibytes.to_string());
            let device = self
                .keeper
                .call("acquire", &[&image, size.as_ref()])
                .await?;
            state.devices.insert(uuid.to_owned(), device.into());
        }
        let device = state.devices[uuid].clone();
        let link = self.link(node, uuid);
        self.keeper.call("plug", &[&device, &link]).await?;
        let plug = Plug {
            node: node.to_owned(),
            handle: handle.to_owned(),
            uuid: uuid.to_owned(),
            device,
        };
        state.plugs.insert(attachment.to_owned(), plug);
        Ok(())
    }

    pub async fn unplug(&self, attachment: &str) -> Result {
        let mut state = self.state.lock().await;
        if let Some(plug) = state.plugs.get(attachment) {
            let link = self.link(&plug.node, &plug.uuid);
            self.keeper.call("unplug", &[&plug.device, &link]).await?;
            state.plugs.remove(attachment);
        }
        self.release_unused(&mut state).await
    }

    /// Stages and publishes a volume whose disk is plugged in. It may be repeated.
    pub async fn mount(&self, node: &str, volume: &Volume) -> Result {
        let Volume { claim, handle, .. } = volume;
        let State { plugs, mounts, .. } = &mut *self.state.lock().await;
        let plug = plugs
            .values()
            .find(|plug| plug.node == node && plug.handle == *handle)
            .ok_or_else(|| Error::Failed(format!("{node} does not see the disk of {claim}")))?;
        let mount = mounts.entry((node.to_owned(), handle.clone()));
        let mount = mount.or_insert_with(|| Mount {
            claim: claim.clone(),
            usable: false,
            disk: Disk {
                keeper: self.keeper.clone(),
                node: node.to_owned(),
                uuid: plug.uuid.clone(),
                device: plug.device.clone(),
                link: self.link(node, &plug.uuid),
                staging: self.staging(node, handle),
                published: self.claims(&claim.namespace).join(&claim.name),
            },
        });
        ensure!(
            mount.claim == *claim,
            "the volume is still mounted for {}",
            mount.claim
        );
        let disk = &mount.disk;
        let mut publish: Vec<&Path> = vec![&disk.device, &disk.published];
        if let Some(kind) = &volume.file_system {
            let stage: [&Path; 3] = [&disk.device, kind.as_ref(), &disk.staging];
            self.keeper.call("stage", &stage).await?;
            publish.push(&disk.staging);
        }
        self.keeper.call("publish", &publish).await?;
        mount.usable = true;
        Ok(())
    }

    /// Fails while a process uses the file system.
    pub async fn unmount(&self, node: &str, handle: &str) -> Result {
        let mut state = self.state.lock().await;
        let key = (node.to_owned(), handle.to_owned());
        if let Some(mount) = state.mounts.get_mut(&key) {
            mount.usable = false;
            let (claim, disk) = (mount.claim.clone(), mount.disk.clone());
            let mut mounts = state.mounts.values();
            if !mounts.any(|other| other.usable && other.claim == claim) {
                let unpublish: [&Path; 2] = [&disk.device, &disk.published];
                self.keeper.call("unpublish", &unpublish).await?;
            }
            self.keeper.call("unstage", &[&disk.staging]).await?;
            state.mounts.remove(&key);
        }
        self.release_unused(&mut state).await
    }

    async fn release_unused(&self, state: &mut State) -> Result {
        for (uuid, device) in state.devices.clone() {
            let plugged = state.plugs.values().any(|plug| plug.uuid == uuid);
            if !plugged && !state.mounts.values().any(|mount| mount.disk.uuid == uuid) {
                // Forgotten first: once released it may be another sandbox's, so this is never tried twice.
                state.devices.remove(&uuid);
                self.keeper.call("release", &[&device]).await?;
            }
        }
        Ok(())
    }

    pub async fn mounted(&self, claim: &Key) -> Option<Disk> {
        let state = self.state.lock().await;
        let mut mounts = state.mounts.values();
        let mount = mounts.find(|mount| mount.usable && mount.claim == *claim)?;
        Some(mount.disk.clone())
    }
}

fn sha256(text: &str) -> String {
    let hash = digest(&SHA256, text.as_bytes());
    hash.as_ref().iter().fold(String::new(), |mut hex, byte| {
        write!(hex, "{byte:02x}").ok();
        hex
    })
}
