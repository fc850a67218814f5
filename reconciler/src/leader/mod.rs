//! Leader election on a Lease.
//!
//! Kubernetes can refuse a stale leader's writes by their resourceVersion, but vCenter cannot. So a leader counts its
//! term on its own monotonic clock, from before it sent its last renewal, and its [`Election::gate`] closes a third
//! of the Lease's duration before anyone else may take over. No two machines' clocks are ever compared.

mod lease;

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use kube::api::PostParams;
use kube::{Api, Client};
use parking_lot::Mutex;
use prometheus_client::metrics::gauge::Gauge;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tracing::{info, warn};
use volwarden_shared::monitoring::Metrics;
use volwarden_vsphere::Gate;

use self::lease::LastSeen;
pub use self::lease::NAME as LEASE;

#[derive(Clone, Debug, clap::Args)]
#[group(id = "leader")]
pub struct Settings {
    /// This replica's name in the Lease. No two running processes may share one. By default, a fresh name.
    #[arg(long, env = "POD_NAME")]
    identity: Option<String>,
    /// How many seconds the other replicas wait for a silent leader.
    #[arg(long, default_value_t = 15, value_parser = clap::value_parser!(u16).range(3..))]
    lease_seconds: u16,
}

/// Why a leader must stop. It never leads again: its caches and locks date from a time when it was the only writer.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Lost {
    #[error("could not renew the Lease in time; check this Pod's connection to the API server")]
    Expired,
    #[error("the Lease was taken by {0}")]
    Taken(String),
}

#[derive(Debug, thiserror::Error)]
enum Miss {
    #[error("the Lease is held by {0}")]
    Held(String),
    #[error("the API server did not answer in time")]
    Silence,
    #[error(transparent)]
    Request(#[from] Box<kube::Error>),
}

pub struct Election {
    leases: Api<Lease>,
    identity: String,
    lease_seconds: u16,
    term_ends: Arc<Mutex<Option<Instant>>>,
    last_seen: Mutex<LastSeen>,
    leading: Gauge,
}

impl Election {
    pub fn new(client: Client, namespace: &str, settings: &Settings, metrics: &Metrics) -> Self {
        let (process, now) = (std::process::id(), Timestamp::now().as_nanosecond());
        let fresh_name = || format!("process-{process}-{now}");
        let help = "Whether this replica is the one that works";
        Self {
            leases: Api::namespaced(client, namespace),
            identity: settings.identity.clone().unwrap_or_else(fresh_name),
            lease_seconds: settings.lease_seconds,
            term_ends: Arc::default(),
            last_seen: Mutex::new(LastSeen::nothing(Instant::now())),
            leading: metrics.register("leader", help, Gauge::default()),
        }
    }

    /// Open only during our term. It reads the clock itself, so it closes on time even if this process was frozen.
    pub fn gate(&self) -> Gate {
        let term_ends = self.term_ends.clone();
        Arc::new(move || term_ends.lock().is_some_and(|end| Instant::now() < end))
    }

    /// Waits to be elected, and then runs `work` until it ends or the lead is lost.
    pub async fn lead<T>(&self, work: impl Future<Output = T>) -> Result<T, Lost> {
        let term_ends = self.campaign().await;
        info!(identity = self.identity, "leading");
        self.set_term(Some(term_ends));
        tokio::select! {
            biased;
            lost = self.renew(term_ends) => {
                self.set_term(None);
                Err(lost)
            }
            done = work => Ok(done),
        }
    }

    /// Closes the gate and hands the Lease back, so that the next leader need not wait for it to expire.
    pub async fn resign(&self) {
        if !self.gate()() {
            return;
        }
        self.set_term(None);
        let release = async {
            let current = self.leases.get(lease::NAME).await.map_err(Box::new)?;
            if lease::holder(&current) == Some(&self.identity) {
                self.store(&lease::released(current)).await?;
            }
            Ok(())
        };
        if let Err(error) = self.in_time(release).await {
            warn!(%error, "cannot release the Lease; it will expire instead");
        }
    }

    async fn campaign(&self) -> Instant {
        let mut last_leader = String::new();
        loop {
            match self.claim().await {
                Ok(term_ends) => return term_ends,
                Err(Miss::Held(leader)) if leader == last_leader => {}
                Err(Miss::Held(leader)) => {
                    info!(leader, "standing by");
                    last_leader = leader;
                }
                Err(Miss::Request(error)) if matches!(&*error, kube::Error::Api(status) if status.code == 409) =>
                    {}
                Err(error) => warn!(%error, "cannot take part in the election"),
            }
            sleep(self.pause()).await;
        }
    }

    async fn renew(&self, mut term_ends: Instant) -> Lost {
        loop {
            let renewal = async {
                sleep(self.pause()).await;
                self.claim().await
            };
            let renewed = tokio::select! {
                biased;
                () = sleep_until(term_ends) => return Lost::Expired,
                renewed = renewal => renewed,
            };
            match renewed {
                Ok(later) => {
                    term_ends = later;
                    self.set_term(Some(later));
                }
                Err(Miss::Held(leader)) => return Lost::Taken(leader),
                Err(error) => warn!(%error, "cannot renew the Lease"),
            }
        }
    }

    /// Takes or renews the Lease, and returns the end of the term that this buys.
    async fn claim(&self) -> Result<Instant, Miss> {
        let began = Instant::now();
        let attempt = async {
            let current = self.leases.get_opt(lease::NAME).await.map_err(Box::new)?;
            let (identity, now) = (&self.identity, Instant::now());
            if let Some(rival) = self.last_seen.lock().rival(current.as_ref(), identity, now) {
                return Err(Miss::Held(rival));
            }
            let claimed = lease::claimed(current, identity, self.lease_seconds, Timestamp::now());
            self.store(&claimed).await
        };
        self.in_time(attempt).await?;
        Ok(began + self.duration() * 2 / 3)
    }

    /// Compare and swap: a replace carries the version that was read, and a create fails if a Lease has appeared.
    async fn store(&self, lease: &Lease) -> Result<(), Miss> {
        let params = PostParams::default();
        let stored = match lease.metadata.resource_version {
            Some(_) => self.leases.replace(lease::NAME, &params, lease).await,
            None => self.leases.create(&params, lease).await,
        };
        Ok(stored.map(drop).map_err(Box::new)?)
    }

    /// kube retries some answers for minutes. This leaves room for a second try within one term.
    async fn in_time(&self, attempt: impl Future<Output = Result<(), Miss>>) -> Result<(), Miss> {
        let answer = timeout(self.duration() / 4, attempt).await;
        answer.unwrap_or(Err(Miss::Silence))
    }

    fn set_term(&self, ends: Option<Instant>) {
        *self.term_ends.lock() = ends;
        self.leading.set(ends.is_some().into());
    }

    fn duration(&self) -> Duration {
        Duration::from_secs(self.lease_seconds.into())
    }

    fn pause(&self) -> Duration {
        self.duration() / 10
    }
}
