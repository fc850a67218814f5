//! What holds for any write. Each is made by crossing a case with random markers, specs and callers.

use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::sample::{Index, select, subsequence};
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::{Value, json};
use volwarden_shared::markers::{attachment, claim, group, persistent_volume, vm, vm_snapshot};
use volwarden_shared::views::group::HandlePairs;

use crate::harness::{Admission, review};
use crate::table::{Caller, Table};

fn markers() -> impl Strategy<Value = Value> {
    let names = [
        vm::OWNED_VOLUMES,
        vm::HOLD,
        vm::GIVE_UP_DISKS,
        persistent_volume::HOLDER,
        group::IS_DEFAULT_CLASS,
        HandlePairs::CONVERSION_ANNOTATION,
        claim::OWNERSHIP,
        "a/b~c",
    ];
    let map = move || {
        btree_map(
            select(names.to_vec()),
            proptest::option::of(select(vec!["true", "false", "", "[]", "uid-db"])),
            0..4,
        )
    };
    let finalizers = [
        vm::FINALIZER,
        claim::FINALIZER,
        attachment::FINALIZER,
        vm_snapshot::FINALIZER,
        group::CONTENT_FINALIZER,
    ];
    let finalizers = proptest::option::of(subsequence(finalizers.to_vec(), 0..=5));
    (proptest::option::of(map()), map(), finalizers).prop_map(|(annotations, labels, finalizers)| {
        json!({"metadata": {"annotations": annotations, "labels": labels, "finalizers": finalizers}})
    })
}

fn any_json() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<i64>().prop_map(Value::from),
        any::<String>().prop_map(Value::from)
    ];
    leaf.prop_recursive(3, 12, 3, |inner| {
        prop_oneof![
            vec(inner.clone(), 0..3).prop_map(Value::from),
            btree_map(select(vec!["spec", "status", "uid"]), inner, 0..3)
                .prop_map(|map| json!(map)),
        ]
    })
}

fn writes(table: &Table) -> impl Strategy<Value = Value> + use<> {
    let cases = table.cases.clone();
    let callers = select(vec![Caller::User, Caller::Admin, Caller::VmOperator]);
    let maybe_markers = || proptest::option::of(markers());
    (
        any::<[Index; 2]>(),
        callers,
        maybe_markers(),
        maybe_markers(),
    )
        .prop_map(move |([first, second], caller, old, new)| {
            let mut case = first.get(&cases).clone();
            case.caller = caller;
            let same_kind: Vec<_> = cases
                .iter()
                .filter(|other| other.object["kind"] == case.object["kind"])
                .collect();
            let crossed = second.get(&same_kind).merge_patch();
            let mut review = review(&case);
            for (side, patch) in [("oldObject", old), ("object", crossed), ("object", new)] {
                let object = &mut review["request"][side];
                if let Some(patch) = patch.filter(|_| !object.is_null()) {
                    json_patch::merge(object, &patch);
                }
            }
            review
        })
}

fn holds<S: Strategy>(strategy: &S, property: impl Fn(S::Value)) {
    let config = Config {
        cases: 1500,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    };
    let test = |value| {
        property(value);
        Ok(())
    };
    TestRunner::new(config).run(strategy, test).unwrap();
}

#[test]
fn a_mutation_run_on_its_own_output_changes_nothing() {
    let table = Table::at("v1");
    let admission = Admission::new(&table, "");
    let mutated = std::cell::Cell::new(0);
    holds(&writes(&table), |mut review| {
        mutated.set(mutated.get() + admission.mutate(&mut review).len());
        assert_eq!(admission.mutate(&mut review), []);
    });
    assert!(
        mutated.get() > 100,
        "too few of the writes were mutated: {mutated:?}"
    );
}

#[test]
fn an_unchanged_object_is_neither_denied_nor_mutated() {
    let table = Table::at("v1");
    let admission = Admission::new(&table, "");
    holds(&writes(&table), |mut review| {
        let request = &mut review["request"];
        let side = if request["object"].is_null() {
            "oldObject"
        } else {
            "object"
        };
        let object = request[side].clone();
        (request["oldObject"], request["object"]) = (object.clone(), object);
        request["operation"] = json!("UPDATE");
        // Through a lossy version, even an update that looks empty changes what is stored.
        request["requestKind"] = json!({"version": "v1"});
        assert_eq!(admission.mutate(&mut review), []);
        assert_eq!(admission.validate(&review), []);
    });
}

/// Adds a field to every structure, but not to the maps whose keys are data.
fn add_everywhere(value: &mut Value, extra: &Value) {
    match value {
        Value::Object(fields) => {
            let is_structure = |name: &str| {
                !["annotations", "labels", "parameters", "matchLabels"].contains(&name)
            };
            for (_, field) in fields.iter_mut().filter(|(name, _)| is_structure(name)) {
                add_everywhere(field, extra);
            }
            fields.insert("addedByALaterVersion".to_owned(), extra.clone());
        }
        Value::Array(items) => items
            .iter_mut()
            .for_each(|item| add_everywhere(item, extra)),
        _ => {}
    }
}

#[test]
fn unknown_fields_change_no_verdict_and_no_edit() {
    let table = Table::at("v1");
    let admission = Admission::new(&table, "");
    holds(&(writes(&table), any_json()), |(mut plain, extra)| {
        let mut extended = plain.clone();
        add_everywhere(&mut extended, &extra);
        assert_eq!(
            admission.mutate(&mut extended),
            admission.mutate(&mut plain)
        );
        assert_eq!(admission.validate(&extended), admission.validate(&plain));
    });
}
