//! Where the contents and CNS disagree on which snapshots exist.

use itertools::Itertools;
use jiff::SignedDuration;
use volwarden_shared::api::{Check, Subject};
use volwarden_shared::views::group::HandlePair;
use volwarden_vsphere::VolumeId;

use super::words::{CUT_OFF, IN_FLUX, some, word};
use crate::jobs::audit::facts::{Facts, Promise};
use crate::jobs::audit::report::{Certainty, Found, Report};
use crate::volume::{Fact, slots};

/// Until then its content may be on its way.
const NEW_SNAPSHOT: SignedDuration = SignedDuration::from_hours(1);

pub fn unknown(facts: &Facts, report: &mut Report) {
    let check = Check::UnknownSnapshot;
    let mut unlisted = Vec::new();
    for (id, answer) in &facts.snapshots.confirmed {
        match answer {
            Fact::Known(Some(all)) => unlisted.extend(all),
            Fact::Known(None) if !facts.volumes.contains_key(id) => {}
            _ => report.pass_over(check, id, "its volume's snapshots could not be read"),
        }
    }
    let all = facts.snapshots.listed.iter().chain(unlisted);
    for snapshot in all.unique_by(|it| (&it.volume, &it.id)) {
        let (id, handle) = (&snapshot.volume, slots::handle(snapshot));
        let volume = facts.volumes.get(id);
        let Some(volume) = volume.filter(|_| !facts.snapshots.named.contains(&handle)) else {
            continue;
        };
        if facts.snapshots.being_cut.contains(id.as_str()) {
            report.pass_over(check, id, IN_FLUX);
            continue;
        }
        let evidence = format!(
            "CNS has snapshot {} ({:?}) from {:.0}, which no content names. It counts towards the volume's limit, and blocks its growth and deletion",
            snapshot.id, snapshot.description, snapshot.created
        );
        let remedy = format!(
            "A backup may need it: Velero keeps its snapshots in this way. To keep it in sight, create a VolumeSnapshotContent with \
             deletionPolicy Retain and that snapshotHandle. If nothing needs it, run `govc volume.snapshot.rm {} {}`",
            word(snapshot.id.as_str()),
            word(id.as_str())
        );
        let subject = Subject {
            snapshot: handle,
            ..facts.subject(volume)
        };
        let aged = snapshot.created.checked_add(NEW_SNAPSHOT);
        let certainty = aged.map_or(Certainty::WhenSeenAgain, Certainty::WhenSeenAfter);
        report.add(
            Found::new(check, subject, evidence, remedy)
                .affecting([volume])
                .certain(certainty),
        );
    }
}

pub fn missing(facts: &Facts, report: &mut Report) {
    let check = Check::MissingSnapshot;
    let mut unread = Vec::new();
    for (handle, promises) in &facts.snapshots.ready {
        let Some((id, snapshot)) = HandlePair::split(handle) else {
            continue;
        };
        let id = VolumeId::from(id);
        let volume = facts.volumes.get(&id);
        let of_volume = || Subject {
            volume_id: id.to_string(),
            ..Subject::default()
        };
        let subject = Subject {
            snapshot: handle.clone(),
            ..volume.map_or_else(of_volume, |it| facts.subject(it))
        };
        match facts.snapshots.confirmed.get(&id) {
            None => {}
            _ if volume.is_some_and(|it| facts.is_cut_off(it)) => {
                report.pass_over(check, &id, CUT_OFF);
            }
            Some(Fact::Unread) => unread.push((subject, "it was not asked for in this pass")),
            Some(Fact::Unknown(reason)) => unread.push((subject, reason.as_str())),
            // CNS forgets volumes and finds them again, snapshots and all.
            Some(Fact::Known(None)) => {
                unread.push((subject, "CNS does not have the snapshot's volume"));
            }
            Some(Fact::Known(Some(all))) if all.iter().any(|it| it.id.as_str() == snapshot) => {}
            Some(Fact::Known(Some(_))) => {
                let evidence = format!(
                    "CNS no longer has snapshot {snapshot}, though {} says that it is ready",
                    some(promises)
                );
                let remedy = promises.first().map(|promise| {
                    let (kind, key) = match promise {
                        Promise::Group(key) => ("volumegroupsnapshot", key),
                        Promise::Snapshot(key) => ("volumesnapshot", key),
                    };
                    format!(
                        "It cannot be restored. Take a new one, and then run `kubectl delete {kind} -n {} {}`. \
                         If its content's deletionPolicy is Retain, delete that too",
                        word(&key.namespace),
                        word(&key.name)
                    )
                });
                report.add(
                    Found::new(check, subject, evidence, remedy.unwrap_or_default())
                        .affecting(volume),
                );
            }
        }
    }
    for (subject, reason) in &unread {
        report.pass_over(check, &subject.volume_id.as_str().into(), reason);
    }
    report.cannot_each(&[check], &unread);
}
