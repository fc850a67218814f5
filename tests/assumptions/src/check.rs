//! What a check can find. Its words are all `'static`, so that no name from vCenter can reach the report.

use volwarden_vsphere::{Error, FaultKind, Unknown};

use crate::record::RecordError;

pub type Finding = Result<Seen, Stop>;

pub enum Seen {
    Holds,
    /// Volwarden is safe either way, and this is the way that vCenter goes.
    Way(&'static str),
}

pub enum Stop {
    /// The assumption is wrong, and this is what happened instead.
    Fails(&'static str),
    /// The assumption is wrong, since the call that it is about failed.
    Refused(Error),
    /// It does not apply to this vCenter or this run.
    Skipped(&'static str),
    /// The check did not get as far as its question.
    Blocked(&'static str),
    Vcenter(Error),
    Record(RecordError),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Vcenter(error)
    }
}

impl From<RecordError> for Stop {
    fn from(error: RecordError) -> Self {
        Self::Record(error)
    }
}

pub fn require(holds: bool, otherwise: &'static str) -> Result<(), Stop> {
    holds.then_some(()).ok_or(Stop::Fails(otherwise))
}

/// For what another check is about.
pub fn given(holds: bool, otherwise: &'static str) -> Result<(), Stop> {
    holds.then_some(()).ok_or(Stop::Blocked(otherwise))
}

pub fn way(is_so: bool, so: &'static str, otherwise: &'static str) -> Seen {
    Seen::Way(if is_so { so } else { otherwise })
}

pub trait Answer<T> {
    /// For the call that the assumption is about. A missing privilege or a lost reply says nothing of it.
    fn tested(self) -> Result<T, Stop>;
    /// For a call that vCenter may either take or refuse.
    fn was_refused(self) -> Result<bool, Stop>;
    /// For a change to a VM that the caller goes on to read, as the product does when a host is lost.
    fn unless_interrupted(self) -> Result<(), Error>;
}

impl<T> Answer<T> for Result<T, Error> {
    fn tested(self) -> Result<T, Stop> {
        self.map_err(|error| {
            if is_refusal(&error) || matches!(error, Error::Unknown(Unknown::Unusable(_))) {
                Stop::Refused(error)
            } else {
                Stop::Vcenter(error)
            }
        })
    }

    fn was_refused(self) -> Result<bool, Stop> {
        match self.unless_interrupted() {
            Ok(()) => Ok(false),
            Err(error) if is_refusal(&error) && !error.is(&FaultKind::MethodUnknown) => Ok(true),
            Err(error) => Err(error.into()),
        }
    }

    fn unless_interrupted(self) -> Result<(), Error> {
        match self {
            Ok(_) | Err(Error::Unknown(Unknown::Interrupted(_))) => Ok(()),
            Err(error) => Err(error),
        }
    }
}

fn is_refusal(error: &Error) -> bool {
    error.fault().is_some()
        && !error.is(&FaultKind::NoPermission)
        && !error.is(&FaultKind::NotAuthenticated)
}
