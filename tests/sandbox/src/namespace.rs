//! Reading and writing objects of any kind, as the cluster's administrator.

use k8s_openapi::NamespaceResourceScope;
use kube::{
    Api, Resource,
    api::{ApiResource, DeleteParams, DynamicObject, ListParams, Patch, PatchParams, PostParams},
    discovery::Scope,
};
use serde_json::{Value, json};

use crate::{Error, Invocation, Result, Sandbox, ensure, eventually};

/// A namespace of a sandbox. Objects are named by kind, such as `"CsiVolumeInfo"`, and read in the version that the
/// server prefers. Cluster-scoped kinds work through any namespace, and the one named "" lists them all.
#[derive(Clone)]
pub struct Namespace {
    sandbox: Sandbox,
    name: String,
}

impl Sandbox {
    /// Makes a namespace whose name starts with `hint`, ready for Pods.
    pub async fn namespace(&self, hint: &str) -> Result<Namespace> {
        let manifest = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"generateName": format!("{hint}-")}});
        let created = self.in_namespace("default").create(&manifest).await?;
        let namespace = self.in_namespace(created["metadata"]["name"].as_str().unwrap_or_default());
        eventually("the namespace has its service account", || {
            namespace.get("ServiceAccount", "default")
        })
        .await?;
        Ok(namespace)
    }

    pub fn in_namespace(&self, name: &str) -> Namespace {
        Namespace {
            sandbox: self.clone(),
            name: name.to_owned(),
        }
    }
}

impl Namespace {
    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn sandbox(&self) -> &Sandbox {
        &self.sandbox
    }

    pub fn kubectl(&self, line: &str) -> Invocation {
        self.sandbox.kubectl(line).arg("-n").arg(&self.name)
    }

    /// `kubectl volwarden`, in this namespace.
    pub fn plugin(&self, line: &str) -> Invocation {
        self.sandbox.plugin(line).arg("-n").arg(&self.name)
    }

    pub fn api<K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>>(&self) -> Api<K> {
        Api::namespaced(self.sandbox.client(), &self.name)
    }

    /// Applies each manifest, server-side. One that names its own namespace goes there.
    pub async fn apply(&self, manifests: &[Value]) -> Result {
        let params = PatchParams::apply("sandbox").force();
        for manifest in manifests {
            let name = manifest["metadata"]["name"].as_str().unwrap_or_default();
            self.api_for(manifest)
                .await?
                .patch(name, &params, &Patch::Apply(manifest))
                .await?;
        }
        Ok(())
    }

    pub async fn create(&self, manifest: &Value) -> Result<Value> {
        let object = serde_json::from_value(manifest.clone())?;
        plain(
            self.api_for(manifest)
                .await?
                .create(&PostParams::default(), &object)
                .await?,
        )
    }

    pub async fn get(&self, kind: &str, name: &str) -> Result<Value> {
        let found = self.find(kind, name).await?;
        found.ok_or_else(|| Error::Failed(format!("there is no {kind} {name}")))
    }

    pub async fn find(&self, kind: &str, name: &str) -> Result<Option<Value>> {
        self.objects(kind)
            .await?
            .get_opt(name)
            .await?
            .map(plain)
            .transpose()
    }

    pub async fn list(&self, kind: &str) -> Result<Vec<Value>> {
        let list = self
            .objects(kind)
            .await?
            .list(&ListParams::default())
            .await?;
        list.into_iter().map(plain).collect()
    }

    /// Applies a JSON merge patch.
    pub async fn patch(&self, kind: &str, name: &str, patch: &Value) -> Result<Value> {
        let objects = self.objects(kind).await?;
        plain(
            objects
                .patch(name, &PatchParams::default(), &Patch::Merge(patch))
                .await?,
        )
    }

    /// Applies a JSON merge patch, of the form `{"status": ...}`, through `/status`.
    pub async fn patch_status(&self, kind: &str, name: &str, patch: &Value) -> Result<Value> {
        let objects = self.objects(kind).await?;
        plain(
            objects
                .patch_status(name, &PatchParams::default(), &Patch::Merge(patch))
                .await?,
        )
    }

    /// Waits for a claim to be bound, and gives its CNS volume id.
    pub async fn volume_id(&self, claim: &str) -> Result<String> {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        eventually(&format!("claim {claim} is bound"), || async {
            let claim = self.get("PersistentVolumeClaim", claim).await?;
            crate::ensure_eq!(claim["status"]["phase"], "Bound");
            let name = text(&claim["spec"]["volumeName"]);
            let volume = self.get("PersistentVolume", &name).await?;
            Ok(text(&volume["spec"]["csi"]["volumeHandle"]))
        })
        .await
    }

    /// Asks for the deletion, without waiting for finalizers.
    pub async fn delete(&self, kind: &str, name: &str) -> Result {
        self.objects(kind)
            .await?
            .delete(name, &DeleteParams::background())
            .await?;
        Ok(())
    }

    /// Waits until the object no longer exists.
    pub async fn gone(&self, kind: &str, name: &str) -> Result {
        eventually(&format!("{kind} {name} is gone"), || async {
            let object = self.find(kind, name).await?.unwrap_or_default();
            let (finalizers, status) = (&object["metadata"]["finalizers"], &object["status"]);
            ensure!(
                object.is_null(),
                "it has finalizers {finalizers} and status {status}"
            );
            Ok(())
        })
        .await
    }

    async fn objects(&self, kind: &str) -> Result<Api<DynamicObject>> {
        let (resource, scope) = self
            .sandbox
            .kinds()
            .resolve(&self.sandbox.client(), kind)
            .await?;
        Ok(self.scoped(&resource, &scope, &self.name))
    }

    async fn api_for(&self, manifest: &Value) -> Result<Api<DynamicObject>> {
        let (Some(api_version), Some(kind)) =
            (manifest["apiVersion"].as_str(), manifest["kind"].as_str())
        else {
            return Err(Error::Failed(format!(
                "a manifest needs apiVersion and kind: {manifest}"
            )));
        };
        let (mut resource, scope) = self
            .sandbox
            .kinds()
            .resolve(&self.sandbox.client(), kind)
            .await?;
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        (resource.group, resource.version, resource.api_version) =
            (group.into(), version.into(), api_version.into());
        let namespace = manifest["metadata"]["namespace"]
            .as_str()
            .unwrap_or(&self.name);
        Ok(self.scoped(&resource, &scope, namespace))
    }

    fn scoped(&self, resource: &ApiResource, scope: &Scope, namespace: &str) -> Api<DynamicObject> {
        match scope {
            Scope::Namespaced if !namespace.is_empty() => {
                Api::namespaced_with(self.sandbox.client(), namespace, resource)
            }
            _ => Api::all_with(self.sandbox.client(), resource),
        }
    }
}

fn plain(object: DynamicObject) -> Result<Value> {
    Ok(serde_json::to_value(object)?)
}
