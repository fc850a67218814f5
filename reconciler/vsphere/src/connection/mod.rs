//! The one session that every call to a vCenter shares, the rules for sending on it, and what the answers show.

mod login;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use secrecy::ExposeSecret;
use tokio::sync::{Mutex, OnceCell};
use tokio::time::Instant;

use self::login::{Failure, Login, PAUSE_AFTER_REFUSED_LOGIN, login_failure};
use crate::error::{Error, NotSent, Result, Unknown, one_line};
use crate::fault::{Fault, FaultKind};
use crate::ids::MoRef;
use crate::options::{Credentials, Options, Outcome};
use crate::session::{About, Managers, Session};
use crate::soap::{Effect, Fragment, Headers, Request, Transport, Xml, missing_faults};

/// What the latest calls showed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Health {
    /// From the last login that succeeded.
    pub about: Option<About>,
    /// Why vCenter could not be reached or logged in to. The next answer on a session clears it.
    pub error: Option<Error>,
    /// Set while vCenter refuses the present credentials, even if a session of earlier ones still works.
    pub refusal: Option<Error>,
}

impl Health {
    /// What a person should put right, if anything.
    pub fn problem(&self) -> Option<&Error> {
        self.error.as_ref().or(self.refusal.as_ref())
    }
}

pub(crate) struct Connection {
    pub transport: Transport,
    pub options: Options,
    /// Held for the whole of a login, so that there is one at a time.
    login: Arc<Mutex<Login>>,
    health: parking_lot::Mutex<Health>,
}

impl Connection {
    pub fn new(transport: Transport, credentials: Credentials, options: Options) -> Self {
        let login = Arc::new(Mutex::new(Login::new(credentials)));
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

    pub fn pass_gate(&self) -> Result<(), NotSent> {
        if self.options.gate.as_ref().is_none_or(|is_open| is_open()) {
            Ok(())
        } else {
            Err(NotSent::GateClosed)
        }
    }
}

/// A property read on an expired session succeeds, with the fault in place of each property.
fn expiry(method: &'static str, body: &Fragment) -> Option<Fault> {
    let objects = body.element().child("returnval")?.children("objects");
    objects
        .flat_map(|object| missing_faults(method, object))
        .find(|fault| fault.kind == FaultKind::NotAuthenticated)
}
