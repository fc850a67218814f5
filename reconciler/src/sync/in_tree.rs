//! Gives a CNS id to an in-tree PV that has none, as the CSI driver's migration would.

use serde_json::json;
use volwarden_shared::ObjectError;
use volwarden_vsphere::{Backing, Client, DatastorePath, VolumeId};

use super::{
    cluster::Standing,
    object_name,
    plan::Repair,
    problem::Problem,
    repair::{complete, register},
    site::Visit,
};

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
        let client = &self.vcenter.client;
        if client.disk_uuid(&path).await?.is_none() {
            return Err(Problem::DiskNotFound);
        }
        if let Some(reason) = hindrance(client, &path).await? {
            return Err(Problem::InTreeInUse { path, reason });
        }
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
fn parse(spelling: &str) -> Result<DatastorePath, Problem> {
    let mut path: DatastorePath = spelling.parse()?;
    if let Some((_, datastore)) = path.datastore.rsplit_once('/') {
        path.datastore = datastore.to_owned();
    }
    Ok(path)
}

/// Why registering this file could freeze an old state of the disk, or take it from a VM (S4).
async fn hindrance(client: &Client, path: &DatastorePath) -> Result<Option<String>, Problem> {
    if let Some(parent) = client.disk_parent(path).await? {
        return Ok(Some(format!("it is a delta of {parent}")));
    }
    // vSphere names a delta after its parent, and the folder may hold thousands of other disks.
    let stem = path.file_name().trim_end_matches(".vmdk");
    for file in client.disk_files(&path.folder()).await? {
        if file != *path
            && file.file_name().starts_with(stem)
            && client.disk_parent(&file).await?.as_ref() == Some(path)
        {
            return Ok(Some(format!("{file} is a delta of it")));
        }
    }
    let vms = client.vms_on_datastore(&path.datastore).await?;
    for vm in client.vms(&vms).await? {
        let Some(vm) = vm? else { continue };
        let in_snapshots = vm.snapshots.iter().flat_map(|snapshot| &snapshot.disks);
        let mut disks = vm.disks.iter().chain(in_snapshots);
        if disks.any(|disk| disk.chain.contains(path)) {
            return Ok(Some(format!(
                "VM {:?} or one of its snapshots has it",
                vm.name
            )));
        }
    }
    Ok(None)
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
