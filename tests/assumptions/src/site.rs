//! Where in vCenter's inventory the scratch objects go.

use serde::{Deserialize, Serialize};
use volwarden_vsphere::wire::Xml;
use volwarden_vsphere::{Client, DatastoreState, Error, MoRef, NotSent, Result};

use crate::scaffold::{Scaffold, absent, at};

/// A datastore.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Place {
    pub name: String,
    pub url: String,
    /// Such as `VMFS`.
    pub kind: String,
    id: String,
    datacenter: String,
}

impl Place {
    pub fn moref(&self) -> MoRef {
        MoRef::new("Datastore", &self.id)
    }

    pub fn datacenter(&self) -> MoRef {
        MoRef::new("Datacenter", &self.datacenter)
    }
}

pub struct Site {
    pub home: Place,
    /// Where moves go.
    pub second: Option<Place>,
    pub host: MoRef,
    pub host_name: String,
    pub pool: MoRef,
    pub folder: MoRef,
    pub policy_id: Option<String>,
}

impl Site {
    /// Only reads.
    pub async fn find(
        client: &Client,
        scaffold: &mut Scaffold,
        datastores: &[&str],
        policy: Option<&str>,
    ) -> Result<Self> {
        let mut states = Vec::new();
        for name in datastores {
            let url = url_of(client, name).await?;
            let state = client.datastore_state(&url).await?;
            states.push((url, state));
        }
        let host = choose_host(scaffold, &states).await?;
        let mut mounted = Vec::new();
        for datastore in scaffold.references(&host, "datastore").await? {
            mounted.push((scaffold.text(&datastore, "summary.url").await?, datastore));
        }
        let mut places = datastores.iter().zip(states).map(|(name, (url, state))| {
            let found = mounted.iter().find(|(other, _)| *other == url);
            Ok::<_, Error>(Place {
                id: found
                    .ok_or_else(|| absent("such datastore on the host"))?
                    .1
                    .id
                    .clone(),
                name: (*name).to_owned(),
                url,
                kind: state.kind,
                datacenter: state.datacenter.id,
            })
        });
        let home = places.next().ok_or_else(|| absent("datastore"))??;
        let second = places.next().transpose()?;
        if second.as_ref().is_some_and(|second| second.url == home.url) {
            return Err(unfit(
                "the second datastore is the same as the first".into(),
            ));
        }
        let compute = scaffold.reference(&host, "parent").await?;
        Ok(Self {
            host_name: scaffold.text(&host, "name").await?,
            pool: scaffold.reference(&compute, "resourcePool").await?,
            folder: scaffold.reference(&home.datacenter(), "vmFolder").await?,
            policy_id: match policy {
                Some(name) => Some(policy_id(scaffold, name).await?),
                None => None,
            },
            home,
            second,
            host,
        })
    }

    pub fn places(&self) -> Vec<Place> {
        let places = std::iter::once(&self.home).chain(&self.second);
        places.cloned().collect()
    }
}

async fn url_of(client: &Client, name: &str) -> Result<String> {
    let all = client.datastore_names().await?.into_iter();
    let mut urls: Vec<_> = all.filter(|it| it.1 == name).map(|it| it.0).collect();
    urls.sort();
    urls.dedup();
    match (urls.pop(), urls.pop()) {
        (Some(url), None) => Ok(url),
        (None, _) => Err(unfit(format!(
            "vCenter shows no datastore {name:?}; check the name, and that the user may read it"
        ))),
        _ => Err(unfit(format!(
            "several datacenters have a datastore named {name:?}; choose one whose name is unique"
        ))),
    }
}

async fn choose_host(
    scaffold: &mut Scaffold,
    states: &[(String, DatastoreState)],
) -> Result<MoRef> {
    let writers = |state: &DatastoreState| -> Vec<_> {
        let mounts = state
            .mounts
            .iter()
            .filter(|it| it.accessible && it.writable);
        mounts.map(|it| it.host.clone()).collect()
    };
    let shared = states.iter().map(|(_, state)| writers(state));
    let shared = shared.reduce(|a, b| a.into_iter().filter(|it| b.contains(it)).collect());
    for host in shared.unwrap_or_default() {
        if scaffold.text(&host, "runtime.connectionState").await? == "connected"
            && scaffold.text(&host, "runtime.inMaintenanceMode").await? != "true"
        {
            return Ok(host);
        }
    }
    Err(unfit(
        "no host that is connected and out of maintenance can write to each datastore given".into(),
    ))
}

async fn policy_id(scaffold: &mut Scaffold, name: &str) -> Result<String> {
    let service = MoRef::new("PbmServiceInstance", "ServiceInstance");
    let content = (scaffold.call("PbmRetrieveServiceContent", &service, Xml::new())).await?;
    let manager = content
        .element()
        .require("returnval")?
        .reference("profileManager");
    let manager = manager.ok_or_else(|| absent("profileManager"))?;

    let storage = Xml::new().nest("resourceType", Xml::new().text("resourceType", "STORAGE"));
    let ids = scaffold.call("PbmQueryProfile", &manager, storage).await?;
    let ids = ids.element().children("returnval");
    let ids = Xml::new().each(ids.filter_map(|it| it.text_of("uniqueId")), |xml, id| {
        xml.nest("profileIds", Xml::new().text("uniqueId", id))
    });
    let policies = scaffold.call("PbmRetrieveContent", &manager, ids).await?;
    let mut policies = policies.element().children("returnval");
    let policy = policies.find(|policy| policy.text_of("name") == Some(name));
    let id = policy.and_then(|policy| at(policy, &["profileId", "uniqueId"]));
    (id.map(|id| id.text().to_owned()))
        .ok_or_else(|| unfit(format!("vCenter has no storage policy named {name:?}")))
}

fn unfit(problem: String) -> Error {
    NotSent::Unprepared(problem).into()
}
