//! The changes that mutations make, as JSON Patch operations.

use std::collections::BTreeMap;
use std::fmt;

use json_patch::jsonptr::PointerBuf;
use json_patch::{AddOperation, PatchOperation};
use serde::{Serialize, Serializer};
use serde_json::json;

/// One added marker. It serializes as a JSON Patch operation, and displays as a phrase.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Edit {
    marker: Marker,
    /// Whether the map or list is there already. JSON Patch cannot add to one that is not.
    has_container: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Marker {
    Annotation(&'static str, String),
    Finalizer(&'static str),
}

impl Edit {
    /// Also records the annotation in `annotations`, for the edits that follow.
    pub(crate) fn annotation(
        annotations: &mut Option<BTreeMap<String, String>>,
        name: &'static str,
        value: &str,
    ) -> Self {
        let has_container = annotations.is_some();
        annotations
            .get_or_insert_default()
            .insert(name.to_owned(), value.to_owned());
        Self {
            marker: Marker::Annotation(name, value.to_owned()),
            has_container,
        }
    }

    /// `None` if `finalizers` has it already.
    pub(crate) fn finalizer(finalizers: &[String], name: &'static str) -> Option<Self> {
        let edit = Self {
            marker: Marker::Finalizer(name),
            has_container: !finalizers.is_empty(),
        };
        finalizers
            .iter()
            .all(|present| present != name)
            .then_some(edit)
    }

    pub fn operation(&self) -> PatchOperation {
        let add = |path: &[&str], value| {
            let path = PointerBuf::from_tokens(["metadata"].iter().chain(path).copied());
            PatchOperation::Add(AddOperation { path, value })
        };
        match (&self.marker, self.has_container) {
            (Marker::Annotation(name, value), true) => add(&["annotations", name], json!(value)),
            (Marker::Annotation(name, value), false) => {
                add(&["annotations"], json!({*name: value}))
            }
            (Marker::Finalizer(name), true) => add(&["finalizers", "-"], json!(name)),
            (Marker::Finalizer(name), false) => add(&["finalizers"], json!([name])),
        }
    }
}

impl Serialize for Edit {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.operation().serialize(serializer)
    }
}

impl fmt::Display for Edit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.marker {
            Marker::Annotation(name, value) => write!(f, "annotation {name}={value:?}"),
            Marker::Finalizer(name) => write!(f, "finalizer {name}"),
        }
    }
}
