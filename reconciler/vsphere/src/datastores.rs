//! Finds a datastore from the name in a path or the URL that CNS gives.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use crate::client::Client;
use crate::error::{Error, Result};
use crate::inventory::{Datastore, only, read_datastores};
use crate::properties::Follow;

/// Bounds how long a renamed or remounted datastore is looked for in the wrong place.
const MAX_AGE: Duration = Duration::from_mins(1);

impl Client {
    pub(crate) async fn datastore_named(&self, name: &str) -> Result<Datastore> {
        only(
            name,
            self.datastores(|datastore| datastore.name == name).await?,
        )
    }

    pub(crate) async fn datastore_at(&self, url: &str) -> Result<Datastore> {
        only(url, self.datastores_at(url).await?)
    }

    /// The URL of every datastore, read live.
    pub async fn datastore_urls(&self) -> Result<BTreeSet<String>> {
        let all = self.list_datastores().await?;
        Ok(all.into_iter().map(|datastore| datastore.url).collect())
    }

    pub(crate) async fn refresh_datastores(&self) -> Result<Arc<[Datastore]>> {
        let all: Arc<[_]> = self.list_datastores().await?.into();
        *self.inventory.cached.lock().await = Some((Instant::now(), all.clone()));
        Ok(all)
    }

    /// Every datacenter's view of one datastore.
    pub(crate) async fn mounts_of(&self, datastore: &Datastore) -> Result<Vec<Datastore>> {
        self.all_datastores(|other| other.url == datastore.url)
            .await
    }

    async fn datastores_at(&self, url: &str) -> Result<Vec<Datastore>> {
        self.datastores(|datastore| {
            datastore.url.trim_end_matches('/') == url.trim_end_matches('/')
        })
        .await
    }

    async fn datastores(&self, wanted: impl Fn(&Datastore) -> bool) -> Result<Vec<Datastore>> {
        Ok(self.inventory.narrow(self.all_datastores(wanted).await?))
    }

    async fn all_datastores(&self, wanted: impl Fn(&Datastore) -> bool) -> Result<Vec<Datastore>> {
        let matches = |all: &[Datastore]| {
            all.iter()
                .filter(|datastore| wanted(datastore))
                .cloned()
                .collect::<Vec<_>>()
        };
        let asked_at = Instant::now();
        let mut cached = self.inventory.cached.lock().await;
        if let Some((read_at, all)) = cached
            .as_ref()
            .filter(|(read_at, _)| read_at.elapsed() < MAX_AGE)
        {
            let found = matches(all);
            if !found.is_empty() || *read_at > asked_at {
                return Ok(found);
            }
        }
        let all = self.list_datastores().await?;
        let (_, all) = cached.insert((Instant::now(), all.into()));
        Ok(matches(all))
    }

    async fn list_datastores(&self) -> Result<Vec<Datastore>> {
        let root = self.session().await?.managers.root_folder.clone();
        let wanted: &[(_, &[_])] = &[
            ("Folder", &["name", "parent"]),
            ("Datacenter", &["name", "parent", "datastore"]),
            ("Datastore", &["summary.name", "summary.url", "browser"]),
        ];
        let follow = [
            Follow {
                kind: "Folder",
                property: "childEntity",
                recurse: true,
            },
            Follow {
                kind: "Datacenter",
                property: "datastore",
                recurse: false,
            },
        ];
        Ok(read_datastores(
            &self.connection.retrieve(&[root], wanted, &follow).await?,
        ))
    }

    /// An inaccessible datastore can answer "not found" for things that are on it, so that answer needs this check.
    pub(crate) async fn confirm_accessible(&self, datastore: &Datastore) -> Result<()> {
        const ACCESSIBLE: &str = "summary.accessible";
        let roots = std::slice::from_ref(&datastore.moref);
        let objects = self
            .connection
            .retrieve(roots, &[("Datastore", &[ACCESSIBLE])], &[])
            .await?;
        if objects
            .get(&datastore.moref)?
            .is_some_and(|datastore| datastore.is_true(ACCESSIBLE))
        {
            return Ok(());
        }
        Err(Error::unusable(format!(
            "datastore {:?} is inaccessible",
            datastore.name
        )))
    }
}
