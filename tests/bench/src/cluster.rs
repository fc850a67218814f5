//! What a benchmark reads from the cluster.

use futures::{Stream, StreamExt};
use kube::{
    Api,
    api::{ApiResource, DynamicObject, GroupVersionKind},
    runtime::{WatchStreamExt, watcher},
};
use serde_json::json;
use volwarden_sandbox::{Error, Namespace, RELEASE, RELEASE_NAMESPACE, Result, Sandbox};
use volwarden_shared::View;

/// The `concurrency` in one section of the release's values.
pub async fn concurrency(sandbox: &Sandbox, section: &str) -> Result<f64> {
    let values = format!("get values {RELEASE} -n {RELEASE_NAMESPACE} --all -o json");
    let value = sandbox.helm(&values).json().await?[section]["concurrency"].as_f64();
    value.ok_or_else(|| Error::Failed(format!("the chart has no {section}.concurrency")))
}

/// Each object as it is written from now on. Polling would be too coarse to time anything.
pub async fn changes<V: View>(ns: &Namespace) -> impl Stream<Item = Result<V>> + Unpin + use<V> {
    let kind = GroupVersionKind::gvk(V::KIND.group, V::KIND.versions[0], V::KIND.name);
    let (client, resource) = (ns.sandbox().client(), ApiResource::from_gvk(&kind));
    let api: Api<DynamicObject> = match ns.name() {
        "" => Api::all_with(client, &resource),
        name => Api::namespaced_with(client, name, &resource),
    };
    let mut events = Box::pin(watcher(api, watcher::Config::default()).default_backoff());
    while !matches!(events.next().await, Some(Ok(watcher::Event::InitDone))) {}
    let objects = events.applied_objects();
    let objects = objects.filter_map(|it| std::future::ready(it.ok()));
    objects.map(|it| Ok(serde_json::from_value(json!(it))?))
}
