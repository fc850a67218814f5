//! What brings all the cases to one upgrade, each at its chosen step.

use tokio::sync::watch;
use volwarden_sandbox::{Error, Result, Sandbox, vcenter::Rule};

use crate::ownership::guest::after_some_polls;

/// The earlier release goes on working in a namespace whose name starts with this.
pub const BUSY: &str = "busy";
/// On a slow machine, all the cases at once would outlast their patience.
const PREPARING_AT_ONCE: usize = 5;

/// What becomes of the call that the earlier release is making when it is replaced.
#[derive(Clone, Copy, Debug)]
pub enum Fate {
    NeverArrives,
    ReplyIsLost,
    /// It ends only once the new leader is at work.
    TaskRuns,
}

impl Fate {
    pub const ALL: [Self; 3] = [Self::NeverArrives, Self::ReplyIsLost, Self::TaskRuns];

    pub fn of(self, method: &str) -> Rule {
        match self {
            Self::NeverArrives => Rule::hold(method),
            Self::ReplyIsLost => Rule::hold(method).after(),
            Self::TaskRuns => Rule::hold_task(method),
        }
    }
}

#[derive(Clone, Copy, Default)]
struct Progress {
    /// How many cases have done what comes before their last step. No call is parked until all have, since it could
    /// hold the others up, or time out.
    prepared: usize,
    may_park: bool,
    parked: usize,
    upgraded: bool,
}

/// Each case calls [`Self::passes`] or [`Self::interrupts`], once.
pub struct Handover {
    pub sandbox: Sandbox,
    progress: watch::Sender<Progress>,
}

impl Handover {
    pub fn new(sandbox: &Sandbox) -> Self {
        Self {
            sandbox: sandbox.clone(),
            progress: watch::Sender::default(),
        }
    }

    /// Whether the chart that is installed has the kind with this plural.
    pub async fn has(&self, plural: &str) -> Result<bool> {
        let (cluster, name) = (
            self.sandbox.in_namespace(""),
            format!("{plural}.volwarden.io"),
        );
        Ok(cluster
            .find("CustomResourceDefinition", &name)
            .await?
            .is_some())
    }

    /// Returns once the case with this number may begin.
    pub async fn turn(&self, case: usize) -> Result {
        self.until(|it| it.prepared + PREPARING_AT_ONCE > case)
            .await
    }

    /// Returns just before the upgrade.
    pub async fn nears(&self) -> Result {
        self.until(|it| it.may_park).await
    }

    /// Returns after the upgrade.
    pub async fn passes(&self) -> Result {
        self.follows(async { Ok(()) }).await
    }

    /// Has the upgrade come while the earlier release makes the call that `rule` parks, and that `cause` leads to.
    pub async fn interrupts(
        &self,
        fate: Fate,
        rule: Rule,
        cause: impl Future<Output = Result>,
    ) -> Result {
        let parked = self.follows(async {
            let gate = self.sandbox.vcenter().inject(rule).await?;
            cause.await?;
            gate.fired().await?;
            Ok(gate)
        });
        let gate = parked.await?;
        Ok(match fate {
            Fate::NeverArrives | Fate::ReplyIsLost => gate.cut().await,
            Fate::TaskRuns => gate.release().await,
        }?)
    }

    async fn follows<T>(&self, last_step: impl Future<Output = Result<T>>) -> Result<T> {
        self.progress.send_modify(|it| it.prepared += 1);
        self.nears().await?;
        let outcome = last_step.await?;
        self.progress.send_modify(|it| it.parked += 1);
        self.until(|it| it.upgraded).await?;
        Ok(outcome)
    }

    /// Runs `upgrade` once that many cases wait for it.
    pub async fn conduct(&self, cases: usize, upgrade: impl Future<Output = Result>) -> Result {
        self.until(|it| it.prepared == cases).await?;
        self.progress.send_modify(|it| it.may_park = true);
        self.until(|it| it.parked == cases).await?;

        // Or else the earlier standby, which may lead for a moment, would finish the work itself.
        let earlier = self.sandbox.reconciler().pods().await?;
        let _as_stored = self.sandbox.proxy().fail(503, move |write| {
            earlier.iter().any(|pod| pod.name == write.pod)
                && !write.namespace.starts_with(BUSY)
                && write.resource != "persistentvolumes"
        });
        upgrade.await?;
        after_some_polls(&self.sandbox).await?;
        self.progress.send_modify(|it| it.upgraded = true);
        Ok(())
    }

    async fn until(&self, reached: impl FnMut(&Progress) -> bool) -> Result {
        let mut progress = self.progress.subscribe();
        progress
            .wait_for(reached)
            .await
            .map(drop)
            .map_err(Error::failed)
    }
}
