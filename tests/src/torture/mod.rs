//! `cargo sandbox torture`: random users and random faults, after which everything must settle with nothing lost.
//!
//! A seed fixes every choice, but not the timing, so a failure may need several runs to come back.

mod administrator;
mod history;
mod mishaps;
mod settling;
mod users;

use std::time::Duration;

use fastrand::Rng;
use futures::future::try_join_all;
use serde_json::json;
use tokio::time::{Instant, sleep};

use self::history::History;
use crate::{
    Options, Result, Sandbox, bench::usage::Usage, ensure, tenant::Tenant, vcenter::Switch,
};

const USERS: usize = 4;
const PROGRESS_EVERY: Duration = Duration::from_secs(15);

#[derive(Clone, Copy, Debug, clap::Args)]
#[group(skip)]
pub struct Torture {
    /// Decides what the users do, which faults strike, and how vCenter behaves where that is unknown.
    #[arg(long, value_name = "N", default_value_t = 1)]
    pub seed: u64,
    /// How long the users and the faults go on.
    #[arg(long, value_name = "M", default_value = "1", value_parser = minutes)]
    pub minutes: Duration,
    /// Kill no process, so that growth in memory shows.
    #[arg(long)]
    pub no_kills: bool,
    /// Print the figures as one JSON object.
    #[arg(long)]
    pub json: bool,
}

fn minutes(text: &str) -> Result<Duration, &'static str> {
    let minutes = text.parse().ok();
    minutes
        .filter(|minutes: &f64| *minutes > 0.0 && *minutes <= 1440.0)
        .map(|minutes| Duration::from_secs_f64(minutes * 60.0))
        .ok_or("give a number of minutes above 0 and up to 1440, such as 10 or 0.5")
}

/// What becomes of the deltas whose writes a revert discards.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Deltas {
    /// vCenter deletes them, so every volume must settle with no person's help.
    Deleted,
    /// vCenter can leave them behind, and an administrator moves away those that stop a volume.
    Left,
}

#[derive(Debug)]
pub struct Report {
    pub operations: usize,
    pub faults: usize,
    interventions: usize,
    breaches: Vec<String>,
    lost_writes: Vec<String>,
    unsettled: Vec<String>,
    /// The largest reconciler's peak, halfway through and at the end.
    rss_mib: [f64; 2],
}

impl Torture {
    /// The waits that the reconciler makes on purpose are shortened, so that more happens in a minute.
    pub fn options() -> Options {
        Options::default()
            .set("ownership.pollInterval=3s")
            .set("ownership.settleTime=2s")
            .set("groups.settleTime=2s")
    }

    /// Prints the figures. If a check fails, it prints the seed and the history too, and is an error.
    pub async fn run(self, sandbox: &Sandbox) -> Result<Report> {
        self.run_with(sandbox, Deltas::Deleted).await
    }

    /// [`Self::run`], with a choice of what reverts leave.
    pub async fn run_with(self, sandbox: &Sandbox, deltas: Deltas) -> Result<Report> {
        let history = History::default();
        let report = self.stage(sandbox, deltas, &history).await;
        if !report.as_ref().is_ok_and(Report::is_clean) {
            eprintln!("The history of seed {}:\n{history}", self.seed);
        }
        let report = report?;
        self.print(&report);
        let findings = [&report.breaches, &report.lost_writes, &report.unsettled];
        let findings: Vec<_> = findings.into_iter().flatten().map(String::as_str).collect();
        ensure!(
            report.is_clean(),
            "seed {} found:\n  {}",
            self.seed,
            findings.join("\n  ")
        );
        Ok(report)
    }

    async fn stage(self, sandbox: &Sandbox, deltas: Deltas, history: &History) -> Result<Report> {
        let mut random = Rng::with_seed(self.seed);
        for switch in choose_switches(&mut random, deltas) {
            sandbox.vcenter().switch(switch, true).await?;
            history.note("vCenter", format!("{switch:?}"));
        }
        let tenants = try_join_all((0..USERS).map(|_| Tenant::new(sandbox, "user"))).await?;
        let namespaces: Vec<_> = tenants
            .iter()
            .map(|tenant| tenant.namespace().clone())
            .collect();
        tokio::select! {
            report = self.measure(sandbox, tenants, random, history) => report,
            Err(error) = administrator::attend(&namespaces, history), if deltas == Deltas::Left => Err(error),
        }
    }

    async fn measure(
        self,
        sandbox: &Sandbox,
        mut tenants: Vec<Tenant>,
        mut random: Rng,
        history: &History,
    ) -> Result<Report> {
        let end = Instant::now() + self.minutes;
        let users = tenants
            .iter_mut()
            .map(|tenant| users::live(tenant, random.fork(), end, history));
        let users = try_join_all(users);
        let mishaps = mishaps::befall(sandbox, random.fork(), end, self.no_kills, history);
        let (_, (), halfway) = tokio::try_join!(users, mishaps, self.watch(sandbox, end, history))?;

        eprintln!("The faults have stopped; waiting for everything to settle");
        let unsettled = settling::settle(sandbox, &mut tenants, history).await?;
        let breaches = sandbox.vcenter().breaches().await?.into_iter();
        let lost_writes = tenants.iter().flat_map(|tenant| {
            let losses = tenant.lost_writes().iter();
            losses.map(|loss| format!("{}: {loss}", tenant.namespace().name()))
        });
        Ok(Report {
            operations: history.operations(),
            faults: history.faults(),
            interventions: history.interventions(),
            breaches: breaches
                .map(|breach| format!("{} in call {}: {}", breach.rule, breach.seq, breach.message))
                .collect(),
            lost_writes: lost_writes.collect(),
            unsettled,
            rss_mib: [halfway, peak_rss_mib(sandbox).await?],
        })
    }

    /// Shows progress until the end, and gives the reconciler's memory at half time.
    async fn watch(self, sandbox: &Sandbox, end: Instant, history: &History) -> Result<f64> {
        let progress = async {
            while let Some(left) = end.checked_duration_since(Instant::now()) {
                let (operations, faults) = (history.operations(), history.faults());
                eprintln!(
                    "{operations} operations, {faults} faults, {} s to go",
                    left.as_secs()
                );
                sleep(PROGRESS_EVERY.min(left)).await;
            }
        };
        let halfway = async {
            sleep(self.minutes / 2).await;
            peak_rss_mib(sandbox).await
        };
        tokio::join!(progress, halfway).1
    }

    fn print(self, report: &Report) {
        let figures = [
            ("seed", json!(self.seed)),
            ("operations", json!(report.operations)),
            ("faults", json!(report.faults)),
            ("interventions", json!(report.interventions)),
            ("breaches", json!(report.breaches.len())),
            ("lost_writes", json!(report.lost_writes.len())),
            ("unsettled", json!(report.unsettled.len())),
            ("halfway_rss_mib", json!(report.rss_mib[0].round())),
            ("final_rss_mib", json!(report.rss_mib[1].round())),
        ];
        if self.json {
            println!("{}", figures.into_iter().collect::<serde_json::Value>());
        } else {
            for (name, value) in figures {
                println!("{name:<16} {value}");
            }
        }
    }
}

impl Report {
    fn is_clean(&self) -> bool {
        self.breaches.is_empty() && self.lost_writes.is_empty() && self.unsettled.is_empty()
    }
}

async fn peak_rss_mib(sandbox: &Sandbox) -> Result<f64> {
    let reconciler = sandbox.reconciler();
    let usage = crate::eventually("the reconcilers run", || Usage::of(&reconciler)).await?;
    Ok(usage.peak_rss_mib)
}

/// The behaviours that VMware does not document, most of them by the toss of a coin.
fn choose_switches(random: &mut Rng, deltas: Deltas) -> Vec<Switch> {
    let mut switches = vec![
        Switch::RevertKeepsLaterDisk,
        Switch::SeSparseDeltas,
        Switch::LateVisibility,
        Switch::RepeatUnregister,
        Switch::UnregisterReportsUuid,
    ];
    switches.retain(|_| random.bool());
    if deltas == Deltas::Left {
        switches.extend([Switch::RevertLeavesDelta, Switch::RemoveHeldDisk]);
        switches.extend(random.bool().then_some(Switch::MergeRemovedDelta));
    }
    switches
}
