//! `kubectl volwarden move`: moves the volumes of one claim, or of all that a selector matches.

use std::{collections::HashMap, process::ExitCode};

use itertools::Itertools;
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::{Api, ResourceExt, api::ListParams};
use serde_json::json;
use volwarden_shared::{
    Key, ObjectError, View,
    views::{Claim, PersistentVolume},
};

use super::{
    batch::{Batch, Goal, Item},
    options::Options,
    outcome::{self, Outcome},
    session::{Session, label, unchanged, until_stopped},
};
use crate::{
    Failure, Globals, consent,
    names::{self, Subject},
    output::{self, Format, count},
    progress::abridged,
};

pub(crate) const HELP: &str = "\
A volume keeps its id, contents and policy. If you stop waiting, the moves go on, and the same \
command picks them up. The exit code is 0 if every volume is on a target, or in a dry run could go \
there; 1 if a move was refused, failed or was cancelled; and 2 if the moves could not be asked for or \
were not seen to end.";

#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("volumes").required(true))]
pub(crate) struct Args {
    /// The PersistentVolumeClaim's name, or pv/NAME
    #[arg(group = "volumes", value_parser = names::subject)]
    claim: Option<Subject>,

    /// Every claim in the namespace, or with -A in the cluster, that has these labels
    #[arg(short = 'l', long, group = "volumes", value_parser = selector)]
    selector: Option<String>,

    #[command(flatten)]
    options: Options,
}

/// From an unset shell variable, an empty one would mean "all".
fn selector(text: &str) -> Result<String, &'static str> {
    let selector = Some(text.trim().to_owned()).filter(|it| !it.is_empty());
    selector.ok_or("a selector cannot be empty")
}

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("there is no {0}; `kubectl volwarden status -A` lists the volumes")]
    Missing(String),
    #[error("claim {0} has no volume yet")]
    Unbound(Key),
    #[error("{0} is not a vSphere volume")]
    Foreign(String),
    #[error("no claim with a vSphere volume matches {0:?}; check -n or -A")]
    NoMatch(String),
}

pub(crate) async fn run(args: &Args, globals: &Globals) -> Result<ExitCode, Failure> {
    let options = &args.options;
    let mut session = Session::open(globals, options).await?;
    let mut batch = prepare(args, globals, &session).await.map_err(unchanged)?;
    if !options.dry_run {
        consent::ask(globals, &question(&batch))?;
        eprintln!("{}", batch.what_goes_on());
    }
    let work = async { Ok(session.follow(&mut batch).await?) };
    let followed = until_stopped(options.timeout, work).await;
    session.close(&batch).await;
    match followed {
        Err(cause) if !options.dry_run => Err(format!("{cause}\n{}", batch.what_goes_on()).into()),
        followed => followed,
    }?;

    let outcomes = Outcome::of_batch(&batch);
    outcome::warn(&outcomes);
    match options.output {
        Format::Json => output::print_json(&json!({"dryRun": options.dry_run, "items": outcomes}))?,
        Format::Text => output::print(&text(&outcomes))?,
    }
    Ok(u8::from(outcomes.iter().any(|it| !it.succeeded)).into())
}

async fn prepare(args: &Args, globals: &Globals, session: &Session) -> Result<Batch, Failure> {
    let volumes = choose(args, globals, session).await?;
    let subject = match &args.selector {
        Some(selector) => format!("{} {selector}", globals.scope(&session.client)),
        None => volumes.iter().map(|(volume, _)| volume).join(" "),
    };
    let label = label(&args.options, "move", &subject);
    let mut batch = Batch::new(label, &args.options, Goal::Arrive);
    batch.add(volumes);
    session.rehearse(&batch, None).await?;
    batch.advance(&session.moves().await?)?;
    Ok(batch)
}

/// Pairs of a PersistentVolume and its claim.
async fn choose(
    args: &Args,
    globals: &Globals,
    session: &Session,
) -> Result<Vec<(String, String)>, Failure> {
    let volumes = session.server.objects::<PersistentVolume>();
    let only = match &args.claim {
        None => {
            let selector = args.selector.as_deref().unwrap_or_default();
            return matching(selector, globals, session).await;
        }
        Some(Subject::PersistentVolume(name)) => {
            let volume = volumes.get(&Key::cluster(name)).await?;
            let volume = volume.ok_or_else(|| Error::Missing(format!("pv/{name}")))?;
            movable(&volume, String::new())?
        }
        Some(Subject::Claim(name)) => {
            let key = globals.key(&session.client, name)?;
            let claim = session.server.objects::<Claim>().get(&key).await?;
            let claim = claim.ok_or_else(|| Error::Missing(format!("claim {key}")))?;
            let volume = match Key::cluster(&claim.spec.volume_name) {
                named if named.can_exist() => volumes.get(&named).await?,
                _ => None,
            };
            // A claim may name any volume, and has only the one that names it too.
            let volume = volume.filter(|it| it.is_bound_to(&claim));
            movable(&volume.ok_or(Error::Unbound(key.clone()))?, key.to_string())?
        }
    };
    Ok(vec![only])
}

async fn matching(
    selector: &str,
    globals: &Globals,
    session: &Session,
) -> Result<Vec<(String, String)>, Failure> {
    let claims: Api<PersistentVolumeClaim> = match globals.scope(&session.client) {
        "" => Api::all(session.client.clone()),
        namespace => Api::namespaced(session.client.clone(), namespace),
    };
    let claims = (claims.list_metadata(&ListParams::default().labels(selector))).await;
    let claims = claims.map_err(|error| ObjectError::Request {
        kind: Claim::KIND.name,
        source: Box::new(error),
    })?;
    let volumes: Vec<PersistentVolume> = session.server.objects().list("").await?;
    let by_claim: HashMap<_, _> = (volumes.iter())
        .filter_map(|it| Some((it.spec.claim_ref.as_ref()?.uid.clone(), it)))
        .collect();
    let mut chosen = Vec::new();
    for claim in claims {
        let key = Key::new(claim.namespace().unwrap_or_default(), claim.name_any());
        let volume = claim.uid().and_then(|uid| by_claim.get(&uid));
        let volume = volume.ok_or(Error::Unbound(key.clone()));
        match volume.and_then(|it| movable(it, key.to_string())) {
            Ok(pair) => chosen.push(pair),
            Err(why) => output::warn(&format!("{why}, and is left out")),
        }
    }
    if chosen.is_empty() {
        return Err(Error::NoMatch(selector.to_owned()).into());
    }
    Ok(chosen)
}

/// The reconciler judges every vSphere volume, and gives its reason if it cannot move one.
fn movable(volume: &PersistentVolume, claim: String) -> Result<(String, String), Error> {
    let name = volume.metadata.name.clone();
    match volume.volume_id().or(volume.in_tree_path()) {
        Some(_) => Ok((name, claim)),
        None if claim.is_empty() => Err(Error::Foreign(format!("pv/{name}"))),
        None => Err(Error::Foreign(claim)),
    }
}

fn question(batch: &Batch) -> String {
    let (volumes, options) = (count(batch.items.len(), "volume"), &batch.options);
    let heading = format!("This moves {volumes} to {}:", options.targets());
    let names = batch.items.iter().map(Item::name).collect_vec();
    format!(
        "{}\n{}",
        abridged(&heading, &names),
        options.about_attached()
    )
}

fn text(outcomes: &[Outcome]) -> String {
    let failed = outcomes.iter().filter(|it| !it.succeeded);
    let why = failed.map(Outcome::why).join("\n");
    let text = format!("{}\n\n{why}", outcome::table(outcomes));
    text.trim_end().to_owned()
}
