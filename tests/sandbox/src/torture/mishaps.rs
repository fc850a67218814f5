//! The faults, one after another. One that waits for a call counts only if that call came.

use std::time::Duration;

use fastrand::Rng;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::{Stage, history::History};
use crate::{
    Component, Moment, Result, Sandbox,
    proxy::Write,
    vcenter::{Gate, Rule, Switch},
};

/// How long a fault waits for the call that it is to strike.
const AMBUSH: Duration = Duration::from_secs(2);
const LONGEST_SPELL_MS: u64 = 2000;
const LONGEST_PAUSE_MS: u64 = 300;
/// Unbroken faults on a busy machine let few transfers end, and so leave little to lose.
const STORM: Duration = Duration::from_secs(20);
const LULL: Duration = Duration::from_secs(8);
/// A restart costs much CPU, so it comes by the clock.
const FIRST_API_RESTART: Duration = Duration::from_secs(30);
const BETWEEN_API_RESTARTS: Duration = Duration::from_mins(3);

const WATCHED: [&str; 6] = [
    "virtualmachines",
    "virtualmachinesnapshots",
    "cnsnodevmbatchattachments",
    "csivolumeinfos",
    "persistentvolumeclaims",
    "persistentvolumes",
];

#[derive(Clone, Copy)]
enum Mishap {
    KillReconciler,
    KillAtKubernetesWrite,
    KillAtVCenterWrite,
    KillWebhook,
    BreakWatches,
    StallWatch,
    LoseKubernetesWrite,
    ExpireSessions,
    Outage,
    SlowVCenter,
    LoseHosts,
    PolicyServiceOutage,
    OthersTask,
    FailVCenterCall,
}

const KILLS: [(usize, Mishap); 4] = [
    (1, Mishap::KillReconciler),
    (2, Mishap::KillAtKubernetesWrite),
    (2, Mishap::KillAtVCenterWrite),
    (1, Mishap::KillWebhook),
];
const OTHERS: [(usize, Mishap); 10] = [
    (3, Mishap::BreakWatches),
    (3, Mishap::StallWatch),
    (3, Mishap::LoseKubernetesWrite),
    (2, Mishap::ExpireSessions),
    (1, Mishap::Outage),
    (2, Mishap::SlowVCenter),
    (2, Mishap::LoseHosts),
    (1, Mishap::PolicyServiceOutage),
    (1, Mishap::OthersTask),
    (9, Mishap::FailVCenterCall),
];

struct Fate<'a> {
    sandbox: &'a Sandbox,
    random: Rng,
    history: &'a History,
}

pub(super) async fn befall(stage: &Stage<'_>, random: Rng, end: Instant, no_kills: bool) -> Result {
    let Stage {
        sandbox, history, ..
    } = *stage;
    let mut fate = Fate {
        sandbox,
        random,
        history,
    };
    let mut next_restart = Instant::now() + FIRST_API_RESTART;
    let mut next_lull = Instant::now() + STORM;
    while Instant::now() < end {
        if Instant::now() > next_lull {
            sleep_until(end.min(Instant::now() + LULL)).await;
            next_lull = Instant::now() + STORM;
            continue;
        }
        let pods = stage.pods.try_lock().ok().filter(|_| !no_kills);
        if pods.is_some() && Instant::now() > next_restart {
            history.fault("the API server is killed");
            sandbox.restart_api_server().await?;
            next_restart = Instant::now() + BETWEEN_API_RESTARTS;
        }
        let kills = if pods.is_some() { &KILLS[..] } else { &[] };
        if let Some(&mishap) = super::weighted(&[&OTHERS, kills].concat(), &mut fate.random) {
            fate.strike(mishap).await?;
        }
        drop(pods);
        sleep(Duration::from_millis(fate.random.u64(..LONGEST_PAUSE_MS))).await;
    }
    Ok(())
}

impl Fate<'_> {
    async fn strike(&mut self, mishap: Mishap) -> Result {
        let (proxy, vcenter) = (self.sandbox.proxy(), self.sandbox.vcenter());
        match mishap {
            Mishap::KillReconciler => {
                self.kill(&self.sandbox.reconciler(), "the reconcilers")
                    .await?;
            }
            Mishap::KillWebhook => self.kill(&self.sandbox.webhook(), "the webhooks").await?,
            Mishap::KillAtKubernetesWrite => self.strike_kubernetes_write(true).await?,
            Mishap::LoseKubernetesWrite => self.strike_kubernetes_write(false).await?,
            Mishap::KillAtVCenterWrite => self.kill_at_vcenter_write().await?,
            Mishap::FailVCenterCall => self.fail_vcenter_call().await?,
            Mishap::BreakWatches if self.random.bool() => {
                self.history.fault("the watches are cut");
                proxy.cut_watches();
            }
            Mishap::BreakWatches => {
                self.history.fault("the watches expire");
                proxy.expire_watches();
            }
            Mishap::StallWatch => {
                let resource = WATCHED[self.random.usize(..WATCHED.len())];
                let _stalled = proxy.stall_watches_of(resource);
                self.spell(&format!("the watch of {resource} stalls")).await;
                if self.random.bool() {
                    self.history.note("fault", "its events are never delivered");
                    proxy.expire_watches();
                }
            }
            Mishap::ExpireSessions => {
                self.history.fault("the sessions expire");
                vcenter.expire_sessions().await?;
            }
            Mishap::Outage => {
                vcenter.outage(true).await?;
                self.spell("vCenter is down").await;
                vcenter.outage(false).await?;
            }
            Mishap::LoseHosts => {
                vcenter.switch(Switch::HostLostAfterWork, true).await?;
                self.spell("hosts are lost after doing their work").await;
                vcenter.switch(Switch::HostLostAfterWork, false).await?;
            }
            Mishap::PolicyServiceOutage => {
                vcenter.policy_service_outage(true).await?;
                self.spell("the storage policy service is down").await;
                vcenter.policy_service_outage(false).await?;
            }
            Mishap::OthersTask => {
                let task = vcenter.start_others_task("CnsAttachVolume", None).await?;
                self.spell("another user's CNS task runs").await;
                vcenter.end_others_task(&task).await?;
            }
            Mishap::SlowVCenter => {
                let (request, task) = (self.random.u64(..200), self.random.u64(..3000));
                vcenter
                    .delay(Duration::from_millis(request), Duration::from_millis(task))
                    .await?;
                self.spell(&format!("requests take {request} ms and tasks {task} ms"))
                    .await;
                vcenter.delay(Duration::ZERO, Duration::ZERO).await?;
            }
        }
        Ok(())
    }

    /// Lets a fault that has begun go on for a while.
    async fn spell(&mut self, what: &str) {
        let milliseconds = self.random.u64(..LONGEST_SPELL_MS);
        self.history.fault(format!("{what} for {milliseconds} ms"));
        sleep(Duration::from_millis(milliseconds)).await;
    }

    async fn kill(&mut self, component: &Component, name: &str) -> Result {
        component.kill().await?;
        self.spell(&format!("{name} are killed, and stay down"))
            .await;
        component.start().await
    }

    async fn strike_kubernetes_write(&mut self, kill: bool) -> Result {
        let moment = if self.random.bool() {
            Moment::Before
        } else {
            Moment::After
        };
        let mut skip = self.random.usize(..4);
        let mut hold = self.sandbox.proxy().hold(moment, move |write: &Write| {
            let counts = write.resource != "events";
            let due = counts && skip == 0;
            skip = skip.saturating_sub(counts.into());
            due
        });
        let Ok(write) = timeout(AMBUSH, hold.reached()).await else {
            return Ok(());
        };
        let Write {
            resource,
            namespace,
            name,
            ..
        } = write?;
        let what = if kill {
            "the reconcilers are killed"
        } else {
            "the connection fails"
        };
        self.history.fault(format!(
            "{what} {moment:?} a write to {resource} {namespace}/{name}"
        ));
        if kill {
            self.sandbox.reconciler().kill().await?;
            if self.random.bool() {
                hold.release();
            }
            self.sandbox.reconciler().start().await?;
        }
        Ok(())
    }

    /// A parked call lands just after its sender's death, or never. A parked task outlasts the restart.
    async fn kill_at_vcenter_write(&mut self) -> Result {
        let in_task = self.random.bool();
        let rule = if in_task { Rule::hold_task } else { Rule::hold };
        let rule = self.before_or_after(rule(Rule::ANY_WRITE));
        let Some(gate) = self.ambush("the reconcilers are killed at", rule).await? else {
            return Ok(());
        };
        let reconciler = self.sandbox.reconciler();
        reconciler.kill().await?;
        if in_task {
            reconciler.start().await?;
            sleep(Duration::from_millis(
                self.random.u64(..2 * LONGEST_SPELL_MS),
            ))
            .await;
        }
        if self.random.bool() {
            self.history.note("fault", "the parked call goes on");
            gate.release().await?;
        } else {
            gate.cut().await?;
        }
        reconciler.start().await
    }

    async fn fail_vcenter_call(&mut self) -> Result {
        let method = if self.random.usize(..3) == 0 {
            Rule::ANY_CALL
        } else {
            Rule::ANY_WRITE
        };
        let rule = match self.random.usize(..7) {
            0 => Rule::soap_fault(method, "SystemError"),
            1 => Rule::task_error(method, "SystemError"),
            2 => Rule::volume_fault(method, "CnsFault"),
            3 => Rule::unavailable(method),
            4 => Rule::vanish(method),
            _ => Rule::cut(method),
        };
        let rule = self.before_or_after(rule);
        match self.ambush("vCenter fails with", rule).await? {
            Some(gate) => Ok(gate.release().await?),
            None => Ok(()),
        }
    }

    fn before_or_after(&mut self, rule: Rule) -> Rule {
        if self.random.bool() {
            rule.after()
        } else {
            rule
        }
    }

    /// Sets a rule, and gives it back if it fires in time.
    async fn ambush(&self, what: &str, rule: Rule) -> Result<Option<Gate>> {
        let description = serde_json::to_string(&rule)?;
        let gate = self.sandbox.vcenter().inject(rule).await?;
        if timeout(AMBUSH, gate.fired()).await.is_err() {
            gate.release().await?;
            return Ok(None);
        }
        self.history.fault(format!("{what} {description}"));
        Ok(Some(gate))
    }
}
