//! Searches a disk's folders for its files.

use std::collections::BTreeSet;

use futures::{StreamExt, future::try_join_all, stream};
use volwarden_vsphere::{DatastorePath, DiskUuid, Error, Reads, Result, Unknown};

/// Each file costs a request, and a datastore keeps all its FCDs in one folder. So more than this
/// many others are read only for a disk that is not where it was.
const MOST_OTHERS: usize = 200;
const READS_AT_ONCE: usize = 8;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Files {
    /// Those that are named after the disk, as its deltas are, and any other that has its UUID.
    pub found: Vec<DiskFile>,
    /// Files of other names that vCenter cannot read.
    pub unread: Vec<DatastorePath>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DiskFile {
    pub path: DatastorePath,
    pub uuid: DiskUuid,
    pub parent: Option<DatastorePath>,
}

pub async fn search(
    reads: &dyn Reads,
    known: &[DatastorePath],
    uuid: Option<&DiskUuid>,
) -> Result<Files> {
    let folders: BTreeSet<DatastorePath> = known.iter().map(DatastorePath::folder).collect();
    let listed = try_join_all(folders.iter().map(|folder| reads.disk_files(folder))).await?;
    let stems: BTreeSet<&str> = known.iter().map(stem).collect();
    let listed = listed.into_iter().flatten();
    let (namesakes, mut others): (Vec<_>, _) = listed.partition(|it| stems.contains(stem(it)));

    // A file that has gone since it was listed has no UUID.
    let (mut found, mut unread) = (Vec::new(), Vec::new());
    for (path, read) in uuids(reads, namesakes).await {
        found.extend(read?.map(|uuid| (path, uuid)));
    }
    let is_in_place = found.iter().any(|(_, its)| Some(its) == uuid);
    if uuid.is_none() || is_in_place && others.len() > MOST_OTHERS {
        others.clear();
    }
    for (path, read) in uuids(reads, others).await {
        match read {
            Ok(its) => found.extend(its.filter(|its| Some(its) == uuid).map(|its| (path, its))),
            Err(Error::Refused(_) | Error::Unknown(Unknown::Unusable(_))) => unread.push(path),
            Err(outage) => return Err(outage),
        }
    }
    let with_parents = found.into_iter().map(|(path, uuid)| async move {
        let parent = reads.disk_parent(&path).await?;
        Ok::<_, Error>(DiskFile { path, uuid, parent })
    });
    let found = try_join_all(with_parents).await?;
    Ok(Files { found, unread })
}

async fn uuids(
    reads: &dyn Reads,
    files: Vec<DatastorePath>,
) -> Vec<(DatastorePath, Result<Option<DiskUuid>>)> {
    let read = |path| async move {
        let uuid = reads.disk_uuid(&path).await;
        (path, uuid)
    };
    let reading = stream::iter(files).map(read);
    reading.buffered(READS_AT_ONCE).collect().await
}

/// `db` for both `db.vmdk` and its delta `db-000001.vmdk`.
fn stem(file: &DatastorePath) -> &str {
    let name = file.file_name().trim_end_matches(".vmdk");
    let is_number = |text: &str| text.len() == 6 && text.bytes().all(|it| it.is_ascii_digit());
    let delta = name.rsplit_once('-').filter(|(_, end)| is_number(end));
    delta.map_or(name, |(stem, _)| stem)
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
