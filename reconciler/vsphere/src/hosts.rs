//! The hosts that a VM may come to run on.

use std::collections::BTreeSet;

use crate::client::Client;
use crate::error::Result;
use crate::ids::MoRef;
use crate::soap::Element;

impl Client {
    /// These hosts and every other host of their compute clusters, with their names, once each.
    pub async fn hosts_beside(&self, hosts: &[MoRef]) -> Result<Vec<(MoRef, String)>> {
        let wanted: &[(_, &[_])] = &[("HostSystem", &["parent"])];
        let objects = self.connection.retrieve(hosts, wanted, &[]).await?;
        let mut clusters = BTreeSet::new();
        for host in hosts {
            let parent = objects.get(host)?.and_then(|host| host.get("parent"));
            clusters.extend(parent.and_then(Element::as_reference));
        }
        // A host that stands alone has a plain `ComputeResource`.
        clusters.retain(|parent| parent.kind == "ClusterComputeResource");
        let clusters = Vec::from_iter(clusters);
        let wanted: &[(_, &[_])] = &[("ClusterComputeResource", &["host"])];
        let objects = self.connection.retrieve(&clusters, wanted, &[]).await?;
        let mut all: BTreeSet<_> = hosts.iter().cloned().collect();
        for cluster in &clusters {
            let found = objects.get(cluster)?.into_iter();
            all.extend(found.flat_map(|cluster| cluster.references("host")));
        }
        self.names("HostSystem", &Vec::from_iter(all)).await
    }

    /// Leaves out the objects that have been deleted.
    pub(crate) async fn names(
        &self,
        kind: &'static str,
        objects: &[MoRef],
    ) -> Result<Vec<(MoRef, String)>> {
        let wanted: &[(_, &[_])] = &[(kind, &["name"])];
        let found = self.connection.retrieve(objects, wanted, &[]).await?;
        let mut names = Vec::new();
        for moref in objects {
            if let Some(object) = found.get(moref)? {
                let name = object.text("name").unwrap_or(&moref.id);
                names.push((moref.clone(), name.to_owned()));
            }
        }
        Ok(names)
    }
}
