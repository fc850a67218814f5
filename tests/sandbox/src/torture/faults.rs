//! The faults, one after another. One that waits for a call counts only if that call came.

use std::time::Duration;

use fastrand::Rng;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::{Context, history::History};
use crate::{
    Component, Moment, Result, Sandbox,
    proxy::Write,
    vcenter::{Gate, Rule, Switch},
};

/// How long a fault waits for the call that it is to hit.
const WAIT_FOR_CALL: Duration = Duration::from_secs(2);
const LONGEST_FAULT_MS: u64 = 2000;
const LONGEST_PAUSE_MS: u64 = 300;
/// Unbroken faults on a busy machine let few transfers end, and so leave little to lose.
const FAULTY_PERIOD: Duration = Duration::from_secs(20);
const QUIET_PERIOD: Duration = Duration::from_secs(8);
/// A restart costs much CPU, so it comes by the clock.
const FIRST_API_RESTART: Duration = Duration::from_secs(30);
const BETWEEN_API_RESTARTS: Duration = Duration::from_mins(3);

const WATCHED: [&str; 7] = [
    "virtualmachines",
    "virtualmachinesnapshots",
    "cnsnodevmbatchattachments",
    "csivolumeinfos",
    "persistentvolumeclaims",
    "persistentvolumes",
    "volumemoves",
];

#[derive(Clone, Copy)]
enum Fault {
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

const KILLS: [(usize, Fault); 4] = [
    (1, Fault::KillReconciler),
    (2, Fault::KillAtKubernetesWrite),
    (2, Fault::KillAtVCenterWrite),
    (1, Fault::KillWebhook),
];
const OTHERS: [(usize, Fault); 10] = [
    (3, Fault::BreakWatches),
    (3, Fault::StallWatch),
    (3, Fault::LoseKubernetesWrite),
    (2, Fault::ExpireSessions),
    (1, Fault::Outage),
    (2, Fault::SlowVCenter),
    (2, Fault::LoseHosts),
    (1, Fault::PolicyServiceOutage),
    (1, Fault::OthersTask),
    (9, Fault::FailVCenterCall),
];

struct Injector<'a> {
    sandbox: &'a Sandbox,
    random: Rng,
    history: &'a History,
}

pub(super) async fn inject(
    context: &Context<'_>,
    random: Rng,
    end: Instant,
    no_kills: bool,
) -> Result {
    let Context {
        sandbox, history, ..
    } = *context;
    let mut injector = Injector {
        sandbox,
        random,
        history,
    };
    let mut next_restart = Instant::now() + FIRST_API_RESTART;
    let mut next_quiet = Instant::now() + FAULTY_PERIOD;
    while Instant::now() < end {
        if Instant::now() > next_quiet {
            sleep_until(end.min(Instant::now() + QUIET_PERIOD)).await;
            next_quiet = Instant::now() + FAULTY_PERIOD;
            continue;
        }
        let pods = context.pods.try_lock().ok().filter(|_| !no_kills);
        if pods.is_some() && Instant::now() > next_restart {
            history.fault("the API server is killed");
            sandbox.restart_api_server().await?;
            next_restart = Instant::now() + BETWEEN_API_RESTARTS;
        }
        let kills = if pods.is_some() { &KILLS[..] } else { &[] };
        if let Some(&fault) =
            super::context::weighted(&[&OTHERS, kills].concat(), &mut injector.random)
        {
            injector.inject(fault).await?;
        }
        drop(pods);
        sleep(Duration::from_millis(
            injector.random.u64(..LONGEST_PAUSE_MS),
        ))
        .await;
    }
    Ok(())
}

impl Injector<'_> {
    async fn inject(&mut self, fault: Fault) -> Result {
        let (proxy, vcenter) = (self.sandbox.proxy(), self.sandbox.vcenter());
        match fault {
            Fault::KillReconciler => {
                self.kill(&self.sandbox.reconciler(), "the reconcilers")
                    .await?;
            }
            Fault::KillWebhook => self.kill(&self.sandbox.webhook(), "the webhooks").await?,
            Fault::KillAtKubernetesWrite => self.cut_kubernetes_write(true).await?,
            Fault::LoseKubernetesWrite => self.cut_kubernetes_write(false).await?,
            Fault::KillAtVCenterWrite => self.kill_at_vcenter_write().await?,
            Fault::FailVCenterCall => self.fail_vcenter_call().await?,
            Fault::BreakWatches if self.random.bool() => {
                self.history.fault("the watches are cut");
                proxy.cut_watches();
            }
            Fault::BreakWatches => {
                self.history.fault("the watches expire");
                proxy.expire_watches();
            }
            Fault::StallWatch => {
                let resource = WATCHED[self.random.usize(..WATCHED.len())];
                let _stalled = proxy.stall_watches_of(resource);
                self.sustain(&format!("the watch of {resource} stalls"))
                    .await;
                if self.random.bool() {
                    self.history.note("fault", "its events are never delivered");
                    proxy.expire_watches();
                }
            }
            Fault::ExpireSessions => {
                self.history.fault("the sessions expire");
                vcenter.expire_sessions().await?;
            }
            Fault::Outage => {
                vcenter.outage(true).await?;
                self.sustain("vCenter is down").await;
                vcenter.outage(false).await?;
            }
            Fault::LoseHosts => {
                vcenter.switch(Switch::HostLostAfterWork, true).await?;
                self.sustain("hosts are lost after doing their work").await;
                vcenter.switch(Switch::HostLostAfterWork, false).await?;
            }
            Fault::PolicyServiceOutage => {
                vcenter.policy_service_outage(true).await?;
                self.sustain("the storage policy service is down").await;
                vcenter.policy_service_outage(false).await?;
            }
            Fault::OthersTask => {
                let task = vcenter.start_others_task("CnsAttachVolume", None).await?;
                self.sustain("another user's CNS task runs").await;
                vcenter.end_others_task(&task).await?;
            }
            Fault::SlowVCenter => {
                let (request, task) = (self.random.u64(..200), self.random.u64(..3000));
                vcenter
                    .delay(Duration::from_millis(request), Duration::from_millis(task))
                    .await?;
                self.sustain(&format!("requests take {request} ms and tasks {task} ms"))
                    .await;
                vcenter.delay(Duration::ZERO, Duration::ZERO).await?;
            }
        }
        Ok(())
    }

    /// Lets a fault that has begun go on for a while.
    async fn sustain(&mut self, what: &str) {
        let milliseconds = self.random.u64(..LONGEST_FAULT_MS);
        self.history.fault(format!("{what} for {milliseconds} ms"));
        sleep(Duration::from_millis(milliseconds)).await;
    }

    async fn kill(&mut self, component: &Component, name: &str) -> Result {
        component.kill().await?;
        self.sustain(&format!("{name} are killed, and stay down"))
            .await;
        component.start().await
    }

    async fn cut_kubernetes_write(&mut self, kill: bool) -> Result {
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
        let Ok(write) = timeout(WAIT_FOR_CALL, hold.reached()).await else {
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
        let Some(gate) = self
            .intercept("the reconcilers are killed at", rule)
            .await?
        else {
            return Ok(());
        };
        let reconciler = self.sandbox.reconciler();
        reconciler.kill().await?;
        if in_task {
            reconciler.start().await?;
            sleep(Duration::from_millis(
                self.random.u64(..2 * LONGEST_FAULT_MS),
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
        match self.intercept("vCenter fails with", rule).await? {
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
    async fn intercept(&self, what: &str, rule: Rule) -> Result<Option<Gate>> {
        let description = serde_json::to_string(&rule)?;
        let gate = self.sandbox.vcenter().inject(rule).await?;
        if timeout(WAIT_FOR_CALL, gate.fired()).await.is_err() {
            gate.release().await?;
            return Ok(None);
        }
        self.history.fault(format!("{what} {description}"));
        Ok(Some(gate))
    }
}
