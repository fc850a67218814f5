//! A proxy between the reconciler and the API server, so that tests can disturb it from outside.

mod forward;
mod list;
mod replay;
mod write;

use std::{
    collections::{BTreeMap, BTreeSet},
    net::SocketAddr,
    sync::Arc,
};

use http::{HeaderValue, StatusCode};
pub use list::List;
use parking_lot::Mutex;
use tokio::{
    sync::{oneshot, watch},
    time::timeout,
};
pub use write::{Write, nth};

use self::replay::Replay;
use crate::{Error, Result, wait::PATIENCE};

#[derive(Clone)]
pub struct Proxy(Arc<State>);

struct State {
    address: SocketAddr,
    upstream: kube::Client,
    /// By caller.
    credentials: Mutex<BTreeMap<String, HeaderValue>>,
    writes: Mutex<Vec<Write>>,
    lists: Mutex<Vec<List>>,
    rules: Mutex<Rules>,
    stalls: watch::Sender<BTreeSet<Stall>>,
    /// By resource.
    replays: Mutex<BTreeMap<String, Arc<Replay>>>,
    /// Each new value ends the watches that are open.
    watch_end: watch::Sender<WatchEnd>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Moment {
    /// The API server has not seen the write.
    Before,
    /// The API server has accepted the write, and the sender has not heard so.
    After,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Stall {
    Pod(String),
    WatchesOf(String),
    ListsOf(String),
}

#[derive(Clone, Copy)]
enum WatchEnd {
    Cut,
    Expired,
}

#[derive(Default)]
struct Rules {
    last_id: u64,
    active: BTreeMap<u64, Rule>,
}

struct Rule {
    moment: Moment,
    matches: Box<dyn FnMut(&Write) -> bool + Send>,
    action: Action,
}

enum Action {
    Fail(StatusCode),
    Park {
        reached: oneshot::Sender<Write>,
        released: oneshot::Receiver<()>,
    },
}

impl Proxy {
    /// The API server's address for one Pod. Its path tells the proxy who is calling.
    pub(crate) fn server_for(&self, pod: &str) -> String {
        format!("http://{}/{pod}", self.0.address)
    }

    /// The same for a Go program. It sends no token over plain HTTP, so the proxy adds this one.
    pub(crate) fn server_with_token(&self, caller: &str, token: &str) -> Result<String> {
        let header = format!("Bearer {token}").parse().map_err(Error::failed)?;
        self.0.credentials.lock().insert(caller.to_owned(), header);
        Ok(self.server_for(caller))
    }

    /// Every write that was sent to the API server, in order, whatever the answer. Leases are left out.
    pub fn writes(&self) -> Vec<Write> {
        self.0.writes.lock().clone()
    }

    /// Every request for a page of a cluster-wide list, in order.
    pub fn lists(&self) -> Vec<List> {
        self.0.lists.lock().clone()
    }

    /// Parks the first write that matches.
    pub fn hold(
        &self,
        moment: Moment,
        matches: impl FnMut(&Write) -> bool + Send + 'static,
    ) -> Hold {
        let (reached, arrival) = oneshot::channel();
        let (release, released) = oneshot::channel();
        let rule = self.add(moment, matches, Action::Park { reached, released });
        Hold {
            arrival,
            release,
            _rule: rule,
        }
    }

    /// Answers each write that matches with this HTTP status, until the result is dropped.
    pub fn fail(
        &self,
        status: u16,
        matches: impl FnMut(&Write) -> bool + Send + 'static,
    ) -> Disturbance {
        let status = StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        self.add(Moment::Before, matches, Action::Fail(status))
    }

    /// Stalls all of a Pod's traffic, Leases and open watches included, until the result is dropped.
    pub fn partition(&self, pod: &str) -> Disturbance {
        self.stall(Stall::Pod(pod.to_owned()))
    }

    /// Withholds the watch events of one resource, such as `persistentvolumes`, until the result is dropped.
    /// Reads and writes still flow, so the reconciler's cache goes stale.
    pub fn stall_watches_of(&self, resource: &str) -> Disturbance {
        self.stall(Stall::WatchesOf(resource.to_owned()))
    }

    /// Keeps cluster-wide lists of one resource waiting, until the result is dropped.
    pub fn stall_lists_of(&self, resource: &str) -> Disturbance {
        self.stall(Stall::ListsOf(resource.to_owned()))
    }

    /// Puts `count` made-up objects before the real ones in each cluster-wide list of a resource, until the
    /// result is dropped. `object` gives the JSON of each by its index.
    pub fn replay(
        &self,
        resource: &str,
        count: usize,
        object: impl Fn(usize) -> String + Send + Sync + 'static,
    ) -> Disturbance {
        let (state, resource) = (self.0.clone(), resource.to_owned());
        let replay = Replay {
            count,
            object: Box::new(object),
        };
        state
            .replays
            .lock()
            .insert(resource.clone(), Arc::new(replay));
        Disturbance::undone_by(move || drop(state.replays.lock().remove(&resource)))
    }

    /// Breaks the connection of every open watch.
    pub fn cut_watches(&self) {
        self.0.watch_end.send_replace(WatchEnd::Cut);
    }

    /// Ends every open watch with `410 Gone`, so that its client must list again.
    pub fn expire_watches(&self) {
        self.0.watch_end.send_replace(WatchEnd::Expired);
    }

    pub(crate) fn clear(&self) {
        self.0.rules.lock().active.clear();
        self.0.replays.lock().clear();
        self.0.stalls.send_modify(BTreeSet::clear);
    }

    fn stall(&self, stall: Stall) -> Disturbance {
        let stalls = self.0.stalls.clone();
        stalls.send_if_modified(|stalls| stalls.insert(stall.clone()));
        Disturbance::undone_by(move || {
            stalls.send_if_modified(|stalls| stalls.remove(&stall));
        })
    }

    fn add(
        &self,
        moment: Moment,
        matches: impl FnMut(&Write) -> bool + Send + 'static,
        action: Action,
    ) -> Disturbance {
        let mut rules = self.0.rules.lock();
        rules.last_id += 1;
        let (state, id) = (self.0.clone(), rules.last_id);
        rules.active.insert(
            id,
            Rule {
                moment,
                matches: Box::new(matches),
                action,
            },
        );
        Disturbance::undone_by(move || drop(state.rules.lock().active.remove(&id)))
    }
}

impl Rules {
    /// The action of the oldest rule that matches. A hold is used up; a failure stays.
    fn fire(&mut self, moment: Moment, write: &Write) -> Option<Action> {
        let mut rules = self.active.iter_mut();
        let id = rules.find_map(|(id, rule)| {
            (rule.moment == moment && (rule.matches)(write)).then_some(*id)
        })?;
        match self.active[&id].action {
            Action::Fail(status) => Some(Action::Fail(status)),
            Action::Park { .. } => self.active.remove(&id).map(|rule| rule.action),
        }
    }
}

/// Lasts until it is dropped.
#[must_use]
pub struct Disturbance(Box<dyn FnMut() + Send + Sync>);

impl Disturbance {
    pub(crate) fn undone_by(undo: impl FnMut() + Send + Sync + 'static) -> Self {
        Self(Box::new(undo))
    }
}

impl Drop for Disturbance {
    fn drop(&mut self) {
        (self.0)();
    }
}

/// Dropping it loses the parked write, or its reply, and the sender gets `502 Bad Gateway`.
#[must_use]
pub struct Hold {
    arrival: oneshot::Receiver<Write>,
    release: oneshot::Sender<()>,
    _rule: Disturbance,
}

impl Hold {
    /// Waits until a write is parked.
    pub async fn reached(&mut self) -> Result<Write> {
        let arrival = timeout(PATIENCE, &mut self.arrival)
            .await
            .ok()
            .and_then(Result::ok);
        arrival.ok_or_else(|| {
            Error::failed("the reconciler never sent the write that the proxy was to hold")
        })
    }

    /// Lets the parked write go on, even if its sender has died.
    pub fn release(self) {
        self.release.send(()).ok();
    }
}
