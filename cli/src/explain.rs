//! `kubectl volwarden explain`: one volume's story, and what to do next.

use std::process::ExitCode;

use jiff::Timestamp;
use kube::Client;
use serde_json::json;
use volwarden_shared::{
    Key, Objects, api::CsiVolumeInfo, markers::vm::GIVE_UP_DISKS, views::Claim,
};

use crate::{
    Failure, Globals,
    events::{self, Event},
    findings::Brief,
    groups::Groups,
    names::{self, Subject},
    output::{self, Format, one_line},
    page::{HEADING, PLAIN, Page},
    volumes::{
        ABANDONED, ATTACH_FAILING, DETACH_FAILING, GIVEN_UP, HOLD_MISSING, Inventory, MOVE_PENDING,
        MOVING, Machine, NODE_NOT_READY, OWNERSHIP_OFF, RECORD_MISSING, Volume,
    },
};

const EVENTS_SHOWN: usize = 20;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// The PersistentVolumeClaim's name, or pv/NAME
    #[arg(value_parser = names::subject)]
    claim: Subject,

    /// The output format
    #[arg(short, long, value_enum, default_value_t)]
    output: Format,
}

#[derive(Debug, thiserror::Error)]
enum Unknown {
    #[error(
        "no vSphere PersistentVolume that you may read is called {0}; `kubectl volwarden status -A` lists them"
    )]
    NoVolume(String),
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

struct Explanation<'a> {
    volume: &'a Volume,
    record: Option<&'a CsiVolumeInfo>,
    events: &'a [Event],
    /// What to do about failed group snapshots.
    groups: Vec<String>,
    /// What could not be checked.
    gaps: Vec<String>,
    is_unattended: bool,
    audited_at: Option<Timestamp>,
}

pub(crate) async fn run(args: &Args, globals: &Globals) -> Result<ExitCode, Failure> {
    let client = globals.connect().await?;
    let (inventory, volume) = find(&args.claim, globals, &client).await?;
    let (namespace, kind, name) = match volume.claim.as_str() {
        "" => ("", "PersistentVolume", &volume.persistent_volume),
        _ => (
            volume.namespace.as_str(),
            "PersistentVolumeClaim",
            &volume.claim,
        ),
    };
    let about = format!("involvedObject.kind={kind},involvedObject.name={name}");
    let events = events::list(&client, namespace, &about)
        .await
        .unwrap_or_else(|error| {
            output::warn(&format!("the history is left out: {error}"));
            Vec::new()
        });
    let groups = match namespace {
        "" => Groups::default(),
        namespace => Groups::read(&client, namespace).await?,
    };
    let mut gaps = inventory.gaps();
    gaps.extend(volume.not_checked.iter().cloned());
    if groups.is_partial {
        gaps.push("you may not list group snapshots or their contents".to_owned());
    }
    let mut records = inventory.records.iter().map(AsRef::as_ref);
    let explanation = Explanation {
        record: records.find(|record: &&CsiVolumeInfo| {
            record.spec.volume_id == volume.volume_id
                && (volume.namespace.is_empty() || record.metadata.namespace == volume.namespace)
        }),
        volume: &volume,
        events: &events[events.len().saturating_sub(EVENTS_SHOWN)..],
        groups: groups.advice(&volume.volume_id),
        gaps,
        is_unattended: inventory.is_unattended(),
        audited_at: (inventory.audited.as_ref()).and_then(|it| Some(it.pass.as_ref()?.finished_at)),
    };
    match args.output {
        Format::Text => explanation.tell(Timestamp::now()).print()?,
        Format::Json => output::print_json(&json!({
            "volume": explanation.volume,
            "record": explanation.record.map(|record| &record.status),
            "next": explanation.advice(),
            "events": explanation.events,
            "notChecked": explanation.gaps,
        }))?,
    }
    Ok(ExitCode::SUCCESS)
}

async fn find(
    subject: &Subject,
    globals: &Globals,
    client: &Client,
) -> Result<(Inventory, Volume), Failure> {
    // Should the name have passed to a new object, the old one's disk matters more while it is out.
    let pick = |inventory: &Inventory, is_it: &dyn Fn(&Volume) -> bool| {
        (inventory.volumes().into_iter().filter(is_it)).max_by_key(Volume::is_out_of_cns)
    };
    match subject {
        Subject::PersistentVolume(name) => {
            let inventory = Inventory::in_full(client, "").await?;
            let volume = pick(&inventory, &|volume| volume.persistent_volume == *name);
            Ok((
                inventory,
                volume.ok_or_else(|| Unknown::NoVolume(name.clone()))?,
            ))
        }
        Subject::Claim(name) => {
            let key = globals.key(client, name)?;
            let inventory = Inventory::in_full(client, &key.namespace).await?;
            let Some(volume) = pick(&inventory, &|volume| volume.key() == key) else {
                let claim = Objects::<Claim>::new(client.clone()).get(&key).await?;
                return Err(Unknown::why(key, claim.as_ref(), &inventory).into());
            };
            Ok((inventory, volume))
        }
    }
}

impl Explanation<'_> {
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
            ("Findings", PLAIN, self.findings()),
            ("Not checked", PLAIN, self.gaps.clone()),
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

    /// An error's evidence is among the waits.
    fn findings(&self) -> Vec<String> {
        let all = self.volume.findings.iter();
        all.map(|it| {
            let heading = format!("[{}] {}", it.standing(), it.name);
            if it.is_error() {
                heading
            } else {
                format!("{heading}: {}", one_line(&it.status.evidence))
            }
        })
        .collect()
    }

    fn facts(&self, now: Timestamp) -> Vec<(&'static str, Vec<String>)> {
        let volume = self.volume;
        let state = volume.state.map(|state| match volume.since {
            Some(since) => format!("{state} for {}", output::age(since, now)),
            None => state.to_string(),
        });
        let holders = volume.holders.iter().map(|vm| format!("VM {vm}"));
        let audited = self
            .audited_at
            .map(|at| format!("{} ago", output::age(at, now)));
        let snapshots = volume.snapshots.filter(|number| *number > 0);
        let mut datastore = one_line(&volume.datastore);
        if volume.datastore_suspended {
            datastore.push_str(", where provisioning is suspended");
        }
        let mut facts = vec![
            (
                "Claim",
                Vec::from_iter((!volume.claim.is_empty()).then(|| volume.key().to_string())),
            ),
            ("PersistentVolume", vec![volume.persistent_volume.clone()]),
            ("Volume id", vec![volume.volume_id.clone()]),
            ("State", Vec::from_iter(state)),
            (
                "Holder",
                holders
                    .chain(volume.vms.iter().map(Machine::describe))
                    .collect(),
            ),
            ("Pod", volume.pods.clone()),
            ("Size", vec![volume.size.clone()]),
            ("Datastore", vec![datastore]),
            (
                "Snapshots",
                Vec::from_iter(snapshots.map(|it| it.to_string())),
            ),
            ("Last audit", Vec::from_iter(audited)),
        ];
        let Some(status) = self.record.map(|record| &record.status) else {
            facts.push(("Last seen at", vec![one_line(&volume.disk_path)]));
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
        let unattended = (self.is_unattended)
            .then(|| "Start the reconciler. Run: kubectl volwarden doctor".to_owned());
        let found = volume.findings.iter().filter(|it| !it.dismissed);
        let found: Vec<_> = found.map(|it| one_line(&it.status.remedy)).collect();
        let has_nothing_else = self.groups.is_empty() && unattended.is_none() && found.is_empty();
        if volume.waits.is_empty() && has_nothing_else {
            return vec![self.at_rest(holder)];
        }
        let is_explained = volume.findings.iter().any(Brief::is_error);
        let is_symptom =
            |reason: &str| [NODE_NOT_READY, ATTACH_FAILING, DETACH_FAILING].contains(&reason);
        let waits = (volume.waits.iter())
            .filter(|wait| !(volume.is_found(wait) || is_explained && is_symptom(&wait.reason)));
        let steps = waits.flat_map(|wait| {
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
        let steps = unattended
            .into_iter()
            .chain(steps)
            .chain(found)
            .chain(self.groups.clone());
        itertools::Itertools::unique(steps).collect()
    }

    fn at_rest(&self, vm: &str) -> String {
        let verdict = if !self.volume.findings.is_empty() {
            "Its findings are dismissed, and their causes remain."
        } else if self.gaps.is_empty() {
            "Nothing."
        } else {
            "No fault is known, but not everything was checked."
        };
        match self.volume.reason.as_str() {
            "Attached" => format!(
                "{verdict} To return the disk to CNS, take the claim out of VM {vm}'s volumes."
            ),
            "Retained" => {
                format!("{verdict} To return the disk to CNS, delete those snapshots of VM {vm}.")
            }
            ABANDONED => {
                "Delete the claim, or restore its disk and run: kubectl volwarden sync".to_owned()
            }
            _ if self.gaps.is_empty() => verdict.to_owned(),
            _ => format!(
                "{verdict} To check the rest, have an administrator run `kubectl volwarden audit` and `kubectl volwarden doctor`."
            ),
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
        let doctor = "kubectl volwarden doctor";
        Some(match reason {
            RECORD_MISSING if claim.is_empty() => vec![
                "Make a claim for this PersistentVolume, and explain that. Do not delete the PersistentVolume.".to_owned(),
            ],
            RECORD_MISSING => vec![
                format!("Remove no marker. The reconciler rebuilds the record if it can; to see that it works, run: {doctor}"),
                format!("If it cannot, find the disk's newest file, then run: {choose}"),
                format!("To give the disk up, run: {resolve} --abandon"),
            ],
            OWNERSHIP_OFF => vec![
                "Upgrade the release with ownership.enabled=true and mode=enforce, and drain before you turn them off.".to_owned(),
            ],
            HOLD_MISSING => vec![format!(
                "Do not delete VM {vm}. The reconciler puts the hold back; if it does not, run: {doctor}"
            )],
            GIVEN_UP => vec![format!(
                "To protect the disk again, run: kubectl annotate vm {vm} -n {namespace} {GIVE_UP_DISKS}-"
            )],
            NODE_NOT_READY => vec![
                "Bring the node back. If it is to stay down, shut its VM down, and then free its volumes with: kubectl taint node NODE node.kubernetes.io/out-of-service=nodeshutdown:NoExecute".to_owned(),
            ],
            ATTACH_FAILING | DETACH_FAILING => vec![
                "To look for the cause in vCenter, run: kubectl volwarden audit".to_owned(),
            ],
            MOVING | MOVE_PENDING => vec![
                "Wait, and remove any cause that is named above. To follow the move, run: kubectl get volumemoves -o wide --watch".to_owned(),
            ],
            "VmUnreadable" => vec![
                "Repair that VM in vCenter. If you know that it does not have the disk, name it in the chart value vcenter.ignoredVms.".to_owned(),
            ],
            "PolicyNotRestored" => vec![
                "Apply the storage policy to the disk in vCenter. The data is intact.".to_owned(),
            ],
            "DiskNotFound" | "StaleEntry" => vec![
                "Do one of the things that are named above, then run: kubectl volwarden sync".to_owned(),
            ],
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
                vec![format!("This affects more than one volume. Run: {doctor}")]
            }
            _ => return None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::findings::tests::{audited, could_not, dismissed, finding};
    use crate::volumes::tests::{inventory, on_a_node, record};

    fn told(state: &str, reason: &str, events: &[Event]) -> String {
        let record = record(state, "db", reason);
        let volumes = inventory(Some(record.clone()), &[]).volumes();
        let explanation = Explanation {
            volume: &volumes[0],
            record: Some(&record),
            events,
            groups: Vec::new(),
            gaps: Vec::new(),
            is_unattended: false,
            audited_at: None,
        };
        explanation
            .tell(Timestamp::from_second(300).unwrap())
            .plain()
    }

    #[test]
    fn a_retained_disk_names_its_snapshots_and_the_way_back() {
        let event = Event {
            at: Timestamp::UNIX_EPOCH,
            reason: "Attached".into(),
            message: "VM db owns the disk".into(),
            ..Event::default()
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
    fn nothing_is_next_only_when_the_audit_has_looked_and_found_nothing() {
        let own = json!({"volumeID": "id-data"});
        let full = finding("datastore-full", &json!({"datastore": "ds"}));
        for (audited, expected) in [
            (audited(&[]), "Nothing."),
            (
                audited(&[finding("missing-disk", &own)]),
                "mend missing-disk",
            ),
            (audited(&[full]), "mend datastore-full"),
            (
                audited(&[dismissed(finding("missing-disk", &own))]),
                "Its findings are dismissed",
            ),
            (could_not("missing-disk", &own), "No fault is known, but"),
        ] {
            let volumes = on_a_node(audited).volumes();
            let explanation = Explanation {
                volume: &volumes[0],
                record: None,
                events: &[],
                groups: Vec::new(),
                gaps: volumes[0].not_checked.clone(),
                is_unattended: false,
                audited_at: None,
            };
            let advice = explanation.advice();
            assert!(
                advice.len() == 1 && advice[0].starts_with(expected),
                "{advice:?}"
            );
        }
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
            (
                "RecordMissing",
                "kubectl volwarden resolve data -n shop --file",
            ),
            ("VmUnreadable", "vcenter.ignoredVms"),
            ("Detaching", "Wait."),
        ] {
            let explanation = told("TRANSFERRING_TO_CSI", reason, &[]);
            assert!(explanation.contains(step), "{explanation}");
        }
    }
}
