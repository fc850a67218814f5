//! The webhook configurations, in whose `caBundle` fields the API server finds what to trust.

use base64::prelude::{BASE64_STANDARD, Engine};
use futures::{Stream, StreamExt};
use k8s_openapi::api::admissionregistration::v1::{
    MutatingWebhookConfiguration, ValidatingWebhookConfiguration,
};
use kube::api::{Api, ApiResource, DynamicObject, Patch, PatchParams};
use kube::runtime::{WatchStreamExt, watcher};
use serde_json::{Value, json};

/// Both configurations, which share a name.
pub(super) struct Configurations {
    name: String,
    apis: [Api<DynamicObject>; 2],
}

/// One configuration as it was read. Its resourceVersion guards the write that follows.
pub(super) struct Configuration<'a> {
    api: &'a Api<DynamicObject>,
    name: &'a str,
    object: DynamicObject,
}

impl Configurations {
    pub fn new(client: &kube::Client, name: &str) -> Self {
        let kinds = [
            ApiResource::erase::<ValidatingWebhookConfiguration>(&()),
            ApiResource::erase::<MutatingWebhookConfiguration>(&()),
        ];
        Self {
            name: name.to_owned(),
            apis: kinds.map(|kind| Api::all_with(client.clone(), &kind)),
        }
    }

    /// Yields whenever either may have changed, as when an upgrade adds a hook.
    pub fn changes(&self) -> impl Stream<Item = ()> + use<> {
        let only_ours = watcher::Config::default().fields(&format!("metadata.name={}", self.name));
        let watch = |api| {
            watcher(api, only_ours.clone())
                .default_backoff()
                .map(drop)
                .boxed()
        };
        futures::stream::select_all(self.apis.clone().map(watch))
    }

    /// Those that exist: one that does not has nobody to tell.
    pub async fn read(&self) -> kube::Result<Vec<Configuration<'_>>> {
        let mut seen = Vec::new();
        for api in &self.apis {
            let found = api.get_opt(&self.name).await?;
            seen.extend(found.map(|object| Configuration {
                api,
                name: &self.name,
                object,
            }));
        }
        Ok(seen)
    }
}

impl Configuration<'_> {
    /// Gives every hook `bundle`, unless each has it already.
    pub async fn publish(&self, bundle: &str) -> kube::Result<()> {
        let bundle = BASE64_STANDARD.encode(bundle);
        let hooks = self.object.data["webhooks"]
            .as_array()
            .map_or(&[][..], Vec::as_slice);
        if hooks
            .iter()
            .all(|hook| hook["clientConfig"]["caBundle"] == bundle)
        {
            return Ok(());
        }
        let trusting =
            |hook: &Value| json!({"name": hook["name"], "clientConfig": {"caBundle": bundle}});
        let patch = json!({
            "metadata": {"resourceVersion": self.object.metadata.resource_version},
            "webhooks": hooks.iter().map(trusting).collect::<Value>(),
        });
        self.api
            .patch(self.name, &PatchParams::default(), &Patch::Strategic(patch))
            .await?;
        Ok(())
    }
}
