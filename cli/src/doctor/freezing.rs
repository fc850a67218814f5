//! The checks that attached volumes can be frozen, and that none has stayed so.

use itertools::Itertools;
use volwarden_shared::{
    api::VolumeFreeze,
    markers::DRIVER,
    views::group::{CutMethod, GroupClass, GroupParameters},
};

use super::{
    facts::Facts,
    finding::{
        Check, Finding, REPAIR,
        Severity::{Early, Failed, Warning},
    },
};

const AGENT: Check = Check("agent");
const LISTED: usize = 5;

pub(super) fn diagnose(facts: &Facts) -> Vec<Finding> {
    if !facts.reconciler.is_on("groups") {
        return Vec::new();
    }
    let state = if facts.reconciler.is_on("agent") {
        coverage(facts)
    } else {
        switched_off(&facts.groups.classes)
    };
    let freezes = facts.agents.freezes.iter();
    let overdue = freezes.filter(|freeze| freeze.is_overdue(facts.now));
    let overdue = overdue.take(LISTED).map(|freeze| unthawed(facts, freeze));
    [state].into_iter().chain(overdue).collect()
}

fn switched_off(classes: &[GroupClass]) -> Finding {
    let freezes = |class: &&GroupClass| {
        class.driver == DRIVER
            && GroupParameters::of(class).is_ok_and(|it| it.method == CutMethod::Frozen)
    };
    match classes.iter().find(freezes) {
        None => AGENT.skipped("it is off, so no group of attached volumes can be proved consistent"),
        Some(class) => AGENT.found(
            Failed,
            format!(
                "it is off, so class {} cannot freeze, and its groups of attached volumes are refused",
                class.metadata.name
            ),
            "set the chart value agent.enabled=true, or delete the class",
        ),
    }
}

fn coverage(facts: &Facts) -> Finding {
    let (agents, namespace) = (&facts.agents, &facts.reconciler.key.namespace);
    if !facts.serves::<VolumeFreeze>() {
        return AGENT.found(Failed, "the cluster has no CRD for VolumeFreeze", REPAIR);
    }
    if agents.is_partial {
        return AGENT.found(
            Warning,
            "you may not list its Pods, VolumeFreezes or VolumeAttachments, so a frozen node may go unnoticed",
            "run this with the rights of the chart's test, or run `helm test`",
        );
    }
    let describe = format!(
        "see why in `kubectl describe daemonsets,pods -n {namespace} -l app.kubernetes.io/component=agent`"
    );
    let lacking: Vec<_> = agents.needed.difference(&agents.ready).collect();
    if agents.ready.is_empty() {
        let remedy = format!(
            "{describe}; Pod Security admits it only if the namespace has the label pod-security.kubernetes.io/enforce=privileged"
        );
        AGENT.found(Early, "it is ready on no node", remedy)
    } else if lacking.is_empty() {
        AGENT.ok(format!(
            "ready on {} node(s), and on each that has a volume attached",
            agents.ready.len()
        ))
    } else {
        let message = format!(
            "it is not ready on {} node(s) with a volume attached, such as {}",
            lacking.len(),
            lacking.iter().take(LISTED).join(", ")
        );
        let remedy = format!(
            "{describe}; if a node has no Pod, widen agent.nodeSelector or agent.tolerations"
        );
        AGENT.found(Early, message, remedy)
    }
}

fn unthawed(facts: &Facts, freeze: &VolumeFreeze) -> Finding {
    let (name, node) = (&freeze.metadata.name, &freeze.spec.node_name);
    let message = format!(
        "volumes of group {} may still be frozen on node {node}: the deadline has passed, and the agent has not reported a thaw",
        freeze.spec.request.group
    );
    let first = if facts.reconciler.is_on("agent") {
        "get the agent on that node running, which thaws them"
    } else {
        "set agent.enabled=true, and the agent thaws them"
    };
    let remedy = format!(
        "{first}; or thaw them by hand, as the runbook says under VolwardenFreezeOverdue, and run `kubectl delete volumefreeze {name}`"
    );
    AGENT.found(Failed, message, remedy)
}
