//! Remembers what discovery said, and asks again for a kind that it has not seen.

use std::collections::HashMap;

use kube::{Client, Discovery, api::ApiResource, discovery::Scope};
use parking_lot::Mutex;

use crate::{Error, Result};

#[derive(Default)]
pub(crate) struct Kinds(Mutex<HashMap<String, (ApiResource, Scope)>>);

impl Kinds {
    pub async fn resolve(&self, client: &Client, kind: &str) -> Result<(ApiResource, Scope)> {
        if !self.0.lock().contains_key(kind) {
            let discovery = Discovery::new(client.clone()).run_aggregated().await?;
            // Backwards, so that the core group comes last and "Event" means its kind.
            let groups = discovery.groups_alphabetical().into_iter().rev();
            let served = groups.flat_map(kube::discovery::ApiGroup::resources_by_stability);
            *self.0.lock() = served
                .map(|(resource, about)| (resource.kind.clone(), (resource, about.scope)))
                .collect();
        }
        let known = self.0.lock().get(kind).cloned();
        known.ok_or_else(|| Error::Failed(format!("the API server serves no kind {kind}")))
    }
}
