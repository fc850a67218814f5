//! Reads the objects in files, folders and standard input, and remembers where each came from.

use std::fmt::{self, Display};
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::{Map, Value, json};
use serde_saphyr::Spanned;
use volwarden_shared::{Key, Kind};
use walkdir::WalkDir;

use super::Error;

/// The namespaced kinds that the policy reads, which `-n` applies to.
const NAMESPACED: [&str; 7] = [
    "CnsNodeVMBatchAttachment",
    "CsiVolumeInfo",
    "PersistentVolumeClaim",
    "VirtualMachine",
    "VirtualMachineSnapshot",
    "VolumeGroupSnapshot",
    "VolumeSnapshot",
];

#[derive(Clone, Debug)]
pub(crate) struct Place {
    pub file: String,
    pub line: Option<u64>,
}

impl Place {
    pub(super) fn error(&self, cause: impl Display) -> Error {
        Error::Unreadable {
            place: self.clone(),
            cause: cause.to_string(),
        }
    }

    fn of(path: &Path) -> Self {
        let file = if is_stdin(path) {
            "<stdin>".to_owned()
        } else {
            path.display().to_string()
        };
        Self { file, line: None }
    }

    fn at(&self, line: u64) -> Self {
        Self {
            file: self.file.clone(),
            line: Some(line),
        }
    }
}

impl Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.file)?;
        self.line.map_or(Ok(()), |line| write!(f, ":{line}"))
    }
}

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
        let mut key = Key::new(text("/metadata/namespace")?, text("/metadata/name")?);
        if key.namespace.is_empty() && NAMESPACED.contains(&kind.as_str()) {
            namespace.clone_into(&mut key.namespace);
            let metadata = object.get_mut("metadata").and_then(Value::as_object_mut);
            let metadata = metadata.ok_or_else(|| {
                place.error(format_args!("this {kind} needs metadata with a name"))
            })?;
            metadata.insert("namespace".to_owned(), json!(namespace));
        }
        let id = Id {
            group: group.to_owned(),
            kind,
            key,
        };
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

pub(super) fn is_stdin(path: &Path) -> bool {
    path == Path::new("-")
}

/// Objects that name no namespace are put in `namespace`.
pub(super) fn read(paths: &[PathBuf], namespace: &str) -> Result<Vec<Manifest>, Error> {
    let mut objects = Vec::new();
    for path in paths {
        if is_stdin(path) {
            objects.extend(parse(io::stdin().lock(), &Place::of(path))?);
            continue;
        }
        for file in files_at(path)? {
            let place = Place::of(&file);
            objects.extend(parse(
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

#[derive(Deserialize)]
#[serde(expecting = "a Kubernetes object")]
struct Document {
    items: Option<Vec<Spanned<Map<String, Value>>>>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

/// JSON is YAML too, so one parser reads both.
fn parse(mut reader: impl Read, file: &Place) -> Result<Vec<(Place, Value)>, Error> {
    let options = serde_saphyr::options! {
        // A snippet could show a Secret's data in a CI log.
        with_snippet: false,
        // Room for `kubectl get -A -o yaml` of a large cluster.
        budget: serde_saphyr::budget! { max_documents: 100_000, max_nodes: 5_000_000, max_events: 10_000_000 },
    };
    let mut objects = Vec::new();
    for document in serde_saphyr::read_with_options::<_, Spanned<Document>>(&mut reader, options) {
        let Spanned {
            value: Document { items, rest },
            referenced,
            ..
        } = document.map_err(|error| {
            let line = error.location().map(|location| location.line());
            Place {
                line,
                ..file.clone()
            }
            .error(error.render_with_formatter(&serde_saphyr::UserMessageFormatter))
        })?;
        let item_kind = rest
            .get("kind")
            .and_then(Value::as_str)
            .and_then(|kind| kind.strip_suffix("List"));
        let Some((item_kind, items)) = item_kind.zip(items) else {
            objects.push((file.at(referenced.line()), rest.into()));
            continue;
        };
        for Spanned {
            value: mut item,
            referenced,
            ..
        } in items
        {
            // The API server leaves these out of the items of a typed list.
            item.entry("kind").or_insert(json!(item_kind));
            item.entry("apiVersion")
                .or_insert(json!(rest.get("apiVersion")));
            objects.push((file.at(referenced.line()), item.into()));
        }
    }
    Ok(objects)
}
