//! The objects that only a restore reads, or of which it needs more than the shared views keep.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;
use volwarden_shared::{
    Kind, Meta, View, view,
    views::{
        Claim,
        group::{HandlePair, VolumeSnapshotContent},
    },
};

use crate::{
    members::{items, text},
    views::{kind, meta, named_claims},
};

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(from = "Value")]
pub(super) struct WholeClaim {
    pub brief: Claim,
    pub class: String,
    pub access_modes: Vec<String>,
    pub volume_mode: String,
    /// The VolumeSnapshot that it was made from, if any.
    pub snapshot: String,
    pub is_bound: bool,
}

impl View for WholeClaim {
    const KIND: Kind = Claim::KIND;

    fn meta(&self) -> &Meta {
        &self.brief.metadata
    }

    fn meta_mut(&mut self) -> &mut Meta {
        &mut self.brief.metadata
    }
}

impl From<Value> for WholeClaim {
    fn from(object: Value) -> Self {
        let (spec, source) = (&object["spec"], &object["spec"]["dataSource"]);
        let snapshot = (source["kind"] == "VolumeSnapshot").then(|| text(&source["name"]));
        Self {
            brief: Claim::deserialize(&object).unwrap_or_default(),
            class: text(&spec["storageClassName"]),
            access_modes: items(&spec["accessModes"]).map(text).collect(),
            volume_mode: text(&spec["volumeMode"]),
            snapshot: snapshot.unwrap_or_default(),
            is_bound: object["status"]["phase"] == "Bound",
        }
    }
}

impl WholeClaim {
    /// Kubernetes binds a claim to any free volume that fits, whatever its data source. One that
    /// was provisioned for the claim is named after it.
    pub fn took_another_volume(&self) -> bool {
        let volume = &self.brief.spec.volume_name;
        !volume.is_empty() && !volume.ends_with(&self.meta().uid)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(from = "Value")]
pub(super) struct MemberContent {
    pub metadata: Meta,
    pub snapshot_uid: String,
    pub handle: String,
    pub volume_mode: String,
    pub is_ready: bool,
}

view!(MemberContent, VolumeSnapshotContent::KIND);

impl From<Value> for MemberContent {
    fn from(object: Value) -> Self {
        let (spec, status) = (&object["spec"], &object["status"]);
        Self {
            metadata: meta(&object),
            snapshot_uid: text(&spec["volumeSnapshotRef"]["uid"]),
            handle: text(&status["snapshotHandle"]),
            volume_mode: text(&spec["sourceVolumeMode"]),
            is_ready: status["readyToUse"] == true,
        }
    }
}

impl MemberContent {
    pub fn volume_id(&self) -> Option<&str> {
        HandlePair::split(&self.handle).map(|(volume, _)| volume)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(from = "Value")]
pub(super) struct StatefulSet {
    pub metadata: Meta,
    pub is_scaled_to_zero: bool,
    pub deletes_claims_when_scaled: bool,
    templates: Vec<String>,
    claims: Vec<String>,
}

view!(StatefulSet, kind("apps", "StatefulSet", "statefulsets"));

impl From<Value> for StatefulSet {
    fn from(object: Value) -> Self {
        let spec = &object["spec"];
        let retention = &spec["persistentVolumeClaimRetentionPolicy"];
        let templates = items(&spec["volumeClaimTemplates"]);
        Self {
            metadata: meta(&object),
            is_scaled_to_zero: spec["replicas"] == 0,
            deletes_claims_when_scaled: retention["whenScaled"] == "Delete",
            templates: templates.map(|it| text(&it["metadata"]["name"])).collect(),
            claims: named_claims(&spec["template"]["spec"]).collect(),
        }
    }
}

impl StatefulSet {
    /// Whether the name is of the form `<template>-<StatefulSet>-<ordinal>`.
    pub fn makes(&self, claim: &str) -> bool {
        let (stem, ordinal) = claim.rsplit_once('-').unwrap_or_default();
        let is_stem = |template: &String| stem == format!("{template}-{}", self.metadata.name);
        ordinal.parse::<u32>().is_ok() && self.templates.iter().any(is_stem)
    }

    pub fn uses(&self, claim: &str) -> bool {
        self.makes(claim) || self.claims.iter().any(|name| name == claim)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct StorageClass {
    pub metadata: Meta,
    pub provisioner: String,
    pub volume_binding_mode: String,
}

view!(
    StorageClass,
    kind("storage.k8s.io", "StorageClass", "storageclasses")
);

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(from = "Value")]
pub(super) struct Quota {
    pub metadata: Meta,
    /// Empty if it has a scope, since none takes in a claim with no VolumeAttributesClass.
    pub limits: BTreeMap<String, Value>,
}

view!(Quota, kind("", "ResourceQuota", "resourcequotas"));

impl From<Value> for Quota {
    fn from(object: Value) -> Self {
        let spec = &object["spec"];
        let is_scoped = !spec["scopes"].is_null() || !spec["scopeSelector"].is_null();
        let limits = BTreeMap::deserialize(&spec["hard"]).ok();
        Self {
            metadata: meta(&object),
            limits: limits.filter(|_| !is_scoped).unwrap_or_default(),
        }
    }
}
