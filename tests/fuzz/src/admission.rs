//! The AdmissionReview target, in the cluster that the policy's own tests use.

use std::sync::LazyLock;

use clap::Parser;
use serde_json::{Value, json};
use volwarden_policy::{Cluster, Edit, Finding, Jobs, Policy, Review, ReviewError, Source};
use volwarden_shared::{Cache, Scope, View};

const WORLD: &str = include_str!("../../../webhook/policy/tests/cases/world.yaml");
const JOBS: Jobs = Jobs {
    ownership: true,
    groups: true,
};

#[derive(Parser)]
struct Flags {
    #[command(flatten)]
    policy: Policy,
}

struct World(Vec<Value>);

impl Source for World {
    fn cache<V: View>(&mut self, _: Scope) -> Cache<V> {
        let of_kind = self
            .0
            .iter()
            .filter(|object| object["kind"] == V::KIND.name);
        of_kind
            .map(|object| V::deserialize(object).expect("a valid object"))
            .collect()
    }
}

static POLICY: LazyLock<Policy> = LazyLock::new(|| Flags::parse_from(["fuzz"]).policy);
static CLUSTER: LazyLock<Cluster> = LazyLock::new(|| {
    let mut world = World(serde_saphyr::from_str(WORLD).expect("valid YAML"));
    Cluster::new(&mut world).with_opted_in(["shop".to_owned()].into())
});

pub fn mutate(body: &[u8]) -> Result<Vec<Edit>, ReviewError> {
    POLICY.mutate(&Review::open(body)?, &CLUSTER, JOBS)
}

pub fn validate(body: &[u8]) -> Result<Vec<Finding>, ReviewError> {
    POLICY.validate(&Review::open(body)?, &CLUSTER)
}

/// No denial can upset a terminal, and a patch applies to its object and leaves nothing more to add.
pub fn review(input: &[u8]) {
    drop(mutate(input));
    for finding in validate(input).unwrap_or_default() {
        assert!(
            !finding.to_string().contains(char::is_control),
            "{finding:?}"
        );
    }

    // The API server sends no key twice, and always an object's metadata.
    let Ok(mut review) = serde_json::from_slice::<Value>(input) else {
        return;
    };
    if !review["request"]["object"]["metadata"].is_object() {
        return;
    }
    let Ok(edits) = mutate(review.to_string().as_bytes()) else {
        return;
    };
    let patch: json_patch::Patch = serde_json::from_value(json!(edits)).expect("a JSON Patch");
    json_patch::patch(&mut review["request"]["object"], &patch).expect("the patch applies");
    assert_eq!(
        mutate(review.to_string().as_bytes()).expect("a readable object"),
        []
    );
}
