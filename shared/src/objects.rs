//! Live reads and patches of one kind, at whichever version the cluster serves.

use std::{marker::PhantomData, sync::Arc, time::Duration};

use kube::{
    Client, Resource,
    api::{
        ApiResource, DeleteParams, DynamicObject, GetParams, ListParams, ObjectList, Patch,
        PatchParams, PostParams, Preconditions,
    },
    core::{Request, request},
};
use parking_lot::Mutex;
use serde::{
    Serialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::{Value, json};

use crate::{Key, Meta, MetaPatch, View};

/// The field manager of all our writes.
pub const FIELD_MANAGER: &str = "volwarden";

/// kube has no deadline of its own, and a request that hangs would stall its worker for good.
const DEADLINE: Duration = Duration::from_secs(30);

#[derive(Debug, thiserror::Error)]
pub enum ObjectError {
    #[error("the cluster does not serve {kind}: install its CRD")]
    NotServed { kind: &'static str },
    #[error("the API server did not answer a request for {kind} within {DEADLINE:?}")]
    TimedOut { kind: &'static str },
    #[error("a request for {kind} failed: {}", in_words(source))]
    Request {
        kind: &'static str,
        source: Box<kube::Error>,
    },
}

/// kube follows the API server's message with a dump of the whole status.
fn in_words(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) => status.message.clone(),
        other => other.to_string(),
    }
}

impl ObjectError {
    /// What the API server answered, if it did.
    pub fn status(&self) -> Option<&kube::core::Status> {
        match self {
            Self::Request { source, .. } => match source.as_ref() {
                kube::Error::Api(status) => Some(status),
                _ => None,
            },
            _ => None,
        }
    }

    /// Whether the object changed, came or went since it was read, so that reading again is the remedy.
    pub fn is_stale(&self) -> bool {
        self.status()
            .is_some_and(|status| matches!(status.code, 404 | 409))
    }
}

/// The objects of one kind, live. Cheap to clone.
#[derive(Clone)]
pub struct Objects<V> {
    client: Client,
    version: Arc<Mutex<Option<&'static str>>>,
    view: PhantomData<fn() -> V>,
}

impl<V: View> Objects<V> {
    pub fn new(client: Client) -> Self {
        Self {
            client,
            version: Arc::default(),
            view: PhantomData,
        }
    }

    /// The version in use, or `None` while the kind is not served.
    pub async fn version(&self) -> Result<Option<&'static str>, ObjectError> {
        let known = *self.version.lock();
        match known {
            Some(version) => Ok(Some(version)),
            None => self.discover().await,
        }
    }

    /// `None` only when the API server says that there is no such object, or no such kind.
    pub async fn get(&self, key: &Key) -> Result<Option<V>, ObjectError> {
        match self
            .send(&key.namespace, |at| {
                at.get(&key.name, &GetParams::default())
            })
            .await
        {
            Ok(object) => Ok(Some(object)),
            Err(ObjectError::NotServed { .. }) => Ok(None),
            Err(error) if is_missing_object(&error) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Every object in a namespace, or in the cluster if it is empty.
    pub async fn list(&self, namespace: &str) -> Result<Vec<V>, ObjectError> {
        match self
            .send::<ObjectList<V>>(namespace, |at| at.list(&ListParams::default()))
            .await
        {
            Err(ObjectError::NotServed { .. }) => Ok(Vec::new()),
            listed => listed.map(|list| list.items),
        }
    }

    /// Creates an object from everything but its `apiVersion` and `kind`. A create drops `status`.
    pub async fn create(&self, namespace: &str, mut object: Value) -> Result<V, ObjectError> {
        object["apiVersion"] = json!(V::KIND.api_version(self.served_version().await?));
        object["kind"] = json!(V::KIND.name);
        let params = PostParams {
            field_manager: Some(FIELD_MANAGER.to_owned()),
            ..PostParams::default()
        };
        self.send(namespace, |at| {
            at.create(&params, object.to_string().into_bytes())
        })
        .await
    }

    /// Sends a JSON merge patch. Put `metadata.resourceVersion` in it to compare and swap.
    pub async fn patch(&self, key: &Key, patch: &Value) -> Result<V, ObjectError> {
        self.send(&key.namespace, |at| {
            at.patch(&key.name, &patch_params(), &Patch::Merge(patch))
        })
        .await
    }

    /// Like [`patch`](Self::patch), on the status subresource.
    pub async fn patch_status(&self, key: &Key, patch: &Value) -> Result<V, ObjectError> {
        self.send_status(key, &Patch::Merge(patch)).await
    }

    /// Changes markers, if the object is still as it was read.
    pub async fn mark(&self, patch: &MetaPatch) -> Result<V, ObjectError> {
        self.patch(&patch.result().key(), &patch.merge_patch())
            .await
    }

    /// Replaces a status that is wholly ours, if the object is still as it was read.
    pub async fn replace_status(
        &self,
        meta: &Meta,
        status: &(impl Serialize + Sync),
    ) -> Result<V, ObjectError> {
        // Setting the version, unlike testing it, makes a mismatch an ordinary conflict.
        let operations = json!([
            {"op": "replace", "path": "/metadata/resourceVersion", "value": meta.resource_version},
            {"op": "add", "path": "/status", "value": status},
        ]);
        let operations = serde_json::from_value(operations)
            .map_err(|error| Self::failed(kube::Error::SerdeError(error)))?;
        self.send_status(&meta.key(), &Patch::Json(operations))
            .await
    }

    /// Deletes the object, if it is still as it was read. One that is gone counts as deleted.
    pub async fn delete(&self, meta: &Meta) -> Result<(), ObjectError> {
        let params = DeleteParams::default().preconditions(Preconditions {
            uid: Some(meta.uid.clone()),
            resource_version: Some(meta.resource_version.clone()),
        });
        match self
            .send::<IgnoredAny>(&meta.namespace, |at| at.delete(&meta.name, &params))
            .await
        {
            Err(error) if !is_missing_object(&error) => Err(error),
            _ => Ok(()),
        }
    }

    pub(crate) fn client(&self) -> Client {
        self.client.clone()
    }

    pub(crate) fn resource(version: &str) -> ApiResource {
        ApiResource {
            group: V::KIND.group.to_owned(),
            version: version.to_owned(),
            api_version: V::KIND.api_version(version),
            kind: V::KIND.name.to_owned(),
            plural: V::KIND.plural.to_owned(),
        }
    }

    /// Asks the API server for the best version that it serves, and remembers the answer.
    pub(crate) async fn discover(&self) -> Result<Option<&'static str>, ObjectError> {
        let mut best = None;
        for version in V::KIND.versions {
            if self.serves(version).await? {
                best = Some(*version);
                break;
            }
        }
        *self.version.lock() = best;
        Ok(best)
    }

    async fn serves(&self, version: &str) -> Result<bool, ObjectError> {
        if V::KIND.group.is_empty() {
            return Ok(true);
        }
        let api_version = V::KIND.api_version(version);
        match Self::in_time(self.client.list_api_group_resources(&api_version)).await {
            Ok(list) => Ok(list
                .resources
                .iter()
                .any(|resource| resource.name == V::KIND.plural)),
            Err(error) if is_not_found(&error) => Ok(false),
            Err(error) => Err(error),
        }
    }

    async fn served_version(&self) -> Result<&'static str, ObjectError> {
        self.version()
            .await?
            .ok_or(ObjectError::NotServed { kind: V::KIND.name })
    }

    async fn send_status(&self, key: &Key, patch: &Patch<&Value>) -> Result<V, ObjectError> {
        self.send(&key.namespace, |at| {
            at.patch_subresource("status", &key.name, &patch_params(), patch)
        })
        .await
    }

    async fn send<T: DeserializeOwned>(
        &self,
        namespace: &str,
        build: impl FnOnce(Request) -> Result<http::Request<Vec<u8>>, request::Error>,
    ) -> Result<T, ObjectError> {
        let resource = Self::resource(self.served_version().await?);
        let path =
            DynamicObject::url_path(&resource, Some(namespace).filter(|name| !name.is_empty()));
        let request = build(Request::new(path))
            .map_err(|error| Self::failed(kube::Error::BuildRequest(error)))?;
        let answer = Self::in_time(self.client.request(request)).await;
        if answer
            .as_ref()
            .is_err_and(|error| is_not_found(error) && !is_missing_object(error))
        {
            *self.version.lock() = None;
        }
        answer
    }

    async fn in_time<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T, ObjectError> {
        let answer = tokio::time::timeout(DEADLINE, request).await;
        answer
            .map_err(|_| ObjectError::TimedOut { kind: V::KIND.name })?
            .map_err(Self::failed)
    }

    fn failed(source: kube::Error) -> ObjectError {
        ObjectError::Request {
            kind: V::KIND.name,
            source: Box::new(source),
        }
    }
}

fn patch_params() -> PatchParams {
    PatchParams {
        field_manager: Some(FIELD_MANAGER.to_owned()),
        ..PatchParams::default()
    }
}

fn is_not_found(error: &ObjectError) -> bool {
    error.status().is_some_and(|status| status.code == 404)
}

/// A version that is no longer served is a 404 too, but one that names no object.
fn is_missing_object(error: &ObjectError) -> bool {
    let details = error.status().and_then(|status| status.details.as_ref());
    is_not_found(error) && details.is_some_and(|details| !details.name.is_empty())
}
