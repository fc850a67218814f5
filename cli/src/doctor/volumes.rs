//! The check of the volumes themselves, which is made whichever jobs are on.

use volwarden_shared::api::CsiVolumeInfo;

use super::{
    facts::Facts,
    finding::{
        Check, Finding,
        Severity::{Early, Failed, Warning},
    },
    ownership::waits,
};
use crate::volumes::{
    ABANDONED, HOLD_MISSING, OWNERSHIP_OFF, RECORD_MISSING, VERIFYING, Volume, Wait,
};

const VOLUMES: Check = Check("volumes");
const BROKEN_LISTED: usize = 10;
/// What sync calls a PersistentVolume that leads to no usable disk.
const NO_DISK: [&str; 4] = ["BadPath", "DiskNotFound", "OtherVolumeId", "StaleEntry"];

pub(super) fn diagnose(facts: &Facts, volumes: &[Volume]) -> Vec<Finding> {
    let troubles = waits(volumes).filter(|(_, wait)| wait.blocked);
    let (broken, blocked): (Vec<_>, Vec<_>) =
        troubles.partition(|(volume, wait)| is_broken(volume, wait));
    let failures = broken.iter().take(BROKEN_LISTED).map(|(volume, wait)| {
        let mends_itself = facts.is_reconciling()
            && !volume.waits_for(OWNERSHIP_OFF)
            && [RECORD_MISSING, HOLD_MISSING].contains(&wait.reason.as_str());
        VOLUMES.found(
            if mends_itself { Early } else { Failed },
            format!("{} is {}: {}", volume.key(), wait.reason, wait.message),
            explain(volume),
        )
    });
    let mut findings: Vec<_> = failures.collect();
    if broken.len() > BROKEN_LISTED {
        let message = format!("{} more are stuck", broken.len() - BROKEN_LISTED);
        findings.push(VOLUMES.found(Failed, message, "`kubectl volwarden status -A` lists them"));
    }

    let with_reason = |reason: &'static str| {
        let chosen = volumes.iter().filter(|volume| volume.reason == reason);
        chosen
            .map(|volume| (volume, &volume.message))
            .collect::<Vec<_>>()
    };
    let blocked = blocked
        .iter()
        .map(|(volume, wait)| (*volume, &wait.message));
    for (state, all) in [
        ("blocked", blocked.collect()),
        ("unverified", with_reason(VERIFYING)),
        ("abandoned", with_reason(ABANDONED)),
    ] {
        findings.extend(all.first().map(|(volume, why)| {
            let message = format!("{} {state}, such as {}: {why}", all.len(), volume.key());
            let remedy = "`kubectl volwarden status -A` says what each waits for";
            VOLUMES.found(Warning, message, remedy)
        }));
    }

    let inventory = &facts.inventory;
    if facts.serves::<CsiVolumeInfo>()
        && (inventory.claims.is_none() || inventory.persistent_volumes.is_none())
    {
        findings.push(VOLUMES.found(
            Warning,
            "you may not list every kind that tells of volumes, so a lost disk or record may go unnoticed",
            "run this with the rights of the chart's test, or run `helm test`",
        ));
    }
    if findings.is_empty() && facts.serves::<CsiVolumeInfo>() {
        let out = volumes.iter().filter(|it| it.is_out_of_cns()).count();
        findings.push(VOLUMES.ok(format!("{out} out of CNS, and none blocked")));
    }
    findings
}

fn is_broken(volume: &Volume, wait: &Wait) -> bool {
    let reason = wait.reason.as_str();
    CsiVolumeInfo::STUCK.contains(&reason)
        || [OWNERSHIP_OFF, HOLD_MISSING].contains(&reason)
        || NO_DISK.contains(&reason) && !volume.claim.is_empty()
}

fn explain(volume: &Volume) -> String {
    match volume.claim.as_str() {
        "" => format!("run `kubectl volwarden explain {}`", volume.key()),
        claim => format!(
            "run `kubectl volwarden explain {claim} -n {}`",
            volume.namespace
        ),
    }
}
