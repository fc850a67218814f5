//! Reading Kubernetes objects as plain JSON, where an absent field reads as empty.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

pub trait Json {
    fn text(&self) -> &str;
    fn items(&self) -> &[Value];
    fn meta(&self) -> &Value;

    /// The item of a list whose `field` is `value`.
    fn item(&self, field: &str, value: &str) -> Option<&Value> {
        self.items().iter().find(|item| item[field] == value)
    }

    fn name(&self) -> &str {
        self.meta()["name"].text()
    }

    fn uid(&self) -> &str {
        self.meta()["uid"].text()
    }

    fn is_terminating(&self) -> bool {
        self.meta()["deletionTimestamp"].is_string()
    }

    fn has_finalizer(&self, finalizer: &str) -> bool {
        self.meta()["finalizers"]
            .items()
            .iter()
            .any(|held| held == finalizer)
    }

    fn annotation(&self, key: &str) -> Option<&str> {
        self.meta()["annotations"][key].as_str()
    }

    /// Whether a list of conditions has `kind` as true.
    fn holds(&self, kind: &str) -> bool {
        self.item("type", kind)
            .is_some_and(|condition| condition["status"] == "True")
    }
}

impl Json for Value {
    fn text(&self) -> &str {
        self.as_str().unwrap_or_default()
    }

    fn items(&self) -> &[Value] {
        self.as_array().map_or(&[], Vec::as_slice)
    }

    fn meta(&self) -> &Value {
        &self["metadata"]
    }
}

pub fn now() -> Value {
    json!(Time(Timestamp::now()))
}

pub fn owner_reference(owner: &Value) -> Value {
    json!({
        "apiVersion": owner["apiVersion"],
        "kind": owner["kind"],
        "name": owner.name(),
        "uid": owner.uid(),
    })
}

/// The reference by which a PV or a content names the object that it is bound to.
pub fn object_reference(object: &Value) -> Value {
    let mut reference = owner_reference(object);
    reference["namespace"] = object.meta()["namespace"].clone();
    reference["resourceVersion"] = object.meta()["resourceVersion"].clone();
    reference
}

/// Why a condition is false.
#[derive(Clone, Debug)]
pub struct Unmet {
    pub reason: &'static str,
    pub message: String,
}

impl Unmet {
    pub fn new(reason: &'static str, message: impl Into<String>) -> Self {
        Self {
            reason,
            message: message.into(),
        }
    }
}

/// A condition that is true unless `unmet`, and keeps its time in `previous` if it has not flipped.
pub fn condition(previous: &Value, kind: &str, unmet: Option<&Unmet>) -> Value {
    let (status, reason, message) = match unmet {
        None => ("True", "True", ""),
        Some(unmet) => ("False", unmet.reason, unmet.message.as_str()),
    };
    let since = previous
        .item("type", kind)
        .filter(|previous| previous["status"] == status)
        .map_or_else(now, |previous| previous["lastTransitionTime"].clone());
    json!({
        "type": kind,
        "status": status,
        "reason": reason,
        "message": message,
        "lastTransitionTime": since,
    })
}
