//! The audit's checks.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{Display, IntoStaticStr, VariantArray};

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Deserialize,
    Serialize,
    JsonSchema,
    Display,
    IntoStaticStr,
    VariantArray,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Check {
    MissingDisk,
    MissingSnapshot,
    MissingAttachment,
    StrayAttachment,
    NodeVmDown,
    DatastoreUnreachable,
    DatastoreFull,
    DiesWithVm,
    UnhealthyVolume,
    SizeMismatch,
    UnknownSnapshot,
    NodeVmSnapshot,
    DiskUuidOff,
    ChangeTrackingMismatch,
    UnregisteredDisk,
    ReleasedVolume,
}

/// error: data is lost, or a pod cannot have its volume now. info: only space is wasted.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Deserialize,
    Serialize,
    JsonSchema,
    Display,
    IntoStaticStr,
    VariantArray,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Severity {
    Error,
    #[default]
    Warning,
    Info,
}

impl Check {
    pub const ALL: &[Self] = Self::VARIANTS;

    pub fn severity(self) -> Severity {
        match self {
            Self::MissingDisk
            | Self::MissingSnapshot
            | Self::MissingAttachment
            | Self::StrayAttachment
            | Self::NodeVmDown
            | Self::DatastoreUnreachable => Severity::Error,
            Self::UnregisteredDisk | Self::ReleasedVolume => Severity::Info,
            _ => Severity::Warning,
        }
    }

    pub fn can_be_repaired(self) -> bool {
        matches!(self, Self::StrayAttachment | Self::DiesWithVm)
    }

    /// What it finds, and when that is confirmed, for the manual.
    pub fn description(self) -> (&'static str, &'static str) {
        const AT_ONCE: &str = "At once";
        const AGAIN: &str = "When seen again";
        const HOUR_OLD: &str = "When seen again, and an hour old";
        match self {
            Self::MissingDisk => ("A PV whose disk no datastore has", AGAIN),
            Self::MissingSnapshot => (
                "A ready snapshot, or a group's member, that CNS no longer has",
                AGAIN,
            ),
            Self::MissingAttachment => (
                "A VolumeAttachment that says attached, while the node's VM lacks the disk",
                AGAIN,
            ),
            Self::StrayAttachment => (
                "A disk on a VM that Kubernetes has not attached it to",
                AGAIN,
            ),
            Self::NodeVmDown => ("A volume attached to a node whose VM is off or gone", AGAIN),
            Self::DatastoreUnreachable => (
                "A datastore that is inaccessible, in maintenance, or lost to a node's host",
                "When seen again, or at once if a host reports a lasting loss",
            ),
            Self::DatastoreFull => ("A datastore with less than a tenth free", AGAIN),
            Self::DiesWithVm => (
                "A disk that would be destroyed with the VM that has it",
                AT_ONCE,
            ),
            Self::UnhealthyVolume => (
                "A volume that CNS calls unhealthy, or that does not meet its storage policy",
                "When seen again, or at once if its health is red",
            ),
            Self::SizeMismatch => ("A PV whose capacity is not its disk's", AGAIN),
            Self::UnknownSnapshot => ("A CNS snapshot that no content names", HOUR_OLD),
            Self::NodeVmSnapshot => (
                "A node's VM that has a snapshot, or needs consolidation",
                "When seen again, and two hours old or holding up a detach",
            ),
            Self::DiskUuidOff => ("A node's VM without `disk.EnableUUID`", AT_ONCE),
            Self::ChangeTrackingMismatch => (
                "Changed block tracking that is on for a disk or some nodes, and off for others",
                AT_ONCE,
            ),
            Self::UnregisteredDisk => (
                "A First Class Disk that neither CNS nor the cluster knows, on a datastore in use",
                HOUR_OLD,
            ),
            Self::ReleasedVolume => ("A `Released` PV that still fills a datastore", AGAIN),
        }
    }
}
