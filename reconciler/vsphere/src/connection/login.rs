//! What is remembered between logins, and when a failed one may be tried again.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use crate::error::{Error, NotSent, Unknown};
use crate::fault::FaultKind;
use crate::options::Credentials;
use crate::session::Session;

/// Single sign-on locks an account after five failures in three minutes, and the CSI driver may share ours.
pub(super) const PAUSE_AFTER_REFUSED_LOGIN: Duration = Duration::from_mins(3);

pub(super) struct Login {
    pub credentials: Credentials,
    pub session: Option<Arc<Session>>,
    /// The session is of earlier credentials. It serves until the present ones work, since a Secret can change
    /// ahead of the password itself.
    pub outdated: bool,
    pub failure: Option<Failure>,
    /// We have asked what an earlier process was refused. From then on, our own attempts tell us more.
    pub recalled: bool,
}

impl Login {
    pub fn new(credentials: Credentials) -> Self {
        Self {
            credentials,
            session: None,
            outdated: false,
            failure: None,
            recalled: false,
        }
    }
}

pub(super) struct Failure {
    pub at: Instant,
    /// How long before `at` it really happened, to an earlier process.
    pub age: Duration,
    pub cause: NotSent,
}

impl Failure {
    pub fn is_refusal(&self) -> bool {
        matches!(self.cause, NotSent::LoginRefused { .. })
    }

    /// Callers that queued behind a login share its failure. Later ones try again, unless the password was refused.
    pub fn answers(&self, asked_at: Instant) -> bool {
        let pause = if self.is_refusal() {
            PAUSE_AFTER_REFUSED_LOGIN.saturating_sub(self.age)
        } else {
            Duration::ZERO
        };
        asked_at < self.at + pause
    }
}

pub(super) fn login_failure(host: &str, error: Error) -> NotSent {
    let host = host.to_owned();
    let reason = match error {
        Error::NotSent(cause) => return cause,
        Error::Refused(fault) if fault.is(&FaultKind::InvalidLogin) => {
            return NotSent::LoginRefused { host };
        }
        // Only the fault's name, since its message may quote the request.
        Error::Refused(fault) | Error::Unknown(Unknown::Interrupted(fault)) => {
            format!("{} failed with {}", fault.method, fault.name)
        }
        Error::Unknown(Unknown::ReplyLost { reason, .. }) => reason,
        Error::Unknown(other) => other.to_string(),
    };
    NotSent::Unreachable { host, reason }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fault::Fault;

    #[test]
    fn only_a_refused_password_delays_the_next_login_and_by_three_minutes() {
        let at = Instant::now();
        let after = |seconds| at + Duration::from_secs(seconds);
        let refused = Failure {
            at,
            age: Duration::ZERO,
            cause: NotSent::LoginRefused { host: "vc".into() },
        };
        assert!(refused.answers(after(179)));
        assert!(!refused.answers(after(180)));

        let inherited = Failure {
            age: Duration::from_secs(170),
            ..refused
        };
        assert!(inherited.answers(after(9)) && !inherited.answers(after(10)));

        let down = Failure {
            at: after(10),
            age: Duration::ZERO,
            cause: NotSent::Unreachable {
                host: "vc".into(),
                reason: "down".into(),
            },
        };
        assert!(
            down.answers(after(9)),
            "a caller that queued behind the attempt shares its result"
        );
        assert!(!down.answers(after(10)));
    }

    #[test]
    fn a_fault_that_quotes_the_login_request_is_not_repeated() {
        let fault = Fault {
            method: "Login",
            name: "InvalidRequest".into(),
            message: "near hunter2".into(),
            ..Fault::default()
        };
        assert_eq!(
            login_failure("vc", fault.into()).to_string(),
            "vCenter vc cannot be reached: Login failed with InvalidRequest"
        );
    }
}
