//! A write to one object, as plain data, so that a pure function can ask for it.

use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    meta::{Key, Meta, MetaPatch},
    view::{Kind, View},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Write {
    pub kind: Kind,
    pub key: Key,
    /// The write fails unless the object still has this version.
    pub version: Option<String>,
    pub verb: Verb,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verb {
    Create(Value),
    /// A JSON merge patch.
    Patch(Value),
    PatchStatus(Value),
    ReplaceStatus(Value),
    Delete {
        uid: String,
    },
}

impl Write {
    /// Creates an object from everything but its `apiVersion` and `kind`. A create drops `status`.
    pub fn create<V: View>(namespace: &str, object: Value) -> Self {
        let name = object["metadata"]["name"].as_str().unwrap_or_default();
        Self::new::<V>(Key::new(namespace, name), Verb::Create(object))
    }

    /// A JSON merge patch, whatever the object's version.
    pub fn patch<V: View>(key: &Key, patch: Value) -> Self {
        Self::new::<V>(key.clone(), Verb::Patch(patch))
    }

    /// Changes markers, if the object is still as it was read.
    pub fn mark<V: View>(patch: &MetaPatch) -> Self {
        Self::if_unchanged::<V>(patch.result(), Verb::Patch(patch.merge_patch()))
    }

    /// Replaces a status that is wholly ours, if the object is still as it was read.
    pub fn replace_status<V: View>(meta: &Meta, status: &impl Serialize) -> Self {
        Self::if_unchanged::<V>(meta, Verb::ReplaceStatus(json!(status)))
    }

    /// Deletes the object, if it is still as it was read. One that is gone counts as deleted.
    pub fn delete<V: View>(meta: &Meta) -> Self {
        let uid = meta.uid.clone();
        Self::if_unchanged::<V>(meta, Verb::Delete { uid })
    }

    pub fn if_unchanged<V: View>(meta: &Meta, verb: Verb) -> Self {
        Self {
            version: Some(meta.resource_version.clone()),
            ..Self::new::<V>(meta.key(), verb)
        }
    }

    fn new<V: View>(key: Key, verb: Verb) -> Self {
        Self {
            kind: V::KIND,
            key,
            version: None,
            verb,
        }
    }
}
