//! What a recovery reads, with the user's own rights.

use std::collections::BTreeMap;

use kube::Client;
use serde::Deserialize;
use volwarden_shared::{
    ApiServer, Key, Kind, Meta, View,
    api::OrphanVolume,
    or_default, view,
    views::{self, PersistentVolume},
};

use crate::orphans::listing::{Error, list};

#[derive(Debug, Default)]
pub(super) struct World {
    pub orphans: Vec<OrphanVolume>,
    pub volumes: BTreeMap<Key, PersistentVolume>,
    pub claims: BTreeMap<Key, Claim>,
    pub namespaces: BTreeMap<Key, Namespace>,
}

impl World {
    /// Orphans first: one that goes meanwhile has a PV by then, and so is seen either way.
    pub async fn read(client: &Client) -> Result<Self, Error> {
        let server = ApiServer::new(client.clone());
        Ok(Self {
            orphans: list(client).await?,
            volumes: by_key(server.objects().list("").await?),
            claims: by_key(server.objects().list("").await?),
            namespaces: by_key(server.objects().list("").await?),
        })
    }
}

pub(super) fn by_key<V: View>(objects: Vec<V>) -> BTreeMap<Key, V> {
    (objects.into_iter().map(|it| (it.meta().key(), it))).collect()
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub(super) struct Claim {
    pub metadata: Meta,
    pub spec: ClaimSpec,
}

view!(Claim, views::Claim::KIND);

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ClaimSpec {
    pub access_modes: Vec<String>,
    #[serde(deserialize_with = "or_default")]
    pub storage_class_name: String,
    pub volume_mode: String,
    pub volume_name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub(super) struct Namespace {
    pub metadata: Meta,
}

view!(
    Namespace,
    Kind {
        group: "",
        versions: &["v1"],
        name: "Namespace",
        plural: "namespaces"
    }
);
