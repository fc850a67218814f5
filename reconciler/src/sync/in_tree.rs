//! Gives a CNS id to an in-tree PV that has none, as the CSI driver's migration would.

use serde_json::json;
use volwarden_shared::ObjectError;
use volwarden_vsphere::{Backing, Client, DatastorePath, DiskUuid, VolumeId};

use super::{
    cluster::Standing,
    object_name,
    plan::Repair,
    problem::Problem,
    repair::{complete, register},
    site::Visit,
};
use crate::disk_users::{DiskUsers, ensure_free};

impl Visit<'_> {
    pub async fn register_in_tree(&mut self, spelling: &str) -> Result<(), Problem> {
        let cluster = &self.job.cluster;
        let Standing::Wanted(wanted) = self.standing() else {
            return Ok(());
        };
        if cluster.target_at(spelling) != *self.target || wanted.departing {
            return Ok(());
        }
        let path = parse(spelling)?;
        if self.job.has_several_vcenters() || cluster.migrations.version().is_none() {
            return Err(Problem::NoMigration);
        }
        let checked = check(&self.vcenter.client, &self.job.context.disk_users, &path).await;
        // Last, so that a PV which went meanwhile is neither registered nor reported.
        let wanted = match self.live_standing(&wanted.claims).await? {
            Standing::Wanted(wanted) if !wanted.departing => wanted,
            _ => return Ok(()),
        };
        checked?;
        let repair = Repair::registration(&wanted);
        if self.may_write() {
            let backing = Backing::Vmdk { path, id: None };
            let entities = repair.register.as_deref().unwrap_or_default();
            // After a crash just here, CNS answers the repeat with the id that it gave.
            let registered = register(&self.vcenter, &wanted, backing, entities).await?;
            let _lock = self.job.context.locks.lock(registered.id.as_str()).await;
            self.record_migration(&registered.id, spelling).await?;
            complete(&self.vcenter, &registered, &repair).await?;
        }
        self.announce(&wanted, &repair);
        Ok(())
    }

    async fn record_migration(&self, id: &VolumeId, spelling: &str) -> Result<(), ObjectError> {
        let migration = json!({
            "metadata": {"name": object_name(id.as_str())},
            "spec": {"volumeid": id.as_str(), "volumepath": spelling},
        });
        match self.job.migrations.create("", migration).await {
            Err(error) if error.status().is_none_or(|status| status.code != 409) => Err(error),
            _ => Ok(()),
        }
    }
}

/// The in-tree plugin also took `[datastore cluster/datastore] file`.
pub fn parse(spelling: &str) -> Result<DatastorePath, Problem> {
    let mut path: DatastorePath = spelling.parse()?;
    if let Some((_, datastore)) = path.datastore.rsplit_once('/') {
        path.datastore = datastore.to_owned();
    }
    Ok(path)
}

/// Whether two paths differ at most in the folder, which on vSAN has both a name and a UUID.
pub fn may_be_one_file(a: &DatastorePath, b: &DatastorePath) -> bool {
    a.datastore == b.datastore && a.file_name() == b.file_name()
}

/// Fails if registering this file could freeze an old state of the disk, or take it from a VM (S4).
async fn check(client: &Client, users: &DiskUsers, path: &DatastorePath) -> Result<(), Problem> {
    let in_use = |reason| Problem::InTreeInUse {
        path: path.clone(),
        reason,
    };
    let uuid = client.disk_uuid(path).await?.ok_or(Problem::DiskNotFound)?;
    if let Some(parent) = client.disk_parent(path).await? {
        return Err(in_use(format!("it is a delta of {parent}")));
    }
    // vSphere names a delta after its parent, and the folder may hold thousands of other disks.
    let stem = path.file_name().trim_end_matches(".vmdk");
    for file in client.disk_files(&path.folder()).await? {
        if file != *path && file.file_name().starts_with(stem) {
            let parent = client.disk_parent(&file).await?;
            if !spellings(client, path, &uuid, parent.iter().collect())
                .await?
                .is_empty()
            {
                return Err(in_use(format!("{file} is a delta of it")));
            }
        }
    }
    let users = users.on(client, &path.datastore, None).await?;
    // A linked clone has the file as a parent, under a UUID of its own.
    let disks = users.iter().flat_map(|user| user.disks.iter().flatten());
    let links = disks.flat_map(|disk| &disk.chain).collect();
    let files = spellings(client, path, &uuid, links).await?;
    ensure_free(&users, Some(&uuid), files.into_iter().chain([path]))
        .map_err(|taken| in_use(taken.to_string()))
}

/// Those of `files` that are the file at `path`, however they spell its folder.
async fn spellings<'a>(
    client: &Client,
    path: &DatastorePath,
    uuid: &DiskUuid,
    files: Vec<&'a DatastorePath>,
) -> Result<Vec<&'a DatastorePath>, Problem> {
    let mut same = Vec::new();
    for file in files {
        if file == path
            || (may_be_one_file(file, path) && client.disk_uuid(file).await?.as_ref() == Some(uuid))
        {
            same.push(file);
        }
    }
    Ok(same)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_needs_a_datastore_and_may_name_its_cluster() {
        assert_eq!(
            parse("[pod/ds1] a/b.vmdk").unwrap().to_string(),
            "[ds1] a/b.vmdk"
        );
        assert_eq!(parse("/data/app").unwrap_err().reason(), "BadPath");
    }
}
