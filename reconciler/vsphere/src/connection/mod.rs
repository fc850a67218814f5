//! The rules for sending to a vCenter, and what its answers show of its health.

mod login;

use std::sync::Arc;

use tokio::sync::Mutex;
use tokio::time::Instant;

use self::login::Login;
use crate::error::{Error, NotSent, Result, Unknown};
use crate::fault::{Fault, FaultKind};
use crate::options::{Credentials, Options, Outcome};
use crate::properties::missing_faults;
use crate::session::{About, Session};
use crate::soap::{Effect, Fragment, Request, Transport};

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
}

/// A property read on an expired session succeeds, with the fault in place of each property.
fn expiry(method: &'static str, body: &Fragment) -> Option<Fault> {
    let objects = body.element().child("returnval")?.children("objects");
    objects
        .flat_map(|object| missing_faults(method, object))
        .find(|fault| fault.kind == FaultKind::NotAuthenticated)
}
