//! Kubernetes events, which are the only history that a volume has.

use jiff::Timestamp;
use k8s_openapi::api::core::v1;
use kube::{Api, Client, api::ListParams};
use serde::Serialize;

#[derive(Clone, Debug, Default, Serialize)]
pub(crate) struct Event {
    /// When it last happened.
    pub at: Timestamp,
    pub reason: String,
    pub message: String,
    /// The UID of the object that it is about.
    #[serde(skip)]
    pub about: String,
}

/// The events that match a field selector, oldest first. An empty namespace means all.
pub(crate) async fn list(
    client: &Client,
    namespace: &str,
    fields: &str,
) -> kube::Result<Vec<Event>> {
    let api: Api<v1::Event> = match namespace {
        "" => Api::all(client.clone()),
        namespace => Api::namespaced(client.clone(), namespace),
    };
    let listed = api.list(&ListParams::default().fields(fields)).await?;
    let mut events: Vec<_> = listed.into_iter().filter_map(condense).collect();
    events.sort_by_key(|event| event.at);
    Ok(events)
}

fn condense(event: v1::Event) -> Option<Event> {
    let repeated = event.series.and_then(|series| series.last_observed_time);
    let precise = repeated.or(event.event_time).map(|time| time.0);
    Some(Event {
        at: precise.or(event.last_timestamp.map(|time| time.0))?,
        reason: event.reason?,
        message: event.message.unwrap_or_default(),
        about: event.involved_object.uid.unwrap_or_default(),
    })
}
