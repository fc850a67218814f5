//! What the planner can decide on. `effects` turns each into writes and calls.

use volwarden_shared::views::{AttachmentStatus, DiskHolder};
use volwarden_shared::{Meta, MetaPatch};
use volwarden_vsphere::{self as vsphere, DatastorePath, Disk, NewDisk, VolumeId};

use crate::jobs::ownership::cause::Cause;
use crate::jobs::ownership::world::Query;
use crate::volume::{Action, State};

/// One round's work. Once it is done, the world is read again.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Outline {
    /// Facts to read before planning again. While there are any, the rest is provisional.
    pub queries: Vec<(Option<VolumeId>, Query)>,
    /// The attachment's new status, which is stored before any step.
    pub report: Option<AttachmentStatus>,
    /// At most one a volume, with the cause that its record is to give. They run side by side.
    pub steps: Vec<(VolumeId, Step, Option<Cause>)>,
    /// The one change to the vCenter VM, made after the steps.
    pub change: Option<Change>,
    pub marks: Vec<Mark>,
    /// Why claims wait, by name.
    pub waits: Vec<(String, Cause)>,
    /// Whether to look again though no claim waits: vCenter could not be read, or a change has to wait.
    pub deferred: bool,
}

/// Work on one volume. Each state is stored, by compare-and-swap, before the call beside it (S2).
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    /// Stores the state, and brings the markers of the record, the claim and the PersistentVolume into line with it.
    Store(State),
    /// Like `Store`, and uses up a person's answer.
    Resolve(State),
    /// Deletes a record that is a copy, or describes an earlier life of the volume.
    Discard(Meta),
    /// Takes every marker, and any blank record, from a volume that CNS has.
    Unmark,
    Unregister(State),
    Acknowledge,
    Register(State, DatastorePath),
    /// Gives a returned disk the state's policy, and only then stores the state.
    RestorePolicy(State),
    AttachThroughCns(vsphere::Attachment),
    DetachThroughCns,
    MarkClaim(Box<MetaPatch>),
    MarkVolume(HolderMark),
}

/// A change to the holder that a PersistentVolume names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum HolderMark {
    Set(DiskHolder),
    Clear,
}

/// What a volume asks of the vCenter VM.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Request {
    Add(NewDisk),
    /// With the state to store once it has left, where none could be stored before.
    Remove(Disk, Option<State>),
    /// Makes sure that no earlier add can still land, and then stores the state.
    Fence(State),
    RemoveSnapshots,
    Consolidate,
    PowerOff,
}

/// Requests that one call serves: adds and removes, or several of another one kind.
pub type Change = Vec<(VolumeId, Request)>;

/// A change to the markers of the VM or one of its companions.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Mark {
    Vm(MetaPatch),
    Attachment(MetaPatch),
    Snapshot(MetaPatch),
}

impl Step {
    pub fn action(&self) -> Action {
        match self {
            Self::Store(_)
            | Self::Resolve(_)
            | Self::Discard(_)
            | Self::Unmark
            | Self::MarkClaim(_)
            | Self::MarkVolume(_) => Action::Record,
            Self::Unregister(_) => Action::Unregister,
            Self::Acknowledge => Action::Acknowledge,
            Self::Register(..) => Action::Register,
            Self::RestorePolicy(_) => Action::RestorePolicy,
            Self::AttachThroughCns(_) => Action::AttachThroughCns,
            Self::DetachThroughCns => Action::DetachThroughCns,
        }
    }

    /// The state that the step stores, if it stores one.
    pub fn state(&self) -> Option<&State> {
        match self {
            Self::Store(state)
            | Self::Resolve(state)
            | Self::Unregister(state)
            | Self::RestorePolicy(state)
            | Self::Register(state, _) => Some(state),
            _ => None,
        }
    }
}

impl Request {
    pub fn action(&self) -> Action {
        match self {
            Self::Add(_) => Action::Add,
            Self::Remove(..) => Action::Remove,
            Self::Fence(_) => Action::Fence,
            Self::RemoveSnapshots => Action::RemoveSnapshots,
            Self::Consolidate => Action::Consolidate,
            Self::PowerOff => Action::PowerOff,
        }
    }

    pub fn state(&self) -> Option<&State> {
        match self {
            Self::Remove(_, Some(state)) | Self::Fence(state) => Some(state),
            _ => None,
        }
    }
}
