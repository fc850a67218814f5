//! Lenient CRDs for the kinds that other projects own.
//!
//! Names, scopes, versions and subresources are upstream's. Schemas keep any field, except in a
//! group content's status: which member list a version prunes is behaviour that Volwarden meets.

use serde_json::{Value, json};

use super::kinds::{self, Kind};
use crate::fixtures::Manifest;

/// The group snapshot API as a release of the snapshot controller serves it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum GroupRelease {
    /// v1alpha1 as released in v8.1, which has no handle pairs at all.
    WithoutPairs,
    /// v1alpha1 with `volumeSnapshotHandlePairList`.
    V1Alpha1,
    /// v8.2 and v8.3.
    V1Beta1,
    /// v1beta2 as the newest version, with `volumeSnapshotInfoList`.
    V1Beta2,
    /// v8.6: v1, v1beta2 (stored) and v1beta1, with no conversion.
    #[default]
    V1,
}

/// Every CRD that the stand-ins need, but for the BatchAttachment, which the chart brings.
pub fn lenient() -> Vec<Value> {
    let mut crds = vec![virtual_machines(), vm_snapshots(), volume_migrations()];
    crds.push(single_attachments());
    crds.extend(volume_snapshots());
    crds.extend(group_snapshots(GroupRelease::default()));
    crds
}

/// The three group snapshot CRDs of one release.
pub fn group_snapshots(release: GroupRelease) -> Vec<Value> {
    let versions: &[&str] = match release {
        GroupRelease::WithoutPairs | GroupRelease::V1Alpha1 => &["v1alpha1"],
        GroupRelease::V1Beta1 => &["v1beta1"],
        GroupRelease::V1Beta2 => &["v1beta2", "v1beta1"],
        GroupRelease::V1 => &["v1beta2", "v1", "v1beta1"],
    };
    let ready = || column("ReadyToUse", "boolean", ".status.readyToUse");
    let content = |version: &str| {
        with_status(&[ready()]).with(json!({"schema": {"openAPIV3Schema": {
            "properties": {"status": content_status(release, version)},
        }}}))
    };
    vec![
        crd(kinds::GROUP, &["vgs"], versions, |_| {
            with_status(&[ready()])
        }),
        crd(kinds::GROUP_CONTENT, &["vgsc", "vgscs"], versions, content),
        crd(
            kinds::GROUP_CLASS,
            &["vgsclass", "vgsclasses"],
            versions,
            |_| without_status(),
        ),
    ]
}

fn content_status(release: GroupRelease, version: &str) -> Value {
    let text = json!({"type": "string"});
    let number = json!({"type": "integer", "format": "int64"});
    let time = json!({"type": "string", "format": "date-time"});
    let flag = json!({"type": "boolean"});
    let mut properties = json!({
        "volumeGroupSnapshotHandle": text,
        "readyToUse": flag,
        "creationTime": if version == "v1alpha1" { &number } else { &time },
        "error": {"type": "object", "properties": {"message": text, "time": time}},
    });
    let pair = json!({"type": "array", "items": {
        "type": "object",
        "properties": {"volumeHandle": text, "snapshotHandle": text},
    }});
    match (release, version) {
        (GroupRelease::WithoutPairs, _) => {}
        (_, "v1alpha1" | "v1beta1") => properties["volumeSnapshotHandlePairList"] = pair,
        _ => {
            let details =
                json!({"creationTime": number, "readyToUse": flag, "restoreSize": number});
            properties["volumeSnapshotInfoList"] =
                pair.with(json!({"items": {"properties": details}}));
        }
    }
    json!({"type": "object", "properties": properties})
}

fn virtual_machines() -> Value {
    let versions = [
        "v1alpha6", "v1alpha5", "v1alpha4", "v1alpha3", "v1alpha2", "v1alpha1",
    ];
    let volumes = json!({
        "type": "array",
        "x-kubernetes-list-type": "map",
        "x-kubernetes-list-map-keys": ["name"],
        "items": any_object()
            .with(json!({"required": ["name"], "properties": {"name": {"type": "string"}}})),
    });
    let spec = any_object().with(json!({"properties": {"volumes": volumes}}));
    crd(kinds::VM, &["vm"], &versions, |_| {
        with_status(&[column("Power-State", "string", ".status.powerState")])
            .with(json!({"schema": {"openAPIV3Schema": {"properties": {"spec": spec}}}}))
    })
}

fn vm_snapshots() -> Value {
    let versions = ["v1alpha6", "v1alpha5"];
    crd(kinds::VM_SNAPSHOT, &["vmsnapshot"], &versions, |_| {
        with_status(&[])
    })
}

/// For a sandbox that runs without the chart.
pub fn attachments() -> Value {
    crd(kinds::ATTACHMENT, &["batchattach"], &["v1alpha1"], |_| {
        with_status(&[])
    })
}

/// Nothing here writes one, but VM Operator's volume controller cannot start without the kind.
pub fn single_attachments() -> Value {
    crd(kinds::SINGLE_ATTACHMENT, &[], &["v1alpha1"], |_| {
        with_status(&[])
    })
}

fn volume_migrations() -> Value {
    crd(kinds::VOLUME_MIGRATION, &[], &["v1alpha1"], |_| {
        without_status()
    })
}

fn volume_snapshots() -> [Value; 3] {
    let ready = column("ReadyToUse", "boolean", ".status.readyToUse");
    let snapshot = [
        ready.clone(),
        column(
            "SourcePVC",
            "string",
            ".spec.source.persistentVolumeClaimName",
        ),
        column("RestoreSize", "string", ".status.restoreSize"),
    ];
    let content = [ready];
    [
        crd(kinds::SNAPSHOT, &["vs"], &["v1"], |_| {
            with_status(&snapshot)
        }),
        crd(kinds::SNAPSHOT_CONTENT, &["vsc", "vscs"], &["v1"], |_| {
            with_status(&content)
        }),
        crd(
            kinds::SNAPSHOT_CLASS,
            &["vsclass", "vsclasses"],
            &["v1"],
            |_| without_status(),
        ),
    ]
}

/// The first of `versions` is the stored one.
fn crd(
    kind: Kind,
    short_names: &[&str],
    versions: &[&str],
    define: impl Fn(&str) -> Value,
) -> Value {
    let versions = versions.iter().enumerate().map(|(position, name)| {
        define(name).with(json!({"name": name, "served": true, "storage": position == 0}))
    });
    let mut crd = json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": kind.crd_name()},
        "spec": {
            "group": kind.group,
            "scope": if kind.namespaced { "Namespaced" } else { "Cluster" },
            "names": {"kind": kind.name, "plural": kind.plural, "shortNames": short_names},
            "versions": versions.collect::<Value>(),
        },
    });
    if kind.group.ends_with(".k8s.io") {
        crd = crd.annotate(
            "api-approved.kubernetes.io",
            "unapproved, a stand-in for tests",
        );
    }
    crd
}

fn any_object() -> Value {
    json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

fn without_status() -> Value {
    json!({"schema": {"openAPIV3Schema": any_object()}})
}

fn with_status(columns: &[Value]) -> Value {
    let age = column("Age", "date", ".metadata.creationTimestamp");
    let columns: Value = columns.iter().cloned().chain([age]).collect();
    without_status()
        .with(json!({"subresources": {"status": {}}, "additionalPrinterColumns": columns}))
}

fn column(name: &str, kind: &str, path: &str) -> Value {
    json!({"name": name, "type": kind, "jsonPath": path})
}
