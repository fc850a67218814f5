//! What this process remembers of a content. Losing it costs time, and never a snapshot.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use jiff::Timestamp;
use volwarden_shared::api::VolumeFreeze;
use volwarden_shared::views::group::GroupContent;
use volwarden_vsphere::{Fault, FaultKind, VolumeId};

use super::record::{Phase, Record};
use super::step::Step;
use crate::volume::{Action, Failure, Outcome};

/// A content. One that is created again under the same name inherits no memory and no outcome.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Key {
    pub name: String,
    pub uid: String,
}

impl Key {
    pub fn of(content: &GroupContent) -> Self {
        let (name, uid) = (content.metadata.name.clone(), content.metadata.uid.clone());
        Self { name, uid }
    }

    /// The content that asked for it, which may be gone.
    pub fn behind(freeze: &VolumeFreeze) -> Self {
        let request = &freeze.spec.request;
        let (name, uid) = (request.content.clone(), request.content_uid.clone());
        Self { name, uid }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.name, self.uid)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Memory {
    pub cut: Option<Cut>,
    /// When a call of any attempt last ended with no known outcome.
    pub doubted_at: Option<Timestamp>,
    /// The step that the round just before this one took, if it succeeded.
    pub last: Option<Step>,
    /// A volume whose snapshot CNS did not delete, and why, until that has been reported.
    pub undeleted: Option<(VolumeId, String)>,
}

/// How the calls of the latest attempt went.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Cut {
    pub attempt: u32,
    /// `None` if another process made the calls, so that nobody watched the volumes meanwhile.
    pub started: Option<Timestamp>,
    /// No call was sent later.
    pub ended: Timestamp,
    pub misses: BTreeMap<VolumeId, Miss>,
    /// Whether every effect was seen to succeed in its turn. A call that ends later ends after the thaw.
    pub was_flawless: bool,
    /// Whether it is certain that no agent was asked to hold.
    pub held_nothing: bool,
    /// Why an agent could not be asked, or that it did not answer.
    pub unanswered: Option<String>,
    pub took: BTreeMap<VolumeId, Duration>,
}

/// Why a call is not known to have left a snapshot that can be published.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Miss {
    Refused(String),
    /// It may still take effect. The reason is `None` if it was another process's.
    InDoubt(Option<String>),
    /// With the handle that `CnsSnapshotCreatedFault` named, and the reason.
    Unrecorded(String, String),
}

impl Memory {
    pub fn of_attempt(&self, attempt: u32) -> Option<&Cut> {
        self.cut.as_ref().filter(|cut| cut.attempt == attempt)
    }

    /// Calls that this process did not see end may still take effect, counting from now.
    pub(super) fn inherit(&mut self, content: &GroupContent, now: Timestamp) {
        let attempt = content.attempt();
        if content.phase() == Phase::Cutting && self.of_attempt(attempt).is_none() {
            let in_doubt = |volume| (volume, Miss::InDoubt(None));
            self.cut = Some(Cut {
                attempt,
                started: None,
                ended: now,
                misses: content.volumes().into_iter().map(in_doubt).collect(),
                ..Cut::default()
            });
            self.doubted_at = Some(now);
        }
    }

    /// Takes in how a call ended, whether its own round waited for that or a later one learns of it.
    pub(super) fn note(
        &mut self,
        volume: &VolumeId,
        action: Action,
        outcome: &Outcome,
        now: Timestamp,
    ) {
        let failure = outcome.as_ref().err();
        let failure = failure.filter(|failure| **failure != Failure::Overtaken);
        match (action, &mut self.cut, failure) {
            (Action::Snapshot, Some(cut), None) => drop(cut.misses.remove(volume)),
            (Action::Snapshot, Some(cut), Some(failure)) => {
                cut.misses.insert(volume.clone(), Miss::of(volume, failure));
                if failure.is_in_doubt() {
                    self.doubted_at = Some(now);
                }
            }
            (Action::DeleteSnapshot, _, Some(failure)) if self.undeleted.is_none() => {
                self.undeleted = Some((volume.clone(), failure.to_string()));
            }
            _ => {}
        }
    }
}

impl Cut {
    /// Takes each of the attempt's chains, by what it was for, with its outcome.
    pub(super) fn with_outcomes<'a>(
        mut self,
        chains: impl Iterator<Item = (Action, &'a Outcome)>,
    ) -> Self {
        (self.was_flawless, self.held_nothing) = (true, true);
        for (action, outcome) in chains {
            self.held_nothing &= !(action == Action::Hold && self.was_flawless);
            self.was_flawless &= outcome.is_ok();
            if let (Action::Prepare | Action::Hold | Action::Release, Err(Failure::Cluster(why))) =
                (action, outcome)
            {
                self.unanswered.get_or_insert_with(|| why.clone());
            }
        }
        self
    }

    pub(super) fn doubts(&self, volume: &VolumeId) -> bool {
        matches!(self.misses.get(volume), Some(Miss::InDoubt(_)))
    }

    pub(super) fn unrecorded(&self) -> impl Iterator<Item = &String> {
        self.misses.values().filter_map(|miss| match miss {
            Miss::Unrecorded(handle, _) => Some(handle),
            Miss::Refused(_) | Miss::InDoubt(_) => None,
        })
    }
}

impl Miss {
    fn of(volume: &VolumeId, failure: &Failure) -> Self {
        let reason = failure.to_string();
        let fault = match failure {
            Failure::Vcenter(error) if !failure.is_in_doubt() => error.fault(),
            _ => return Self::InDoubt(Some(reason)),
        };
        for fault in fault.into_iter().flat_map(Fault::chain) {
            if let FaultKind::SnapshotCreated(id) = &fault.kind {
                return Self::Unrecorded(format!("{volume}+{id}"), reason);
            }
        }
        Self::Refused(reason)
    }

    pub(super) fn reason(&self) -> Option<&String> {
        match self {
            Self::Refused(reason) | Self::Unrecorded(_, reason) => Some(reason),
            Self::InDoubt(reason) => reason.as_ref(),
        }
    }
}
