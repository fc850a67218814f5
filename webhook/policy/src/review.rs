//! Reads an AdmissionReview. The body is parsed once, straight into the view of its kind.

use std::borrow::Cow;
use std::fmt;

use serde::Deserialize;
use serde::de::{self, DeserializeOwned, DeserializeSeed, IgnoredAny, MapAccess, Visitor};
use volwarden_shared::{View, or_default};

use crate::bounded::{self, Bounded, MAX_ENTRIES};
use crate::caller::{Accounts, Caller, Program, User};

#[derive(Debug, thiserror::Error)]
pub enum ReviewError {
    /// The API server would never send this.
    #[error("the body is not an AdmissionReview with a request: {cause}")]
    Malformed { uid: Option<String>, cause: String },
    /// The review is sound, but a field of its object has the wrong type.
    #[error("cannot read this {kind}: {cause}")]
    Unreadable { kind: String, cause: String },
    /// The write must be refused, or any rule could be passed by padding the object.
    #[error(
        "this {kind} is too large to check: its lists and maps have more than {MAX_ENTRIES} entries; remove some first"
    )]
    TooLarge { kind: String },
}

/// Puts the words of a manifest's author in place of the Rust type that serde says it expected.
pub fn in_plain_words(cause: &str) -> String {
    let Some((found, expected)) = cause.rsplit_once(", expected ") else {
        return cause.to_owned();
    };
    let expected = match expected.split(' ').next().unwrap_or_default() {
        "struct" => "a map",
        "i32" | "i64" | "u32" | "u64" | "usize" => "a whole number",
        "f64" => "a number",
        "enum" | "variant" => "a string",
        _ => expected,
    };
    format!("{found}, expected {expected}")
}

/// A request whose UID and kind are known, and whose objects are yet to be read.
#[derive(Debug)]
pub struct Review<'a> {
    body: Cow<'a, str>,
    uid: String,
    kind: Gvk,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Gvk {
    group: String,
    version: String,
    kind: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Version {
    version: String,
}

/// One write, with its objects as `V`.
pub(crate) struct Write<V> {
    pub caller: Caller,
    pub program: Option<Program>,
    /// The API version that the client used, which the objects may have been converted from.
    pub version: String,
    pub is_status: bool,
    pub change: Change<V>,
}

pub(crate) enum Change<V> {
    Create(V),
    Update { old: V, new: V },
    Delete(V),
}

impl<V> Change<V> {
    pub fn before(&self) -> Option<&V> {
        match self {
            Self::Create(_) => None,
            Self::Update { old, .. } | Self::Delete(old) => Some(old),
        }
    }

    pub fn after(&self) -> Option<&V> {
        match self {
            Self::Create(new) | Self::Update { new, .. } => Some(new),
            Self::Delete(_) => None,
        }
    }
}

#[derive(Deserialize)]
struct Envelope<V> {
    request: Request<V>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Request<V> {
    operation: Operation,
    #[serde(default, deserialize_with = "or_default")]
    user_info: Bounded<User>,
    #[serde(rename = "requestKind")]
    original_kind: Option<Version>,
    sub_resource: Option<String>,
    object: Option<Bounded<V>>,
    old_object: Option<Bounded<V>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "UPPERCASE")]
enum Operation {
    Create,
    Update,
    Delete,
}

impl<'a> Review<'a> {
    /// Reads only as far as the UID and the kind, which the API server puts first.
    pub fn open(body: &'a [u8]) -> Result<Self, ReviewError> {
        // Refusing a stray byte would admit the write, wherever the hook fails open.
        // The standard library's lossy reading goes byte by byte, and would take an eighth of a large review's time.
        let (body, _) = encoding_rs::UTF_8.decode_without_bom_handling(body);
        let mut head = Head::default();
        let seek = Seek {
            head: &mut head,
            in_request: false,
        };
        let ended = seek.deserialize(&mut serde_json::Deserializer::from_str(&body));
        match head {
            Head {
                uid: Some(uid),
                kind: Some(kind),
            } => Ok(Self { body, uid, kind }),
            Head { uid, .. } => {
                let missing = if uid.is_some() {
                    "request.kind"
                } else {
                    "request.uid"
                };
                let cause = ended.map_or_else(
                    |error| error.to_string(),
                    |()| format!("{missing} is missing"),
                );
                Err(ReviewError::Malformed { uid, cause })
            }
        }
    }

    pub fn uid(&self) -> &str {
        &self.uid
    }

    pub(crate) fn is<V: View>(&self) -> bool {
        self.kind.kind == V::KIND.name && self.kind.group == V::KIND.group
    }

    pub(crate) fn read<V: DeserializeOwned>(
        &self,
        accounts: &Accounts,
    ) -> Result<Write<V>, ReviewError> {
        let Envelope { request } =
            serde_json::from_str(&self.body).map_err(|error| self.blame::<V>(&error))?;
        let change = match (request.operation, request.old_object, request.object) {
            (Operation::Create, _, Some(new)) => Change::Create(new.0),
            (Operation::Update, Some(Bounded(old)), Some(Bounded(new))) => {
                Change::Update { old, new }
            }
            (Operation::Delete, Some(old), _) => Change::Delete(old.0),
            _ => return Err(self.malformed("the operation lacks its object or oldObject")),
        };
        Ok(Write {
            caller: accounts.classify(&request.user_info.0),
            program: accounts.program(&request.user_info.0),
            version: request
                .original_kind
                .map_or_else(|| self.kind.version.clone(), |kind| kind.version),
            is_status: request.sub_resource.as_deref() == Some("status"),
            change,
        })
    }

    /// Reads again, to tell a bad object from a bad review and to name the field.
    fn blame<V: DeserializeOwned>(&self, error: &serde_json::Error) -> ReviewError {
        if let Err(error) = serde_json::from_str::<Envelope<IgnoredAny>>(&self.body) {
            return self.malformed(error);
        }
        if bounded::is_exceeded(error) {
            let kind = self.kind.kind.clone();
            return ReviewError::TooLarge { kind };
        }
        let mut json = serde_json::Deserializer::from_str(&self.body);
        let located = serde_path_to_error::deserialize::<_, Envelope<V>>(&mut json).err();
        let path = located
            .map(|error| error.path().to_string())
            .unwrap_or_default();
        // A position in the review means nothing to the object's author.
        let field = path
            .trim_start_matches("request.")
            .trim_start_matches("object.")
            .escape_debug();
        let text = error.to_string();
        let cause = text
            .rsplit_once(" at line ")
            .map_or(text.as_str(), |(cause, _)| cause);
        ReviewError::Unreadable {
            kind: self.kind.kind.clone(),
            cause: format!("{field}: {}", in_plain_words(cause)),
        }
    }

    fn malformed(&self, cause: impl fmt::Display) -> ReviewError {
        ReviewError::Malformed {
            uid: Some(self.uid.clone()),
            cause: cause.to_string(),
        }
    }
}

#[derive(Default)]
struct Head {
    uid: Option<String>,
    kind: Option<Gvk>,
}

/// Fills a [`Head`], and then fails: that is the only way to stop a deserializer early.
struct Seek<'h> {
    head: &'h mut Head,
    in_request: bool,
}

#[derive(Deserialize)]
#[serde(field_identifier, rename_all = "lowercase")]
enum Field {
    Request,
    Uid,
    Kind,
    #[serde(other)]
    Other,
}

impl<'de> DeserializeSeed<'de> for Seek<'_> {
    type Value = ();

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_map(self)
    }
}

impl<'de> Visitor<'de> for Seek<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let Self { head, in_request } = self;
        // A kind of the wrong type is left for later, so that a UID after it is still found.
        while let Some(field) = map.next_key()? {
            match (field, in_request) {
                (Field::Request, false) => map.next_value_seed(Seek {
                    head,
                    in_request: true,
                })?,
                (Field::Uid, true) => head.uid = Some(map.next_value()?),
                (Field::Kind, true) => {
                    let raw: &serde_json::value::RawValue = map.next_value()?;
                    head.kind = serde_json::from_str(raw.get()).ok();
                }
                _ => map.next_value().map(|IgnoredAny| ())?,
            }
            if head.uid.is_some() && head.kind.is_some() {
                return Err(de::Error::custom(""));
            }
        }
        Ok(())
    }
}
