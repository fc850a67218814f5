//! `cargo sandbox bench NAME`: the real binaries, with the chart's default settings, against a stated baseline.
//!
//! Each benchmark also checks that the work was done correctly. Progress goes to standard error.

mod admission;
mod attach;
mod audit;
mod cluster;
mod figures;
mod freeze;
mod moves;
mod population;
mod repair;
mod sync;
mod syncer;

use std::{num::NonZeroUsize, path::Path};

use volwarden_sandbox::{Options, Result, Sandbox};

pub use self::figures::Figures;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Benchmark {
    /// Reviews on 32 TLS connections, with the webhook on one core and 1,000 volumes cached.
    Admission,
    /// A full pass over 10,000 unchanged volumes, and then over ten times as many.
    Sync,
    /// A full pass that repairs 1,000 volumes, on a slow vCenter.
    Repair,
    /// 16 claims added to one VM at once, on a slow vCenter, and then one each to 100 VMs.
    Attach,
    /// A frozen group of 8 volumes on 2 nodes, under a running writer. It needs root.
    Freeze,
    /// A pass of the audit over 10,000 volumes on 200 nodes and 20 datastores, and then over ten times as many.
    Audit,
    /// 100 detached volumes moved to another datastore at once, on a slow vCenter.
    Move,
}

/// How much work to do.
#[derive(Clone, Copy, Debug, clap::Args)]
pub struct Effort {
    /// Replaces the benchmark's own size. The targets hold only for that one.
    #[arg(long, value_name = "N")]
    pub size: Option<NonZeroUsize>,
    /// Each figure is the median of this many runs.
    #[arg(long, value_name = "N", default_value = "3")]
    pub runs: NonZeroUsize,
}

impl Effort {
    fn size_or(self, own: usize) -> usize {
        self.size.map_or(own, NonZeroUsize::get)
    }

    /// Repeats `run`, and gives the median of each figure.
    async fn median(self, mut run: impl AsyncFnMut() -> Result<Figures>) -> Result<Figures> {
        let mut runs = Vec::new();
        for number in 1..=self.runs.get() {
            eprintln!("Run {number} of {}", self.runs);
            runs.push(run().await?);
        }
        Ok(Figures::median(&runs))
    }
}

impl Benchmark {
    /// The sandbox that it needs to itself.
    pub fn options(self) -> Options {
        match self {
            Self::Sync | Self::Repair => Options::default().bare(),
            Self::Admission | Self::Attach => Options::default(),
            Self::Move => Options::default().bare().nodes(2),
            Self::Freeze => Options::default().nodes(2).loop_disks().agent(),
            Self::Audit => Options::default().bare().nodes(1).audit(),
        }
    }

    /// `admission` also measures the other webhook, and `sync` and `repair` a syncer that is on call.
    pub async fn measure(
        self,
        sandbox: &Sandbox,
        effort: Effort,
        other_webhook: Option<&Path>,
    ) -> Result<Figures> {
        let figures = match self {
            Self::Admission => admission::measure(sandbox, effort, other_webhook).await?,
            Self::Sync => sync::measure(sandbox, effort).await?,
            Self::Repair => repair::measure(sandbox, effort).await?,
            Self::Attach => attach::measure(sandbox, effort).await?,
            Self::Freeze => freeze::measure(sandbox, effort).await?,
            Self::Audit => audit::measure(sandbox, effort).await?,
            Self::Move => moves::measure(sandbox, effort).await?,
        };
        sandbox.ensure_no_breach().await?;
        Ok(figures)
    }
}
