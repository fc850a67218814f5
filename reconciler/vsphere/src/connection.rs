//! The one session that every call to a vCenter shares, and the rules for sending on it.

use std::sync::Arc;
use std::time::Duration;

use secrecy::ExposeSecret;
use tokio::sync::{Mutex, OnceCell};
use tokio::time::Instant;

use crate::error::{Error, NotSent, Result, Unknown, one_line};
use crate::fault::{Fault, FaultKind};
use crate::ids::MoRef;
use crate::options::{Credentials, Options, Outcome};
use crate::properties::missing_faults;
use crate::session::{About, Managers, Session};
use crate::soap::{Effect, Fragment, Headers, Request, Transport, Xml};

/// Single sign-on locks an account after five failures in three minutes, and the CSI driver may share ours.
const PAUSE_AFTER_REFUSED_LOGIN: Duration = Duration::from_mins(3);

/// What the latest calls showed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Health {
    /// From the last login that succeeded.
    pub about: Option<About>,
    /// Why vCenter could not be reached or logged in to. The next answer on a session clears it.
    pub error: Option<Error>,
}

pub(crate) struct Connection {
    pub transport: Transport,
    pub options: Options,
    /// Held for the whole of a login, so that there is one at a time.
    login: Arc<Mutex<Login>>,
    health: parking_lot::Mutex<Health>,
}

struct Login {
    credentials: Credentials,
    session: Option<Arc<Session>>,
    failure: Option<Failure>,
}

struct Failure {
    at: Instant,
    cause: NotSent,
}

impl Failure {
    /// Callers that queued behind a login share its failure. Later ones try again, unless the password was refused.
    fn answers(&self, asked_at: Instant) -> bool {
        let refused = matches!(self.cause, NotSent::LoginRefused { .. });
        asked_at
            < self.at
                + if refused {
                    PAUSE_AFTER_REFUSED_LOGIN
                } else {
                    Duration::ZERO
                }
    }
}

impl Connection {
    pub fn new(transport: Transport, credentials: Credentials, options: Options) -> Self {
        let login = Arc::new(Mutex::new(Login {
            credentials,
            session: None,
            failure: None,
        }));
        Self {
            transport,
            options,
            login,
            health: parking_lot::Mutex::default(),
        }
    }

    pub fn health(&self) -> Health {
        self.health.lock().clone()
    }

    /// Makes a call and reports it to the observer.
    pub async fn call(self: &Arc<Self>, request: &Request) -> Result<Fragment> {
        self.observe(request.method, self.send(request)).await
    }

    pub async fn observe<T>(
        &self,
        method: &'static str,
        call: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let started = Instant::now();
        let result = call.await;
        let (outcome, duration) = (Outcome::of(&result), started.elapsed());
        tracing::trace!(
            vcenter = self.transport.host,
            method,
            outcome = outcome.as_str(),
            ?duration,
            "called vCenter"
        );
        if let Some(observer) = &self.options.observer {
            observer(method, outcome, duration);
        }
        result
    }

    /// Sends a request. It goes a second time only if vCenter turned it away unread, for want of a session.
    pub async fn send(self: &Arc<Self>, request: &Request) -> Result<Fragment> {
        if request.effect == Effect::Write && self.options.read_only {
            return Err(NotSent::ReadOnly {
                method: request.method,
            }
            .into());
        }
        let session = self.session().await?;
        match self.send_on(&session, request).await {
            Err(Error::Refused(fault)) if fault.kind == FaultKind::NotAuthenticated => {
                self.forget(&session).await;
                self.send_on(&*self.session().await?, request).await
            }
            result => result,
        }
    }

    async fn send_on(&self, session: &Session, request: &Request) -> Result<Fragment> {
        self.pass_gate()?;
        let result = self.transport.call(request, &session.headers).await;
        self.health.lock().error = result
            .as_ref()
            .err()
            .and_then(|error| self.as_outage(error))
            .map(Error::from);
        let body = result?.body;
        match expiry(request.method, &body) {
            Some(fault) => Err(fault.into()),
            None => Ok(body),
        }
    }

    /// Leaves out which method failed, so that one outage reads the same from call to call.
    fn as_outage(&self, error: &Error) -> Option<NotSent> {
        match error {
            Error::NotSent(cause @ (NotSent::Unreachable { .. } | NotSent::Untrusted { .. })) => {
                Some(cause.clone())
            }
            Error::Unknown(Unknown::ReplyLost { reason, .. }) => Some(NotSent::Unreachable {
                host: self.transport.host.clone(),
                reason: reason.clone(),
            }),
            _ => None,
        }
    }

    fn pass_gate(&self) -> Result<(), NotSent> {
        if self.options.gate.as_ref().is_none_or(|is_open| is_open()) {
            Ok(())
        } else {
            Err(NotSent::GateClosed)
        }
    }

    pub async fn session(self: &Arc<Self>) -> Result<Arc<Session>, NotSent> {
        let asked_at = Instant::now();
        let mut login = Arc::clone(&self.login).lock_owned().await;
        self.pass_gate()?;
        if let Some(session) = &login.session {
            return Ok(Arc::clone(session));
        }
        if let Some(failure) = login
            .failure
            .as_ref()
            .filter(|failure| failure.answers(asked_at))
        {
            return Err(failure.cause.clone());
        }
        // On a task of its own, so that a caller who gives up can neither leak the session nor hide a refusal.
        let connection = Arc::clone(self);
        let attempt = tokio::spawn(async move { connection.renew(&mut login).await });
        attempt.await.unwrap_or(Err(NotSent::GateClosed))
    }

    async fn renew(&self, login: &mut Login) -> Result<Arc<Session>, NotSent> {
        let vcenter = &self.transport.host;
        match self.observe("Login", self.log_in(&login.credentials)).await {
            Ok(session) => {
                let About {
                    version,
                    build,
                    user,
                    ..
                } = &session.about;
                tracing::info!(vcenter, version, build, user, "logged in to vCenter");
                *self.health.lock() = Health {
                    about: Some(session.about.clone()),
                    error: None,
                };
                login.failure = None;
                Ok(Arc::clone(login.session.insert(Arc::new(session))))
            }
            Err(error) => {
                let cause = login_failure(vcenter, error);
                if login
                    .failure
                    .as_ref()
                    .is_none_or(|last| last.cause != cause)
                {
                    tracing::warn!(vcenter, error = %cause, "cannot log in to vCenter");
                }
                self.health.lock().error = Some(cause.clone().into());
                login.failure = Some(Failure {
                    at: Instant::now(),
                    cause: cause.clone(),
                });
                Err(cause)
            }
        }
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
        })
    }

    /// Drops a session that has expired, unless another caller has already replaced it.
    async fn forget(&self, expired: &Arc<Session>) {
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
        if login.credentials == credentials {
            return;
        }
        // The same user's session is kept: the Secret may have changed ahead of the password itself.
        if login.credentials.user != credentials.user
            && let Some(session) = login.session.take()
        {
            self.end(&session).await;
        }
        login.credentials = credentials;
        login.failure = None;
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

/// A property read on an expired session succeeds, with the fault in place of each property.
fn expiry(method: &'static str, body: &Fragment) -> Option<Fault> {
    let objects = body.element().child("returnval")?.children("objects");
    objects
        .flat_map(|object| missing_faults(method, object))
        .find(|fault| fault.kind == FaultKind::NotAuthenticated)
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

    #[test]
    fn only_a_refused_password_delays_the_next_login_and_by_three_minutes() {
        let at = Instant::now();
        let after = |seconds| at + Duration::from_secs(seconds);
        let refused = Failure {
            at,
            cause: NotSent::LoginRefused { host: "vc".into() },
        };
        assert!(refused.answers(after(179)));
        assert!(!refused.answers(after(180)));

        let down = Failure {
            at: after(10),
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
