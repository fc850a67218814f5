//! Plays the API server's part: mutates, applies the patch, and validates.

use clap::Parser;
use serde_json::{Value, json};
use volwarden_policy::{Cluster, Edit, Finding, Jobs, Policy, Review, Source, Verdict};
use volwarden_shared::{Cache, Scope, View};

use crate::table::{Case, Table};

pub const ALL_JOBS: Jobs = Jobs {
    ownership: true,
    groups: true,
};

#[derive(Parser)]
struct Flags {
    #[command(flatten)]
    policy: Policy,
}

pub fn policy(flags: &str) -> Result<Policy, clap::Error> {
    Flags::try_parse_from(["test"].into_iter().chain(flags.split_whitespace()))
        .map(|flags| flags.policy)
}

struct Objects<'a>(&'a [Value]);

impl Source for Objects<'_> {
    fn cache<V: View>(&mut self, _: Scope) -> Cache<V> {
        let of_kind = self
            .0
            .iter()
            .filter(|object| object["kind"] == V::KIND.name);
        of_kind
            .map(|object| V::deserialize(object).unwrap())
            .collect()
    }
}

pub fn cluster_of(objects: &[Value]) -> Cluster {
    Cluster::new(&mut Objects(objects)).with_opted_in(["shop".to_owned()].into())
}

/// The review of a case's write, to be changed at will.
pub fn review(case: &Case) -> Value {
    let (group, version) = case.group_version();
    let (old, new) = case.objects();
    let operation = match (old.is_null(), new.is_null()) {
        (true, _) => "CREATE",
        (_, true) => "DELETE",
        _ => "UPDATE",
    };
    let node = case.caller.node();
    let extra = node.map(|node| json!({"authentication.kubernetes.io/node-name": [node]}));
    json!({"request": {
        "uid": "1",
        "kind": {"group": group, "version": version, "kind": case.object["kind"]},
        "subResource": case.status.as_ref().map(|_| "status"),
        "operation": operation,
        "userInfo": {"username": case.caller.name(), "groups": case.caller.groups(), "extra": extra},
        "oldObject": old,
        "object": new,
    }})
}

pub struct Admission {
    pub policy: Policy,
    pub cluster: Cluster,
    pub jobs: Jobs,
}

impl Admission {
    pub fn new(table: &Table, flags: &str) -> Self {
        let objects = [table.world.clone(), vec![Table::content_crd()]].concat();
        Self {
            policy: policy(flags).unwrap(),
            cluster: cluster_of(&objects),
            jobs: ALL_JOBS,
        }
    }

    /// Patches the review's object, and gives the edits.
    pub fn mutate(&self, review: &mut Value) -> Vec<Edit> {
        let body = review.to_string();
        let opened = Review::open(body.as_bytes()).unwrap();
        let edits = self
            .policy
            .mutate(&opened, &self.cluster, self.jobs)
            .unwrap();
        let patch: json_patch::Patch = serde_json::from_value(json!(edits)).unwrap();
        json_patch::patch(&mut review["request"]["object"], &patch).unwrap();
        edits
    }

    pub fn validate(&self, review: &Value) -> Vec<Finding> {
        let body = review.to_string();
        self.policy
            .validate(&Review::open(body.as_bytes()).unwrap(), &self.cluster)
            .unwrap()
    }

    pub fn admit(&self, review: &mut Value) -> Vec<Finding> {
        self.mutate(review);
        self.validate(review)
    }
}

/// How each denial, and each warning, begins.
pub fn starts(findings: &[Finding]) -> (Vec<String>, Vec<String>) {
    let with = |verdict| {
        let matching = findings.iter().filter(|finding| finding.verdict == verdict);
        matching
            .map(|finding| format!("{}: {}", finding.rule, finding.field))
            .collect()
    };
    (with(Verdict::Denied), with(Verdict::Warned))
}

pub fn case<'a>(table: &'a Table, name: &str) -> &'a Case {
    table
        .cases
        .iter()
        .find(|case| case.name == name)
        .expect(name)
}
