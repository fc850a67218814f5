//! How full each datastore is, and who can reach it.

use crate::client::Client;
use crate::error::Result;
use crate::ids::MoRef;
use crate::inventory::Datastore;
use crate::properties::Objects;
use crate::soap::{Element, Request, Xml};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DatastoreState {
    /// Such as `VMFS`.
    pub kind: String,
    /// `None` unless it is accessible, since the figures then mean nothing.
    pub space: Option<Space>,
    /// `normal`, `enteringMaintenance` or `inMaintenance`.
    pub maintenance_mode: String,
    pub mounts: Vec<HostMount>,
    /// The one in which our calls name it. Others may mount the same storage.
    pub datacenter: MoRef,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Space {
    pub capacity_bytes: u64,
    pub free_bytes: u64,
}

/// A host that has a datastore mounted.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct HostMount {
    pub host: MoRef,
    pub accessible: bool,
    pub writable: bool,
    /// Such as `PermanentDeviceLoss`.
    pub inaccessible_reason: Option<String>,
}

impl Client {
    /// The URL and the name of every datastore, read live.
    pub async fn datastore_names(&self) -> Result<Vec<(String, String)>> {
        let all = self.refresh_datastores().await?;
        Ok(all
            .iter()
            .map(|it| (it.url.clone(), it.name.clone()))
            .collect())
    }

    pub async fn datastore_name(&self, url: &str) -> Result<String> {
        Ok(self.datastore_at(url).await?.name)
    }

    /// Has vCenter measure the free space, which it otherwise does only now and then. It changes nothing.
    pub async fn refresh_space(&self, datastore_url: &str) -> Result<()> {
        let datastore = self.datastore_at(datastore_url).await?.moref;
        let request = Request::read("RefreshDatastore", &datastore, Xml::new());
        self.call(request).await.map(drop)
    }

    pub async fn datastore_state(&self, url: &str) -> Result<DatastoreState> {
        self.datastore_states(&[url]).await?.swap_remove(0)
    }

    /// The state of the datastore at each URL, in the same order, in one request.
    pub async fn datastore_states(&self, urls: &[&str]) -> Result<Vec<Result<DatastoreState>>> {
        let mut found = Vec::new();
        for url in urls {
            found.push(self.datastore_at(url).await);
        }
        let roots: Vec<_> = found.iter().flatten().map(|it| it.moref.clone()).collect();
        let wanted: &[(_, &[_])] = &[("Datastore", &["summary", "host"])];
        let objects = self.connection.retrieve(&roots, wanted, &[]).await?;
        Ok(found
            .into_iter()
            .map(|it| read_state(&it?, &objects))
            .collect())
    }
}

fn read_state(datastore: &Datastore, objects: &Objects) -> Result<DatastoreState> {
    let unseen =
        || crate::Error::unusable(format!("datastore {:?} shows no summary", datastore.name));
    let object = objects.get(&datastore.moref)?.ok_or_else(unseen)?;
    let summary = object.get("summary").ok_or_else(unseen)?;
    let mut space = None;
    if summary.require("accessible")?.is_true() {
        space = Some(Space {
            capacity_bytes: summary.required("capacity")?,
            free_bytes: summary.required("freeSpace")?,
        });
    }
    Ok(DatastoreState {
        kind: summary.string("type").unwrap_or_default(),
        space,
        maintenance_mode: summary
            .text_of("maintenanceMode")
            .unwrap_or("normal")
            .to_owned(),
        mounts: object.items("host").filter_map(read_mount).collect(),
        datacenter: datastore.datacenter.clone(),
    })
}

/// Both flags are optional, and only `false` means no.
fn read_mount(mount: Element<'_>) -> Option<HostMount> {
    let info = mount.child("mountInfo")?;
    let flag = |name| info.child(name).is_none_or(Element::is_true);
    flag("mounted").then_some(HostMount {
        host: mount.reference("key")?,
        accessible: flag("accessible"),
        writable: info.text_of("accessMode") == Some("readWrite"),
        inaccessible_reason: info.string("inaccessibleReason"),
    })
}
