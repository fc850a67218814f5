//! Reads the objects in files, folders and standard input, and remembers where each came from.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use volwarden_policy::Policy;
use volwarden_shared::{Key, Kind};
use walkdir::WalkDir;

use super::documents::Reader;
use super::error::{Error, Place, is_stdin};

/// The kinds of [`Policy::KINDS`] that `-n` does not apply to.
const CLUSTER_SCOPED: [&str; 5] = [
    "PersistentVolume",
    "VolumeFreeze",
    "VolumeGroupSnapshotClass",
    "VolumeGroupSnapshotContent",
    "VolumeSnapshotContent",
];

/// What makes two manifests the same object, at whatever versions.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Id {
    pub group: String,
    pub kind: String,
    pub key: Key,
}

impl Id {
    pub fn is(&self, kind: &Kind) -> bool {
        self.group == kind.group && self.kind == kind.name
    }

    pub fn has_rules(&self) -> bool {
        Policy::KINDS.iter().any(|kind| self.is(kind))
    }

    /// A misspelt kind would otherwise pass as one that has no rules.
    fn check_spelling(&self, version: &str) -> Result<(), String> {
        let Self { group, kind, .. } = self;
        let is_word = |text: &str| {
            text.chars()
                .all(|letter| letter.is_ascii_alphanumeric() || letter == '-')
        };
        let is_label =
            |text: &str| !text.is_empty() && is_word(text) && *text == text.to_lowercase();
        if !is_word(kind)
            || !is_label(version)
            || !(group.is_empty() || group.split('.').all(is_label))
        {
            return Err(
                "no Kubernetes kind has this apiVersion and kind; check their spelling".to_owned(),
            );
        }
        let meant = Policy::KINDS
            .into_iter()
            .find(|known| known.group == group && known.name.eq_ignore_ascii_case(kind));
        match meant {
            Some(meant) if meant.name != kind => {
                Err(format!("write kind {kind} as {}", meant.name))
            }
            _ => Ok(()),
        }
    }
}

#[derive(Clone, Debug)]
pub(super) struct Manifest {
    pub place: Place,
    pub id: Id,
    pub version: String,
    pub object: Value,
}

impl Manifest {
    fn new(place: Place, mut object: Value, namespace: &str) -> Result<Self, Error> {
        let text = |pointer: &str| match object.pointer(pointer) {
            Some(Value::String(text)) => Ok(text.clone()),
            None | Some(Value::Null) => Ok(String::new()),
            Some(other) => {
                let field = pointer[1..].replace('/', ".");
                Err(place.error(format_args!(
                    "{field} must be text, not {other}; put it in quotes"
                )))
            }
        };
        let (api_version, kind) = (text("/apiVersion")?, text("/kind")?);
        if api_version.is_empty() || kind.is_empty() {
            return Err(
                place.error("this is not a Kubernetes object: it needs both apiVersion and kind")
            );
        }
        let (group, version) = api_version.split_once('/').unwrap_or(("", &api_version));
        let key = Key::new(text("/metadata/namespace")?, text("/metadata/name")?);
        let mut id = Id {
            group: group.to_owned(),
            kind,
            key,
        };
        id.check_spelling(version)
            .map_err(|cause| place.error(cause))?;
        if id.has_rules() {
            if id.key.name.is_empty() && text("/metadata/generateName")?.is_empty() {
                return Err(place.error(format_args!("this {} needs metadata.name", id.kind)));
            }
            if CLUSTER_SCOPED.contains(&id.kind.as_str()) {
                id.key.namespace.clear();
            } else if id.key.namespace.is_empty() {
                namespace.clone_into(&mut id.key.namespace);
            }
            object["metadata"]["namespace"] = json!(id.key.namespace);
        }
        Ok(Self {
            place,
            id,
            version: version.to_owned(),
            object,
        })
    }

    /// The object as it would be stored in place of `old`. Leaving the status out does not clear it.
    pub fn replacing(&self, old: &Value) -> Value {
        let mut object = self.object.clone();
        if let (None, Some(status)) = (object.get("status"), old.get("status")) {
            object["status"] = status.clone();
        }
        object
    }
}

/// Objects that name no namespace are put in `namespace`.
pub(super) fn read(
    reader: &mut Reader,
    paths: &[PathBuf],
    namespace: &str,
) -> Result<Vec<Manifest>, Error> {
    let mut objects = Vec::new();
    for path in paths {
        if is_stdin(path) {
            objects.extend(reader.objects(io::stdin().lock(), &Place::of(path))?);
            continue;
        }
        for file in files_at(path)? {
            let place = Place::of(&file);
            objects.extend(reader.objects(
                File::open(&file).map_err(|error| place.error(error))?,
                &place,
            )?);
        }
    }
    objects
        .into_iter()
        .map(|(place, object)| Manifest::new(place, object, namespace))
        .collect()
}

fn files_at(path: &Path) -> Result<Vec<PathBuf>, Error> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let is_manifest = |file: &Path| {
        let extension = file.extension().unwrap_or_default();
        ["yaml", "yml", "json"]
            .iter()
            .any(|known| extension.eq_ignore_ascii_case(known))
            && !file.is_dir()
    };
    let walk = WalkDir::new(path)
        .follow_links(true)
        .sort_by_file_name()
        .into_iter();
    let visible = walk.filter_entry(|entry| {
        entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".")
    });
    let mut files = Vec::new();
    for entry in visible {
        let file = entry
            .map_err(|error| Place::of(path).error(error))?
            .into_path();
        files.extend(is_manifest(&file).then_some(file));
    }
    Ok(files)
}
