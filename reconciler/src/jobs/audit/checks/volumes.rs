//! What CNS's entry for a volume shows.

use std::collections::HashSet;

use bytesize::ByteSize;
use serde_json::Value;
use volwarden_shared::api::Check;
use volwarden_shared::views::{ReclaimPolicy, VolumePhase, bytes};

use super::datastores::outage;
use super::words::{CNS_UNREAD, CUT_OFF, IN_FLUX, some, word};
use crate::jobs::audit::facts::{Entry, Facts, Volume};
use crate::jobs::audit::report::{Certainty, Found, Report};

const MIB: f64 = 1_048_576.0;

/// Calls `judge` with each volume that CNS has.
fn each(
    facts: &Facts,
    report: &mut Report,
    check: Check,
    judge: impl Fn(&Volume, &Entry) -> Result<Option<Verdict>, &'static str>,
) {
    for volume in facts.volumes.values() {
        let verdict = match volume.entry.known() {
            None => Err(CNS_UNREAD),
            Some(None) if volume.is_vms || volume.is_gone() => Ok(None),
            // CNS forgets volumes, and finds them again as they were.
            Some(None) => Err("CNS does not have the volume"),
            Some(Some(entry)) => judge(volume, entry),
        };
        match verdict {
            Ok(None) => {}
            Ok(Some(_)) if volume.is_changing => report.pass_over(check, &volume.id, IN_FLUX),
            Ok(Some((evidence, remedy, certainty))) => {
                let found = Found::new(check, facts.subject(volume), evidence, remedy);
                report.add(found.affecting([volume]).certain(certainty));
            }
            Err(reason) => report.pass_over(check, &volume.id, reason),
        }
    }
}

/// The evidence and the remedy.
type Verdict = (String, String, Certainty);

pub fn unhealthy(facts: &Facts, report: &mut Report) {
    let failing = facts
        .datastores
        .iter()
        .filter(|(_, it)| !it.is_accessible() || outage(facts, it).is_some());
    let failing: HashSet<_> = failing.map(|(url, _)| url).collect();
    each(facts, report, Check::UnhealthyVolume, |volume, entry| {
        let reconnect =
            "Check the datastore's paths and, on vSAN, its health in vCenter".to_owned();
        let reapply = "In the vSphere Client, find the volume under Container Volumes and choose Reapply Policy. That may copy much data";
        Ok(match (entry.ill_health.as_deref(), &entry.noncompliance) {
            _ if failing.contains(&entry.datastore_url) || facts.is_cut_off(volume) => {
                return Err(CUT_OFF);
            }
            (Some("red"), _) => Some((
                "CNS gives its health as red: no host reaches it".to_owned(),
                reconnect,
                Certainty::AtOnce,
            )),
            (Some(health), _) => Some((
                format!("CNS gives its health as {health}: only some hosts reach it"),
                reconnect,
                Certainty::WhenSeenAgain,
            )),
            (None, Some(status)) => Some((
                format!("Its compliance with its storage policy is {status}"),
                reapply.to_owned(),
                Certainty::WhenSeenAgain,
            )),
            (None, None) => None,
        })
    });
}

#[expect(
    clippy::cast_precision_loss,
    reason = "a count of mebibytes is far below 2^52"
)]
pub fn size_mismatch(facts: &Facts, report: &mut Report) {
    let mebibytes = |quantity: &Value| bytes(quantity).map(|bytes| (bytes / MIB).ceil());
    each(facts, report, Check::SizeMismatch, |volume, entry| {
        let (pv, actual) = (&volume.pv, (entry.capacity_bytes >> 20) as f64);
        let stated = mebibytes(&pv.spec.capacity.storage);
        let asked =
            (volume.claim.as_ref()).and_then(|it| mebibytes(&it.spec.resources.requests.storage));
        if entry.capacity_bytes == 0 {
            return Err("CNS gives no size");
        }
        if entry.is_file || stated.is_none_or(|stated| (stated - actual).abs() < 1.0) {
            return Ok(None);
        }
        if asked > stated {
            return Err("its claim is being resized");
        }
        let (name, size) = (
            &pv.metadata.name,
            format!("{}Mi", entry.capacity_bytes >> 20),
        );
        let evidence = format!(
            "PV {name} says {}, and its disk has {}",
            pv.spec.capacity.storage,
            ByteSize(entry.capacity_bytes)
        );
        let correct = format!(
            "`kubectl patch pv {name} -p '{{\"spec\":{{\"capacity\":{{\"storage\":\"{size}\"}}}}}}'`"
        );
        let remedy = match pv
            .claim_key()
            .filter(|_| volume.claim.is_some() && stated < Some(actual))
        {
            Some(claim) => format!(
                "Have the file system grow too: `kubectl patch pvc -n {} {} -p '{{\"spec\":{{\"resources\":{{\"requests\":{{\"storage\":\"{size}\"}}}}}}}}'`. \
                 If the claim cannot be expanded, correct the PV instead: {correct}",
                claim.namespace, claim.name
            ),
            None => {
                format!("Check that the PV names the right disk, and then correct it: {correct}")
            }
        };
        Ok(Some((evidence, remedy, Certainty::WhenSeenAgain)))
    });
}

pub fn released(facts: &Facts, report: &mut Report) {
    each(facts, report, Check::ReleasedVolume, |volume, entry| {
        let (pv, name) = (&volume.pv, word(&volume.pv.metadata.name));
        if !matches!(pv.status.phase, VolumePhase::Released | VolumePhase::Failed) {
            return Ok(None);
        }
        let evidence = format!(
            "PV {name} has lost its claim, and its disk of {} still fills a datastore",
            ByteSize(entry.capacity_bytes)
        );
        let resting = facts.snapshots.resting_on(&volume.id);
        let reuse = format!(
            "To use it again, run `kubectl patch pv {name} -p '{{\"spec\":{{\"claimRef\":null}}}}'` and create a claim with that volumeName"
        );
        let remedy = match pv.spec.persistent_volume_reclaim_policy {
            _ if !resting.is_empty() => format!(
                "Keep it for as long as you need {}, which can be restored only while this volume exists",
                some(resting)
            ),
            _ if entry.is_shared_with_another_cluster => format!(
                "Another cluster uses the disk, so do not have it destroyed. With the reclaim policy Retain, `kubectl delete pv {name}` leaves it to that cluster"
            ),
            ReclaimPolicy::Retain => format!(
                "{reuse}. To have the driver destroy its disk, run \
                 `kubectl patch pv {name} -p '{{\"spec\":{{\"persistentVolumeReclaimPolicy\":\"Delete\"}}}}'`"
            ),
            ReclaimPolicy::Delete => format!(
                "The driver should have deleted it. `kubectl describe pv {name}` says why it has not"
            ),
        };
        Ok(Some((evidence, remedy, Certainty::WhenSeenAgain)))
    });
}
