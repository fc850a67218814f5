//! Kubernetes events. They are a courtesy: failing to write one never fails the work.

use k8s_openapi::api::core::v1::ObjectReference;
use kube::{
    Client,
    runtime::events::{Event, EventType, Recorder},
};
use tokio::sync::mpsc;
use tracing::debug;
use volwarden_shared::View;

/// The API server refuses a longer note.
const LONGEST_NOTE: usize = 1024;
/// Past this many unsent events, new ones are dropped.
const BACKLOG: usize = 1024;

/// Sends events in the background. Cheap to clone.
#[derive(Clone)]
pub struct Events(mpsc::Sender<(ObjectReference, Event)>);

impl Events {
    pub fn start(client: Client) -> Self {
        let (sender, mut backlog) = mpsc::channel::<(ObjectReference, Event)>(BACKLOG);
        let recorder = Recorder::new(client, "volwarden.io/reconciler".into());
        tokio::spawn(async move {
            while let Some((object, event)) = backlog.recv().await {
                if let Err(error) = recorder.publish(&event, &object).await {
                    debug!(%error, reason = event.reason, "could not write an event");
                }
            }
        });
        Self(sender)
    }

    pub fn normal<V: View>(&self, object: &V, reason: &str, note: &str) {
        self.send(object, EventType::Normal, reason, note);
    }

    pub fn warning<V: View>(&self, object: &V, reason: &str, note: &str) {
        self.send(object, EventType::Warning, reason, note);
    }

    fn send<V: View>(&self, object: &V, type_: EventType, reason: &str, note: &str) {
        let meta = object.meta();
        let reference = ObjectReference {
            api_version: V::KIND
                .versions
                .first()
                .map(|version| V::KIND.api_version(version)),
            kind: Some(V::KIND.name.to_owned()),
            namespace: Some(meta.namespace.clone()).filter(|namespace| !namespace.is_empty()),
            name: Some(meta.name.clone()),
            uid: Some(meta.uid.clone()),
            // The recorder folds repeats whatever their notes say; the version tells them apart.
            resource_version: Some(meta.resource_version.clone()),
            field_path: None,
        };
        let event = Event {
            type_,
            reason: reason.to_owned(),
            note: Some(note[..note.floor_char_boundary(LONGEST_NOTE)].to_owned()),
            action: "Reconcile".to_owned(),
            secondary: None,
        };
        if self.0.try_send((reference, event)).is_err() {
            debug!(reason, "dropped an event: too many are waiting");
        }
    }
}
