//! Has vCenter announce the end of tasks, as it does for the CSI driver: they go into a list view, on which one
//! `WaitForUpdatesEx` waits. Nothing rests on this, since polls find whatever it misses.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, watch};
use tokio::time::sleep;

use crate::connection::Connection;
use crate::error::{Error, Result};
use crate::fault::FaultKind;
use crate::ids::MoRef;
use crate::properties::{Follow, filter};
use crate::session::Session;
use crate::soap::{Element, Fragment, Request, Xml};

/// Shorter than a request's timeout, and than a proxy's patience with a silent connection.
const LONGEST_WAIT_SECONDS: u32 = 30;
const SHORTEST_GATHERING: Duration = Duration::from_millis(10);
const LONGEST_GATHERING: Duration = Duration::from_millis(100);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(10);
const LISTED: Follow = Follow {
    kind: "ListView",
    property: "view",
    recurse: false,
};

pub(crate) enum News {
    /// Whether changes are announced from now on.
    Announcing(bool),
    /// A task's new `info`.
    Changed(MoRef, Fragment),
}

pub(crate) type Tasks = HashSet<MoRef>;

/// Tells of changes to the wanted tasks. It sends nothing until there is one, and ends when their sender is dropped.
pub(crate) async fn follow(
    connection: Arc<Connection>,
    mut wanted: watch::Receiver<Tasks>,
    news: mpsc::UnboundedSender<News>,
) {
    while wanted.wait_for(|tasks| !tasks.is_empty()).await.is_ok() {
        if let Ok(session) = connection.session().await {
            let feed = Feed {
                connection: &connection,
                session: &session,
                wanted: &wanted,
                news: &news,
            };
            feed.run().await;
        }
        sleep(PAUSE_AFTER_FAILURE).await;
    }
}

/// The view and the collector belong to one session, and end with it.
struct Feed<'a> {
    connection: &'a Connection,
    session: &'a Session,
    wanted: &'a watch::Receiver<Tasks>,
    news: &'a mpsc::UnboundedSender<News>,
}

impl Feed<'_> {
    async fn run(&self) {
        let mut cleanup = Vec::new();
        let ended = self.announce(&mut cleanup).await;
        self.tell(News::Announcing(false));
        if let Err(error) = ended {
            let vcenter = &self.connection.transport.host;
            tracing::debug!(vcenter, %error, "lost the updates of tasks; polling meanwhile");
            if error.is(&FaultKind::NotAuthenticated) {
                return;
            }
        }
        for (method, object) in cleanup.into_iter().rev() {
            drop(self.call(method, &object, Xml::new()).await);
        }
    }

    async fn announce(&self, cleanup: &mut Vec<(&'static str, MoRef)>) -> Result<()> {
        let managers = &self.session.managers;
        let view = self.create("CreateListView", &managers.views).await?;
        cleanup.push(("DestroyView", view.clone()));
        let collector = (self.create("CreatePropertyCollector", &managers.properties)).await?;
        cleanup.push(("DestroyPropertyCollector", collector.clone()));
        let arguments = Xml::new()
            .nest("spec", filter(&[&view], &[("Task", &["info"])], &[LISTED]))
            .text("partialUpdates", false);
        self.call("CreateFilter", &collector, arguments).await?;
        self.tell(News::Announcing(true));
        tokio::select! {
            ended = self.keep_listed(&view) => ended,
            ended = self.wait_for_updates(&collector) => ended,
        }
    }

    /// A task leaves the view only when another joins, which saves a request.
    async fn keep_listed(&self, view: &MoRef) -> Result<()> {
        let (mut wanted, mut listed) = (self.wanted.clone(), Tasks::new());
        while wanted.wait_for(|it| !it.is_subset(&listed)).await.is_ok() {
            // Joining costs two requests, so new tasks gather first: the longer, the more are still running.
            let running = wanted.borrow().intersection(&listed).count();
            let turns = u32::try_from(1 + 2 * running).unwrap_or(u32::MAX);
            sleep(LONGEST_GATHERING.min(SHORTEST_GATHERING * turns)).await;
            let now = wanted.borrow().clone();
            let arguments = Xml::new()
                .each(now.difference(&listed), |xml, it| xml.reference("add", it))
                .each(listed.difference(&now), |xml, it| {
                    xml.reference("remove", it)
                });
            self.call("ModifyListView", view, arguments).await?;
            listed = now;
        }
        Ok(())
    }

    async fn wait_for_updates(&self, collector: &MoRef) -> Result<()> {
        let (mut wanted, mut version) = (self.wanted.clone(), None);
        while wanted.wait_for(|tasks| !tasks.is_empty()).await.is_ok() {
            let options = Xml::new().text("maxWaitSeconds", LONGEST_WAIT_SECONDS);
            let arguments = Xml::new()
                .optional("version", version.as_ref())
                .nest("options", options);
            let reply = self.call("WaitForUpdatesEx", collector, arguments).await?;
            let Some(updates) = reply.element().child("returnval") else {
                // In case a server or a proxy does not wait at all.
                sleep(LONGEST_GATHERING).await;
                continue;
            };
            version = Some(updates.require("version")?.text().to_owned());
            let filters = updates.children("filterSet");
            let objects = filters.flat_map(|filter| filter.children("objectSet"));
            objects.filter_map(change).for_each(|it| self.tell(it));
        }
        Ok(())
    }

    async fn create(&self, method: &'static str, this: &MoRef) -> Result<MoRef> {
        let reply = self.call(method, this, Xml::new()).await?;
        let created = reply.element().reference("returnval");
        created.ok_or_else(|| reply.element().lacks("reference"))
    }

    /// It leaves the connection's health alone: a long wait can be cut while vCenter is well.
    async fn call(&self, method: &'static str, this: &MoRef, arguments: Xml) -> Result<Fragment> {
        let (connection, request) = (self.connection, Request::read(method, this, arguments));
        let call = async {
            connection.pass_gate()?;
            let reply = connection.transport.call(&request, &self.session.headers);
            Ok::<_, Error>(reply.await?.body)
        };
        connection.observe(method, call).await
    }

    fn tell(&self, news: News) {
        // The poller may have stopped.
        drop(self.news.send(news));
    }
}

fn change(update: Element<'_>) -> Option<News> {
    let changes = update.children("changeSet");
    let info = changes.filter(|it| it.text_of("name") == Some("info"));
    let info = info.last()?.child("val")?.to_fragment();
    Some(News::Changed(update.reference("obj")?, info))
}
