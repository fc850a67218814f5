//! Turns YAML and JSON into objects as kubectl does, within one budget for all the input.

use std::fmt;
use std::io::Read;
use std::string::FromUtf8Error;

use serde::de::{Deserialize, Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::{Map, Value, json};
use serde_saphyr::options::{DuplicateKeyPolicy, NonFiniteFloatPolicy};
use serde_saphyr::{Options, Spanned, UserMessageFormatter};

use super::error::{Error, Place};

const MAX_INPUT: usize = 256 << 20;
const MAX_DEPTH: usize = 128;
/// What the objects may take in memory: this much, and `MEMORY_PER_BYTE` for each byte of input.
/// Only aliases can make a manifest take more.
const SPARE_MEMORY: usize = 64 << 20;
const MEMORY_PER_BYTE: usize = 128;
const TOO_LARGE: &str = "with its aliases written out, the input is too large; use fewer of them";

#[derive(Default)]
pub(super) struct Reader {
    input: usize,
    memory: usize,
}

impl Reader {
    pub fn objects(
        &mut self,
        source: impl Read,
        file: &Place,
    ) -> Result<Vec<(Place, Value)>, Error> {
        let mut text = Vec::new();
        let room = (MAX_INPUT - self.input) as u64;
        let read = source.take(room + 1).read_to_end(&mut text);
        self.input += read.map_err(|error| file.error(error))?;
        if self.input > MAX_INPUT {
            return Err(file.error("the input has more than 256 MiB; check it in parts"));
        }
        // Files that were joined each keep their byte order mark.
        let text = String::from_utf8(text).map_or_else(FromUtf8Error::into_bytes, |text| {
            text.replace("\n\u{feff}", "\n").into()
        });
        let mut objects = Vec::new();
        let mut lines_before = 0;
        for part in parts(&text) {
            let place = |line| file.at(lines_before + line);
            for document in documents(&mut &*part) {
                let (line, Document { items, rest }) = document.map_err(|error| {
                    let line = error.location().map(|location| location.line());
                    line.map_or_else(|| file.clone(), place)
                        .error(in_words(&error))
                })?;
                let mut found = Vec::new();
                unlist(line, rest, items, &mut found);
                for (line, mut object) in found {
                    self.memory += tidy(&mut object);
                    if self.memory > SPARE_MEMORY + MEMORY_PER_BYTE * self.input {
                        return Err(place(line).error(TOO_LARGE));
                    }
                    objects.push((place(line), object));
                }
            }
            lines_before += part.split(|byte| *byte == b'\n').skip(1).count() as u64;
        }
        Ok(objects)
    }
}

/// Each value of a JSON stream, such as jq prints, which is no YAML. Any other text is one part.
fn parts(text: &[u8]) -> Vec<&[u8]> {
    let mut stream = serde_json::Deserializer::from_slice(text).into_iter::<IgnoredAny>();
    let (mut parts, mut start) = (Vec::new(), 0);
    while let Some(value) = stream.next() {
        if value.is_err() {
            return vec![text];
        }
        parts.push(&text[start..stream.byte_offset()]);
        start = stream.byte_offset();
    }
    parts
}

/// Each with its line. The YAML parser reads JSON too, since it knows lines, but refuses a little of it.
fn documents<'a>(
    part: &'a mut &[u8],
) -> impl Iterator<Item = Result<(u64, Document), serde_saphyr::Error>> + 'a {
    let text = *part;
    let mut is_done = false;
    serde_saphyr::read_with_options::<_, Spanned<Document>>(part, options()).map_while(
        move |document| {
            if is_done {
                return None;
            }
            is_done = document.is_err();
            Some(match document {
                Ok(document) => Ok((document.referenced.line(), document.value)),
                Err(error) => serde_json::from_slice(text)
                    .map(|rest| (1, Document { items: None, rest }))
                    .map_err(|_| error),
            })
        },
    )
}

fn options() -> Options {
    serde_saphyr::options! {
        // A snippet could show a Secret's data in a CI log.
        with_snippet: false,
        emit_comments: false,
        ignore_binary_tag_for_string: true,
        duplicate_keys: DuplicateKeyPolicy::LastWins,
        // A commit such as 12e4567 is too large for a number, so kubectl takes it as text.
        non_finite_float_policy: NonFiniteFloatPolicy::AsString,
        // For one document, with room for `kubectl get -A -o yaml` of a large cluster.
        budget: serde_saphyr::budget! {
            max_documents: usize::MAX,
            max_nodes: 5_000_000,
            max_events: 10_000_000,
            max_depth: MAX_DEPTH,
            max_total_scalar_bytes: MAX_INPUT,
            max_aliases: usize::MAX,
            max_anchors: usize::MAX,
            max_merge_keys: usize::MAX,
            enforce_alias_anchor_ratio: false,
        },
    }
}

fn in_words(error: &serde_saphyr::Error) -> String {
    let text = error.render_with_formatter(&UserMessageFormatter);
    // The parser goes on to name its own counters.
    if text.contains("too large or too complex") {
        return format!(
            "this document is nested over {MAX_DEPTH} deep, or is too large with its aliases written out; split it"
        );
    }
    text
}

type Items = Vec<(u64, Map<String, Value>)>;

/// Gives the object itself, or the items of a list, which may be lists too.
fn unlist(
    line: u64,
    mut object: Map<String, Value>,
    items: Option<Items>,
    found: &mut Vec<(u64, Value)>,
) {
    let kind = object.get("kind").and_then(Value::as_str);
    let Some(item_kind) = kind
        .and_then(|kind| kind.strip_suffix("List"))
        .map(Value::from)
    else {
        return found.push((line, object.into()));
    };
    let nested = || {
        let items: Vec<Map<String, Value>> =
            serde_json::from_value(object.remove("items")?).ok()?;
        Some(items.into_iter().map(|item| (line, item)).collect())
    };
    let Some(items) = items.or_else(nested) else {
        return found.push((line, object.into()));
    };
    for (line, mut item) in items {
        // The API server leaves these out of the items of a typed list.
        item.entry("kind").or_insert(item_kind.clone());
        item.entry("apiVersion")
            .or_insert(json!(object.get("apiVersion")));
        unlist(line, item, None, found);
    }
}

/// Drops null fields, as the API server does, and gives about the memory that the value takes.
fn tidy(value: &mut Value) -> usize {
    /// A map's first entry brings room for eleven.
    const MAP: usize = 640;
    size_of::<Value>()
        + match value {
            Value::String(text) => text.len(),
            Value::Array(entries) => entries.iter_mut().map(tidy).sum(),
            Value::Object(fields) if !fields.is_empty() => {
                let sizes = fields
                    .iter_mut()
                    .map(|(name, value)| name.len() + tidy(value));
                let size = MAP + sizes.sum::<usize>();
                fields.retain(|_, value| !value.is_null());
                size
            }
            _ => 0,
        }
}

/// A document, which keeps the line of each item if it is a list.
#[derive(Default)]
struct Document {
    items: Option<Items>,
    rest: Map<String, Value>,
}

impl<'de> Deserialize<'de> for Document {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Document {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a Kubernetes object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut fields: A) -> Result<Self, A::Error> {
        while let Some(name) = fields.next_key::<String>()? {
            if name == "items" {
                let items: Option<Vec<Spanned<Map<String, Value>>>> = fields.next_value()?;
                let items = items.into_iter().flatten();
                self.items = Some(
                    items
                        .map(|item| (item.referenced.line(), item.value))
                        .collect(),
                );
            } else {
                self.rest.insert(name, fields.next_value()?);
            }
        }
        Ok(self)
    }
}
