//! What the planner can decide.

use std::time::Duration;

use jiff::Timestamp;
use volwarden_shared::api::{VolumeFreeze, VolumeFreezeSpec};
use volwarden_shared::views::group::{Consistency, HandlePairs, ListField};
use volwarden_shared::{MetaPatch, Write};
use volwarden_vsphere::Snapshot;

use super::problem::Problem;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Step {
    /// Store the intent, and then snapshot every member while these nodes' agents watch.
    Cut(MetaPatch, Vec<VolumeFreezeSpec>),
    Thaw(Vec<VolumeFreeze>),
    Discard(Vec<VolumeFreeze>),
    Publish(Publication),
    /// Label a publication that was interrupted after its status, with its skew.
    Finish(Option<Duration>),
    Delete(Vec<Snapshot>),
    Mark(MetaPatch),
    /// Make the members of a pre-provisioned group its own.
    Tie(Vec<Write>),
    Report(Problem),
    /// Look again after a pause: what it waits for raises no event.
    Poll,
    /// Pause: the last step succeeded, and is needed again.
    NoEffect,
    #[default]
    Rest,
}

/// The one status write that makes a group ready.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Publication {
    pub group_handle: String,
    pub created: Timestamp,
    /// `None` for a pre-provisioned content, whose spec already has the handles.
    pub list: Option<(ListField, HandlePairs)>,
    /// `None` unless we cut several volumes.
    pub skew: Option<Duration>,
    /// `None` for a group that we did not just cut.
    pub proof: Option<Proof>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Proof {
    pub consistency: Consistency,
    /// The longest stall on any node. `None` if our agents froze nothing.
    pub frozen_for: Option<Duration>,
}
