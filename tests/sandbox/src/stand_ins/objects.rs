//! Live access to the objects of one kind, at whichever version the API server prefers.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures::{Stream, StreamExt, stream};
use kube::api::{
    Api, ApiResource, DeleteParams, DynamicObject, ListParams, Patch, PatchParams, PostParams,
};
use kube::runtime::watcher::{self, Event};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::json::Json;
use super::kinds::Kind;
use crate::fixtures::Manifest;
use crate::{Error, Result};

/// How soon a watch that broke, or whose CRD is missing, is tried again.
const REWATCH: Duration = Duration::from_secs(1);

/// The namespace is empty for a cluster-scoped object.
#[derive(Clone, Debug, Hash, PartialEq, Eq)]
pub struct Key {
    pub namespace: String,
    pub name: String,
}

impl Key {
    pub fn global(name: &str) -> Self {
        Self {
            namespace: String::new(),
            name: name.to_owned(),
        }
    }

    pub fn of(object: &Value) -> Self {
        Self::named_by(object.meta())
    }

    /// From anything with a `name` and a `namespace`, such as an object reference.
    pub fn named_by(reference: &Value) -> Self {
        Self {
            namespace: reference["namespace"].text().to_owned(),
            name: reference["name"].text().to_owned(),
        }
    }

    pub fn sibling(&self, name: &str) -> Self {
        Self {
            namespace: self.namespace.clone(),
            name: name.to_owned(),
        }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

pub enum Change {
    /// The watch starts afresh, and may have missed deletions.
    Restarted,
    Touched(Value),
}

#[derive(Clone)]
pub struct Objects {
    pub kind: Kind,
    client: kube::Client,
    served: Arc<Mutex<Option<ApiResource>>>,
}

impl Objects {
    pub fn new(client: &kube::Client, kind: Kind) -> Self {
        Self {
            kind,
            client: client.clone(),
            served: Arc::default(),
        }
    }

    pub async fn resource(&self) -> Result<ApiResource> {
        if let Some(resource) = self.served.lock().clone() {
            return Ok(resource);
        }
        let group = kube::discovery::group(&self.client, self.kind.group).await?;
        let (resource, _) = group
            .recommended_kind(self.kind.name)
            .ok_or_else(|| Error::failed(format!("{} is not served", self.kind.name)))?;
        *self.served.lock() = Some(resource.clone());
        Ok(resource)
    }

    /// Across all namespaces if `namespace` is empty.
    async fn api(&self, namespace: &str) -> Result<Api<DynamicObject>> {
        let (client, resource) = (self.client.clone(), self.resource().await?);
        Ok(match namespace {
            "" => Api::all_with(client, &resource),
            _ => Api::namespaced_with(client, namespace, &resource),
        })
    }

    /// Every change, for ever. A CRD may come late, or be replaced by another release's.
    pub fn changes(&self) -> impl Stream<Item = Change> + use<> {
        let objects = self.clone();
        stream::iter(0_u64..)
            .then(move |attempt| objects.clone().watch(attempt))
            .flatten()
    }

    async fn watch(self, attempt: u64) -> impl Stream<Item = Change> {
        if attempt > 0 {
            *self.served.lock() = None;
            tokio::time::sleep(REWATCH).await;
        }
        stream::iter(self.api("").await)
            .flat_map(|api| watcher::watcher(api, watcher::Config::default()))
            .take_while(|event| std::future::ready(event.is_ok()))
            .filter_map(|event| async {
                match event.ok()? {
                    Event::Apply(object) | Event::InitApply(object) | Event::Delete(object) => {
                        Some(Change::Touched(json!(object)))
                    }
                    Event::InitDone => Some(Change::Restarted),
                    Event::Init => None,
                }
            })
    }

    pub async fn get(&self, key: &Key) -> Result<Option<Value>> {
        if key.name.is_empty() {
            return Ok(None);
        }
        let object = self.api(&key.namespace).await?.get_opt(&key.name).await?;
        Ok(object.map(|object| json!(object)))
    }

    /// Across all namespaces if `namespace` is empty.
    pub async fn list(&self, namespace: &str) -> Result<Vec<Value>> {
        let list = self
            .api(namespace)
            .await?
            .list(&ListParams::default())
            .await?;
        Ok(list.iter().map(|object| json!(object)).collect())
    }

    /// Adds `apiVersion` and `kind`, and creates the object or returns the one that has its name.
    pub async fn create(&self, object: Value) -> Result<Value> {
        let (key, resource) = (Key::of(&object), self.resource().await?);
        let object =
            object.with(json!({"apiVersion": resource.api_version, "kind": resource.kind}));
        let api = self.api(&key.namespace).await?;
        match api
            .create(&PostParams::default(), &serde_json::from_value(object)?)
            .await
        {
            Err(kube::Error::Api(status)) if status.is_already_exists() => {
                Ok(json!(api.get(&key.name).await?))
            }
            created => Ok(json!(created?)),
        }
    }

    /// A PUT, which fails if the object has changed since it was read.
    pub async fn replace(&self, object: Value) -> Result<Value> {
        let key = Key::of(&object);
        let (api, object) = (
            self.api(&key.namespace).await?,
            serde_json::from_value(object)?,
        );
        Ok(json!(
            api.replace(&key.name, &PostParams::default(), &object)
                .await?
        ))
    }

    /// A PUT of the status, unless it is the same already.
    pub async fn replace_status(&self, object: &Value, status: Value) -> Result<Value> {
        let mut changed = object.clone();
        changed["status"] = status;
        if changed == *object {
            return Ok(changed);
        }
        let key = Key::of(object);
        let (api, changed) = (
            self.api(&key.namespace).await?,
            serde_json::from_value(changed)?,
        );
        Ok(json!(
            api.replace_status(&key.name, &PostParams::default(), &changed)
                .await?
        ))
    }

    /// A merge patch, unless it would change nothing. It fails if the object has changed since it
    /// was read.
    pub async fn merge(&self, object: &Value, patch: Value) -> Result<Value> {
        if object.clone().with(patch.clone()) == *object {
            return Ok(object.clone());
        }
        let version = &object.meta()["resourceVersion"];
        let patch = Patch::Merge(patch.with(json!({"metadata": {"resourceVersion": version}})));
        let key = Key::of(object);
        let api = self.api(&key.namespace).await?;
        Ok(json!(
            api.patch(&key.name, &PatchParams::default(), &patch)
                .await?
        ))
    }

    /// A JSON Patch that sets each path, whatever has happened to the object since it was read.
    /// Paths under `/status` go to that subresource.
    pub async fn overwrite(&self, object: &Value, fields: &[(&str, Value)]) -> Result<Value> {
        let same_object = json!({"op": "test", "path": "/metadata/uid", "value": object.uid()});
        let writes = fields
            .iter()
            .map(|(path, value)| json!({"op": "add", "path": path, "value": value}));
        let operations = [same_object].into_iter().chain(writes).collect();
        let patch = Patch::<Value>::Json(serde_json::from_value(operations)?);
        let (key, params) = (Key::of(object), PatchParams::default());
        let api = self.api(&key.namespace).await?;
        Ok(json!(
            if fields.iter().all(|(path, _)| path.starts_with("/status")) {
                api.patch_status(&key.name, &params, &patch).await?
            } else {
                api.patch(&key.name, &params, &patch).await?
            }
        ))
    }

    /// Overwrites the status, unless it is the same already.
    pub async fn set_status(&self, object: &Value, status: Value) -> Result<Value> {
        if object["status"] == status {
            return Ok(object.clone());
        }
        self.overwrite(object, &[("/status", status)]).await
    }

    pub async fn add_finalizer(&self, object: &Value, finalizer: &str) -> Result<Value> {
        if object.has_finalizer(finalizer) {
            return Ok(object.clone());
        }
        let mut finalizers = object.meta()["finalizers"].items().to_vec();
        finalizers.push(json!(finalizer));
        self.merge(object, json!({"metadata": {"finalizers": finalizers}}))
            .await
    }

    pub async fn remove_finalizers(&self, object: &Value, finalizers: &[&str]) -> Result {
        if finalizers
            .iter()
            .any(|finalizer| object.has_finalizer(finalizer))
        {
            let mut kept = object.meta()["finalizers"].items().to_vec();
            kept.retain(|held| !finalizers.contains(&held.text()));
            self.merge(object, json!({"metadata": {"finalizers": kept}}))
                .await?;
        }
        Ok(())
    }

    pub async fn delete(&self, object: &Value) -> Result {
        let key = Key::of(object);
        self.api(&key.namespace)
            .await?
            .delete_opt(&key.name, &DeleteParams::default())
            .await?;
        Ok(())
    }
}
