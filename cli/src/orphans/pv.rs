//! `kubectl volwarden orphans pv`: prints a PV that takes one orphan back, under any name.

use serde_json::Value;
use volwarden_shared::{
    Key,
    api::{Blocker, OrphanVolume},
};

use super::last_use::{BLOCK, FILESYSTEM, LastUse, made_up_name};
use super::listing::{Error, is_named};
use crate::{
    Failure,
    output::{self, Format},
};

#[derive(Debug, Default, clap::Args)]
#[group(id = "pv")]
pub(super) struct Args {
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
    #[arg(long, value_name = "MODE", value_parser = [FILESYSTEM, BLOCK])]
    volume_mode: Option<String>,

    /// The file system on the disk [default: that of its last PV]
    #[arg(long, value_name = "TYPE")]
    fs_type: Option<String>,
}

fn claim_key(text: &str) -> Result<Key, &'static str> {
    match text.split('/').collect::<Vec<_>>()[..] {
        [namespace, name] if !namespace.is_empty() && !name.is_empty() => {
            Ok(Key::new(namespace, name))
        }
        _ => Err("write the claim as NAMESPACE/NAME"),
    }
}

pub(super) fn print(args: &Args, orphans: &[OrphanVolume], format: Format) -> Result<(), Failure> {
    let orphan = find(orphans, &args.id)?;
    for warning in warnings(orphan, args) {
        output::warn(&warning);
    }
    let manifest = manifest(orphan, args);
    match format {
        Format::Json => Ok(output::print_json(&manifest)?),
        Format::Text => Ok(output::print_yaml(&manifest)?),
    }
}

fn find<'a>(orphans: &'a [OrphanVolume], id: &str) -> Result<&'a OrphanVolume, Error> {
    let found = orphans.iter().find(|orphan| is_named(orphan, id));
    let orphan = found.ok_or_else(|| Error::NoSuchOrphan(id.to_owned()))?;
    if orphan.status.blocked_by == Some(Blocker::StaleEntry) {
        return Err(Error::Unusable(
            id.to_owned(),
            orphan.status.message.clone(),
        ));
    }
    Ok(orphan)
}

fn warnings(orphan: &OrphanVolume, args: &Args) -> Vec<String> {
    let status = &orphan.status;
    let mut warnings = Vec::new();
    match (
        LastUse::of(orphan).volume_mode.as_deref(),
        args.volume_mode.as_deref(),
    ) {
        (None, None) => warnings.push(
            "its last PV is unknown, so this one says Filesystem. If the disk was a raw block \
             device, pass --volume-mode Block, or the first mount formats it"
                .to_owned(),
        ),
        (Some(BLOCK), Some(FILESYSTEM)) => warnings
            .push("the disk was a raw block device, so the first mount may format it".to_owned()),
        _ => {}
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

fn manifest(orphan: &OrphanVolume, args: &Args) -> Value {
    let last = LastUse::of(orphan);
    let deleted = orphan.status.last_persistent_volume.as_ref();
    let name = (args.name.clone()).or_else(|| deleted.map(|pv| pv.name.clone()));
    let mode = args.volume_mode.clone().or(last.volume_mode.clone());
    let wanted = LastUse {
        name: name.unwrap_or_else(|| made_up_name(orphan)),
        claim: args.claim.clone(),
        class: args.storage_class.clone(),
        fs_type: args.fs_type.clone().or(last.fs_type.clone()),
        ..last
    };
    wanted.persistent_volume(mode.as_deref().unwrap_or(FILESYSTEM))
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use volwarden_shared::api::{LastInCns, LastPersistentVolume};

    use super::*;

    #[test]
    fn a_raw_disk_comes_back_raw_and_an_unknown_one_gets_a_warning() {
        let args = Args {
            claim: Some(Key::new("shop", "data")),
            ..Args::default()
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
    fn a_disk_that_only_cns_knows_to_be_raw_comes_back_raw() {
        let mut orphan = OrphanVolume::default();
        orphan.status.last_in_cns = Some(LastInCns {
            volume_mode: "Block".into(),
            ..LastInCns::default()
        });
        let pv = manifest(&orphan, &Args::default());
        assert_eq!(pv["spec"]["volumeMode"], "Block");
    }

    #[test]
    fn a_file_share_comes_back_shared() {
        let mut orphan = OrphanVolume::default();
        orphan.status.file_share = true;
        let pv = manifest(&orphan, &Args::default());
        assert_eq!(pv["spec"]["accessModes"], json!(["ReadWriteMany"]));
    }
}
