//! `kubectl volwarden restore`: makes one claim from each snapshot of a group.
//!
//! This file and `world` do the I/O. The others decide.

mod obstacles;
mod plan;
mod report;
mod sources;
mod steps;
#[cfg(test)]
mod tests;
mod views;
mod world;

use std::{process::ExitCode, time::Duration};

use itertools::Itertools;
use jiff::Timestamp;
use serde_json::json;
use volwarden_shared::{
    ApiServer, Key, ObjectError, Write, markers::group::RESTORING, views::group::GroupSnapshot,
};

use self::{
    plan::{Naming, Plan, command_to_unmark},
    report::Report,
    steps::{Stage, Step},
    world::{Present, Reader, World},
};
use crate::{
    Failure, Globals, consent,
    group_list::NOT_SERVED,
    members::Member,
    names,
    output::{self, Format},
    progress::{Progress, abridged},
};

/// How long the members of a group that has just become ready get to follow it.
const MEMBERS_FOLLOW_WITHIN: Duration = Duration::from_secs(30);

pub(crate) const HELP: &str = "\
Each claim gets its source's size, class, modes and labels, and the sources may be gone. --replace \
needs their pods and VMs stopped, and their StatefulSet scaled to zero. It sets each old \
PersistentVolume to Retain before it deletes the claim, so no data is lost. If it is interrupted, the \
same command finishes the job, and until then the group's schedule waits.";

#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("naming").required(true))]
pub(crate) struct Args {
    /// The VolumeGroupSnapshot's name
    #[arg(value_name = "GROUP", value_parser = names::group)]
    name: String,

    /// Make new claims beside the old, named CLAIM-TEXT
    #[arg(long, group = "naming", value_name = "TEXT", allow_hyphen_values = true, value_parser = suffix)]
    suffix: Option<String>,

    /// Restore under the old names, in place of the claims that have them
    #[arg(long, group = "naming")]
    replace: bool,

    /// The new claims' class [default: that of each source]
    #[arg(long, value_name = "NAME", value_parser = names::name)]
    storage_class: Option<String>,

    /// Print the new claims' manifests, make every check, and change nothing
    #[arg(long)]
    dry_run: bool,

    /// How long to wait; 0 means for as long as it takes
    #[arg(long, value_name = "DURATION", default_value = "0", value_parser = humantime::parse_duration)]
    timeout: Duration,

    /// The output format
    #[arg(short, long, value_enum, default_value_t)]
    output: Format,
}

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("there is no VolumeGroupSnapshot {0}; `kubectl volwarden groups` lists them")]
    NoSuchGroup(Key),
    #[error("nothing was changed: {0}")]
    Refused(String),
    #[error(
        "the restore has not finished: {cause}\nRun the same command again to finish it.{hold}"
    )]
    Unfinished { cause: Failure, hold: String },
}

/// With or without the dash that joins it to a name. Two dashes are a flag, after a forgotten value.
fn suffix(text: &str) -> Result<String, &'static str> {
    names::name(text.strip_prefix('-').unwrap_or(text))
}

pub(crate) async fn run(args: &Args, globals: &Globals) -> Result<ExitCode, Failure> {
    let client = globals.connect().await?;
    let key = globals.key(&client, &args.name)?;
    let reader = Reader {
        server: ApiServer::new(client.clone()),
        namespace: key.namespace.clone(),
        client,
    };
    let mut world = survey(&reader, key).await?;
    let naming = args.suffix.clone().map_or(Naming::Replace, Naming::Suffix);
    let plan = Plan::new(&world, naming, args.storage_class.as_deref())
        .map_err(|error| refusal(&world, &[error.to_string()]))?;
    let consistency = report::consistency(&world, Timestamp::now());
    eprintln!("{}", output::printable(&consistency));
    if args.dry_run {
        print_manifests(&plan, args.output)?;
    }
    check(&reader, &plan, &mut world).await?;
    if args.dry_run {
        return Ok(ExitCode::SUCCESS);
    }
    let question = report::question(&plan, &world.present);
    if plan.resumes() {
        consent::announce(globals, &question)?;
    } else {
        consent::ask(globals, &question)?;
    }

    let present = carry_out(&reader, &plan, args.timeout).await;
    let present = present.map_err(|cause| unfinished(&plan, cause))?;
    let report = Report::new(&plan, &world, &present);
    match args.output {
        Format::Json => output::print_json(&report)?,
        Format::Text => output::print(&report.text())?,
    }
    Ok(ExitCode::SUCCESS)
}

async fn survey(reader: &Reader, key: Key) -> Result<World, Failure> {
    let groups = reader.server.objects::<GroupSnapshot>();
    groups.version().await?.ok_or(NOT_SERVED)?;
    let group = groups.get(&key).await?.ok_or(Error::NoSuchGroup(key))?;
    let mut progress = Progress::start();
    loop {
        let members = reader.members(&group).await?;
        let is_early = group.is_ready() && members.iter().any(Member::is_becoming_ready);
        if !is_early || progress.has_outlasted(MEMBERS_FOLLOW_WITHIN) {
            return Ok(reader.world(group, members).await?);
        }
        progress.tell("Waiting for the group's VolumeSnapshots to become ready");
        progress.pause().await;
    }
}

fn print_manifests(plan: &Plan, format: Format) -> Result<(), Failure> {
    let mut claims = (plan.targets.iter()).map(|target| target.manifest(&plan.group.namespace));
    match format {
        Format::Json => {
            let list = json!({"apiVersion": "v1", "kind": "List", "items": claims.collect_vec()});
            Ok(output::print_json(&list)?)
        }
        Format::Text => claims.try_for_each(|claim| {
            let yaml = serde_saphyr::to_string(&claim)?;
            Ok(output::print(&format!("---\n{}", yaml.trim_end()))?)
        }),
    }
}

/// A dry run of each write asks RBAC and every admission rule, which an access review would not.
async fn check(reader: &Reader, plan: &Plan, world: &mut World) -> Result<(), Failure> {
    if world.volumes.is_some() {
        let read = read_old_volumes(reader, plan, &mut world.present).await;
        read.map_err(|error| refusal(world, &[error.to_string()]))?;
    }
    let obstacles = obstacles::of(plan, world);
    let mut reasons = obstacles.iter().map(ToString::to_string).collect_vec();
    if reasons.is_empty() {
        let server = reader.server.clone().dry_run();
        for write in steps::rehearsal(plan, &world.present) {
            let refused = server.perform(&write).await.err();
            reasons.extend(refused.filter(|it| !may_pass(it)).map(|it| it.to_string()));
        }
    }
    if !reasons.is_empty() {
        return Err(refusal(world, &reasons).into());
    }
    for warning in report::warnings(plan, world) {
        output::warn(&warning);
    }
    Ok(())
}

/// A name and its share of a quota are free only a moment after the old claim has gone.
fn may_pass(error: &ObjectError) -> bool {
    error.is_stale() || (error.status()).is_some_and(|it| it.message.contains("exceeded quota"))
}

async fn read_old_volumes(
    reader: &Reader,
    plan: &Plan,
    present: &mut Present,
) -> Result<(), ObjectError> {
    let old = plan.old_claims(present);
    let names = old
        .map(|it| it.brief.spec.volume_name.clone())
        .collect_vec();
    present.volumes = reader.named(names.into_iter()).await?;
    Ok(())
}

/// Gives the cluster as it was at the end.
async fn carry_out(reader: &Reader, plan: &Plan, timeout: Duration) -> Result<Present, Failure> {
    let (mut progress, mut stage) = (Progress::start(), Stage::Unmarked);
    let (mut is_making, mut last_writes) = (true, Vec::new());
    loop {
        let mut present = reader.present(plan.replaces() && is_making).await?;
        let was_making = std::mem::replace(&mut is_making, plan.unmade(&present).next().is_some());
        if is_making && !was_making {
            // A new claim has gone, and the look at the workloads was left out.
            continue;
        }
        read_old_volumes(reader, plan, &mut present).await?;
        if !is_making {
            present.events = reader.events().await;
        }
        let step = steps::next(plan, &present, stage)?;
        if !matches!(step, Step::Mark(_) | Step::Yield(..)) {
            stage = Stage::Working;
        }
        let awaited = match step {
            Step::Wait(lines) => lines,
            Step::Write(writes) => {
                let mut refused = perform(reader, &writes).await?;
                if refused.is_empty() && writes == last_writes {
                    let undone = |it: &Write| format!("something undoes the change to {}", it.key);
                    refused.extend(writes.iter().map(undone));
                }
                last_writes = writes;
                refused
            }
            Step::Mark(write) => {
                let refused = perform(reader, &[write]).await?;
                if refused.is_empty() {
                    stage = Stage::JustMarked;
                }
                refused
            }
            Step::Yield(write, rival) => match perform(reader, &[write]).await? {
                refused if refused.is_empty() => return Err(rival.into()),
                refused => refused,
            },
            Step::Finish(write) => match perform(reader, write.as_slice()).await? {
                refused if refused.is_empty() => return Ok(present),
                refused => refused,
            },
        };
        if !awaited.is_empty() {
            let report = abridged("Waiting:", &awaited);
            if progress.has_outlasted(timeout) {
                return Err(format!("the time is up. {report}").into());
            }
            progress.tell(&report);
            progress.pause().await;
        }
    }
}

/// Gives the refusals that may pass, after which the next step is planned anew.
async fn perform(reader: &Reader, writes: &[Write]) -> Result<Vec<String>, ObjectError> {
    let mut refused = Vec::new();
    for write in writes {
        match reader.server.perform(write).await {
            Err(error) if may_pass(&error) => refused.push(error.to_string()),
            done => drop(done?),
        }
    }
    Ok(refused)
}

fn refusal(world: &World, reasons: &[String]) -> Error {
    let group = &world.group.metadata;
    let heading = format!("group {} cannot be restored:", group.key());
    let hold = group.annotation(RESTORING).map_or_else(String::new, |_| {
        let command = command_to_unmark(group);
        format!("\nAn unfinished restore has marked it. To give that up, run: {command}")
    });
    Error::Refused(abridged(&heading, reasons) + &hold)
}

fn unfinished(plan: &Plan, cause: Failure) -> Error {
    let hold = if plan.replaces() {
        format!(
            " No volume has been deleted. While the group is marked its schedule waits; to give up, run: {}",
            command_to_unmark(&plan.group)
        )
    } else {
        String::new()
    };
    Error::Unfinished { cause, hold }
}
