//! The handle that callers hold. Its methods on VMs, disks and volumes are beside those types.

use std::fmt;
use std::sync::Arc;

use tokio::sync::watch;

use crate::connection::{Connection, Health};
use crate::error::{Error, Result, SetupError, Unknown};
use crate::ids::MoRef;
use crate::inventory::Inventory;
use crate::options::{Credentials, Endpoint, Options};
use crate::session::{About, Session};
use crate::soap::{Effect, Fragment, Request, Transport};
use crate::tasks::{Finished, Poller};
use crate::vm::together::Lines;

/// A client of one vCenter. Clones share one session, which is opened on first need and renewed when it expires.
#[derive(Clone)]
pub struct Client {
    pub(crate) connection: Arc<Connection>,
    pub(crate) inventory: Arc<Inventory>,
    pub(crate) poller: Arc<Poller>,
    pub(crate) lines: Arc<Lines>,
    started: Option<watch::Sender<Option<MoRef>>>,
}

impl Client {
    /// Sends nothing yet.
    pub fn new(
        endpoint: &Endpoint,
        credentials: Credentials,
        options: Options,
    ) -> Result<Self, SetupError> {
        let transport = Transport::new(&endpoint.address, &endpoint.trust)?;
        Ok(Self {
            connection: Arc::new(Connection::new(transport, credentials, options)),
            inventory: Arc::new(Inventory::new(endpoint.datacenters.clone())),
            poller: Arc::default(),
            lines: Arc::default(),
            started: None,
        })
    }

    /// A clone that tells of each task that its writes start, so that another process can take the wait over.
    pub fn telling_of_tasks(&self) -> (Self, watch::Receiver<Option<MoRef>>) {
        let (started, tasks) = watch::channel(None);
        let started = Some(started);
        let client = Self {
            started,
            ..self.clone()
        };
        (client, tasks)
    }

    /// The server and the user, as of the current session. Costs a request only when it has to log in.
    pub async fn about(&self) -> Result<About> {
        Ok(self.session().await?.about.clone())
    }

    /// What the latest calls showed. Sends nothing.
    pub fn health(&self) -> Health {
        self.connection.health()
    }

    /// One small request, which brings [`Self::health`] up to date and keeps an idle session alive.
    pub async fn ping(&self) -> Result<()> {
        let root = self.session().await?.managers.root_folder.clone();
        self.connection
            .retrieve(&[root], &[("Folder", &["name"])], &[])
            .await
            .map(drop)
    }

    /// If these differ, the next call logs in with them, however recently others were refused. Until they work,
    /// an open session stays in use.
    pub async fn set_credentials(&self, credentials: Credentials) {
        self.connection.set_credentials(credentials).await;
    }

    /// Ends the session, even when the gate is closed. A later call that passes the gate opens another.
    pub async fn logout(&self) {
        self.connection.logout().await;
    }

    pub(crate) async fn session(&self) -> Result<Arc<Session>> {
        Ok(self.connection.session().await?)
    }

    pub(crate) async fn call(&self, request: Request) -> Result<Fragment> {
        self.connection.call(&request).await
    }

    pub(crate) async fn start(&self, request: &Request) -> Result<MoRef> {
        let reply = match self.connection.send(request).await {
            // Every other fault says why the call was turned down. This one says only that something broke.
            Err(Error::Refused(fault))
                if request.effect == Effect::Write && fault.name == "SystemError" =>
            {
                return Err(Unknown::TaskUnnamed(fault).into());
            }
            reply => reply?,
        };
        let task = reply
            .element()
            .reference("returnval")
            .ok_or_else(|| reply.element().lacks("task"))?;
        if let (Some(started), Effect::Write) = (&self.started, request.effect) {
            started.send_replace(Some(task.clone()));
        }
        Ok(task)
    }

    /// Starts a task, waits for it to succeed, and reads what it left.
    pub(crate) async fn run<T>(
        &self,
        request: Request,
        read: impl FnOnce(&Finished) -> Result<T>,
    ) -> Result<T> {
        let call = async {
            let task = self.start(&request).await?;
            read(
                &self
                    .poller
                    .wait(&self.connection, request.method, task)
                    .await?,
            )
        };
        self.connection.observe(request.method, call).await
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client")
            .field("host", &self.connection.transport.host)
            .finish_non_exhaustive()
    }
}
