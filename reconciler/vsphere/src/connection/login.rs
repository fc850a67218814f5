//! Opens, renews and ends the one session that every call to a vCenter shares.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use secrecy::ExposeSecret;
use tokio::sync::OnceCell;
use tokio::time::Instant;

use super::{Connection, Health};
use crate::error::{Error, NotSent, Result, Unknown, one_line};
use crate::fault::FaultKind;
use crate::ids::MoRef;
use crate::options::Credentials;
use crate::session::{About, Managers, Session};
use crate::soap::{Headers, Request, Xml};

/// Single sign-on locks an account after five failures in three minutes, and the CSI driver may share ours.
const PAUSE_AFTER_REFUSED_LOGIN: Duration = Duration::from_mins(3);

pub(super) struct Login {
    credentials: Credentials,
    session: Option<Arc<Session>>,
    /// The session is of earlier credentials. It serves until the present ones work, since a Secret can change
    /// ahead of the password itself.
    outdated: bool,
    failure: Option<Failure>,
    /// We have asked what an earlier process was refused. From then on, our own attempts tell us more.
    recalled: bool,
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

struct Failure {
    at: Instant,
    /// How long before `at` it really happened, to an earlier process.
    age: Duration,
    cause: NotSent,
}

impl Failure {
    fn is_refusal(&self) -> bool {
        matches!(self.cause, NotSent::LoginRefused { .. })
    }

    /// Callers that queued behind a login share its failure. Later ones try again, unless the password was refused.
    fn answers(&self, asked_at: Instant) -> bool {
        let pause = if self.is_refusal() {
            PAUSE_AFTER_REFUSED_LOGIN.saturating_sub(self.age)
        } else {
            Duration::ZERO
        };
        asked_at < self.at + pause
    }
}

impl Connection {
    pub async fn session(self: &Arc<Self>) -> Result<Arc<Session>, NotSent> {
        let asked_at = Instant::now();
        let mut login = Arc::clone(&self.login).lock_owned().await;
        self.pass_gate()?;
        let held = login.session.clone();
        if let Some(session) = held.as_ref().filter(|_| !login.outdated) {
            return Ok(Arc::clone(session));
        }
        if let Some(failure) = login
            .failure
            .as_ref()
            .filter(|failure| failure.answers(asked_at))
        {
            return held.ok_or_else(|| failure.cause.clone());
        }
        // On a task of its own, so that a caller who gives up can neither leak the session nor hide a refusal.
        let connection = Arc::clone(self);
        let attempt = tokio::spawn(async move { connection.renew(&mut login).await });
        let renewed = attempt.await.unwrap_or(Err(NotSent::GateClosed));
        renewed.or_else(|cause| held.ok_or(cause))
    }

    async fn renew(&self, login: &mut Login) -> Result<Arc<Session>, NotSent> {
        let vcenter = &self.transport.host;
        self.heed_earlier_refusal(login).await?;
        let session = match self.observe("Login", self.log_in(&login.credentials)).await {
            Ok(session) => Arc::new(session),
            Err(error) => {
                let cause = login_failure(vcenter, error);
                if matches!(cause, NotSent::LoginRefused { .. }) {
                    self.note_refusal(Some(&login.credentials)).await;
                }
                return Err(self.record_failure(login, cause, Duration::ZERO));
            }
        };
        self.note_refusal(None).await;
        let about = session.about.clone();
        tracing::info!(
            vcenter,
            about.version,
            about.build,
            about.user,
            "logged in to vCenter"
        );
        *self.health.lock() = Health {
            about: Some(about),
            ..Health::default()
        };
        (login.outdated, login.failure) = (false, None);
        if let Some(earlier) = login.session.replace(Arc::clone(&session)) {
            self.end(&earlier).await;
        }
        Ok(session)
    }

    async fn heed_earlier_refusal(&self, login: &mut Login) -> Result<(), NotSent> {
        let Some(refusals) = self.options.refusals.as_ref().filter(|_| !login.recalled) else {
            return Ok(());
        };
        let host = self.transport.host.clone();
        let age = refusals.age(&host, &login.credentials).await;
        let age = age.map_err(|cause| self.record_failure(login, cause, Duration::ZERO))?;
        login.recalled = true;
        match age.filter(|age| *age < PAUSE_AFTER_REFUSED_LOGIN) {
            Some(age) => Err(self.record_failure(login, NotSent::LoginRefused { host }, age)),
            None => Ok(()),
        }
    }

    async fn note_refusal(&self, refused: Option<&Credentials>) {
        if let Some(refusals) = &self.options.refusals {
            refusals.note(&self.transport.host, refused).await;
        }
    }

    fn record_failure(&self, login: &mut Login, cause: NotSent, age: Duration) -> NotSent {
        if login
            .failure
            .as_ref()
            .is_none_or(|last| last.cause != cause)
        {
            tracing::warn!(vcenter = self.transport.host, error = %cause, "cannot log in to vCenter");
        }
        let failure = login.failure.insert(Failure {
            at: Instant::now(),
            age,
            cause: cause.clone(),
        });
        let mut health = self.health.lock();
        health.error = Some(cause.clone().into());
        if failure.is_refusal() {
            health.refusal = Some(cause.clone().into());
        }
        cause
    }

    async fn log_in(&self, credentials: &Credentials) -> Result<Session> {
        let mut headers = Headers {
            action: self.transport.negotiate().await?,
            cookie: None,
        };

        self.pass_gate()?;
        let request = Request::read(
            "RetrieveServiceContent",
            &MoRef::new("ServiceInstance", "ServiceInstance"),
            Xml::new(),
        );
        let reply = self.transport.call(&request, &headers).await?;
        let content = reply.body.element().require("returnval")?;
        let (about, managers) = (
            About::read(content.require("about")?)?,
            Managers::read(content)?,
        );

        self.pass_gate()?;
        let arguments = Xml::new()
            .text("userName", &credentials.user)
            .text("password", credentials.password.expose_secret());
        let reply = self
            .transport
            .call(
                &Request::read("Login", &managers.sessions, arguments),
                &headers,
            )
            .await?;
        let user = one_line(
            reply
                .body
                .element()
                .require("returnval")?
                .require("userName")?
                .text(),
        );
        headers.cookie = Some(
            reply
                .cookie
                .ok_or_else(|| Error::unusable("the login set no session cookie"))?,
        );
        Ok(Session {
            headers,
            about: About { user, ..about },
            managers,
            unregister_support: OnceCell::new(),
            rejects_selection: AtomicBool::new(false),
        })
    }

    /// Drops a session that has expired, unless another caller has already replaced it.
    pub(super) async fn forget(&self, expired: &Arc<Session>) {
        let mut login = self.login.lock().await;
        // vCenter's services learn of a session separately, so one that CNS has lost may still be open.
        if let Some(session) = login
            .session
            .take_if(|current| Arc::ptr_eq(current, expired))
        {
            self.end(&session).await;
        }
    }

    pub async fn set_credentials(&self, credentials: Credentials) {
        let mut login = self.login.lock().await;
        if login.credentials != credentials {
            (login.credentials, login.outdated, login.failure) = (credentials, true, None);
        }
    }

    pub async fn logout(&self) {
        let mut login = self.login.lock().await;
        if let Some(session) = login.session.take() {
            self.end(&session).await;
        }
    }

    /// A logout that fails is no loss: vCenter ends an idle session by itself.
    async fn end(&self, session: &Session) {
        const PATIENCE: Duration = Duration::from_secs(5);
        let request = Request::read("Logout", &session.managers.sessions, Xml::new());
        let reply =
            tokio::time::timeout(PATIENCE, self.transport.call(&request, &session.headers)).await;
        tracing::debug!(
            vcenter = self.transport.host,
            confirmed = matches!(reply, Ok(Ok(_))),
            "logged out of vCenter"
        );
    }
}

fn login_failure(host: &str, error: Error) -> NotSent {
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
