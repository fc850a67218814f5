//! An object's identity and markers, and patches to them.

use std::{collections::BTreeMap, fmt};

use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Value, json};

use crate::{TextMap, markers};

/// Names an object. The namespace is empty for a cluster-scoped one.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    pub namespace: String,
    pub name: String,
}

impl Key {
    pub fn new(namespace: impl Into<String>, name: impl Into<String>) -> Self {
        Self {
            namespace: namespace.into(),
            name: name.into(),
        }
    }

    pub fn cluster(name: impl Into<String>) -> Self {
        Self::new("", name)
    }

    /// Whether an object with a DNS name could have this key. Other text does not belong in a URL.
    pub fn can_exist(&self) -> bool {
        let mut letters = self.namespace.chars().chain(self.name.chars());
        self.name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && letters.all(|c| c.is_ascii_alphanumeric() || "-.".contains(c))
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.namespace.is_empty() {
            f.write_str(&self.name)
        } else {
            write!(f, "{}/{}", self.namespace, self.name)
        }
    }
}

/// The part of an object's metadata that we read.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Meta {
    pub name: String,
    pub namespace: String,
    pub uid: String,
    pub resource_version: String,
    pub creation_timestamp: Option<Timestamp>,
    pub deletion_timestamp: Option<Timestamp>,
    #[serde(deserialize_with = "or_default")]
    pub labels: TextMap,
    /// Only those that some part of Volwarden reads.
    #[serde(deserialize_with = "annotations_we_read")]
    pub annotations: TextMap,
    #[serde(deserialize_with = "small_list")]
    pub finalizers: Vec<String>,
}

impl Meta {
    pub fn key(&self) -> Key {
        Key::new(&self.namespace, &self.name)
    }

    pub fn is_terminating(&self) -> bool {
        self.deletion_timestamp.is_some()
    }

    pub fn label(&self, name: &str) -> Option<&str> {
        self.labels.get(name)
    }

    pub fn annotation(&self, name: &str) -> Option<&str> {
        self.annotations.get(name)
    }

    pub fn has_finalizer(&self, name: &str) -> bool {
        self.finalizers.iter().any(|finalizer| finalizer == name)
    }

    /// Starts a change to the markers, which applies only to this version of the object.
    pub fn patch(&self) -> MetaPatch {
        MetaPatch {
            from: self.clone(),
            to: self.clone(),
        }
    }
}

/// Reads `null` as the type's default, as the API server does. For `#[serde(deserialize_with)]`.
pub fn or_default<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de> + Default,
{
    Option::<T>::deserialize(deserializer).map(Option::unwrap_or_default)
}

/// Like [`or_default`], for a list that every cached object has. It leaves no room to spare.
pub(crate) fn small_list<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Vec<String>, D::Error> {
    let read: Vec<String> = or_default(deserializer)?;
    // Shrinking it in place would leave a hole in the heap beside each object.
    let mut list = Vec::with_capacity(read.len());
    list.extend(read);
    Ok(list)
}

fn annotations_we_read<'de, D: Deserializer<'de>>(deserializer: D) -> Result<TextMap, D::Error> {
    let mut all: BTreeMap<String, String> = or_default(deserializer)?;
    all.retain(|name, _| markers::is_read(name));
    Ok(all.into())
}

/// A change to an object's labels, annotations and finalizers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MetaPatch {
    from: Meta,
    to: Meta,
}

impl MetaPatch {
    /// Sets a label, or removes it for `None`.
    pub fn label(mut self, name: &str, value: Option<&str>) -> Self {
        set(&mut self.to.labels, name, value);
        self
    }

    /// Sets an annotation, or removes it for `None`.
    pub fn annotation(mut self, name: &str, value: Option<&str>) -> Self {
        set(&mut self.to.annotations, name, value);
        self
    }

    /// Adds or removes a finalizer. The API server lets no terminating object gain one.
    pub fn finalizer(mut self, name: &str, wanted: bool) -> Self {
        if !wanted {
            self.to.finalizers.retain(|finalizer| finalizer != name);
        } else if !self.to.has_finalizer(name) && !self.to.is_terminating() {
            self.to.finalizers.push(name.to_owned());
        }
        self
    }

    /// `None` when the object already has these markers.
    pub fn if_needed(self) -> Option<Self> {
        (self.from != self.to).then_some(self)
    }

    /// The metadata as the patch leaves it.
    pub fn result(&self) -> &Meta {
        &self.to
    }

    pub(crate) fn merge_patch(&self) -> Value {
        let mut metadata = json!({
            "labels": changes(&self.from.labels, &self.to.labels),
            "annotations": changes(&self.from.annotations, &self.to.annotations),
        });
        if self.from.finalizers != self.to.finalizers {
            metadata["finalizers"] = json!(self.to.finalizers);
        }
        json!({ "metadata": metadata })
    }
}

fn set(map: &mut TextMap, name: &str, value: Option<&str>) {
    match value {
        Some(value) => map.insert(name.to_owned(), value.to_owned()),
        None => map.remove(name),
    };
}

fn changes<'a>(from: &'a TextMap, to: &'a TextMap) -> BTreeMap<&'a str, Option<&'a str>> {
    let names = from.keys().chain(to.keys());
    names
        .filter(|name| from.get(name) != to.get(name))
        .map(|name| (name, to.get(name)))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn meta(value: Value) -> Meta {
        serde_json::from_value(value).unwrap()
    }

    #[test]
    fn a_patch_names_only_what_changes_and_the_version_it_applies_to() {
        let meta = meta(json!({
            "resourceVersion": "7",
            "labels": {"app": "db", "old": "x"},
            "finalizers": ["theirs", "ours"],
        }));
        let patch = meta
            .patch()
            .label("old", None)
            .annotation("a/b", Some("c"))
            .finalizer("ours", false);
        assert_eq!(
            patch.merge_patch(),
            json!({"metadata": {
                "labels": {"old": null},
                "annotations": {"a/b": "c"},
                "finalizers": ["theirs"],
            }})
        );
    }

    #[test]
    fn a_terminating_object_gains_no_finalizer() {
        let meta = meta(json!({"deletionTimestamp": "2026-01-01T00:00:00Z"}));
        assert_eq!(meta.patch().finalizer("ours", true).if_needed(), None);
    }

    #[test]
    fn null_is_empty_and_unread_annotations_are_dropped() {
        let meta = meta(json!({
            "labels": null,
            "annotations": {"kubectl.kubernetes.io/last-applied-configuration": "{}", markers::vm::HOLD: "x"},
        }));
        assert!(meta.labels.is_empty());
        assert_eq!(
            meta.annotations.keys().collect::<Vec<_>>(),
            [markers::vm::HOLD]
        );
    }
}
