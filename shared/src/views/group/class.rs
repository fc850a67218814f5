use std::{collections::BTreeMap, time::Duration};

use serde::Deserialize;

use super::kind;
use crate::{Meta, markers, or_default, view};

/// A VolumeGroupSnapshotClass. A default one is indexed by its driver.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct GroupClass {
    pub metadata: Meta,
    pub driver: String,
    #[serde(deserialize_with = "or_default")]
    pub parameters: BTreeMap<String, String>,
}

view!(
    GroupClass,
    kind("VolumeGroupSnapshotClass", "volumegroupsnapshotclasses"),
    index: |class| class.default_for(),
);

impl GroupClass {
    /// The driver whose default class this is, if it is one.
    pub fn default_for(&self) -> Option<&str> {
        let is_default = self.metadata.annotation(markers::group::IS_DEFAULT_CLASS) == Some("true");
        is_default.then_some(&self.driver)
    }
}

/// The parameters of a class of the vSphere driver.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct GroupParameters {
    /// Whether the class accepts that attached volumes are cut at slightly different times.
    pub per_volume: bool,
    /// How long failed attempts are retried.
    pub deadline: Option<Duration>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ParameterError {
    #[error("{0:?} is not a parameter of this driver; use consistency or deadline, or remove it")]
    Unknown(String),
    #[error("{0:?} is not a consistency; set per-volume, or remove the parameter")]
    Consistency(String),
    #[error("{0:?} is not a deadline; give a duration above zero, such as 90s or 10m")]
    Deadline(String),
}

impl GroupParameters {
    pub fn of(class: &GroupClass) -> Result<Self, ParameterError> {
        let mut parameters = class.parameters.iter();
        parameters.try_fold(Self::default(), |read, (name, value)| {
            read.with(name, value)
        })
    }

    /// Reads one more parameter.
    pub fn with(mut self, name: &str, value: &str) -> Result<Self, ParameterError> {
        match name {
            "consistency" if value == "per-volume" => self.per_volume = true,
            "consistency" => return Err(ParameterError::Consistency(value.to_owned())),
            "deadline" => match humantime::parse_duration(value) {
                Ok(deadline) if !deadline.is_zero() => self.deadline = Some(deadline),
                _ => return Err(ParameterError::Deadline(value.to_owned())),
            },
            _ if names_a_secret(name) => {}
            _ => return Err(ParameterError::Unknown(name.to_owned())),
        }
        Ok(self)
    }
}

/// The stock controller reads these itself, and fails a group on any other key with their prefix.
fn names_a_secret(parameter: &str) -> bool {
    let parts = parameter
        .strip_prefix("csi.storage.k8s.io/")
        .and_then(|rest| rest.split_once("-secret-"));
    matches!(
        parts,
        Some((
            "snapshotter" | "snapshotter-list" | "group-snapshotter" | "group-snapshotter-get",
            "name" | "namespace",
        ))
    )
}
