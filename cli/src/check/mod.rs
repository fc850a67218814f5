//! `check`: the webhook's own policy, on files.

mod cluster;
mod documents;
mod error;
mod manifests;
mod report;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::ExitCode;

use serde_json::{Value, json};
use volwarden_policy::{Cluster, Edit, Jobs, Policy, Review, ReviewError};
use volwarden_shared::View;
use volwarden_shared::api::CsiVolumeInfo;

use crate::Globals;
use crate::output::Format;
use error::Error;
use manifests::Manifest;
use report::Judgement;

pub(crate) const HELP: &str = "\
Each object of -f is judged as a create, or as a replace if --old has an object of its name.
All the other objects serve as the cluster.

Exit code: 0 if nothing is denied, 1 if something is, 2 if the input cannot be read.

Examples:
  kubectl volwarden check -f manifests/
  helm template db ./chart | kubectl volwarden check -f -
  kubectl get vm,vmsnapshot,cvi -o yaml | kubectl volwarden check --old - -f vm.yaml";

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// YAML or JSON files to judge, folders of them, or - for standard input
    #[arg(short = 'f', long = "filename", value_name = "FILE", required = true, num_args = 1..)]
    files: Vec<PathBuf>,

    /// The objects as they are now, which are not judged
    #[arg(long, value_name = "FILE", num_args = 1..)]
    old: Vec<PathBuf>,

    /// Judge deleting the objects of -f
    #[arg(long)]
    delete: bool,

    /// The user who makes the writes
    #[arg(long = "as", value_name = "USER", default_value = "user")]
    user: String,

    /// A group of that user. Repeatable
    #[arg(long = "as-group", value_name = "GROUP")]
    groups: Vec<String>,

    /// Where new VMs own their volumes. For labelled, give the Namespace among the objects
    #[arg(long, value_enum, default_value = "labelled")]
    ownership: Ownership,

    /// The output format
    #[arg(short, long, value_enum, default_value_t)]
    output: Format,

    #[command(flatten)]
    policy: Policy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum Ownership {
    Off,
    Labelled,
    All,
}

pub(crate) fn run(args: &Args, globals: &Globals) -> Result<ExitCode, Error> {
    if args
        .files
        .iter()
        .chain(&args.old)
        .filter(|path| error::is_stdin(path))
        .count()
        > 1
    {
        return Err(Error::InputTwice);
    }
    let namespace = globals.namespace.as_deref().unwrap_or("default");
    let mut reader = documents::Reader::default();
    let stored = manifests::read(&mut reader, &args.old, namespace)?;
    let given = manifests::read(&mut reader, &args.files, namespace)?;
    if given.is_empty() {
        return Err(Error::NoObjects);
    }
    let stored: BTreeMap<_, _> = stored
        .iter()
        .map(|manifest| (&manifest.id, manifest))
        .collect();
    let old = |manifest: &Manifest| stored.get(&manifest.id).map(|old| &old.object);
    let cluster = cluster::of(&stored, &given, args.ownership == Ownership::Labelled)?;
    // Nobody can create a status, so a record that has one is there to describe the cluster.
    let is_record = |manifest: &Manifest| {
        manifest.id.is(&CsiVolumeInfo::KIND)
            && manifest.object["status"].is_object()
            && old(manifest).is_none()
    };
    let covered = given.iter().filter(|manifest| manifest.id.has_rules());
    let only_records = covered.clone().all(is_record);
    let judged = covered.filter(|manifest| only_records || !is_record(manifest));
    let judgements = judged
        .map(|manifest| args.judge(manifest, old(manifest), &cluster))
        .collect::<Result<Vec<_>, _>>()?;
    report::print(&judgements, given.len() - judgements.len(), args.output)?;
    Ok(ExitCode::from(u8::from(
        judgements.iter().any(Judgement::is_denied),
    )))
}

impl Args {
    /// Mutates and then validates, as the API server would.
    fn judge<'a>(
        &self,
        manifest: &'a Manifest,
        old: Option<&Value>,
        cluster: &Cluster,
    ) -> Result<Judgement<'a>, Error> {
        let (operation, old, mut new) = match old {
            _ if self.delete => ("DELETE", old.unwrap_or(&manifest.object), Value::Null),
            Some(old) => ("UPDATE", old, manifest.replacing(old)),
            None => ("CREATE", &Value::Null, manifest.object.clone()),
        };
        let review = |new: &Value| {
            let (id, version) = (&manifest.id, &manifest.version);
            let request = json!({
                "uid": "check",
                "kind": {"group": id.group, "version": version, "kind": id.kind},
                "operation": operation,
                "userInfo": {"username": self.user, "groups": self.groups},
                "oldObject": old,
                "object": new,
            });
            json!({"request": request}).to_string().into_bytes()
        };
        let unreadable = |error: ReviewError| manifest.place.error(error);
        let jobs = Jobs {
            ownership: self.ownership != Ownership::Off,
            groups: true,
        };
        let mut edits = Review::open(&review(&new))
            .and_then(|review| self.policy.mutate(&review, cluster, jobs))
            .map_err(unreadable)?;
        edits.retain(|_| !self.policy.only_observes());
        let patch: Vec<_> = edits.iter().map(Edit::operation).collect();
        json_patch::patch(&mut new, &patch).map_err(|error| manifest.place.error(error))?;
        let findings = Review::open(&review(&new))
            .and_then(|review| self.policy.validate(&review, cluster))
            .map_err(unreadable)?;
        Ok(Judgement {
            manifest,
            operation,
            edits,
            findings,
        })
    }
}
