//! Secret, ConfigMap, hostPath and empty volumes, as folders.

use std::{
    collections::BTreeMap,
    fs, io,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    time::Duration,
};

use k8s_openapi::api::core::v1::{
    ConfigMap, HostPathVolumeSource, KeyToPath, Secret, Volume, VolumeMount,
};
use kube::{Api, ResourceExt};
use tokio::time::sleep;

use super::{Kubelet, Replica};
use crate::{AtPath, Result, ensure};

const REFRESH_PERIOD: Duration = Duration::from_secs(1);

type Files = BTreeMap<String, Vec<u8>>;

pub(super) struct Volumes<'a> {
    kubelet: &'a Kubelet,
    replica: &'a Replica,
    root: PathBuf,
}

impl<'a> Volumes<'a> {
    pub fn new(kubelet: &'a Kubelet, replica: &'a Replica) -> Result<Self> {
        let root = kubelet
            .machine
            .folder
            .subfolder(&format!("pods/{}", replica.name))?;
        Ok(Self {
            kubelet,
            replica,
            root,
        })
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Rewrites a value, or a `--flag=value`, that is a path under a mount.
    pub fn on_host(&self, word: &str) -> String {
        let (flag, value) = word.split_at(word.find('=').map_or(0, |position| position + 1));
        let mounts = self.replica.container.volume_mounts.iter().flatten();
        let mounted = mounts.filter_map(|mount| {
            Some((
                mount,
                Path::new(value).strip_prefix(&mount.mount_path).ok()?,
            ))
        });
        let Some((mount, within)) = mounted.max_by_key(|(mount, _)| mount.mount_path.len()) else {
            return word.to_owned();
        };
        let mut path = self.source(mount);
        path.extend(within);
        format!("{flag}{}", path.display())
    }

    /// The folder that is mounted.
    pub fn source(&self, mount: &VolumeMount) -> PathBuf {
        match self.of(mount).and_then(|volume| volume.host_path.as_ref()) {
            Some(source) => self
                .kubelet
                .host_path(self.replica.node(), source.path.as_ref()),
            None => self.root.join(&mount.name),
        }
    }

    pub fn holds_token(&self, mount: &VolumeMount) -> bool {
        let projected = self.of(mount).and_then(|volume| volume.projected.as_ref());
        let mut sources = projected.iter().flat_map(|it| &it.sources).flatten();
        sources.any(|source| source.service_account_token.is_some())
    }

    fn of(&self, mount: &VolumeMount) -> Option<&Volume> {
        self.all().iter().find(|volume| volume.name == mount.name)
    }

    pub fn has_host_path(&self) -> bool {
        self.all().iter().any(|volume| volume.host_path.is_some())
    }

    fn all(&self) -> &[Volume] {
        let spec = self.replica.pod.spec.as_ref();
        spec.and_then(|spec| spec.volumes.as_deref())
            .unwrap_or_default()
    }

    /// Only before a container starts.
    pub fn prepare_host_paths(&self) -> Result {
        for source in self
            .all()
            .iter()
            .filter_map(|volume| volume.host_path.as_ref())
        {
            let HostPathVolumeSource { path, type_ } = source;
            let folder = self
                .kubelet
                .reach_host_path(self.replica.node(), path.as_ref());
            if type_.as_deref() == Some("Directory") {
                ensure!(folder.is_dir(), "hostPath {path} is not a directory");
            } else {
                fs::create_dir_all(&folder).at(folder)?;
            }
        }
        Ok(())
    }

    /// Never resolves.
    pub async fn keep_fresh(&self) {
        loop {
            sleep(REFRESH_PERIOD).await;
            // As with a real kubelet, the old files stay while their source is missing.
            self.refresh().await.ok();
        }
    }

    pub async fn refresh(&self) -> Result {
        for volume in self.all() {
            let folder = self.root.join(&volume.name);
            fs::create_dir_all(&folder).at(&folder)?;
            if let Some(files) = self.fetch(volume).await? {
                publish(&folder, &files).at(&folder)?;
            }
        }
        Ok(())
    }

    async fn fetch(&self, volume: &Volume) -> Result<Option<Files>> {
        let (client, namespace) = (
            self.kubelet.client.clone(),
            self.replica.pod.namespace().unwrap_or_default(),
        );
        let (found, optional, items): (Option<Files>, _, _) = if let Some(source) = &volume.secret {
            let name = source.secret_name.as_deref().unwrap_or_default();
            let secret = Api::<Secret>::namespaced(client, &namespace)
                .get_opt(name)
                .await?;
            let files = secret.map(|secret| {
                secret
                    .data
                    .into_iter()
                    .flatten()
                    .map(|(key, bytes)| (key, bytes.0))
                    .collect()
            });
            (files, source.optional, &source.items)
        } else if let Some(source) = &volume.config_map {
            let map = Api::<ConfigMap>::namespaced(client, &namespace)
                .get_opt(&source.name)
                .await?;
            let files = map.map(|map| {
                map.data
                    .into_iter()
                    .flatten()
                    .map(|(key, text)| (key, text.into_bytes()))
                    .collect()
            });
            (files, source.optional, &source.items)
        } else {
            return Ok(None);
        };
        ensure!(
            found.is_some() || optional == Some(true),
            "the source of volume {} does not exist",
            volume.name
        );
        Ok(Some(select(found.unwrap_or_default(), items.as_deref())))
    }
}

fn select(mut files: Files, items: Option<&[KeyToPath]>) -> Files {
    match items {
        Some(items) => items
            .iter()
            .filter_map(|item| Some((item.path.clone(), files.remove(&item.key)?)))
            .collect(),
        None => files,
    }
}

/// Lays files out as the kubelet does: each is a link through `..data`, and one rename of that link changes them all.
fn publish(folder: &Path, files: &Files) -> io::Result<()> {
    let data = folder.join("..data");
    let old = fs::read_link(&data).ok().map(|name| folder.join(name));
    let old_files = old.as_deref().map(read_files).transpose()?;
    if old_files.as_ref() == Some(files) {
        return Ok(());
    }

    let new = tempfile::Builder::new()
        .prefix("..")
        .tempdir_in(folder)?
        .keep();
    for (name, contents) in files {
        fs::write(new.join(name), contents)?;
    }
    let pending = folder.join("..data_tmp");
    symlink(new.file_name().unwrap_or_default(), &pending)?;
    fs::rename(pending, data)?;

    let old_files = old_files.unwrap_or_default();
    for name in files.keys().filter(|name| !old_files.contains_key(*name)) {
        symlink(Path::new("..data").join(name), folder.join(name))?;
    }
    for name in old_files.keys().filter(|name| !files.contains_key(*name)) {
        fs::remove_file(folder.join(name))?;
    }
    old.map_or(Ok(()), fs::remove_dir_all)
}

fn read_files(folder: &Path) -> io::Result<Files> {
    let read = |entry: fs::DirEntry| {
        Ok((
            entry.file_name().to_string_lossy().into_owned(),
            fs::read(entry.path())?,
        ))
    };
    fs::read_dir(folder)?.map(|entry| read(entry?)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn files(entries: &[(&str, &str)]) -> Files {
        entries
            .iter()
            .map(|&(name, text)| (name.to_owned(), text.into()))
            .collect()
    }

    #[test]
    fn a_change_swaps_one_link_and_no_change_swaps_nothing() {
        let folder = tempfile::tempdir().unwrap();
        let at = |name| folder.path().join(name);

        publish(folder.path(), &files(&[("kept", "1"), ("dropped", "1")])).unwrap();
        let first = fs::read_link(at("..data")).unwrap();
        publish(folder.path(), &files(&[("kept", "1"), ("dropped", "1")])).unwrap();
        assert_eq!(fs::read_link(at("..data")).unwrap(), first);

        publish(folder.path(), &files(&[("kept", "2")])).unwrap();
        assert_eq!(fs::read_link(at("kept")).unwrap(), Path::new("..data/kept"));
        assert_eq!(fs::read_to_string(at("kept")).unwrap(), "2");
        assert!(!at("dropped").is_symlink());
        assert!(!folder.path().join(first).exists());
    }
}
