//! The manifests that an administrator makes of live objects.

use serde_json::{Value, json};
use volwarden_shared::markers;

use crate::{fixtures::Manifest, stand_ins::json::Json};

/// What a backup tool keeps: all but the status and the server's own fields, so every marker.
pub(super) fn backup(object: &Value) -> Value {
    object.clone().with(json!({
        "status": null,
        "metadata": {
            "uid": null,
            "resourceVersion": null,
            "generation": null,
            "managedFields": null,
            "ownerReferences": null,
            "creationTimestamp": null,
            "deletionTimestamp": null,
            "deletionGracePeriodSeconds": null,
            "annotations": {"kubectl.kubernetes.io/last-applied-configuration": null},
        },
    }))
}

/// The object as its author wrote it: with no finalizer, and nothing that Volwarden or VM Operator added.
pub(super) fn as_written(object: &Value) -> Value {
    let mut manifest = backup(object).with(json!({"metadata": {"finalizers": null}}));
    for field in ["labels", "annotations"] {
        if let Some(entries) = manifest["metadata"]
            .get_mut(field)
            .and_then(Value::as_object_mut)
        {
            entries.retain(|key, _| !key.contains("volwarden") && !key.contains("vmware.com"));
        }
    }
    manifest
}

/// An old backup of `object`. It keeps a VM's present choice of ownership, since a change of that is a drain.
pub(super) fn outdated(old: &Value, object: &Value) -> Value {
    let owned = markers::vm::OWNED_VOLUMES;
    backup(old).with(json!({"metadata": {"annotations": {owned: object.annotation(owned)}}}))
}

/// A claim's backup, edited so that it gets a volume of its own.
pub(super) fn unbound(claim: &Value) -> Value {
    backup(claim).with(json!({
        "spec": {"volumeName": null},
        "metadata": {"annotations": {
            "pv.kubernetes.io/bind-completed": null,
            "pv.kubernetes.io/bound-by-controller": null,
        }},
    }))
}
