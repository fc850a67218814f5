//! The changes that mutations make, as JSON Patch operations.

use std::collections::BTreeMap;
use std::fmt;

use json_patch::jsonptr::PointerBuf;
use json_patch::{AddOperation, PatchOperation, RemoveOperation};
use serde::{Deserialize, Serialize, Serializer};
use serde_json::{Value, json};
use volwarden_shared::or_default;

/// One marker, added or removed. It serializes as a JSON Patch operation, and displays as the marker.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Edit {
    operation: PatchOperation,
    marker: String,
    warning: Option<String>,
}

impl Edit {
    pub fn operation(&self) -> PatchOperation {
        self.operation.clone()
    }

    /// `add` or `remove`.
    pub fn verb(&self) -> &'static str {
        match self.operation {
            PatchOperation::Remove(_) => "remove",
            _ => "add",
        }
    }

    /// What to tell a writer who may have meant otherwise.
    pub fn warning(&self) -> Option<&str> {
        self.warning.as_deref()
    }

    pub(crate) fn warn(&mut self, warning: String) {
        self.warning = Some(warning);
    }

    pub(crate) fn finalizer(finalizers: &[String], name: &str) -> Option<Self> {
        if finalizers.iter().any(|present| present == name) {
            return None;
        }
        let marker = format!("finalizer {name}");
        Some(match finalizers {
            [] => Self::add(&["finalizers"], json!([name]), marker),
            _ => Self::add(&["finalizers", "-"], json!(name), marker),
        })
    }

    fn add(path: &[&str], value: Value, marker: String) -> Self {
        let path = PointerBuf::from_tokens(["metadata"].iter().chain(path).copied());
        Self {
            operation: PatchOperation::Add(AddOperation { path, value }),
            marker,
            warning: None,
        }
    }

    fn remove(path: &[&str], marker: String) -> Self {
        Self::without(&[&["metadata"], path].concat(), marker)
    }

    /// Removes any field, by its path from the object's root.
    pub(crate) fn without(path: &[&str], marker: String) -> Self {
        let path = PointerBuf::from_tokens(path.iter().copied());
        Self {
            operation: PatchOperation::Remove(RemoveOperation { path }),
            marker,
            warning: None,
        }
    }
}

impl Serialize for Edit {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.operation.serialize(serializer)
    }
}

impl fmt::Display for Edit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.marker)
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Map {
    Label,
    Annotation,
}

impl Map {
    /// The field of the metadata, and the word for one entry.
    fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::Label => ("labels", "label"),
            Self::Annotation => ("annotations", "annotation"),
        }
    }
}

/// An object as a mutation reads it. With no spec, none can be odd enough to cost it a marker.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Marked {
    pub metadata: Markers,
}

/// An object's markers, as the edits so far leave them.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Markers {
    pub namespace: String,
    pub uid: String,
    /// JSON Patch cannot add to a missing map, so that must be told from an empty one.
    labels: Option<BTreeMap<String, String>>,
    annotations: Option<BTreeMap<String, String>>,
    #[serde(deserialize_with = "or_default")]
    finalizers: Vec<String>,
    #[serde(skip)]
    pub edits: Vec<Edit>,
}

impl Markers {
    pub fn get(&self, map: Map, name: &str) -> Option<&str> {
        self.entries(map)?.get(name).map(String::as_str)
    }

    pub fn names(&self, map: Map) -> impl Iterator<Item = &String> {
        self.entries(map).into_iter().flat_map(BTreeMap::keys)
    }

    pub fn has_finalizer(&self, name: &str) -> bool {
        self.finalizers.iter().any(|present| present == name)
    }

    /// Gives the edit, if one was needed.
    pub fn set(&mut self, map: Map, name: &str, value: &str) -> Option<&mut Edit> {
        if self.get(map, name) == Some(value) {
            return None;
        }
        let (field, word) = map.names();
        let marker = format!("{word} {name}={value:?}");
        self.edits.push(match self.entries(map) {
            Some(_) => Edit::add(&[field, name], json!(value), marker),
            None => Edit::add(&[field], json!({name: value}), marker),
        });
        let entries = self.entries_mut(map).get_or_insert_default();
        entries.insert(name.to_owned(), value.to_owned());
        self.edits.last_mut()
    }

    /// Gives the edit, if one was needed.
    pub fn remove(&mut self, map: Map, name: &str) -> Option<&mut Edit> {
        self.entries_mut(map).as_mut()?.remove(name)?;
        let (field, word) = map.names();
        let marker = format!("{word} {}", name.escape_debug());
        self.edits.push(Edit::remove(&[field, name], marker));
        self.edits.last_mut()
    }

    pub fn add_finalizer(&mut self, name: &str) {
        if let Some(edit) = Edit::finalizer(&self.finalizers, name) {
            self.edits.push(edit);
            self.finalizers.push(name.to_owned());
        }
    }

    pub fn remove_finalizer(&mut self, name: &str) {
        while let Some(index) = self.finalizers.iter().rposition(|present| present == name) {
            self.finalizers.remove(index);
            let path = ["finalizers", &index.to_string()];
            self.edits
                .push(Edit::remove(&path, format!("finalizer {name}")));
        }
    }

    fn entries(&self, map: Map) -> Option<&BTreeMap<String, String>> {
        match map {
            Map::Label => self.labels.as_ref(),
            Map::Annotation => self.annotations.as_ref(),
        }
    }

    fn entries_mut(&mut self, map: Map) -> &mut Option<BTreeMap<String, String>> {
        match map {
            Map::Label => &mut self.labels,
            Map::Annotation => &mut self.annotations,
        }
    }
}
