//! Searches a disk's recorded folders for its files.

use std::collections::BTreeSet;

use futures::{StreamExt, TryStreamExt, future::try_join_all, stream};
use volwarden_vsphere::{self as vsphere, Client, DatastorePath, DiskUuid};

use crate::ownership::world::{DiskFile, Volume, disk_uuid, paths, recorded_files};

/// Each file costs a request, and a datastore keeps all its FCDs in one folder.
const MOST_STRANGERS: usize = 200;
const READS_AT_ONCE: usize = 8;

/// The files that are named after the disk, as its deltas are, and any other that has its UUID.
pub(super) async fn search(client: &Client, volume: &Volume) -> vsphere::Result<Vec<DiskFile>> {
    let status = volume.status();
    let mut known = recorded_files(&status);
    known.extend(paths(&status.abandoned_files));
    known.extend(
        volume
            .answer()
            .and_then(|answer| answer.parse::<DatastorePath>().ok()),
    );

    let folders: BTreeSet<DatastorePath> = known.iter().map(DatastorePath::folder).collect();
    let listed = try_join_all(folders.iter().map(|folder| client.disk_files(folder)))
        .await?
        .concat();
    let stems: BTreeSet<&str> = known.iter().map(stem).collect();
    let (kin, mut strangers): (Vec<_>, Vec<_>) = listed
        .into_iter()
        .partition(|file| stems.contains(stem(file)));
    if strangers.len() > MOST_STRANGERS {
        strangers.clear();
    }

    let uuid = disk_uuid(&status);
    let (mut found, others) = tokio::try_join!(identify(client, kin), identify(client, strangers))?;
    found.extend(
        others
            .into_iter()
            .filter(|(_, other)| Some(other) == uuid.as_ref()),
    );
    let with_parents = found.into_iter().map(|(path, uuid)| async move {
        let parent = client.disk_parent(&path).await?;
        Ok(DiskFile { path, uuid, parent })
    });
    try_join_all(with_parents).await
}

/// Leaves out the files that have gone since they were listed.
async fn identify(
    client: &Client,
    files: Vec<DatastorePath>,
) -> vsphere::Result<Vec<(DatastorePath, DiskUuid)>> {
    let reads = stream::iter(files)
        .map(|path| async move { Ok(client.disk_uuid(&path).await?.map(|uuid| (path, uuid))) });
    reads
        .buffered(READS_AT_ONCE)
        .try_filter_map(|file| std::future::ready(Ok(file)))
        .try_collect()
        .await
}

/// `db` for both `db.vmdk` and its delta `db-000001.vmdk`.
fn stem(file: &DatastorePath) -> &str {
    let name = file.file_name().trim_end_matches(".vmdk");
    match name.rsplit_once('-') {
        Some((stem, number))
            if number.len() == 6 && number.bytes().all(|byte| byte.is_ascii_digit()) =>
        {
            stem
        }
        _ => name,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_delta_has_its_base_disks_stem() {
        let stem_of = |text: &str| stem(&text.parse().unwrap()).to_owned();
        assert_eq!(stem_of("[ds] fcd/my-db-000012.vmdk"), "my-db");
        assert_eq!(stem_of("[ds] fcd/my-db.vmdk"), "my-db");
        assert_eq!(stem_of("[ds] fcd/my-db-12.vmdk"), "my-db-12");
    }
}
