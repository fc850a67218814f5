//! `cargo sandbox` and `cargo demo`.

use std::{path::PathBuf, process::ExitCode};

use clap::{Args, Parser, Subcommand};
use volwarden_bench::{Benchmark, Effort};
use volwarden_sandbox::{
    Disks, Error, Neighbour, Options, Programs, Result, Sandbox, StandIn, demo, ensure,
    install_tools, torture::Torture,
};
use volwarden_shared::shutdown;

/// Runs all of Volwarden on this machine, with no Docker and no vCenter.
#[derive(Parser)]
#[command(bin_name = "cargo sandbox")]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Tell Volwarden's story with real commands, and check each claim.
    Demo(Shape),
    /// Run until interrupted. When ready, write DIR/env for your shell to source.
    Up(Shape),
    /// Measure the real binaries against a baseline.
    Bench(Bench),
    /// Set random users and random faults on it, and check that it settles with nothing lost.
    Torture {
        #[command(flatten)]
        torture: Torture,
        /// The vCenter release to simulate.
        #[arg(long, value_name = "VERSION", default_value = "9.2", value_parser = ["9.2", "9.1"])]
        vcenter: String,
    },
    /// Install the pinned etcd, Kubernetes, Helm and Go, and print their folder.
    Tools,
}

#[derive(Args)]
struct Bench {
    name: Benchmark,
    /// Print one flat JSON object.
    #[arg(long)]
    json: bool,
    /// Use the binaries that the tests use, to try a benchmark without a release build.
    #[arg(long)]
    dev: bool,
    /// For admission: measure this build of volwarden-webhook too, in the same runs.
    #[arg(long, value_name = "PROGRAM")]
    other_webhook: Option<PathBuf>,
    /// For sync and repair: measure a build of the real syncer too, on the same volumes.
    #[arg(long, value_name = "syncer=PROGRAM", value_parser = Neighbour::assignment)]
    neighbour: Option<(Neighbour, PathBuf)>,
    #[command(flatten)]
    effort: Effort,
}

impl Bench {
    fn options(&self) -> Result<Options> {
        if let Some(program) = &self.other_webhook {
            let is_admission = self.name == Benchmark::Admission;
            ensure!(is_admission, "only admission takes --other-webhook");
            ensure!(program.is_file(), "there is no {}", program.display());
        }
        let options = self.name.options();
        match (&self.neighbour, self.name) {
            (None, _) => Ok(options),
            (Some((Neighbour::Syncer, program)), Benchmark::Sync | Benchmark::Repair) => {
                Ok((options.neighbour(Neighbour::Syncer, program)).neighbours_on_call())
            }
            _ => Err(Error::failed(
                "only sync and repair take a neighbour, and only syncer=PROGRAM",
            )),
        }
    }
}

#[derive(Args)]
struct Shape {
    /// Where to keep the sandbox's files. By default, a temporary folder under target/.
    #[arg(long)]
    dir: Option<PathBuf>,
    /// Install the CRDs in this folder in place of the lenient ones. Repeatable.
    #[arg(long, value_name = "DIR")]
    crds: Vec<PathBuf>,
    /// The vCenter release to simulate.
    #[arg(long, value_name = "VERSION", default_value = "9.2", value_parser = ["9.2", "9.1", "8.0"])]
    vcenter: String,
    /// How many vCenters to simulate.
    #[arg(long, value_name = "COUNT", default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..=5))]
    vcenters: u8,
    /// Set a chart value, as Helm does. Repeatable.
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// Leave a stand-in out. Repeatable.
    #[arg(long, value_name = "STAND-IN")]
    without: Vec<StandIn>,
    /// Nodes node-1 and so on, each with a VM in the simulator, to which Pods' claims are attached.
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..))]
    nodes: Option<u8>,
    /// What a Pod's claim is. With loop, `with-claims NAMESPACE CLAIM... -- COMMAND` runs a workload on it.
    ///
    /// By default none, but the demo has loop disks where it can.
    #[arg(long, value_name = "KIND")]
    disks: Option<Disks>,
    /// Run a build of a real program in place of its stand-in. Repeatable.
    ///
    /// NAME is snapshot-controller, csi-snapshotter, csi-provisioner, csi-attacher, csi-driver or syncer.
    #[arg(long, value_name = "NAME=PROGRAM", value_parser = Neighbour::assignment)]
    neighbour: Vec<(Neighbour, PathBuf)>,
    /// A cluster with only the CSI driver: no optional CRDs, and the chart's default values.
    #[arg(long)]
    bare: bool,
    /// Do not install the chart.
    #[arg(long)]
    no_chart: bool,
}

impl Shape {
    fn demo_options(mut self) -> Options {
        if self.disks != Some(Disks::None) && demo::check_freezing().is_ok() {
            self.disks = Some(Disks::Loop);
            return self.options().agent();
        }
        self.options()
    }

    fn options(self) -> Options {
        let mut options = Options::default()
            .audit()
            .vcenter(&self.vcenter)
            .vcenters(self.vcenters);
        if self.bare {
            options = options.bare();
        }
        if self.disks == Some(Disks::Loop) {
            options = options.loop_disks();
        }
        if self.no_chart {
            options = options.without_chart();
        }
        options = self.dir.into_iter().fold(options, Options::dir);
        options = self.crds.into_iter().fold(options, Options::crds);
        options = self.set.into_iter().fold(options, Options::set);
        options = self.nodes.into_iter().fold(options, Options::nodes);
        for (neighbour, program) in self.neighbour {
            options = options.neighbour(neighbour, program);
        }
        self.without.into_iter().fold(options, Options::without)
    }
}

#[tokio::main]
async fn main() -> ExitCode {
    match run(Arguments::parse().command).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

async fn run(command: Command) -> Result {
    match command {
        Command::Tools => {
            println!("{}", install_tools().await?.display());
            Ok(())
        }
        Command::Demo(shape) => {
            with_sandbox(
                shape.demo_options(),
                demo::tell,
                Err(Error::failed("interrupted")),
            )
            .await
        }
        Command::Bench(bench) => measure(bench).await,
        Command::Torture { torture, vcenter } => {
            let options = Torture::options().vcenter(&vcenter);
            let work = async |sandbox: &Sandbox| torture.run(sandbox).await.map(drop);
            with_sandbox(options, work, Err(Error::failed("interrupted"))).await
        }
        Command::Up(shape) => with_sandbox(shape.options(), serve, Ok(())).await,
    }
}

/// Runs `work` in a new sandbox, and stops the sandbox however that ends.
async fn with_sandbox(
    options: Options,
    work: impl AsyncFnOnce(&Sandbox) -> Result,
    if_interrupted: Result,
) -> Result {
    with_programs(Programs::prepare(), options, work, if_interrupted).await
}

async fn with_programs(
    programs: impl Future<Output = Result<Programs>>,
    options: Options,
    work: impl AsyncFnOnce(&Sandbox) -> Result,
    if_interrupted: Result,
) -> Result {
    let mut interrupted = Box::pin(shutdown::requested()?);
    options.check()?;
    let starting = async {
        let programs = programs.await?;
        eprintln!("Starting Kubernetes, vCenter and Volwarden");
        Sandbox::start(&programs, options).await
    };
    let sandbox = tokio::select! {
        started = starting => started?,
        () = &mut interrupted => return if_interrupted,
    };
    let outcome = tokio::select! {
        outcome = work(&sandbox) => outcome.map_err(|error| sandbox.explain(error)),
        failure = sandbox.failure() => Err(failure),
        () = interrupted => if_interrupted,
    };
    match outcome {
        Ok(()) => sandbox.stop().await,
        Err(_) => sandbox.stop_keeping_logs().await,
    }
    outcome
}

async fn measure(bench: Bench) -> Result {
    let (options, other_webhook) = (bench.options()?, bench.other_webhook.as_deref());
    let programs = async {
        if bench.dev {
            Programs::prepare().await
        } else {
            Programs::prepare_release().await
        }
    };
    let work = async |sandbox: &Sandbox| {
        let figures = bench.name.measure(sandbox, bench.effort, other_webhook);
        let figures = figures.await?;
        if bench.json {
            println!("{}", figures.to_json());
        } else {
            print!("{figures}");
        }
        Ok(())
    };
    let interrupted = Err(Error::failed("interrupted"));
    with_programs(programs, options, work, interrupted).await
}

async fn serve(sandbox: &Sandbox) -> Result {
    let env = sandbox.publish_env()?;
    println!(
        "The sandbox is ready. In another shell:\n\n  . {}\n",
        env.display()
    );
    println!(
        "Logs are in {}. Press Ctrl-C to stop.",
        sandbox.dir().join("logs").display()
    );
    std::future::pending().await
}
