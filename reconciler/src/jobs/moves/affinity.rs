//! Which nodes may run a pod that uses a PersistentVolume. A move does not change that.

use k8s_openapi::api::core::v1::{NodeSelectorRequirement, VolumeNodeAffinity};
use serde::Deserialize;
use volwarden_shared::views::PersistentVolume;
use volwarden_shared::{Meta, view};

/// The part of a PersistentVolume that the caches leave out.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Affinity {
    pub metadata: Meta,
    spec: Spec,
}

view!(Affinity, PersistentVolume::KIND);

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    node_affinity: VolumeNodeAffinity,
}

impl Affinity {
    pub fn admits(&self, node: &Meta) -> bool {
        let Some(required) = &self.spec.node_affinity.required else {
            return true;
        };
        required.node_selector_terms.iter().any(|term| {
            let mut on_labels = term.match_expressions.iter().flatten();
            // The name is the only field that a term may ask for.
            let mut on_fields = term.match_fields.iter().flatten();
            on_labels.all(|it| is_met(it, node.label(&it.key)))
                && on_fields.all(|it| is_met(it, Some(&node.name)))
        })
    }
}

fn is_met(requirement: &NodeSelectorRequirement, value: Option<&str>) -> bool {
    let mut listed = requirement.values.iter().flatten();
    let is_listed = listed.any(|it| Some(it.as_str()) == value);
    match requirement.operator.as_str() {
        "In" => is_listed,
        "NotIn" => !is_listed,
        "DoesNotExist" => value.is_none(),
        // With `Gt` and `Lt` this admits too many nodes, which errs on the safe side.
        _ => value.is_some(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_node_must_meet_all_of_any_one_term() {
        let node = from_value(json!({"name": "n", "labels": {"zone": "a"}})).unwrap();
        let asks =
            |key, operator, value| json!({"key": key, "operator": operator, "values": [value]});
        let labels = |all| json!({"matchExpressions": all});
        for (terms, is_admitted) in [
            (vec![labels(vec![asks("zone", "In", "a")])], true),
            (vec![labels(vec![asks("zone", "In", "b")])], false),
            (
                vec![labels(vec![
                    asks("zone", "In", "a"),
                    asks("rack", "Exists", ""),
                ])],
                false,
            ),
            (
                vec![
                    labels(vec![asks("zone", "NotIn", "a")]),
                    labels(vec![asks("rack", "NotIn", "a")]),
                ],
                true,
            ),
            (
                vec![json!({"matchFields": [asks("metadata.name", "In", "m")]})],
                false,
            ),
        ] {
            let spec = json!({"nodeAffinity": {"required": {"nodeSelectorTerms": terms}}});
            let volume: Affinity = from_value(json!({"spec": spec})).unwrap();
            assert_eq!(volume.admits(&node), is_admitted, "{spec}");
        }
        assert!(Affinity::default().admits(&node));
    }
}
