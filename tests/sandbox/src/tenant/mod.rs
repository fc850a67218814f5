//! A user of one namespace, who keeps a ledger of what each claim must hold.
//!
//! The crash sweep scripts one, and the torture lets several act at random. It sees what a user and a guest see, and
//! shares no logic with the reconciler.

mod actions;
mod consent;
mod ledger;
pub(crate) mod manifests;
mod settled;

use serde_json::json;

use self::ledger::Ledger;
pub use self::{
    actions::{Action, Outcome},
    ledger::Consent,
    manifests::Manifests,
};
use crate::{
    Namespace, Result, Sandbox, eventually,
    fixtures::{self, Manifest},
    vcenter::VCenter,
};

pub struct Tenant {
    ns: Namespace,
    ledger: Ledger,
}

impl Tenant {
    /// Makes a namespace, and a group snapshot class named after it.
    pub async fn new(sandbox: &Sandbox, hint: &str) -> Result<Self> {
        let ns = sandbox.namespace(hint).await?;
        let parameters = json!({"parameters": {"consistency": "per-volume"}});
        ns.create(&fixtures::group_class(ns.name()).with(parameters))
            .await?;
        Ok(Self {
            ns,
            ledger: Ledger::default(),
        })
    }

    pub fn namespace(&self) -> &Namespace {
        &self.ns
    }

    /// The volume id that a claim was bound to.
    pub fn volume_of(&self, claim: &str) -> Result<&str> {
        self.ledger.volume_of(claim)
    }

    /// Each time that a disk did not hold what the ledger says.
    pub fn lost_writes(&self) -> &[String] {
        self.ledger.losses()
    }

    /// Reads the namespace, waiting out an API server that is down.
    pub async fn manifests(&self) -> Result<Manifests> {
        eventually("the namespace can be read", || Manifests::of(&self.ns)).await
    }

    /// Compares the disk of each claim that has not been deleted with the ledger.
    pub async fn audit(&mut self) -> Result {
        for (claim, volume) in self.ledger.living_claims() {
            let contents = self.vcenter().read_token(&volume).await?;
            self.ledger.saw(&claim, &contents);
        }
        Ok(())
    }

    fn vcenter(&self) -> &VCenter {
        self.ns.sandbox().vcenter()
    }
}
