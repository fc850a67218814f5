//! `kubectl volwarden sync`: asks each vCenter's FullSync for a pass, and waits for it.

use std::{process::ExitCode, time::Duration};

use futures::future::try_join_all;
use serde_json::json;
use tokio::time::sleep;
use volwarden_shared::{
    ObjectError, Objects,
    api::{FullSync, FullSyncStatus, Pass},
    conditions,
};

use crate::{
    Failure, Globals,
    output::{self, Format},
    progress::Progress,
};

const POLL: Duration = Duration::from_millis(200);
/// A reconciler that has just started needs a moment to make its objects.
const PATIENCE_FOR_OBJECTS: Duration = Duration::from_secs(30);

pub const HELP: &str = "\
The exit code is 0 once every pass has completed, even if single volumes failed; 1 if a pass could \
not read CNS; and 2 if none could be asked for or the wait ran out.";

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Only this vCenter, by its host
    vcenter: Option<String>,

    /// How long to wait for the pass
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = humantime::parse_duration)]
    timeout: Duration,

    /// The output format
    #[arg(short, long, value_enum, default_value_t)]
    output: Format,
}

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(transparent)]
    Kubernetes(#[from] ObjectError),
    #[error("this cluster has no FullSync kind; install Volwarden's chart, or check --context")]
    NotInstalled,
    #[error(
        "there is no FullSync object; check that sync.enabled is true and the reconciler is running"
    )]
    NotRunning,
    #[error("the reconciler has no vCenter to sync: {0}")]
    Unconfigured(String),
    #[error("no vCenter is called {asked:?}; the configured ones are {known}")]
    UnknownVcenter { asked: String, known: String },
    #[error("FullSync {0} was deleted during the wait; run the command again")]
    Deleted(String),
    #[error(
        "the pass on {0} did not end in time; the request stands, so watch `kubectl get fullsyncs`, \
         and if nothing moves, run `kubectl volwarden doctor`"
    )]
    TimedOut(String),
}

pub async fn run(args: &Args, globals: &Globals) -> Result<ExitCode, Failure> {
    if globals.namespace.is_some() {
        output::warn("a pass covers the whole cluster, whatever -n says");
    }
    let objects = Objects::new(globals.connect().await?);
    let chosen = choose(find(&objects, args.timeout).await?, args.vcenter.as_deref())?;
    let passes = chosen.into_iter().map(|object| async {
        let requested = request(&objects, object).await?;
        wait(&objects, &requested, args.timeout).await
    });
    let done = try_join_all(passes).await?;
    match args.output {
        Format::Json => output::print_json(&json!({"items": done}))?,
        Format::Text => {
            let reports: Vec<_> = done.iter().map(|object| report(&object.status)).collect();
            output::print(&reports.join("\n\n"))?;
        }
    }
    let mut passes = done
        .iter()
        .filter_map(|object| object.status.last_pass.as_ref());
    Ok(u8::from(passes.any(|pass| pass.error.is_some())).into())
}

async fn find(objects: &Objects<FullSync>, timeout: Duration) -> Result<Vec<FullSync>, Error> {
    objects.version().await?.ok_or(Error::NotInstalled)?;
    let mut progress = Progress::start();
    loop {
        let mut found = objects.list("").await?;
        found.retain(|object| !object.status.conditions.is_empty());
        if !found.is_empty() {
            return Ok(found);
        }
        if progress.started.elapsed() >= timeout.min(PATIENCE_FOR_OBJECTS) {
            return Err(Error::NotRunning);
        }
        progress.tell("waiting for the reconciler to start");
        sleep(POLL).await;
    }
}

fn choose(all: Vec<FullSync>, asked: Option<&str>) -> Result<Vec<FullSync>, Error> {
    let (stand_in, mut all): (Vec<_>, Vec<_>) = all
        .into_iter()
        .partition(|object| object.status.vcenter.is_empty());
    if all.is_empty() {
        let conditions = stand_in.iter().flat_map(|object| &object.status.conditions);
        return Err(Error::Unconfigured(
            conditions.map(|it| it.message.as_str()).collect(),
        ));
    }
    let Some(asked) = asked else { return Ok(all) };
    let known: Vec<_> = all
        .iter()
        .map(|object| object.status.vcenter.clone())
        .collect();
    all.retain(|it| it.status.vcenter.eq_ignore_ascii_case(asked) || it.metadata.name == asked);
    if all.is_empty() {
        let (asked, known) = (asked.to_owned(), known.join(", "));
        return Err(Error::UnknownVcenter { asked, known });
    }
    Ok(all)
}

/// Compares and swaps, so that the pass begins after this request even when two people ask at once.
async fn request(objects: &Objects<FullSync>, mut object: FullSync) -> Result<FullSync, Error> {
    loop {
        let answered = object
            .status
            .last_pass
            .as_ref()
            .map_or(0, |pass| pass.request);
        let patch = json!({
            "metadata": {"resourceVersion": object.metadata.resource_version},
            "spec": {"request": object.spec.request.max(answered).saturating_add(1)},
        });
        match objects.patch(&object.metadata.key(), &patch).await {
            Err(error) if error.is_stale() => object = again(objects, &object).await?,
            other => return Ok(other?),
        }
    }
}

async fn wait(
    objects: &Objects<FullSync>,
    requested: &FullSync,
    timeout: Duration,
) -> Result<FullSync, Error> {
    let vcenter = &requested.status.vcenter;
    let mut progress = Progress::start();
    loop {
        sleep(POLL).await;
        let object = again(objects, requested).await?;
        let pass = object.status.last_pass.as_ref();
        if pass.is_some_and(|pass| pass.request >= requested.spec.request) {
            return Ok(object);
        }
        if progress.started.elapsed() >= timeout {
            return Err(Error::TimedOut(vcenter.clone()));
        }
        progress.tell(&match object.status.progress {
            Some(at) => format!(
                "{vcenter}: {} volumes read, {} to look into",
                at.read, at.remaining
            ),
            None => format!("{vcenter}: waiting for the reconciler to start the pass"),
        });
    }
}

async fn again(objects: &Objects<FullSync>, object: &FullSync) -> Result<FullSync, Error> {
    let found = objects.get(&object.metadata.key()).await?;
    let same = found.filter(|found| found.metadata.uid == object.metadata.uid);
    same.ok_or_else(|| Error::Deleted(object.metadata.name.clone()))
}

fn report(status: &FullSyncStatus) -> String {
    let pass = status.last_pass.clone().unwrap_or_default();
    if let Some(error) = &pass.error {
        return format!("{}: the pass failed: {error}", status.vcenter);
    }
    let mut lines = vec![format!("{}: {}", status.vcenter, totals(&pass))];
    for change in &pass.changes {
        let action = change.action.to_string().to_lowercase();
        lines.push(format!("  {action} {}: {}", change.volume, change.details));
    }
    for failure in &pass.failures {
        let volume = match failure.persistent_volume.as_str() {
            "" => failure.volume.clone(),
            name => format!("{} (PV {name})", failure.volume),
        };
        lines.push(format!("  failed {volume}: {}", failure.message));
    }
    let counted = pass.registered + pass.updated + pass.unregistered + pass.failed;
    if let unlisted @ 1.. = counted.saturating_sub(lines.len() - 1) {
        lines.push(format!(
            "  and {unlisted} more, which are in the reconciler's log"
        ));
    }
    if pass.orphans > 0 {
        lines.push("To see the orphans, run `kubectl volwarden orphans`.".to_owned());
    }
    let suspect = conditions::find(&status.conditions, FullSync::CLUSTER_ID_SUSPECT);
    if let Some(suspect) = suspect.filter(|condition| condition.holds()) {
        lines.push(format!("Warning: {}", suspect.message));
    }
    let configured = conditions::find(&status.conditions, FullSync::CONFIGURED);
    if let Some(configured) = configured.filter(|condition| !condition.holds()) {
        lines.push(format!(
            "Warning: the pass used earlier settings: {}",
            configured.message
        ));
    }
    lines.join("\n")
}

fn totals(pass: &Pass) -> String {
    let Pass {
        volumes,
        registered,
        updated,
        unregistered,
        orphans,
        failed,
        ..
    } = pass;
    let changes = if pass.dry_run {
        format!(
            "observe mode, so it would register {registered}, update {updated} and unregister {unregistered}"
        )
    } else {
        format!("{registered} registered, {updated} updated, {unregistered} unregistered")
    };
    format!("{volumes} in CNS; {changes}; {orphans} orphaned, {failed} failed")
}

#[cfg(test)]
mod tests {
    use volwarden_shared::api::{SyncAction, VolumeChange};

    use super::*;

    #[test]
    fn a_report_says_when_its_list_is_cut_short() {
        let change = VolumeChange {
            volume: "vol".into(),
            action: SyncAction::Update,
            details: "set PV a".into(),
        };
        let pass = Pass {
            volumes: 9,
            updated: 3,
            changes: vec![change],
            ..Pass::default()
        };
        let status = FullSyncStatus {
            vcenter: "vc".into(),
            last_pass: Some(pass),
            ..FullSyncStatus::default()
        };
        assert_eq!(
            report(&status),
            "vc: 9 in CNS; 0 registered, 3 updated, 0 unregistered; 0 orphaned, 0 failed\n  \
             update vol: set PV a\n  and 2 more, which are in the reconciler's log"
        );
    }
}
