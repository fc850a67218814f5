//! A client of the simulator's control API, which `tests/vcenter/README.md` describes.
//!
//! Through it a test plays everyone but Volwarden: the guest, VM Operator, the CSI driver, an
//! administrator and bad luck. Nothing done here is logged, counted, delayed or faulted.
//!
//! A `vm` argument is a moref, an instance UUID or a unique name. A `volume` is any id that the
//! disk ever had, its UUID, or the path of one of its files.

mod datastores;
mod faults;
mod moves;
mod service;
mod state;
mod vms;
mod volumes;

use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};
use serde_json::json;

pub use self::datastores::{Datastore, SUSPENDED};
pub use self::faults::{Fault, Gate, Rule};
pub use self::moves::{Move, Moves};
pub use self::service::Switch;
pub use self::state::*;
pub use self::vms::{NewVm, Placement};
pub use self::volumes::{DiskFlag, NewVolume};

/// The id under which the sandbox's cluster is known to CNS.
pub const CLUSTER_ID: &str = "sandbox";
/// What the driver calls the cluster beside a real neighbour.
pub const DISTRIBUTION: &str = "VanillaK8S";

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("no usable answer from the vCenter simulator: {0}")]
    Transport(#[from] reqwest::Error),
    #[error("the vCenter simulator answered {route} with {status}: {message}")]
    Refused {
        route: &'static str,
        status: u16,
        /// The fault that vCenter would give, such as `ResourceInUse`.
        fault: String,
        message: String,
    },
}

impl Error {
    pub fn is_not_found(&self) -> bool {
        matches!(self, Self::Refused { status: 404, .. })
    }

    pub fn is_conflict(&self) -> bool {
        matches!(self, Self::Refused { status: 409, .. })
    }
}

/// Turns "no such thing" into `None`.
pub fn found<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.is_not_found() => Ok(None),
        other => other.map(Some),
    }
}

/// One running simulator.
#[derive(Clone, Debug)]
pub struct VCenter {
    http: reqwest::Client,
    control: String,
}

impl VCenter {
    /// `control` is the URL of that name in the simulator's `vcenter.json`.
    pub fn new(control: impl Into<String>) -> Result<Self> {
        // reqwest wants a provider even for plain HTTP. An error means that there is one already.
        #[expect(deprecated, reason = "ring is the workspace's only provider")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let http = reqwest::Client::builder()
            .no_proxy()
            .tls_certs_only([])
            .build()?;
        Ok(Self {
            http,
            control: control.into(),
        })
    }

    pub fn control_url(&self) -> &str {
        &self.control
    }

    /// Calls any route, for the rare request that no method here covers.
    pub async fn call<T: DeserializeOwned>(
        &self,
        route: &'static str,
        request: impl Serialize,
    ) -> Result<T> {
        #[derive(Deserialize)]
        struct Refusal {
            error: String,
            #[serde(default)]
            fault: String,
        }

        let url = format!("{}/{route}", self.control);
        let response = self.http.post(url).json(&request).send().await?;
        let status = response.status();
        if status.is_success() {
            return Ok(response.json().await?);
        }
        let Refusal { error, fault } = response.json().await?;
        Err(Error::Refused {
            route,
            status: status.as_u16(),
            fault,
            message: error,
        })
    }

    async fn command(&self, route: &'static str, request: impl Serialize) -> Result<()> {
        self.call::<IgnoredAny>(route, request).await.map(drop)
    }

    pub async fn state(&self) -> Result<State> {
        self.call("state", json!({})).await
    }

    /// The breaches of a safety rule that the simulator has seen.
    pub async fn breaches(&self) -> Result<Vec<Breach>> {
        #[derive(Deserialize)]
        struct Reply {
            breaches: Vec<Breach>,
        }
        Ok(self.call::<Reply>("breaches", json!({})).await?.breaches)
    }

    /// The rows of unregisters that are not yet acknowledged.
    pub async fn pending(&self) -> Result<Vec<PendingRow>> {
        #[derive(Deserialize)]
        struct Reply {
            pending: Vec<PendingRow>,
        }
        Ok(self.call::<Reply>("pending", json!({})).await?.pending)
    }

    pub async fn counts(&self) -> Result<Counts> {
        self.call("counts", json!({})).await
    }

    /// The present end of the call log, to pass as `since` later.
    pub async fn mark(&self) -> Result<u64> {
        Ok(self.counts().await?.last_seq)
    }

    /// The SOAP calls after `since`. 0 gives the whole log.
    pub async fn calls(&self, since: u64) -> Result<Vec<Call>> {
        self.log(json!({"since": since})).await
    }

    /// The calls after `since` that can change a disk, a VM or CNS.
    pub async fn writes(&self, since: u64) -> Result<Vec<Call>> {
        self.log(json!({"since": since, "writes": true})).await
    }

    /// Every write that has named `volume`, for tests that share a simulator.
    pub async fn writes_to(&self, volume: &str) -> Result<Vec<Call>> {
        let mut calls = self.writes(0).await?;
        calls.retain(|call| call.names(volume));
        Ok(calls)
    }

    async fn log(&self, filter: serde_json::Value) -> Result<Vec<Call>> {
        #[derive(Deserialize)]
        struct Reply {
            calls: Vec<Call>,
        }
        Ok(self.call::<Reply>("calls", filter).await?.calls)
    }
}
