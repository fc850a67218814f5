//! One run: connect, say what will be made, ask, check, and remove.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering};

use clap::Parser;
use clap::builder::PossibleValuesParser;
use volwarden_reconciler::vcenters::{ConfigError, read_config};
use volwarden_vsphere::{About, Client, Credentials, Endpoint, Options, SetupError};

use crate::check::Stop;
use crate::checks::{self, Check};
use crate::cleanup::Cleanup;
use crate::lab::{DISK_MIB, Lab, MOST_DISKS, VM_MIB};
use crate::record::{Record, RecordError, Scratch, ScratchDisk};
use crate::report::{INCOMPLETE, Report, Row};
use crate::scaffold::Scaffold;
use crate::site::Site;
use crate::terminal::{agrees, interruption, print, say};

/// Checks Volwarden's assumptions on a vCenter, with a scratch VM and scratch disks that it then removes.
///
/// It exits with 1 if an assumption fails, and otherwise with 2 if something could not be checked or removed.
/// Standard output names no host, user or datastore.
#[derive(Parser)]
#[command(bin_name = "cargo conformance")]
pub struct Arguments {
    /// The CSI driver's csi-vsphere.conf, or a file like it.
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
    /// Where the scratch VM and disks go.
    #[arg(long, value_name = "NAME", required_unless_present = "clean")]
    datastore: Option<String>,
    /// Where to move them. Without it, the checks of moves are skipped.
    #[arg(long, value_name = "NAME", requires = "datastore")]
    second_datastore: Option<String>,
    /// A policy that the datastores satisfy. Without it, the checks of policies are skipped.
    #[arg(long, value_name = "NAME")]
    storage_policy: Option<String>,
    /// Run only this check. Repeatable.
    #[arg(long, value_name = "CHECK", hide_possible_values = true, value_parser = PossibleValuesParser::new(checks::all().map(|it| it.name)))]
    only: Vec<String>,
    /// Which vCenter, if the file names several.
    #[arg(long, value_name = "HOST")]
    vcenter: Option<String>,
    /// The CA of vCenter's certificate, in PEM, for when the file's ca-file is not on this machine.
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// Print the report as JSON, and the table on standard error.
    #[arg(long)]
    json: bool,
    /// Do not ask first.
    #[arg(long)]
    yes: bool,
    /// Only remove what an earlier run left.
    #[arg(long)]
    clean: bool,
    /// Where to list the scratch objects while they exist.
    #[arg(
        long,
        value_name = "FILE",
        default_value = "volwarden-conformance.record"
    )]
    record: PathBuf,
}

#[derive(Debug, thiserror::Error)]
enum RunError {
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error(transparent)]
    Setup(#[from] SetupError),
    #[error(transparent)]
    Vcenter(#[from] volwarden_vsphere::Error),
    #[error(transparent)]
    Record(#[from] RecordError),
    #[error("cannot read --ca-file: {0}")]
    CaFile(io::Error),
    #[error("the file's ca-file is not on this machine; give its contents with --ca-file")]
    NoCaFile,
    #[error("signals cannot be caught: {0}")]
    Signals(io::Error),
    #[error("say which vCenter with --vcenter; the file names {0}")]
    WhichVcenter(String),
    #[error(
        "the record lists scratch objects on another vCenter; give that one's --config with --clean, or choose another --record"
    )]
    OtherVcenter,
    #[error("nothing was changed; answer yes, or pass --yes")]
    Declined,
}

pub async fn run(arguments: &Arguments) -> ExitCode {
    let outcome = async {
        let (endpoint, credentials) = choose_vcenter(arguments)?;
        let client = Client::new(&endpoint, credentials.clone(), Options::default())?;
        let outcome = async {
            // The product logs in first: its errors say how to mend trust and credentials.
            let about = client.about().await?;
            let mut scaffold = Scaffold::log_in(&endpoint, credentials).await?;
            say(format!(
                "Logged in to {} as {}.",
                endpoint.address.host, about.user
            ));
            let outcome = connected(arguments, &about, &client, &mut scaffold).await;
            scaffold.log_out().await;
            outcome
        };
        let outcome = outcome.await;
        client.logout().await;
        outcome
    };
    ExitCode::from(outcome.await.unwrap_or_else(|error: RunError| {
        say(format!("error: {error}"));
        INCOMPLETE
    }))
}

fn choose_vcenter(arguments: &Arguments) -> Result<(Endpoint, Credentials), RunError> {
    let ca = arguments.ca_file.as_ref().map(fs::read_to_string);
    let ca = ca.transpose().map_err(RunError::CaFile)?;
    let mut vcenters = match read_config(&arguments.config, ca.as_deref()) {
        Err(ConfigError::Invalid(problem)) if problem.starts_with("ca-file") => {
            return Err(RunError::NoCaFile);
        }
        read => read?,
    };
    let hosts: Vec<_> = vcenters
        .iter()
        .map(|it| it.0.address.host.clone())
        .collect();
    let index = match &arguments.vcenter {
        Some(wanted) => hosts.iter().position(|host| host == wanted),
        None => (hosts.len() == 1).then_some(0),
    };
    let index = index.ok_or_else(|| RunError::WhichVcenter(hosts.join(", ")))?;
    Ok(vcenters.swap_remove(index))
}

async fn connected(
    arguments: &Arguments,
    about: &About,
    client: &Client,
    scaffold: &mut Scaffold,
) -> Result<u8, RunError> {
    let path = &arguments.record;
    let earlier = Record::find(path)?;
    match &earlier {
        Some(record) if record.scratch.vcenter != about.instance_uuid => {
            return Err(RunError::OtherVcenter);
        }
        Some(record) => tell_of_earlier(&record.scratch),
        None if arguments.clean => {
            say(format!(
                "There is no {}, so there is nothing to remove.",
                path.display()
            ));
            return Ok(0);
        }
        None => {}
    }
    let run = format!("volwarden-conformance-{:012x}", fastrand::u64(..) >> 16);
    let mut site = None;
    if !arguments.clean {
        let datastores = [&arguments.datastore, &arguments.second_datastore];
        let datastores: Vec<_> = datastores
            .into_iter()
            .filter_map(Option::as_deref)
            .collect();
        let policy = arguments.storage_policy.as_deref();
        let found = site.insert(Site::find(client, scaffold, &datastores, policy).await?);
        tell_of_plan(found, &run, path);
    }
    if !arguments.yes && !agrees() {
        return Err(RunError::Declined);
    }
    let interrupted = interruption(how_to_clean(path), INCOMPLETE).map_err(RunError::Signals)?;

    if let Some(mut record) = earlier {
        let cleanup = Cleanup {
            client,
            scaffold,
            record: &mut record,
        };
        let left = cleanup.run().await;
        tell_of_leftovers(&left, path);
        record.close()?;
        if !left.is_empty() {
            return Ok(INCOMPLETE);
        }
    }
    let Some(site) = &site else { return Ok(0) };
    let scratch = Scratch {
        run,
        vcenter: about.instance_uuid.clone(),
        places: site.places(),
        vm: None,
        disks: Vec::new(),
    };
    let mut record = Record::create(path, scratch)?;
    let lab = Lab {
        client,
        scaffold,
        site,
        record: &mut record,
        made: 0,
    };
    let code = check(arguments, lab, Report::new(about, site), &interrupted).await;
    record.close()?;
    Ok(code)
}

async fn check(
    arguments: &Arguments,
    mut lab: Lab<'_>,
    mut report: Report,
    interrupted: &AtomicBool,
) -> u8 {
    let show = |text: String| {
        if arguments.json {
            say(text);
        } else {
            print(text);
        }
    };
    let is_wanted = |it: &&Check| {
        arguments.only.is_empty() || arguments.only.iter().any(|name| name == it.name)
    };
    show(report.heading());
    for check in checks::all().filter(is_wanted) {
        // A check is never cut short, since a task that is still running could outlast the removal.
        report.interrupted = interrupted.load(Ordering::Relaxed);
        if report.interrupted {
            break;
        }
        let finding = (check.run)(&mut lab).await;
        let row = Row::new(check, &finding);
        show(row.line());
        match finding {
            Err(Stop::Refused(error) | Stop::Vcenter(error)) => say(format!("    {error}")),
            Err(Stop::Record(error)) => say(format!("    {error}")),
            _ => {}
        }
        report.checks.push(row);
        lab.clean().await;
    }
    let left = lab.clean().await;
    report.left_behind = left.len();
    show(report.summary());
    if arguments.json {
        print(serde_json::to_string_pretty(&report).unwrap_or_default());
    }
    tell_of_leftovers(&left, &arguments.record);
    report.exit_code()
}

fn tell_of_earlier(scratch: &Scratch) {
    say("An earlier run did not finish. What it recorded will be removed:");
    let vm = scratch.vm.iter().map(|vm| format!("VM {}", vm.name));
    for thing in vm.chain(scratch.disks.iter().map(ScratchDisk::describe)) {
        say(format!("  {thing}"));
    }
}

fn tell_of_plan(site: &Site, run: &str, record: &Path) {
    let places: Vec<_> = site.places().into_iter().map(|it| it.name).collect();
    say(format!(
        "This will create, and remove again, on {}:\n  \
         one VM at a time on host {}, with {VM_MIB} MiB of memory and no network, which it powers on and snapshots\n  \
         up to {MOST_DISKS} disks of {DISK_MIB} MiB at a time, as CNS volumes or plain files\n\
         Their names start with {run}, and {} lists them while they exist. Nothing else is changed.",
        places.join(" and "),
        site.host_name,
        record.display(),
    ));
}

fn tell_of_leftovers(left: &[String], record: &Path) {
    if left.is_empty() {
        return say("Every scratch object has been removed.");
    }
    say(format!("These are left behind:\n  {}", left.join("\n  ")));
    say(how_to_clean(record));
}

fn how_to_clean(record: &Path) -> String {
    format!(
        "{} lists what is left. To remove it, run this again with --clean.",
        record.display()
    )
}
