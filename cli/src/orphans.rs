//! `kubectl volwarden orphans`: lists the volumes that no PV names, and prints a PV that takes one back.

use std::{process::ExitCode, sync::Arc};

use jiff::Timestamp;
use serde_json::{Value, json};
use volwarden_shared::{
    Key, ObjectError, Objects,
    api::{Blocker, OrphanVolume},
    markers::DRIVER,
};

use crate::{
    Failure, Globals,
    output::{self, Format},
    volumes::{if_allowed, sync_gaps},
};

pub const HELP: &str = "\
With -n, only those whose last claim was in that namespace. A volume is missed if its \
PersistentVolume was deleted while no reconciler ran, and it left CNS before the next pass.";

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,

    /// The output format
    #[arg(short, long, value_enum, default_value_t, global = true)]
    output: Format,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    /// Print a static PersistentVolume that takes an orphan back, for `kubectl apply -f -`
    Pv(PvArgs),
}

#[derive(Debug, Default, clap::Args)]
struct PvArgs {
    /// The orphan's volume id
    id: String,

    /// The PV's name [default: that of its last PV, or else recovered-ID]
    #[arg(long)]
    name: Option<String>,

    /// Reserve the PV for this claim
    #[arg(long, value_name = "NAMESPACE/NAME", value_parser = claim_key)]
    claim: Option<Key>,

    /// The PV's class, which its claim must name too
    #[arg(long, value_name = "NAME")]
    storage_class: Option<String>,

    /// How the disk was used [default: as its last PV did, or else Filesystem]
    #[arg(long, value_name = "MODE", value_parser = ["Filesystem", "Block"])]
    volume_mode: Option<String>,

    /// The file system on the disk [default: that of its last PV]
    #[arg(long, value_name = "TYPE")]
    fs_type: Option<String>,
}

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(transparent)]
    Kubernetes(#[from] ObjectError),
    #[error("this cluster has no OrphanVolume kind; install Volwarden's chart, or check --context")]
    NotInstalled,
    #[error("no orphan has the id {0:?}; `kubectl volwarden orphans` lists them")]
    NoSuchOrphan(String),
    #[error("{0} cannot be taken back as it is: {1}")]
    Unusable(String, String),
}

fn claim_key(text: &str) -> Result<Key, &'static str> {
    match text.split('/').collect::<Vec<_>>()[..] {
        [namespace, name] if !namespace.is_empty() && !name.is_empty() => {
            Ok(Key::new(namespace, name))
        }
        _ => Err("write the claim as NAMESPACE/NAME"),
    }
}

pub async fn run(args: &Args, globals: &Globals) -> Result<ExitCode, Failure> {
    let client = globals.connect().await?;
    let mut orphans = list(&Objects::new(client.clone())).await?;
    if args.command.is_none() {
        let full_syncs = if_allowed(Objects::new(client).list("").await)?;
        let full_syncs: Option<Vec<_>> =
            full_syncs.map(|all| all.into_iter().map(Arc::new).collect());
        for gap in sync_gaps(full_syncs.as_deref()) {
            output::warn(&gap);
        }
    }
    match (
        globals
            .namespace
            .as_ref()
            .filter(|_| !globals.all_namespaces),
        &args.command,
    ) {
        (None, _) => {}
        (Some(_), Some(_)) => {
            output::warn(
                "a PV has no namespace, so -n is ignored; --claim reserves it for a claim",
            );
        }
        (Some(namespace), None) => keep_those_of(namespace, &mut orphans),
    }
    match (&args.command, args.output) {
        (None, Format::Json) => output::print_json(&json!({"items": orphans}))?,
        (None, Format::Text) if orphans.is_empty() => eprintln!("No orphans found."),
        (None, Format::Text) => output::print(&table(&orphans, Timestamp::now()))?,
        (Some(Command::Pv(pv)), format) => {
            let orphan = find(&orphans, &pv.id)?;
            for warning in warnings(orphan, pv) {
                output::warn(&warning);
            }
            let manifest = manifest(orphan, pv);
            match format {
                Format::Json => output::print_json(&manifest)?,
                // Without the separator, kubectl reads several of these as one object.
                Format::Text => {
                    let yaml = serde_saphyr::to_string(&manifest)?;
                    output::print(&format!("---\n{}", yaml.trim_end()))?;
                }
            }
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// Oldest first. An object with no status yet is still being made.
async fn list(objects: &Objects<OrphanVolume>) -> Result<Vec<OrphanVolume>, Error> {
    objects.version().await?.ok_or(Error::NotInstalled)?;
    let mut orphans = objects.list("").await?;
    let all = orphans.len();
    orphans.retain(|orphan| !orphan.status.vcenter.is_empty());
    if let unfinished @ 1.. = all - orphans.len() {
        output::warn(&format!(
            "{unfinished} that the reconciler has yet to look at are left out"
        ));
    }
    orphans.sort_by_key(|orphan| orphan.status.first_seen);
    Ok(orphans)
}

fn keep_those_of(namespace: &str, orphans: &mut Vec<OrphanVolume>) {
    let (all, prefix) = (orphans.len(), format!("{namespace}/"));
    orphans.retain(|orphan| orphan.status.last_claim.starts_with(&prefix));
    if let others @ 1.. = all - orphans.len() {
        output::warn(&format!(
            "{others} with no known claim in namespace {namespace} are left out; -A lists them"
        ));
    }
}

fn table(orphans: &[OrphanVolume], now: Timestamp) -> String {
    let row = |OrphanVolume { spec, status, .. }: &OrphanVolume| {
        [
            spec.volume_id.clone(),
            status.state.to_string(),
            status.size.clone(),
            status.datastore.clone(),
            status.last_claim.clone(),
            status
                .blocked_by
                .map(|it| it.to_string())
                .unwrap_or_default(),
            output::age(status.first_seen, now),
        ]
    };
    let heading = [
        "ID",
        "STATE",
        "SIZE",
        "DATASTORE",
        "LAST CLAIM",
        "BLOCKED BY",
        "AGE",
    ];
    output::table(heading, orphans.iter().map(row))
}

fn find<'a>(orphans: &'a [OrphanVolume], id: &str) -> Result<&'a OrphanVolume, Error> {
    let mut all = orphans.iter();
    let found = all.find(|orphan| orphan.spec.volume_id == id || orphan.metadata.name == id);
    let orphan = found.ok_or_else(|| Error::NoSuchOrphan(id.to_owned()))?;
    if orphan.status.blocked_by == Some(Blocker::StaleEntry) {
        return Err(Error::Unusable(
            id.to_owned(),
            orphan.status.message.clone(),
        ));
    }
    Ok(orphan)
}

fn warnings(orphan: &OrphanVolume, args: &PvArgs) -> Vec<String> {
    let status = &orphan.status;
    let mut warnings = Vec::new();
    if !status.file_share && status.last_persistent_volume.is_none() && args.volume_mode.is_none() {
        warnings.push(
            "its last PV is unknown, so this one says Filesystem. If the disk was a raw block \
             device, pass --volume-mode Block, or the first mount formats it"
                .to_owned(),
        );
    }
    if let Some(Blocker::Attached | Blocker::OtherCluster | Blocker::RegisteredAgain) =
        status.blocked_by
    {
        warnings.push(format!(
            "something else may be using it ({})",
            status.message
        ));
    }
    if args.claim.is_none() {
        warnings
            .push("a claim in any namespace can bind this PV; reserve it with --claim".to_owned());
    }
    warnings
}

/// Under `Retain`, so that a mistake with the new claim cannot delete the disk.
fn manifest(
    OrphanVolume {
        metadata,
        spec,
        status,
    }: &OrphanVolume,
    args: &PvArgs,
) -> Value {
    let last = status.last_persistent_volume.clone().unwrap_or_default();
    let chosen = |flag: &Option<String>, known: String| {
        flag.clone()
            .or(Some(known).filter(|known| !known.is_empty()))
    };
    let (access_mode, kind) = if status.file_share {
        ("ReadWriteMany", "vSphere CNS File Volume")
    } else {
        ("ReadWriteOnce", "vSphere CNS Block Volume")
    };
    let access_modes = Some(last.access_modes).filter(|modes| !modes.is_empty());
    let name = chosen(&args.name, last.name).unwrap_or(format!("recovered-{}", metadata.name));
    let mut pv = json!({
        "apiVersion": "v1",
        "kind": "PersistentVolume",
        "metadata": {"name": name},
        "spec": {
            "accessModes": access_modes.unwrap_or(vec![access_mode.to_owned()]),
            "capacity": {"storage": status.size},
            "csi": {"driver": DRIVER, "volumeHandle": spec.volume_id, "volumeAttributes": {"type": kind}},
            "persistentVolumeReclaimPolicy": "Retain",
            "storageClassName": args.storage_class.as_deref().unwrap_or_default(),
            "volumeMode": chosen(&args.volume_mode, last.volume_mode).unwrap_or("Filesystem".to_owned()),
        },
    });
    if let Some(fs_type) = chosen(&args.fs_type, last.fs_type) {
        pv["spec"]["csi"]["fsType"] = json!(fs_type);
    }
    if let Some(claim) = &args.claim {
        pv["spec"]["claimRef"] = json!({"namespace": claim.namespace, "name": claim.name});
    }
    pv
}

#[cfg(test)]
mod tests {
    use volwarden_shared::api::LastPersistentVolume;

    use super::*;

    #[test]
    fn a_raw_disk_comes_back_raw_and_an_unknown_one_gets_a_warning() {
        let args = PvArgs {
            claim: Some(Key::new("shop", "data")),
            ..PvArgs::default()
        };
        let mut orphan = OrphanVolume::default();
        assert!(warnings(&orphan, &args)[0].contains("--volume-mode Block"));
        orphan.status.last_persistent_volume = Some(LastPersistentVolume {
            name: "raw".into(),
            volume_mode: "Block".into(),
            ..LastPersistentVolume::default()
        });
        let pv = manifest(&orphan, &args);
        assert_eq!(
            [&pv["metadata"]["name"], &pv["spec"]["volumeMode"]],
            ["raw", "Block"]
        );
        assert!(warnings(&orphan, &args).is_empty());
    }

    #[test]
    fn a_file_share_comes_back_shared() {
        let mut orphan = OrphanVolume::default();
        orphan.status.file_share = true;
        let pv = manifest(&orphan, &PvArgs::default());
        assert_eq!(pv["spec"]["accessModes"], json!(["ReadWriteMany"]));
    }
}
