//! One file of captured objects.

use std::{fs, path::Path};

use kube::{
    Api,
    api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams},
};
use serde_json::{Value, json};
use volwarden_sandbox::{
    AtPath, Error, Namespace, Result, ensure, eventually, fixtures::Manifest,
    stand_ins::vm_operator::RECONCILER,
};

use crate::ownership::guest::text;

/// The kinds that the reconciler creates. An object of any other is waited for, and then marked.
const OURS: [&str; 4] = ["ConfigMap", "CsiVolumeInfo", "FullSync", "OrphanVolume"];

pub struct Stored {
    ns: Namespace,
    pub objects: Vec<Value>,
}

impl Stored {
    /// `values` fill the placeholders, besides `namespace`, `time` and `vcenter`.
    pub async fn read(ns: &Namespace, name: &str, values: &[(&str, &str)]) -> Result<Self> {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("e2e/takeover/62c0d10");
        let path = folder.join(format!("{name}.yaml"));
        let namespace = ns.get("Namespace", ns.name()).await?;
        let time = text(&namespace["metadata"]["creationTimestamp"]);
        let common = [
            ("namespace", ns.name()),
            ("time", &time),
            ("vcenter", &ns.sandbox().endpoints()[0].host),
        ];
        let captured: Vec<Value> =
            serde_saphyr::from_multiple(&fs::read_to_string(&path).at(path)?)
                .map_err(Error::failed)?;
        // In JSON, where a path's brackets mean nothing.
        let mut filled = json!(captured).to_string();
        for (placeholder, value) in common.iter().chain(values) {
            filled = filled.replace(&format!("${{{placeholder}}}"), value);
        }
        ensure!(!filled.contains("${"), "{name} lacks a value: {filled}");
        Ok(Self {
            ns: ns.clone(),
            objects: serde_json::from_str(&filled)?,
        })
    }

    pub async fn store(&self) -> Result {
        for object in &self.objects {
            let (kind, name) = (text(&object["kind"]), text(&object["metadata"]["name"]));
            let what = format!("{kind} {name} is stored in {}", self.ns.name());
            eventually(&what, || self.store_one(&kind, &name, object)).await?;
        }
        Ok(())
    }

    async fn store_one(&self, kind: &str, name: &str, object: &Value) -> Result {
        let mut marked = object.clone().with(json!({"status": null}));
        if OURS.contains(&kind) && self.ns.find(kind, name).await?.is_none() {
            self.ns.create(&marked).await?;
        }
        let present = self.ns.get(kind, name).await?["metadata"].take();
        let mut finalizers = Vec::new();
        for list in [&present, &object["metadata"]].map(|meta| meta["finalizers"].as_array()) {
            for finalizer in list.into_iter().flatten() {
                if !finalizers.contains(finalizer) {
                    finalizers.push(finalizer.clone());
                }
            }
        }
        marked["metadata"]["finalizers"] = json!(finalizers);
        marked["metadata"]["resourceVersion"] = present["resourceVersion"].clone();

        // As the reconciler, for admission and for the check that no other controller writes attachments.
        let api = self.api_as_reconciler(object, present["namespace"].as_str())?;
        let params = PatchParams {
            field_manager: Some("volwarden".to_owned()),
            ..PatchParams::default()
        };
        api.patch(name, &params, &Patch::Merge(marked)).await?;
        if let Some(status) = object.get("status") {
            let replace = json!([{"op": "add", "path": "/status", "value": status}]);
            let replace = Patch::<()>::Json(serde_json::from_value(replace)?);
            api.patch_status(name, &params, &replace).await?;
        }
        Ok(())
    }

    fn api_as_reconciler(
        &self,
        object: &Value,
        namespace: Option<&str>,
    ) -> Result<Api<DynamicObject>> {
        let api_version = text(&object["apiVersion"]);
        let (group, version) = api_version.split_once('/').unwrap_or(("", &api_version));
        let kind = GroupVersionKind::gvk(group, version, &text(&object["kind"]));
        let resource = ApiResource::from_gvk(&kind);
        let client = self.ns.sandbox().client_as(RECONCILER, &[])?;
        Ok(match namespace {
            Some(namespace) => Api::namespaced_with(client, namespace, &resource),
            None => Api::all_with(client, &resource),
        })
    }
}
