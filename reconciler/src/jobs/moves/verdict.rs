//! Where a move stands: a word for programs, and the cause and the remedy for people.

use volwarden_shared::ObjectError;
use volwarden_shared::api::{MoveReason, MoveStatus};
use volwarden_vsphere::{Error, FaultKind};

use crate::vcenters::LookupError;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Verdict {
    pub reason: MoveReason,
    pub message: String,
}

impl Verdict {
    pub fn new(reason: MoveReason, message: impl Into<String>) -> Self {
        let message = message.into();
        Self { reason, message }
    }

    pub fn copying(status: &MoveStatus) -> Self {
        let message = format!(
            "vCenter is copying the disk to datastore {:?}",
            status.to.name
        );
        Self::new(MoveReason::Copying, message)
    }

    /// Unknown is not absent, and no ground for a refusal either (S5).
    pub fn unread(cause: impl std::fmt::Display) -> Self {
        let message = format!("it cannot be checked yet, and will be tried again: {cause}");
        Self::new(MoveReason::Retrying, message)
    }
}

impl From<Error> for Verdict {
    fn from(error: Error) -> Self {
        let cause = error.summary();
        if !error.is(&FaultKind::NoPermission) {
            return Self::unread(cause);
        }
        let message = format!("{cause}; give Volwarden's vCenter user that privilege");
        Self::new(MoveReason::PrivilegeMissing, message)
    }
}

impl From<LookupError> for Verdict {
    fn from(error: LookupError) -> Self {
        match error {
            LookupError::Unanswered { source, .. } if source.is(&FaultKind::NoPermission) => {
                source.into()
            }
            other => Self::unread(other.summary()),
        }
    }
}

impl From<ObjectError> for Verdict {
    fn from(error: ObjectError) -> Self {
        Self::unread(error)
    }
}
