//! `cargo sandbox torture`: random users, random faults and a careless administrator. Afterwards everything must
//! settle, with nothing lost that nobody gave up.
//!
//! A seed fixes every choice, but not the timing, so a failure may need several runs to come back.

mod administrator;
mod alarms;
mod context;
mod faults;
mod history;
mod moves;
mod settling;
mod switches;
mod users;
mod workloads;

use std::time::Duration;

use fastrand::Rng;
use futures::future::try_join_all;
use serde_json::json;
use tokio::{
    sync::{Mutex, RwLock},
    time::{Instant, sleep},
};

pub use self::alarms::Alarms;
use self::context::Context;
use self::history::History;
pub use self::switches::Deltas;
use crate::{Options, Result, Sandbox, Usage, ensure, vcenter::Switch};

const USERS: usize = 4;
const USERS_OF_PODS: usize = 4;
const PROGRESS_EVERY: Duration = Duration::from_secs(15);

#[derive(Clone, Copy, Debug, clap::Args)]
#[group(skip)]
#[expect(clippy::struct_excessive_bools, reason = "they are flags")]
pub struct Torture {
    /// Decides what the users and the administrator do, which faults occur, and how vCenter behaves where that is unknown.
    #[arg(long, value_name = "N", default_value_t = 1)]
    pub seed: u64,
    /// How long the users and the faults go on.
    #[arg(long, value_name = "M", default_value = "1", value_parser = minutes)]
    pub minutes: Duration,
    /// What becomes of the deltas whose writes a revert discards. [default: by the seed]
    #[arg(long, value_enum)]
    pub deltas: Option<Deltas>,
    /// Kill no process and run no Helm command, so that growth in memory shows.
    #[arg(long)]
    pub no_kills: bool,
    /// Let the administrator do nothing but what the runbook asks for.
    #[arg(long)]
    pub no_blunders: bool,
    /// Add pods, resizes and single snapshots, audit all the time, and fail if a finding is ever confirmed.
    /// It implies --no-blunders, since a blunder can make a finding true.
    #[arg(long)]
    pub audit: bool,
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

#[derive(Debug)]
pub struct Report {
    pub operations: usize,
    pub faults: usize,
    pub blunders: usize,
    /// Those that took a disk to another datastore.
    pub moves: usize,
    /// Empty without `--audit`.
    pub alarms: Alarms,
    interventions: usize,
    given_up: usize,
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
            .nodes(workloads::NODES)
            .audit()
            .set("audit.confirmAfter=5s")
            .set("ownership.pollInterval=3s")
            .set("ownership.settleTime=2s")
            .set("groups.settleTime=2s")
    }

    /// Prints the figures. If a check fails, it prints the seed and the history too, and is an error.
    pub async fn run(self, sandbox: &Sandbox) -> Result<Report> {
        let history = History::default();
        let report = Box::pin(self.exercise(sandbox, &history)).await;
        if !report.as_ref().is_ok_and(Report::is_clean) {
            eprintln!("The history of seed {}:\n{history}", self.seed);
        }
        let report = report?;
        self.print(&report);
        let findings: Vec<_> = report.problems().map(String::as_str).collect();
        ensure!(
            report.is_clean(),
            "seed {} found:\n  {}",
            self.seed,
            findings.join("\n  ")
        );
        Ok(report)
    }

    async fn exercise(self, sandbox: &Sandbox, history: &History) -> Result<Report> {
        let mut random = Rng::with_seed(self.seed);
        let switches = switches::choose(&mut random, self.deltas);
        let has_blunders = !self.audit && !self.no_blunders;
        sandbox
            .vcenter()
            .pace_moves(moves::COPY, moves::LAG)
            .await?;
        for &switch in &switches {
            sandbox.vcenter().switch(switch, true).await?;
            history.note("vCenter", format!("{switch:?}"));
        }
        let tenants = try_join_all((0..USERS).map(|_| users::move_in(sandbox))).await?;
        let context = Context {
            sandbox,
            history,
            tenants: tenants.into_iter().map(Mutex::new).collect(),
            maintenance: RwLock::default(),
            pods: Mutex::default(),
            may_force_moves: has_blunders && !switches.contains(&Switch::MoveDropsKeepFlag),
        };
        tokio::select! {
            report = self.measure(&context, random) => report,
            Err(error) = administrator::apply_remedies(&context) => Err(error),
        }
    }

    async fn measure(self, context: &Context<'_>, mut random: Rng) -> Result<Report> {
        let Context {
            sandbox, history, ..
        } = *context;
        let end = Instant::now() + self.minutes;
        let earlier_writes = sandbox.proxy().writes().len();
        let users =
            (context.tenants.iter()).map(|tenant| users::live(context, tenant, random.fork(), end));
        let users = try_join_all(users);
        let movers = context.tenants.iter();
        let movers = movers.map(|tenant| moves::keep_moving(context, tenant, random.fork(), end));
        let movers = try_join_all(movers);
        let injecting = faults::inject(context, random.fork(), end, self.no_kills);
        let administering = async {
            if self.audit {
                let pods = (0..USERS_OF_PODS).map(|_| workloads::live(context, random.fork(), end));
                let passes = alarms::ask_for_passes(sandbox, end);
                return tokio::try_join!(try_join_all(pods), passes).map(drop);
            }
            if self.no_blunders {
                return Ok(());
            }
            administrator::blunder(context, random, end, self.no_kills).await
        };
        let (.., halfway) = tokio::try_join!(
            users,
            movers,
            injecting,
            administering,
            self.watch(sandbox, end, history)
        )?;

        eprintln!("The faults have stopped; waiting for everything to settle");
        let unsettled = settling::settle(context).await?;
        let breaches = sandbox.vcenter().breaches().await?.into_iter();
        let breaches = breaches
            .map(|breach| format!("{} in call {}: {}", breach.rule, breach.seq, breach.message));
        let (mut lost_writes, mut given_up) = (Vec::new(), 0);
        for tenant in &context.tenants {
            let tenant = tenant.lock().await;
            let user = tenant.namespace().name();
            lost_writes.extend((tenant.lost_writes().iter()).map(|loss| format!("{user}: {loss}")));
            for loss in tenant.given_up() {
                history.note(user, loss);
                given_up += 1;
            }
        }
        let alarms = || Alarms::in_writes(&sandbox.proxy().writes()[earlier_writes..]);
        Ok(Report {
            alarms: self.audit.then(alarms).unwrap_or_default(),
            operations: history.operations(),
            faults: history.faults(),
            blunders: history.blunders(),
            moves: history.moves(),
            interventions: history.interventions(),
            given_up,
            breaches: breaches.chain(history.breaches()).collect(),
            lost_writes,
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
                    "{operations} operations, {faults} faults, {} blunders, {} s to go",
                    history.blunders(),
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
            ("blunders", json!(report.blunders)),
            ("moves", json!(report.moves)),
            ("interventions", json!(report.interventions)),
            ("given_up", json!(report.given_up)),
            ("breaches", json!(report.breaches.len())),
            ("lost_writes", json!(report.lost_writes.len())),
            ("unsettled", json!(report.unsettled.len())),
            ("audits", json!(report.alarms.passes)),
            ("sightings", json!(report.alarms.sightings)),
            ("false_alarms", json!(report.alarms.confirmed.len())),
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
        self.problems().next().is_none()
    }

    fn problems(&self) -> impl Iterator<Item = &String> {
        let harm = [&self.breaches, &self.lost_writes, &self.unsettled];
        harm.into_iter().flatten().chain(&self.alarms.confirmed)
    }
}

async fn peak_rss_mib(sandbox: &Sandbox) -> Result<f64> {
    let reconciler = sandbox.reconciler();
    let usage = crate::eventually("the reconcilers run", || Usage::of(&reconciler)).await?;
    Ok(usage.peak_rss_mib)
}
