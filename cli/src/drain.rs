//! `kubectl volwarden drain`: has VMs give their disks back to CNS, and waits until they have.

use std::{process::ExitCode, time::Duration};

use itertools::Itertools;
use kube::Client;
use serde_json::json;
use volwarden_shared::{Key, Objects, markers::vm::OWNED_VOLUMES, views::Vm};

use crate::{
    Failure, Globals, consent, names, output,
    pause::NoSuchVm,
    progress::{Progress, abridged},
    volumes::{Inventory, RECORD_MISSING, Volume},
};

const POLL: Duration = Duration::from_secs(1);
const RUN_AGAIN: &str = "the VM was created or reverted after the drain began; run the drain again";

pub(crate) const HELP: &str = "\
Each disk returns to CNS, and is attached through CNS in the same slot. That waits until its VM is \
powered off and no snapshot holds it: the drain does neither for you. It needs a privileged user. \
If you stop waiting, the drain goes on, and the same command waits for it again.";

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// The VirtualMachine's name [default: every VM in the namespace, or with -A in the cluster]
    #[arg(value_parser = names::vm)]
    vm: Option<String>,

    /// How long to wait; 0 means for as long as it takes
    #[arg(long, value_name = "DURATION", default_value = "0", value_parser = humantime::parse_duration)]
    timeout: Duration,
}

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("{0} VM(s) could not be drained, for the reasons above")]
    Refused(usize),
    #[error("the drain goes on, but did not end in time. {0}")]
    TimedOut(String),
    #[error("you may not list claims, and only their markers show that every disk is back in CNS")]
    ClaimsHidden,
}

pub(crate) async fn run(args: &Args, globals: &Globals) -> Result<ExitCode, Failure> {
    let client = globals.connect().await?;
    let named = args
        .vm
        .as_deref()
        .map(|vm| globals.key(&client, vm))
        .transpose()?;
    let (namespace, only) = (globals.scope(&client), args.vm.as_deref());
    let inventory = look(&client, namespace).await?;
    if inventory.persistent_volumes.is_none() {
        output::warn(
            "you may not list PersistentVolumes, so a disk that has lost both its claim and its record goes unnoticed",
        );
    }
    let owners = owners(&inventory, only);
    if owners.is_empty() && report(&inventory, only).is_none() {
        let exists = |key: &Key| inventory.vms.iter().any(|vm| vm.metadata.key() == *key);
        if let Some(missing) = named.filter(|key| !exists(key)) {
            return Err(NoSuchVm(missing).into());
        }
        output::print("Nothing to drain.")?;
        return Ok(ExitCode::SUCCESS);
    }
    if !owners.is_empty() {
        let keys: Vec<_> = owners
            .iter()
            .map(|vm| vm.metadata.key().to_string())
            .collect();
        let change = "These VMs will stop owning their volumes, which later VM snapshots then no longer protect:";
        consent::ask(globals, &abridged(change, &keys))?;
        opt_out(&client, &owners).await?;
    }

    let mut progress = Progress::start();
    loop {
        let Some(report) = report(&look(&client, namespace).await?, only) else {
            output::print("Drained: the disks are back in CNS.")?;
            return Ok(ExitCode::SUCCESS);
        };
        if progress.has_outlasted(args.timeout) {
            return Err(Error::TimedOut(report).into());
        }
        progress.tell(&report);
        tokio::time::sleep(POLL).await;
    }
}

async fn look(client: &Client, namespace: &str) -> Result<Inventory, Failure> {
    let inventory = Inventory::of_ownership(client, namespace).await?;
    inventory.claims.as_ref().ok_or(Error::ClaimsHidden)?;
    Ok(inventory)
}

/// What the drain still waits for, if anything.
fn report(inventory: &Inventory, only: Option<&str>) -> Option<String> {
    // A hold goes only once the reconciler has seen each disk in CNS, whatever became of the other markers.
    let held = (inventory.vms.iter())
        .filter(|vm| vm.is_held() && only.is_none_or(|name| name == vm.metadata.name))
        .map(|vm| {
            let why = if vm.owns_volumes() {
                RUN_AGAIN
            } else {
                "it is held until the reconciler has seen its disks in CNS"
            };
            format!("{}: {why}", vm.metadata.key())
        });
    let lists = [
        ("volume", obstacles(inventory, only)),
        ("VM", held.collect()),
    ];
    let (kind, lines) = lists.into_iter().find(|(_, lines)| !lines.is_empty())?;
    Some(abridged(
        &format!("Waiting for {} {kind}(s):", lines.len()),
        &lines,
    ))
}

/// One VM that refuses holds up no other.
async fn opt_out(client: &Client, owners: &[&Vm]) -> Result<(), Failure> {
    let vms = Objects::<Vm>::new(client.clone());
    let mut refused = 0;
    for vm in owners {
        let key = vm.metadata.key();
        let patch =
            json!({"metadata": {"uid": vm.metadata.uid, "annotations": {OWNED_VOLUMES: "false"}}});
        match vms.patch(&key, &patch).await {
            Ok(_) => output::print(&format!("VM {key} is draining"))?,
            // A VM that has gone meanwhile has given its disks back.
            Err(error) if error.status().is_some_and(|status| status.code == 404) => {}
            Err(error) => {
                eprintln!("VM {key}: {}", output::printable(&error.to_string()));
                refused += 1;
            }
        }
    }
    if refused > 0 {
        Err(Error::Refused(refused).into())
    } else {
        Ok(())
    }
}

/// The VMs that own volumes, or would own the next that they are given.
fn owners<'a>(inventory: &'a Inventory, only: Option<&str>) -> Vec<&'a Vm> {
    let holders = inventory
        .records
        .iter()
        .filter_map(|record| Some(Key::new(&record.metadata.namespace, record.holder()?.name)));
    let holders: std::collections::HashSet<Key> = holders.collect();
    let vms = inventory.vms.iter().map(AsRef::as_ref);
    vms.filter(|vm: &&Vm| only.is_none_or(|name| name == vm.metadata.name) && !vm.is_draining())
        .filter(|vm| vm.owns_volumes() || vm.is_held() || holders.contains(&vm.metadata.key()))
        .collect()
}

/// A line for each volume that the drain still waits for.
fn obstacles(inventory: &Inventory, only: Option<&str>) -> Vec<String> {
    let chosen = |vm: &str| only.is_none_or(|name| name == vm);
    let owners: Vec<Key> = owners(inventory, only)
        .iter()
        .map(|vm| vm.metadata.key())
        .collect();
    let obstacle = |volume: Volume| {
        let Some(vm) = volume.holders.first().filter(|_| volume.is_out_of_cns()) else {
            // With no record, any VM of the namespace may have it.
            let loose =
                volume.is_out_of_cns() && (only.is_none() || volume.waits_for(RECORD_MISSING));
            let awaited = volume
                .waits
                .iter()
                .any(|wait| !wait.vm.is_empty() && chosen(&wait.vm))
                && is_between(inventory, &volume);
            return (loose || awaited).then(|| format!("{}: {}", volume.key(), volume.message));
        };
        let own_waits = volume
            .waits
            .iter()
            .filter(|wait| wait.vm == *vm || wait.vm.is_empty());
        let why = match own_waits.map(|wait| &wait.message).join("; ") {
            _ if owners.contains(&Key::new(&volume.namespace, vm)) => RUN_AGAIN.to_owned(),
            waits if !waits.is_empty() => waits,
            _ if volume.reason == "Retained" => volume.message.clone(),
            _ => "waiting for the reconciler".to_owned(),
        };
        chosen(vm).then(|| format!("{} (VM {vm}): {why}", volume.key()))
    };
    inventory
        .volumes()
        .into_iter()
        .filter_map(obstacle)
        .collect()
}

/// Whether the disk has returned to CNS and is on no VM. Leaving then would strand a VM without it.
fn is_between(inventory: &Inventory, volume: &Volume) -> bool {
    let mut records = inventory.records.iter();
    volume.holders.is_empty()
        && records.any(|record| {
            record.spec.volume_id == volume.volume_id
                && record.ready().is_some_and(|ready| ready.reason == "InCns")
        })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::volumes::tests::{
        ATTACHED, OWNED, THROUGH_CNS, attachment, held, inventory, protected_claim, record, vm,
        without_its_policy,
    };

    #[test]
    fn a_drain_ends_only_when_the_disk_is_back_on_its_vm() {
        let owned = [OWNED, ATTACHED].as_slice();
        let cases = [
            (
                ("VM_MANAGED", "db", "Attached"),
                Some(owned),
                "shop/data (VM db): waiting for the reconciler",
            ),
            (
                ("VM_MANAGED", "db", "DrainNeedsPowerOff"),
                Some(owned),
                "shop/data (VM db): about DrainNeedsPowerOff",
            ),
            (
                ("VM_MANAGED", "db", "Retained"),
                None,
                "shop/data (VM db): about Retained",
            ),
            (
                ("CSI_MANAGED", "", "InCns"),
                Some(owned),
                "shop/data: VM db: the disk is on its way to the VM",
            ),
            (
                ("CSI_MANAGED", "", "InCns"),
                Some(&[THROUGH_CNS, ATTACHED]),
                "",
            ),
            (("CSI_MANAGED", "", "InCns"), None, ""),
            (("CSI_MANAGED", "", "Abandoned"), Some(&[]), ""),
        ];
        for ((state, holder, reason), said, expected) in cases {
            let inventory = inventory(
                Some(record(state, holder, reason)),
                &[attachment("db", said.is_some(), said)],
            );
            assert_eq!(obstacles(&inventory, None).concat(), expected);
            assert_eq!(obstacles(&inventory, Some("db")).concat(), expected);
            assert_eq!(obstacles(&inventory, Some("web")).concat(), "");
        }
    }

    #[test]
    fn only_a_drain_of_everything_waits_for_a_disk_with_no_holder() {
        let inventory = inventory(Some(record("TRANSFERRING_TO_CSI", "", "DiskLost")), &[]);
        assert_eq!(obstacles(&inventory, None), ["shop/data: about DiskLost"]);
        assert!(obstacles(&inventory, Some("db")).is_empty());
    }

    #[test]
    fn a_drain_waits_for_every_marker_when_the_record_is_missing() {
        let mut inventory = inventory(None, &[]);
        assert_eq!(report(&inventory, None), None);
        inventory.vms.push(held(vm("db", OWNED_VOLUMES, "false")));
        assert!(
            report(&inventory, None)
                .unwrap()
                .contains("shop/db: it is held")
        );
        assert_eq!(report(&inventory, Some("web")), None);
        inventory.claims = Some(vec![protected_claim()]);
        for only in [None, Some("db"), Some("web")] {
            assert!(
                report(&inventory, only)
                    .unwrap()
                    .contains("missing or blank")
            );
        }
    }

    #[test]
    fn a_lost_policy_holds_up_no_drain() {
        assert_eq!(
            report(&inventory(Some(without_its_policy()), &[]), None),
            None
        );
    }

    #[test]
    fn a_holder_is_drained_even_if_its_annotation_was_lost() {
        let mut inventory = inventory(Some(record("VM_MANAGED", "db", "Attached")), &[]);
        inventory.vms = vec![
            vm("db", "other", ""),
            vm("empty", OWNED_VOLUMES, "true"),
            vm("drained", OWNED_VOLUMES, "false"),
            vm("plain", "other", ""),
        ];
        let names = |only| {
            owners(&inventory, only)
                .iter()
                .map(|vm| &vm.metadata.name)
                .join(" ")
        };
        assert_eq!([names(None), names(Some("empty"))], ["db empty", "empty"]);
        assert!(obstacles(&inventory, None)[0].ends_with("run the drain again"));
    }
}
