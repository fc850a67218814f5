use std::{collections::BTreeMap, ops::RangeInclusive, time::Duration};

use serde::Deserialize;

use super::kind;
use crate::{Meta, markers, or_default, view};

/// A VolumeGroupSnapshotClass. A default one is indexed by its driver.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct GroupClass {
    pub metadata: Meta,
    pub driver: String,
    pub deletion_policy: String,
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

    /// Whether a schedule can use it.
    pub fn check_for_schedule(&self) -> Result<(), ClassError> {
        let name = self.metadata.name.clone();
        if self.driver != markers::DRIVER {
            return Err(ClassError::OtherDriver(name));
        }
        if self.deletion_policy == "Retain" {
            return Err(ClassError::Retain(name));
        }
        Ok(())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ClassError {
    #[error("class {0:?} is another driver's; name a class of csi.vsphere.vmware.com")]
    OtherDriver(String),
    #[error(
        "class {0:?} has deletionPolicy Retain, so deleting an old group would free no snapshot slot; \
         name a class with Delete"
    )]
    Retain(String),
}

/// The parameters of a class of the vSphere driver.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct GroupParameters {
    pub method: CutMethod,
    /// `None` for [the default](Self::timeout).
    pub freeze_timeout: Option<Duration>,
    /// How long failed attempts are retried.
    pub deadline: Option<Duration>,
}

/// What a class's `consistency` asks for attached volumes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum CutMethod {
    /// They are published only if nothing wrote to them meanwhile.
    #[default]
    IfQuiet,
    /// The same, but they are frozen first.
    Frozen,
    /// They are cut as they are, at slightly different times.
    PerVolume,
}

/// A snapshot that comes hours after it was asked for would surprise, so there is always a deadline.
pub const DEFAULT_DEADLINE: Duration = Duration::from_mins(10);
const DEFAULT_FREEZE_TIMEOUT: Duration = Duration::from_secs(30);
const FREEZE_TIMEOUTS: RangeInclusive<Duration> = Duration::from_millis(1)..=Duration::from_mins(5);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ParameterError {
    #[error(
        "{0:?} is not a parameter of this driver; use consistency, freezeTimeout or deadline, or remove it"
    )]
    Unknown(String),
    #[error("{0:?} is not a consistency; set frozen or per-volume, or remove the parameter")]
    Consistency(String),
    #[error("{0:?} is not a deadline; give a duration above zero, such as 90s or 10m")]
    Deadline(String),
    #[error(
        "{0:?} is not a freezeTimeout; give a duration above zero and of at most 5m, such as 30s"
    )]
    FreezeTimeout(String),
}

impl GroupParameters {
    pub fn of(class: &GroupClass) -> Result<Self, ParameterError> {
        let mut parameters = class.parameters.iter();
        parameters.try_fold(Self::default(), |read, (name, value)| {
            read.with(name, value)
        })
    }

    /// The longest that a file system stays frozen for one attempt.
    pub fn timeout(&self) -> Duration {
        self.freeze_timeout.unwrap_or(DEFAULT_FREEZE_TIMEOUT)
    }

    /// Reads one more parameter.
    pub fn with(mut self, name: &str, value: &str) -> Result<Self, ParameterError> {
        match name {
            "consistency" if value == "per-volume" => self.method = CutMethod::PerVolume,
            "consistency" if value == "frozen" => self.method = CutMethod::Frozen,
            "consistency" => return Err(ParameterError::Consistency(value.to_owned())),
            "deadline" => match humantime::parse_duration(value) {
                Ok(deadline) if !deadline.is_zero() => self.deadline = Some(deadline),
                _ => return Err(ParameterError::Deadline(value.to_owned())),
            },
            "freezeTimeout" => match humantime::parse_duration(value) {
                Ok(timeout) if FREEZE_TIMEOUTS.contains(&timeout) => {
                    self.freeze_timeout = Some(timeout);
                }
                _ => return Err(ParameterError::FreezeTimeout(value.to_owned())),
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
