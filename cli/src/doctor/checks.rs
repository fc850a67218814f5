//! The checks of the install, vCenter, sync and group snapshots.

use itertools::Itertools;
use volwarden_policy::Rule;
use volwarden_shared::{
    View,
    api::{CsiVolumeInfo, FullSync, FullSyncStatus, OrphanVolume},
    conditions,
};

use super::{
    audit,
    dry_runs::DryRun,
    facts::Facts,
    finding::{
        Check, Finding, REPAIR,
        Severity::{Early, Failed, Warning},
    },
    freezing, moves, ownership, velero, volumes,
};
use crate::{groups::Groups, output::age, release::Component};

const INSTALL: Check = Check("install");
const WEBHOOK: Check = Check("webhook");
const RECONCILER: Check = Check("reconciler");
const VCENTER: Check = Check("vcenter");
const SYNC: Check = Check("sync");
const GROUPS: Check = Check("groups");

pub(super) fn diagnose(facts: Option<&Facts>) -> Vec<Finding> {
    let Some(facts) = facts else {
        let remedy = "install the chart, or check --context";
        return vec![INSTALL.found(
            Failed,
            "no Deployment of Volwarden's reconciler is in this cluster",
            remedy,
        )];
    };
    let mut findings = install(facts);
    findings.extend([webhook(facts), reconciler(facts)]);
    findings.extend(vcenters(facts));
    let all = facts.inventory.volumes();
    findings.extend(ownership::diagnose(facts, &all));
    findings.extend(volumes::diagnose(facts, &all));
    findings.extend(audit::diagnose(facts));
    findings.extend(moves::diagnose(facts));
    findings.extend(groups(facts));
    findings.extend(freezing::diagnose(facts));
    findings
}

fn install(facts: &Facts) -> Vec<Finding> {
    let Component { key, version, .. } = &facts.reconciler;
    let mode = if facts.reconciler.observes() {
        "observe mode, which writes nothing to vCenter"
    } else {
        "enforce mode"
    };
    let mut findings = vec![INSTALL.ok(format!(
        "Volwarden {version} in namespace {}, in {mode}",
        key.namespace
    ))];
    let own = env!("CARGO_PKG_VERSION");
    if version != own {
        findings.push(INSTALL.found(
            Warning,
            format!("this plugin is version {own}"),
            format!("install version {version} of it"),
        ));
    }
    if !facts.other_releases.is_empty() {
        let message = format!(
            "another release is in namespace {}",
            facts.other_releases.join(", ")
        );
        findings.push(INSTALL.found(
            Failed,
            message,
            "keep one release in a cluster: two would undo each other's work",
        ));
    }
    let ours = [CsiVolumeInfo::KIND, FullSync::KIND, OrphanVolume::KIND].map(|kind| kind.name);
    let missing = facts
        .unserved
        .iter()
        .filter(|kind| ours.contains(kind))
        .join(", ");
    if !missing.is_empty() {
        findings.push(INSTALL.found(
            Failed,
            format!("the cluster has no CRD for {missing}"),
            REPAIR,
        ));
    }
    findings
}

fn webhook(facts: &Facts) -> Finding {
    let Some(webhook) = &facts.webhook else {
        return WEBHOOK.found(Failed, "its Deployment is missing", REPAIR);
    };
    if !facts.missing_configurations.is_empty() {
        let missing = facts.missing_configurations.join(" or ");
        return WEBHOOK.found(
            Failed,
            format!("it has no {missing}, so writes pass unseen"),
            REPAIR,
        );
    }
    let replicas = replicas(webhook);
    match &facts.webhook_dry_run {
        DryRun::Failed(error) => {
            let remedy = if webhook.ready == 0 {
                bring_up(webhook)
            } else if error.contains("x509") {
                format!(
                    "make the hooks' caBundle match its certificate, and read `{}`",
                    webhook.logs_command()
                )
            } else {
                format!(
                    "let the API server reach Service {} on port 8443: check network policies, firewalls and the Pods' nodes",
                    webhook.key
                )
            };
            WEBHOOK.found(
                Failed,
                format!("unreachable from the API server, with {replicas}: {error}"),
                remedy,
            )
        }
        _ if webhook.ready == 0 => WEBHOOK.found(
            Failed,
            format!("unreachable, with {replicas}"),
            bring_up(webhook),
        ),
        _ if webhook.ready < webhook.wanted => WEBHOOK.found(Warning, replicas, bring_up(webhook)),
        DryRun::Impossible(why) => {
            WEBHOOK.skipped(format!("{replicas}, but no request could be tried: {why}"))
        }
        DryRun::Passed => WEBHOOK.ok(format!("{replicas}, and the API server reaches it")),
    }
}

fn reconciler(facts: &Facts) -> Finding {
    let reconciler = &facts.reconciler;
    let replicas = replicas(reconciler);
    let read_logs = format!("read `{}`", reconciler.logs_command());
    match &facts.leader {
        _ if reconciler.ready == 0 => RECONCILER.found(Failed, replicas, bring_up(reconciler)),
        None => RECONCILER.found(Early, format!("{replicas}, but none leads"), read_logs),
        Some(leader) if !leader.alive => {
            let message = format!(
                "the leader, {}, has been silent for {}",
                leader.name,
                age(leader.renewed, facts.now)
            );
            RECONCILER.found(Early, message, read_logs)
        }
        Some(_) if reconciler.ready < reconciler.wanted => {
            RECONCILER.found(Warning, replicas, bring_up(reconciler))
        }
        Some(leader) => RECONCILER.ok(format!("{replicas}, and {} leads", leader.name)),
    }
}

fn replicas(component: &Component) -> String {
    format!("{} of {} replicas ready", component.ready, component.wanted)
}

fn bring_up(component: &Component) -> String {
    let (namespace, name) = (&component.key.namespace, &component.key.name);
    if component.wanted == 0 {
        format!("run `kubectl scale -n {namespace} deployment/{name} --replicas 2`")
    } else {
        format!(
            "see why in `kubectl describe pods -n {namespace} {name}` and `{}`",
            component.logs_command()
        )
    }
}

fn vcenters(facts: &Facts) -> Vec<Finding> {
    if !facts.reconciler.is_on("sync") {
        return vec![VCENTER.skipped(
            "only FullSync reports on vCenter, and it is off; see the metric volwarden_vcenter_up",
        )];
    }
    if !facts.is_reconciling() {
        return vec![VCENTER.skipped("only a working reconciler can tell")];
    }
    if facts.full_syncs.is_empty() {
        let remedy = format!("read `{}`", facts.reconciler.logs_command());
        return vec![VCENTER.found(
            Early,
            "the reconciler has not reported on any vCenter",
            remedy,
        )];
    }
    let statuses = facts.full_syncs.iter().map(|object| &object.status);
    let secret = facts
        .reconciler
        .values("vcenter-secret")
        .collect::<String>();
    let invalid = statuses
        .clone()
        .filter_map(|status| conditions::find(&status.conditions, FullSync::CONFIGURED));
    let invalid = invalid
        .filter(|configured| !configured.holds())
        .take(1)
        .map(|configured| {
            if configured.reason == FullSync::CLUSTER_ID_CHANGED {
                let remedy =
                    format!("put the old id back in Secret {secret}, or confirm the new one");
                return VCENTER.found(Failed, &configured.message, remedy);
            }
            let remedy = format!("correct Secret {secret}; it is read again within seconds");
            VCENTER.found(
                Failed,
                format!("the settings cannot be used: {}", configured.message),
                remedy,
            )
        });
    let mut findings: Vec<_> = invalid.collect();
    let stands_in = |object: &&FullSync| {
        object.metadata.name == FullSync::UNCONFIGURED && !object.status.conditions.is_empty()
    };
    for FullSync { status, .. } in facts.full_syncs.iter().filter(|object| !stands_in(object)) {
        let connection = connection(facts, status, &secret);
        let connected = !connection.fails();
        findings.push(connection);
        if connected {
            findings.extend(sync(facts, status));
        }
    }
    findings
}

fn connection(facts: &Facts, status: &FullSyncStatus, secret: &str) -> Finding {
    let FullSyncStatus {
        vcenter,
        version,
        cluster_id,
        ..
    } = status;
    let Some(connected) = conditions::find(&status.conditions, FullSync::CONNECTED) else {
        let remedy = format!("read `{}`", facts.reconciler.logs_command());
        return VCENTER.found(
            Early,
            format!("vCenter {vcenter} has not answered yet"),
            remedy,
        );
    };
    let remedy = match connected.reason.as_str() {
        _ if connected.holds() => {
            return VCENTER.ok(format!(
                "{vcenter} is version {version}; {}, with cluster id {cluster_id}",
                connected.message
            ));
        }
        "LoginRefused" => format!(
            "put the right user and password in Secret {secret}, and check that the account is not locked"
        ),
        "Untrusted" => format!(
            "put its thumbprint in Secret {secret}, or its CA in the chart value vcenter.caBundle"
        ),
        _ => format!(
            "check that vCenter is up, that the reconciler's Pods can reach it, and its address in Secret {secret}"
        ),
    };
    VCENTER.found(Failed, &connected.message, remedy)
}

fn sync(facts: &Facts, status: &FullSyncStatus) -> Vec<Finding> {
    let vcenter = &status.vcenter;
    let synced = conditions::find(&status.conditions, FullSync::SYNCED);
    let mut findings = vec![match status.last_pass.as_ref().zip(synced) {
        None => SYNC.skipped(format!("{vcenter}: the first pass has not ended yet")),
        Some((pass, synced)) => match synced.reason.as_str() {
            // The pass is tried again within half a minute, so this may be the tail of a mended outage.
            "PassFailed" => {
                let remedy = "mend what vCenter names, such as a missing privilege, then run `kubectl volwarden sync`";
                SYNC.found(
                    Early,
                    format!("{vcenter}: the last pass failed: {}", synced.message),
                    remedy,
                )
            }
            "VolumesFailed" => SYNC.found(
                Warning,
                format!("{vcenter}: {}", synced.message),
                "`kubectl volwarden sync` lists each, with its remedy",
            ),
            "Drifted" => SYNC.ok(format!("{vcenter}: {}", synced.message)),
            _ => {
                let ago = age(pass.finished_at, facts.now);
                SYNC.ok(format!(
                    "{vcenter}: the last pass, {ago} ago, found {} in CNS and {} orphaned",
                    pass.volumes, pass.orphans
                ))
            }
        },
    }];
    let suspect = conditions::find(&status.conditions, FullSync::CLUSTER_ID_SUSPECT);
    findings.extend(suspect.filter(|suspect| suspect.holds()).map(|suspect| {
        let remedy = "look at `kubectl volwarden orphans`; none is removed unasked meanwhile";
        SYNC.found(Warning, format!("{vcenter}: {}", suspect.message), remedy)
    }));
    findings
}

fn groups(facts: &Facts) -> Vec<Finding> {
    let Some(crd) = facts
        .group_crd
        .as_ref()
        .filter(|_| facts.reconciler.is_on("groups"))
    else {
        let why = if facts.reconciler.is_on("groups") {
            "their CRDs are not installed"
        } else {
            "group snapshots are off"
        };
        return vec![GROUPS.skipped(why)];
    };
    let lossy = crd
        .served_versions()
        .filter(|version| crd.erases_pairs(version))
        .join(", ");
    let mut findings = vec![if crd
        .served_versions()
        .all(|version| crd.list_field(version).is_none())
    {
        let remedy = "install the CRDs of external-snapshotter v8.2 or later";
        GROUPS.found(
            Warning,
            "the content CRD has no field for handle pairs, so no group is taken",
            remedy,
        )
    } else if lossy.is_empty() {
        GROUPS.ok(format!("served as {}", crd.served_versions().join(", ")))
    } else {
        lossy_versions(facts, &lossy)
    }];
    findings.extend(failed_groups(&facts.groups));
    findings.extend(velero::diagnose(&facts.images, crd));
    findings
}

fn failed_groups(groups: &Groups) -> Vec<Finding> {
    let mut findings = Vec::new();
    let unbound: Vec<_> = groups.failed_with_no_content().collect();
    findings.extend(unbound.first().map(|(group, error)| {
        let (count, group) = (unbound.len(), group.metadata.key());
        GROUPS.found(
            Failed,
            format!("{count} failed with no content, such as {group}: {error}"),
            "delete the group, and create it again with the right selector and class",
        )
    }));
    let ours = groups.contents.iter().filter(|content| content.is_ours());
    let (stranded, others): (Vec<_>, Vec<_>) = ours.partition(|it| groups.is_stranded(it));
    findings.extend(stranded.first().map(|content| {
        let (count, group) = (stranded.len(), content.spec.group.key());
        GROUPS.found(
            Failed,
            format!("{count} pending content(s) whose group is gone, such as that of {group}"),
            format!(
                "run `kubectl delete volumegroupsnapshotcontent {}`",
                content.metadata.name
            ),
        )
    }));
    if groups.is_partial {
        findings.push(GROUPS.found(
            Warning,
            "you may not list group snapshots or their contents, so a failed one may go unnoticed",
            "run this with the rights of the chart's test, or run `helm test`",
        ));
    }
    let failing = others.into_iter();
    let failing: Vec<_> = failing
        .filter_map(|content| Some((content.spec.group.key(), content.status.error.as_ref()?)))
        .collect();
    findings.extend(failing.first().map(|(group, error)| {
        let message = format!(
            "{} failing, such as {group}: {}",
            failing.len(),
            error.message
        );
        GROUPS.found(
            Warning,
            message,
            "remove that cause, or delete the group; each group's status.error has its own",
        )
    }));
    findings
}

fn lossy_versions(facts: &Facts, versions: &str) -> Finding {
    let rule = Rule::GroupLossyVersion.id();
    // The chart passes only the rules that are not enforced.
    let relaxed = facts
        .webhook
        .iter()
        .flat_map(|webhook| webhook.values("rule"))
        .any(|setting| setting.starts_with(rule));
    let harm =
        format!("the content CRD is lossy: a write through {versions} erases the handle pairs");
    let remedy =
        format!("give the CRD the snapshot conversion webhook, or stop serving {versions}");
    if facts.reconciler.observes() {
        GROUPS.found(
            Warning,
            format!("{harm}, which {rule} will deny in enforce mode"),
            remedy,
        )
    } else if relaxed {
        let remedy = format!("set admission.rules.{rule}=enforce, or {remedy}");
        GROUPS.found(
            Failed,
            format!("{harm}, and {rule} is not enforced"),
            remedy,
        )
    } else {
        GROUPS.found(
            Warning,
            format!("{harm}, so {rule} denies such writes"),
            remedy,
        )
    }
}
