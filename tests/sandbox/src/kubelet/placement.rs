//! Which Node a Pod goes to.

use serde_json::{Value, json};

use crate::stand_ins::json::Json;

/// Of the Nodes that may take the Pod, one that already has a claim of its, or else the emptiest.
/// `placed` are the cluster's Pods.
pub(super) fn choose<'a>(pod: &Value, nodes: &'a [Value], placed: &[Value]) -> Option<&'a str> {
    let shares_a_claim = |other: &Value| {
        other.meta()["namespace"] == pod.meta()["namespace"]
            && claims(other).any(|claim| claims(pod).any(|own| own == claim))
    };
    let fitting = nodes.iter().filter(|node| fits(&pod["spec"], node));
    fitting.map(Json::name).min_by_key(|&node| {
        let there = || placed.iter().filter(|pod| pod["spec"]["nodeName"] == node);
        (!there().any(shares_a_claim), there().count())
    })
}

pub(super) fn claims(pod: &Value) -> impl Iterator<Item = &str> {
    let volumes = pod["spec"]["volumes"].items().iter();
    volumes.filter_map(|volume| volume["persistentVolumeClaim"]["claimName"].as_str())
}

fn fits(spec: &Value, node: &Value) -> bool {
    let labels = &node.meta()["labels"];
    let mut selector = spec["nodeSelector"].as_object().into_iter().flatten();

    let affinity = &spec["affinity"]["nodeAffinity"];
    let terms =
        affinity["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"].items();
    let fields = json!({"metadata.name": node.name()});
    let meets = |term: &Value| {
        all_hold(&term["matchExpressions"], labels) && all_hold(&term["matchFields"], &fields)
    };

    let cordon = json!({"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"});
    let mut taints = (node["spec"]["taints"].items().iter())
        .chain((node["spec"]["unschedulable"] == true).then_some(&cordon))
        .filter(|taint| taint["effect"] != "PreferNoSchedule");
    let tolerations = spec["tolerations"].items();

    selector.all(|(key, value)| labels[key] == *value)
        && (terms.is_empty() || terms.iter().any(meets))
        && taints.all(|taint| tolerations.iter().any(|own| tolerates(own, taint)))
}

fn all_hold(requirements: &Value, facts: &Value) -> bool {
    requirements.items().iter().all(|requirement| {
        let (fact, values) = (&facts[requirement["key"].text()], &requirement["values"]);
        let numbers = [fact, &values[0]].map(|value| value.text().parse::<i64>().ok());
        match (requirement["operator"].text(), numbers) {
            ("In", _) => values.items().contains(fact),
            ("NotIn", _) => !values.items().contains(fact),
            ("Exists", _) => !fact.is_null(),
            ("DoesNotExist", _) => fact.is_null(),
            ("Gt", [Some(fact), Some(bound)]) => fact > bound,
            ("Lt", [Some(fact), Some(bound)]) => fact < bound,
            _ => false,
        }
    })
}

fn tolerates(toleration: &Value, taint: &Value) -> bool {
    let covers = |field: &str| toleration[field].is_null() || toleration[field] == taint[field];
    covers("key")
        && covers("effect")
        && (toleration["operator"] == "Exists" || toleration["value"] == taint["value"])
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use crate::fixtures::{self, Manifest};

    #[test]
    fn a_pod_goes_where_it_may_and_follows_its_claim() {
        let node = |name: &str, spec: Value| json!({"metadata": {"name": name}, "spec": spec});
        let taint = json!({"key": "gpu", "value": "yes", "effect": "NoSchedule"});
        let nodes = [
            node("cordoned", json!({"unschedulable": true})),
            node("tainted", json!({"taints": [taint]})),
            node("busy", json!({})).label("zone", "a"),
            node("idle", json!({})),
        ];
        let placed =
            [fixtures::pod("shop", "db", &["data"]).with(json!({"spec": {"nodeName": "busy"}}))];
        let pinned = |node: &str| {
            let field = json!({"key": "metadata.name", "operator": "In", "values": [node]});
            let required = json!({"nodeSelectorTerms": [{"matchFields": [field]}]});
            json!({"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}}})
        };
        let tolerating = |value| json!({"tolerations": [{"key": "gpu", "value": value}]});
        for (spec, expected) in [
            (json!({}), Some("idle")),
            (
                json!({"volumes": fixtures::volumes(&["data"])}),
                Some("busy"),
            ),
            (json!({"nodeSelector": {"zone": "a"}}), Some("busy")),
            (json!({"nodeSelector": {"zone": "b"}}), None),
            (pinned("busy"), Some("busy")),
            (pinned("cordoned"), None),
            (tolerating("yes"), Some("tainted")),
            (tolerating("no"), Some("idle")),
        ] {
            let pod = fixtures::pod("shop", "new", &[]).with(json!({"spec": spec}));
            assert_eq!(super::choose(&pod, &nodes, &placed), expected, "{spec}");
        }
    }
}
