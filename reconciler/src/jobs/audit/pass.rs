//! The pass as the runner sees it.

use std::sync::Arc;

use tracing::info;
use volwarden_shared::api::{Audit, AuditPass};
use volwarden_shared::{Key, ObjectError};

use super::metrics::AuditMetrics;
use super::observe::{self, Memory};
use super::plan::plan;
use super::sources::Sources;
use super::world::World;
use crate::runner::{Job, Next, Plan};
use crate::volume::{Action, Guard, Outcome};

pub struct Passes {
    sources: Arc<Sources>,
    metrics: AuditMetrics,
}

impl Passes {
    pub fn new(sources: Arc<Sources>) -> Self {
        let metrics = AuditMetrics::register(&sources);
        Self { sources, metrics }
    }
}

impl Job for Passes {
    const NAME: &'static str = "audit";
    type Key = &'static str;
    type Memory = Memory;
    type World = World;
    type Note = AuditPass;
    type Error = ObjectError;

    /// It locks no volume: it sends no call, and allows for the work that goes on beside it.
    async fn observe(
        &self,
        _: &&'static str,
        memory: &mut Memory,
        _: &mut Guard,
    ) -> Result<World, ObjectError> {
        let sources = &*self.sources;
        let audit = sources.audits.live.get(&Key::cluster(Audit::NAME)).await?;
        let findings = sources.findings.live.list("").await?;
        let facts = observe::facts(sources, &findings, memory).await?;
        Ok(World {
            mode: sources.context.mode,
            settings: sources.settings.clone(),
            datastores: sources.datastores.list("").await?,
            read_until: sources.context.now(),
            audit,
            findings,
            facts,
        })
    }

    fn plan(world: &World) -> Plan<AuditPass> {
        plan(world)
    }

    fn remember(
        &self,
        plan: &Plan<AuditPass>,
        outcomes: &[Outcome],
        _: &mut Memory,
    ) -> Result<Next, ObjectError> {
        // A PV that could not be annotated waits for the next pass.
        let mut chains = plan.chains().zip(outcomes);
        if chains.any(|(chain, outcome)| outcome.is_err() && chain.purposes[0].1 == Action::Record)
        {
            return Ok(Next::Backoff);
        }
        let pass = &plan.note;
        self.metrics.passed(pass);
        info!(
            volumes = pass.volumes,
            nodes = pass.nodes,
            unchecked = pass.unchecked.len(),
            "finished an audit"
        );
        Ok(plan.next)
    }
}
