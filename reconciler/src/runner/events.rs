//! Kubernetes events. They are a courtesy: failing to write one never fails the work.

use std::collections::HashMap;

use k8s_openapi::api::core::v1::ObjectReference;
use kube::Client;
use kube::runtime::events::EventType::{Normal, Warning};
use kube::runtime::events::{self, Recorder};
use tokio::sync::mpsc;
use tracing::{debug, info, warn};
use volwarden_shared::{Kind, Meta, View, supervision};

/// The API server refuses a longer note.
const LONGEST_NOTE: usize = 1024;
/// Past this many unsent events, new ones are dropped.
const BACKLOG: usize = 1024;
/// Past this many, a repeat becomes a new event.
const NOTES_REMEMBERED: usize = 256;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub kind: Kind,
    pub object: Meta,
    pub is_warning: bool,
    /// Whether the log has it already.
    pub is_repeat: bool,
    pub reason: String,
    pub note: String,
}

impl Event {
    pub fn normal<V: View>(object: &V, reason: &str, note: &str) -> Self {
        Self {
            kind: V::KIND,
            object: object.meta().clone(),
            is_warning: false,
            is_repeat: false,
            reason: reason.to_owned(),
            note: note.to_owned(),
        }
    }

    pub fn warning<V: View>(object: &V, reason: &str, note: &str) -> Self {
        let mut event = Self::normal(object, reason, note);
        event.is_warning = true;
        event
    }
}

/// Logs events, and sends them in the background. Cheap to clone.
#[derive(Clone)]
pub struct Events(mpsc::Sender<Event>);

impl Events {
    pub fn start(client: Client) -> Self {
        let (sender, mut backlog) = mpsc::channel::<Event>(BACKLOG);
        let new_recorder = move || Recorder::new(client.clone(), "volwarden.io/reconciler".into());
        // It keeps a sender of its own, since losing the last one at shutdown is no failure.
        let kept = sender.clone();
        supervision::spawn("events", async move {
            // A recorder folds an object's events of one reason into the first, whatever their notes say.
            let mut by_note = HashMap::new();
            while let Some(event) = backlog.recv().await {
                if by_note.len() > NOTES_REMEMBERED {
                    by_note.clear();
                }
                let recorder = by_note.entry(event.note.clone());
                publish(recorder.or_insert_with(&new_recorder), event).await;
            }
            drop(kept);
        });
        Self(sender)
    }

    pub fn send(&self, event: Event) {
        let (kind, object, reason) = (event.kind.name, event.object.key(), &event.reason);
        match (event.is_repeat, event.is_warning) {
            (true, _) => {}
            (_, true) => warn!(kind, %object, reason, note = event.note, "warned"),
            (_, false) => info!(kind, %object, reason, note = event.note, "announced"),
        }
        if self.0.try_send(event).is_err() {
            debug!("dropped an event: too many are waiting");
        }
    }
}

async fn publish(recorder: &Recorder, event: Event) {
    let (kind, meta, note) = (event.kind, event.object, event.note);
    let version = kind.versions.first();
    let object = ObjectReference {
        api_version: version.map(|version| kind.api_version(version)),
        kind: Some(kind.name.to_owned()),
        namespace: Some(meta.namespace).filter(|namespace| !namespace.is_empty()),
        name: Some(meta.name),
        uid: Some(meta.uid),
        resource_version: Some(meta.resource_version),
        field_path: None,
    };
    let event = events::Event {
        type_: if event.is_warning { Warning } else { Normal },
        reason: event.reason,
        note: Some(note[..note.floor_char_boundary(LONGEST_NOTE)].to_owned()),
        action: "Reconcile".to_owned(),
        secondary: None,
    };
    if let Err(error) = recorder.publish(&event, &object).await {
        debug!(%error, reason = event.reason, "could not write an event");
    }
}
