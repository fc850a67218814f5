//! Whether an in-tree disk is safe to register.

use volwarden_vsphere::{DatastorePath, DiskUuid, Reads};

use super::names::may_be_one_file;
use super::problem::Problem;
use crate::volume::{DiskUsers, Evidence};

/// Fails if registering this file could freeze an old state of the disk, or take it from a VM (S4).
pub async fn check(
    client: &dyn Reads,
    users: &DiskUsers,
    path: &DatastorePath,
) -> Result<(), Problem> {
    let in_use = |reason| Problem::InTreeInUse(path.clone(), reason);
    let uuid = client.disk_uuid(path).await?.ok_or(Problem::DiskNotFound)?;
    if let Some(parent) = client.disk_parent(path).await? {
        return Err(in_use(format!("it is a delta of {parent}")));
    }
    // vSphere names a delta after its parent, and the folder may hold thousands of other disks.
    let stem = path.file_name().trim_end_matches(".vmdk");
    for file in client.disk_files(&path.folder()).await? {
        if file != *path && file.file_name().starts_with(stem) {
            let parent = client.disk_parent(&file).await?;
            let ours = aliases(client, path, &uuid, parent.iter().collect()).await?;
            if !ours.is_empty() {
                return Err(in_use(format!("{file} is a delta of it")));
            }
        }
    }
    let users = users.on(client, &path.datastore, None).await?;
    // A linked clone has the file as a parent, under a UUID of its own.
    let disks = users.iter().flat_map(|user| user.disks.iter().flatten());
    let links = disks.flat_map(|disk| &disk.chain).collect();
    let mut files = aliases(client, path, &uuid, links).await?;
    files.push(path);
    let evidence = Evidence {
        vms: &users,
        uuid: Some(&uuid),
        files,
        ..Evidence::default()
    };
    let free = evidence.ensure_free();
    free.map_err(|user| in_use(user.to_string()))
}

/// Those of `files` that are the file at `path`, whatever they call its folder.
async fn aliases<'a>(
    client: &dyn Reads,
    path: &DatastorePath,
    uuid: &DiskUuid,
    files: Vec<&'a DatastorePath>,
) -> Result<Vec<&'a DatastorePath>, Problem> {
    let mut same = Vec::new();
    for file in files {
        let may_be_it = may_be_one_file(file, path);
        if file == path || (may_be_it && client.disk_uuid(file).await?.as_ref() == Some(uuid)) {
            same.push(file);
        }
    }
    Ok(same)
}
