//! `kubectl volwarden explain`: one volume's story, and what to do next.

use std::process::ExitCode;

use jiff::Timestamp;
use serde_json::json;
use volwarden_shared::{Key, Objects, api::CsiVolumeInfo, views::Claim};

use crate::{
    Failure, Globals,
    events::{self, Event},
    names,
    output::{self, Format},
    page::{HEADING, PLAIN, Page},
    volumes::{ABANDONED, Inventory, Volume},
};

const EVENTS_SHOWN: usize = 20;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// The PersistentVolumeClaim's name
    #[arg(value_parser = names::claim)]
    claim: String,

    /// The output format
    #[arg(short, long, value_enum, default_value_t)]
    output: Format,
}

#[derive(Debug, thiserror::Error)]
enum Unknown {
    #[error("there is no claim {0}; `kubectl volwarden status -A` lists them")]
    Missing(Key),
    #[error("claim {0} has no volume yet; `kubectl describe pvc {name} -n {namespace}` says why", name = .0.name, namespace = .0.namespace)]
    Unbound(Key),
    #[error("no VM has used claim {0}, and you may not list PersistentVolumes to learn more")]
    Hidden(Key),
    #[error("claim {0} is not bound to a vSphere volume, so Volwarden leaves it alone")]
    Foreign(Key),
}

impl Unknown {
    fn why(key: Key, claim: Option<&Claim>, inventory: &Inventory) -> Self {
        match (claim, &inventory.persistent_volumes) {
            (None, _) => Self::Missing(key),
            (Some(claim), None) if !claim.spec.volume_name.is_empty() => Self::Hidden(key),
            (Some(claim), Some(all))
                if all
                    .iter()
                    .any(|pv| pv.is_bound_to(claim) && pv.volume_id().is_none()) =>
            {
                Self::Foreign(key)
            }
            _ => Self::Unbound(key),
        }
    }
}

struct Story<'a> {
    volume: &'a Volume,
    record: Option<&'a CsiVolumeInfo>,
    events: &'a [Event],
}

pub(crate) async fn run(args: &Args, globals: &Globals) -> Result<ExitCode, Failure> {
    let client = globals.connect().await?;
    let key = globals.key(&client, &args.claim)?;
    let inventory = Inventory::of_all(&client, &key.namespace).await?;
    let volumes = inventory
        .volumes()
        .into_iter()
        .filter(|volume| volume.key() == key);
    // Should the name have passed to a new claim, the old one's disk matters more while it is out.
    let Some(volume) = volumes.max_by_key(Volume::is_out_of_cns) else {
        let claim = Objects::<Claim>::new(client).get(&key).await?;
        return Err(Unknown::why(key, claim.as_ref(), &inventory).into());
    };

    let about = format!(
        "involvedObject.kind=PersistentVolumeClaim,involvedObject.name={}",
        key.name
    );
    let events = events::list(&client, &key.namespace, &about)
        .await
        .unwrap_or_else(|error| {
            eprintln!(
                "Warning: the history is left out: {}",
                output::printable(&error.to_string())
            );
            Vec::new()
        });
    let mut records = inventory.records.iter().map(AsRef::as_ref);
    let story = Story {
        record: records.find(|record: &&CsiVolumeInfo| record.spec.volume_id == volume.volume_id),
        volume: &volume,
        events: &events[events.len().saturating_sub(EVENTS_SHOWN)..],
    };
    match args.output {
        Format::Text => story.tell(Timestamp::now()).print()?,
        Format::Json => output::print_json(&json!({
            "volume": story.volume,
            "record": story.record.map(|record| &record.status),
            "next": story.advice(),
            "events": story.events,
        }))?,
    }
    Ok(ExitCode::SUCCESS)
}

impl Story<'_> {
    fn tell(&self, now: Timestamp) -> Page {
        let volume = self.volume;
        let mut page = Page::default();
        for (label, values) in self.facts(now) {
            let labels =
                std::iter::once(format!("{label}:")).chain(std::iter::repeat(String::new()));
            for (label, value) in labels.zip(values.iter().filter(|value| !value.is_empty())) {
                page.line(&[(PLAIN, &format!("{label:18}{value}"))]);
            }
        }
        let mut present: Vec<_> = (volume.waits.iter())
            .map(|wait| format!("{}: {}", wait.reason, volume.describe(wait)))
            .collect();
        if present.is_empty() {
            present.push(format!("{}: {}", volume.reason, volume.message));
        }
        let history = self.events.iter().map(|event| {
            format!(
                "{:>4} ago  {}: {}",
                output::age(event.at, now),
                event.reason,
                event.message
            )
        });
        let sections = [
            ("History", PLAIN, history.collect()),
            ("Now", volume.style(), present),
            ("Next", PLAIN, self.advice()),
        ];
        for (heading, style, lines) in sections.iter().filter(|(.., lines)| !lines.is_empty()) {
            page.line(&[]);
            page.line(&[(HEADING, heading)]);
            for line in lines {
                page.line(&[(PLAIN, "  "), (*style, line)]);
            }
        }
        page
    }

    fn facts(&self, now: Timestamp) -> Vec<(&'static str, Vec<String>)> {
        let volume = self.volume;
        let state = volume.state.map(|state| match volume.since {
            Some(since) => format!("{state} for {}", output::age(since, now)),
            None => state.to_string(),
        });
        let mut facts = vec![
            ("Claim", vec![volume.key().to_string()]),
            ("PersistentVolume", vec![volume.persistent_volume.clone()]),
            ("Volume id", vec![volume.volume_id.clone()]),
            ("State", Vec::from_iter(state)),
            (
                "Holder",
                volume.holders.iter().map(|vm| format!("VM {vm}")).collect(),
            ),
        ];
        let Some(status) = self.record.map(|record| &record.status) else {
            return facts;
        };
        let older = status
            .disk_chain
            .iter()
            .filter(|file| **file != status.disk_path);
        let snapshots = status
            .retained_by
            .iter()
            .flat_map(|by| by.snapshots.clone());
        // CNS can move a disk without our seeing it.
        let file = if volume.is_out_of_cns() {
            "Newest file"
        } else {
            "Last seen at"
        };
        facts.extend([
            ("In snapshots", snapshots.collect()),
            ("vCenter", vec![status.vcenter.clone()]),
            ("Disk UUID", vec![status.disk_uuid.clone()]),
            (file, vec![status.disk_path.clone()]),
            ("Other files", older.cloned().collect()),
            ("Left behind", status.abandoned_files.clone()),
        ]);
        facts
    }

    fn advice(&self) -> Vec<String> {
        let volume = self.volume;
        let holder = volume.holders.first().map_or("", String::as_str);
        if volume.waits.is_empty() {
            return vec![self.at_rest(holder)];
        }
        let steps = volume.waits.iter().flat_map(|wait| {
            self.remedy(&wait.reason, &wait.vm).unwrap_or_else(|| {
                vec![if wait.blocked {
                    "Remove the cause that is named above. Volwarden then goes on by itself."
                        .to_owned()
                } else {
                    "Wait. If nothing moves for a few minutes, run: kubectl volwarden doctor"
                        .to_owned()
                }]
            })
        });
        itertools::Itertools::unique(steps).collect()
    }

    fn at_rest(&self, vm: &str) -> String {
        match self.volume.reason.as_str() {
            "Attached" => format!(
                "Nothing. To return the disk to CNS, take the claim out of VM {vm}'s volumes."
            ),
            "Retained" => {
                format!("Nothing. To return the disk to CNS, delete those snapshots of VM {vm}.")
            }
            ABANDONED => {
                "Delete the claim, or restore its disk and run: kubectl volwarden sync".to_owned()
            }
            _ => "Nothing.".to_owned(),
        }
    }

    /// The commands, filled in, for the waits that have some.
    fn remedy(&self, reason: &str, vm: &str) -> Option<Vec<String>> {
        let Volume {
            namespace, claim, ..
        } = self.volume;
        let resolve = format!("kubectl volwarden resolve {claim} -n {namespace}");
        let choose = format!("{resolve} --file '[datastore] folder/disk.vmdk'");
        let runbook = format!("The runbook has the details, under Volwarden{reason}.");
        Some(match reason {
            "DiskLost" => vec![
                format!("Find or restore the disk's file, then run: {choose}"),
                format!("If it is gone for good, run: {resolve} --abandon"),
                runbook,
            ],
            "DiskAmbiguous" => vec![
                format!("Find the file with the newest writes, then run: {choose}"),
                "If a delta was left behind on that file, move the delta to another folder instead.".to_owned(),
                runbook,
            ],
            "NeedsConsolidation" => vec![
                "Merge the delta into its base disk in vCenter. Delete no file.".to_owned(),
                runbook,
            ],
            "VolumeIdChanged" => vec![
                format!(
                    "Make a PersistentVolume and a claim for the new id, then run: {resolve} --abandon"
                ),
                runbook,
            ],
            "DetachBlocked" | "DrainNeedsNoSnapshots" => vec![format!(
                "Delete each of those snapshots, in vCenter if it was made there, or else with: kubectl delete vmsnapshot NAME -n {namespace}"
            )],
            "DrainNeedsPowerOff" => vec![format!(
                r#"Shut the guest down, or run: kubectl patch vm {vm} -n {namespace} --type merge -p '{{"spec":{{"powerState":"PoweredOff"}}}}'"#
            )],
            "Paused" => vec![format!(
                "When you are ready, run: kubectl volwarden resume {vm} -n {namespace}"
            )],
            "HoldRefused" | "AnotherController" | "VCenterUnavailable" => {
                vec!["This affects more than one volume. Run: kubectl volwarden doctor".to_owned()]
            }
            _ => return None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::volumes::tests::{inventory, record};

    fn told(state: &str, reason: &str, events: &[Event]) -> String {
        let record = record(state, "db", reason);
        let volumes = inventory(Some(record.clone()), &[]).volumes();
        let story = Story {
            volume: &volumes[0],
            record: Some(&record),
            events,
        };
        story.tell(Timestamp::from_second(300).unwrap()).plain()
    }

    #[test]
    fn a_retained_disk_names_its_snapshots_and_the_way_back() {
        let event = Event {
            at: Timestamp::UNIX_EPOCH,
            reason: "Attached".into(),
            message: "VM db owns the disk".into(),
        };
        let expected = "\
Claim:            shop/data
PersistentVolume: pv-data
Volume id:        id-data
State:            VM_MANAGED for 5m
Holder:           VM db
In snapshots:     monday
Disk UUID:        6000
Newest file:      [ds] fcd/data.vmdk

History
    5m ago  Attached: VM db owns the disk

Now
  Retained: about Retained

Next
  Nothing. To return the disk to CNS, delete those snapshots of VM db.";
        assert_eq!(told("VM_MANAGED", "Retained", &[event]), expected);
    }

    #[test]
    fn each_wait_gets_its_own_next_step() {
        for (reason, step) in [
            (
                "DiskLost",
                "kubectl volwarden resolve data -n shop --abandon",
            ),
            (
                "DiskAmbiguous",
                "kubectl volwarden resolve data -n shop --file",
            ),
            ("NeedsConsolidation", "under VolwardenNeedsConsolidation"),
            ("VolumeIdChanged", "for the new id"),
            ("DrainNeedsPowerOff", "kubectl patch vm db -n shop"),
            ("Paused", "kubectl volwarden resume db -n shop"),
            ("VCenterUnavailable", "more than one volume"),
            ("Detaching", "Wait."),
        ] {
            let story = told("TRANSFERRING_TO_CSI", reason, &[]);
            assert!(story.contains(step), "{story}");
        }
    }
}
