//! Live reads and patches of one kind, at whichever version the cluster serves.

use std::{collections::HashMap, marker::PhantomData, sync::Arc, time::Duration};

use futures::future::BoxFuture;
use kube::{
    Client, Resource,
    api::{
        ApiResource, DeleteParams, DynamicObject, GetParams, ListParams, ObjectList, Patch,
        PatchParams, PostParams, Preconditions,
    },
    core::{Request, request},
};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::{
    meta::{Key, Meta, MetaPatch},
    view::{Kind, View},
    write::{Verb, Write},
};

/// The field manager of all our writes.
pub const FIELD_MANAGER: &str = "volwarden";

/// kube has no deadline of its own, and a request that hangs would stall its worker for good.
const DEADLINE: Duration = Duration::from_secs(30);
const PAGE: u32 = 500;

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

/// The API server, with the version that it was last seen to serve of each kind. Cheap to clone.
#[derive(Clone)]
pub struct ApiServer {
    client: Client,
    versions: Arc<Mutex<HashMap<&'static str, &'static str>>>,
    dry_run: bool,
}

/// The objects of one kind, live. Cheap to clone.
#[derive(Clone)]
pub struct Objects<V> {
    server: ApiServer,
    view: PhantomData<fn() -> V>,
}

impl<V: View> Objects<V> {
    pub fn new(client: Client) -> Self {
        ApiServer::new(client).objects()
    }

    /// The version in use, or `None` while the kind is not served.
    pub async fn version(&self) -> Result<Option<&'static str>, ObjectError> {
        self.server.version(V::KIND).await
    }

    /// `None` only when the API server says that there is no such object, or no such kind.
    pub async fn get(&self, key: &Key) -> Result<Option<V>, ObjectError> {
        let request = |at: Request, _: &str| at.get(&key.name, &GetParams::default());
        match self.server.send(V::KIND, &key.namespace, request).await {
            Ok(object) => Ok(Some(object)),
            Err(ObjectError::NotServed { .. }) => Ok(None),
            Err(error) if is_missing_object(&error) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Every object in a namespace, or in the cluster if it is empty.
    pub async fn list(&self, namespace: &str) -> Result<Vec<V>, ObjectError> {
        self.list_where(namespace, |_| true).await
    }

    /// Holds one page at a time. The pages together show one moment.
    pub async fn list_where(
        &self,
        namespace: &str,
        keep: impl Fn(&V) -> bool,
    ) -> Result<Vec<V>, ObjectError> {
        let (mut kept, mut params) = (Vec::new(), ListParams::default().limit(PAGE));
        loop {
            let request = |at: Request, _: &str| at.list(&params);
            let page: ObjectList<V> = match self.server.send(V::KIND, namespace, request).await {
                Err(ObjectError::NotServed { .. }) => return Ok(Vec::new()),
                page => page?,
            };
            kept.extend(page.items.into_iter().filter(&keep));
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(kept);
            }
        }
    }

    /// See [`Write::create`].
    pub async fn create(&self, namespace: &str, object: Value) -> Result<V, ObjectError> {
        let write = Write::create::<V>(namespace, object);
        self.server.write(&write).await
    }

    /// See [`Write::patch`].
    pub async fn patch(&self, key: &Key, patch: &Value) -> Result<V, ObjectError> {
        let write = Write::patch::<V>(key, patch.clone());
        self.server.write(&write).await
    }

    /// See [`Write::mark`].
    pub async fn mark(&self, patch: &MetaPatch) -> Result<V, ObjectError> {
        self.server.write(&Write::mark::<V>(patch)).await
    }

    /// See [`Write::replace_status`].
    pub async fn replace_status(
        &self,
        meta: &Meta,
        status: &(impl Serialize + Sync),
    ) -> Result<V, ObjectError> {
        let write = Write::replace_status::<V>(meta, status);
        self.server.write(&write).await
    }

    /// See [`Write::delete`].
    pub async fn delete(&self, meta: &Meta) -> Result<(), ObjectError> {
        let write = Write::delete::<V>(meta);
        self.server.perform(&write).await.map(drop)
    }

    pub(crate) fn client(&self) -> Client {
        self.server.client.clone()
    }

    pub(crate) fn resource(version: &str) -> ApiResource {
        resource(V::KIND, version)
    }

    pub(crate) async fn discover(&self) -> Result<Option<&'static str>, ObjectError> {
        self.server.discover(V::KIND).await
    }
}

impl ApiServer {
    pub fn new(client: Client) -> Self {
        Self {
            client,
            versions: Arc::default(),
            dry_run: false,
        }
    }

    /// Its writes pass authorization, validation and admission, and change nothing.
    pub fn dry_run(mut self) -> Self {
        self.dry_run = true;
        self
    }

    pub fn objects<V>(&self) -> Objects<V> {
        Objects {
            server: self.clone(),
            view: PhantomData,
        }
    }

    /// Makes a write, and gives the object's new metadata, which is empty after a deletion.
    pub async fn perform(&self, write: &Write) -> Result<Meta, ObjectError> {
        #[derive(Deserialize)]
        struct Written {
            #[serde(default)]
            metadata: Meta,
        }
        match self.write::<Written>(write).await {
            Err(error)
                if matches!(write.verb, Verb::Delete { .. }) && is_missing_object(&error) =>
            {
                Ok(Meta::default())
            }
            written => written.map(|written| written.metadata),
        }
    }

    async fn write<T: DeserializeOwned>(&self, write: &Write) -> Result<T, ObjectError> {
        let (kind, name) = (write.kind, &write.key.name);
        let patch_params = PatchParams {
            field_manager: Some(FIELD_MANAGER.to_owned()),
            dry_run: self.dry_run,
            ..PatchParams::default()
        };
        let merge = |patch: &Value| {
            let mut patch = patch.clone();
            if let Some(version) = &write.version {
                patch["metadata"]["resourceVersion"] = json!(version);
            }
            Patch::Merge(patch)
        };
        let request = |at: Request, version: &str| match &write.verb {
            Verb::Create(object) => {
                let mut object = object.clone();
                object["apiVersion"] = json!(kind.api_version(version));
                object["kind"] = json!(kind.name);
                let params = PostParams {
                    field_manager: Some(FIELD_MANAGER.to_owned()),
                    dry_run: self.dry_run,
                };
                at.create(&params, object.to_string().into_bytes())
            }
            Verb::Patch(patch) => at.patch(name, &patch_params, &merge(patch)),
            Verb::PatchStatus(patch) => {
                at.patch_subresource("status", name, &patch_params, &merge(patch))
            }
            Verb::ReplaceStatus(status) => {
                // Setting the version, unlike testing it, makes a mismatch an ordinary conflict.
                let operations = serde_json::from_value(json!([
                    {"op": "replace", "path": "/metadata/resourceVersion", "value": write.version},
                    {"op": "add", "path": "/status", "value": status},
                ]));
                let patch = Patch::<()>::Json(operations.map_err(request::Error::SerializeBody)?);
                at.patch_subresource("status", name, &patch_params, &patch)
            }
            Verb::Delete { uid } => {
                let mut params = DeleteParams::default().preconditions(Preconditions {
                    uid: Some(uid.clone()),
                    resource_version: write.version.clone(),
                });
                params.dry_run = self.dry_run;
                at.delete(name, &params)
            }
        };
        self.send(kind, &write.key.namespace, request).await
    }

    async fn version(&self, kind: Kind) -> Result<Option<&'static str>, ObjectError> {
        let known = self.versions.lock().get(kind.name).copied();
        match known {
            Some(version) => Ok(Some(version)),
            None => self.discover(kind).await,
        }
    }

    /// Asks for the best version that is served, and remembers the answer.
    async fn discover(&self, kind: Kind) -> Result<Option<&'static str>, ObjectError> {
        for version in kind.versions {
            if self.serves(kind, version).await? {
                self.versions.lock().insert(kind.name, version);
                return Ok(Some(version));
            }
        }
        self.versions.lock().remove(kind.name);
        Ok(None)
    }

    async fn serves(&self, kind: Kind, version: &str) -> Result<bool, ObjectError> {
        if kind.group.is_empty() {
            return Ok(true);
        }
        let api_version = kind.api_version(version);
        match in_time(kind, self.client.list_api_group_resources(&api_version)).await {
            Ok(list) => Ok(list.resources.iter().any(|it| it.name == kind.plural)),
            Err(error) if is_not_found(&error) => Ok(false),
            Err(error) => Err(error),
        }
    }

    async fn send<T: DeserializeOwned>(
        &self,
        kind: Kind,
        namespace: &str,
        build: impl Fn(Request, &str) -> Built + Sync,
    ) -> Result<T, ObjectError> {
        let text = self.exchange(kind, namespace, &build).await?;
        serde_json::from_str(&text).map_err(|error| failed(kind, kube::Error::SerdeError(error)))
    }

    /// Boxed, so that it is compiled once and not into each request for each view.
    fn exchange<'a>(
        &'a self,
        kind: Kind,
        namespace: &'a str,
        build: &'a (dyn Fn(Request, &str) -> Built + Sync),
    ) -> BoxFuture<'a, Result<String, ObjectError>> {
        Box::pin(async move {
            let version = self.version(kind).await?;
            let version = version.ok_or(ObjectError::NotServed { kind: kind.name })?;
            let namespace = Some(namespace).filter(|name| !name.is_empty());
            let path = DynamicObject::url_path(&resource(kind, version), namespace);
            let request = build(Request::new(path), version)
                .map_err(|error| failed(kind, kube::Error::BuildRequest(error)))?;
            let answer = in_time(kind, self.client.request_text(request)).await;
            if (answer.as_ref()).is_err_and(|it| is_not_found(it) && !is_missing_object(it)) {
                self.versions.lock().remove(kind.name);
            }
            answer
        })
    }
}

type Built = Result<http::Request<Vec<u8>>, request::Error>;

fn resource(kind: Kind, version: &str) -> ApiResource {
    ApiResource {
        group: kind.group.to_owned(),
        version: version.to_owned(),
        api_version: kind.api_version(version),
        kind: kind.name.to_owned(),
        plural: kind.plural.to_owned(),
    }
}

async fn in_time<T>(
    kind: Kind,
    request: impl Future<Output = kube::Result<T>>,
) -> Result<T, ObjectError> {
    let answer = tokio::time::timeout(DEADLINE, request).await;
    answer
        .map_err(|_| ObjectError::TimedOut { kind: kind.name })?
        .map_err(|error| failed(kind, error))
}

fn failed(kind: Kind, source: kube::Error) -> ObjectError {
    ObjectError::Request {
        kind: kind.name,
        source: Box::new(source),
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
