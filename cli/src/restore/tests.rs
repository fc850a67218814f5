use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use volwarden_shared::{
    Verb, View,
    markers::{
        DRIVER,
        group::{CONSISTENCY, FROZEN_FOR, RESTORING, SOURCES},
    },
};

use super::{
    obstacles,
    plan::{Naming, Plan},
    report::{self, Report},
    steps::{self, Interruption, Stage, Step},
    suffix,
    views::WholeClaim,
    world::World,
};

const CLAIMS: [&str; 2] = ["data-db-0", "data-db-1"];

/// A change to the world, and words of the refusal. With none, nothing may be refused.
type Case = (fn(&mut World), &'static str);

fn read<T: DeserializeOwned>(object: Value) -> T {
    serde_json::from_value(object).unwrap()
}

fn claim(name: &str, uid: &str, snapshot: &str) -> WholeClaim {
    read(json!({
        "metadata": {"namespace": "shop", "name": name, "uid": uid, "labels": {"app": "db"}},
        "spec": {
            "volumeName": format!("pvc-{uid}"), "storageClassName": "live",
            "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1G"}},
            "dataSource": {"kind": "VolumeSnapshot", "name": snapshot},
        },
        "status": {"phase": "Bound"},
    }))
}

fn stateful_set(replicas: u32, when_scaled: &str) -> Value {
    json!([{"metadata": {"namespace": "shop", "name": "db"}, "spec": {
        "replicas": replicas, "volumeClaimTemplates": [{"metadata": {"name": "data"}}],
        "persistentVolumeClaimRetentionPolicy": {"whenScaled": when_scaled},
    }}])
}

/// A ready group of a stopped StatefulSet's two claims, as a cluster's administrator sees it.
fn world() -> World {
    let each = |object: fn(&str) -> Value| json!(CLAIMS.map(object));
    let sources = each(|name| {
        json!({
            "name": name, "size": "1G", "storageClassName": "fast", "accessModes": ["ReadWriteOnce"],
            "labels": {"app": "db", "team": "a", "volwarden.io/forged": "x"},
        })
    });
    let class = |name| json!({"metadata": {"name": name}, "provisioner": DRIVER});
    let mut world = World {
        group: read(json!({
            "metadata": {"namespace": "shop", "name": "nightly", "uid": "g", "annotations": {
                SOURCES: sources.to_string(), CONSISTENCY: "frozen",
            }},
            "spec": {"source": {"selector": {"matchLabels": {"app": "db"}}}},
            "status": {"readyToUse": true},
        })),
        members: read(each(|name| {
            json!({
                "metadata": {"name": format!("of-{name}"), "uid": name},
                "spec": {"source": {"persistentVolumeClaimName": name}},
                "status": {"readyToUse": true, "restoreSize": "954Mi", "boundVolumeSnapshotContentName": name},
            })
        })),
        member_contents: read(each(|name| {
            json!({
                "metadata": {"name": name}, "spec": {"volumeSnapshotRef": {"uid": name}},
                "status": {"readyToUse": true, "snapshotHandle": format!("{name}+s")},
            })
        })),
        group_contents: read(json!([{
            "metadata": {"annotations": {CONSISTENCY: "per-volume"}},
            "spec": {"driver": DRIVER, "volumeGroupSnapshotRef": {"name": "nightly", "uid": "g"}},
            "status": {
                "readyToUse": true,
                "volumeSnapshotInfoList": each(|name| json!({"snapshotHandle": format!("{name}+s")})),
            },
        }])),
        volumes: read(each(|name| {
            json!({"metadata": {"name": format!("pvc-{name}")}, "spec": {
                "csi": {"driver": DRIVER, "volumeHandle": name},
                "claimRef": {"namespace": "shop", "name": name, "uid": name},
                "persistentVolumeReclaimPolicy": "Delete",
            }})
        })),
        classes: read(json!([class("fast"), class("live")])),
        orphans: Some(Vec::new()),
        quotas: Some(Vec::new()),
        ..World::default()
    };
    world.present.groups = vec![world.group.clone()];
    world.present.claims = CLAIMS.map(|name| claim(name, name, "")).into();
    world.present.volumes = world.volumes.clone().unwrap();
    world.present.stateful_sets = read(stateful_set(0, "Retain"));
    (world.present.pods, world.present.vms) = (Some(Vec::new()), Some(Vec::new()));
    world
}

fn annotate(world: &mut World, name: &str, value: Option<&str>) {
    let patch = world.group.metadata.patch().annotation(name, value);
    world.group.metadata = patch.result().clone();
    world.present.groups[0] = world.group.clone();
}

fn copying() -> Naming {
    Naming::Suffix("copy".into())
}

fn refusal(world: &World, naming: Naming) -> String {
    match Plan::new(world, naming, None) {
        Ok(plan) => (obstacles::of(&plan, world).iter().map(ToString::to_string)).collect(),
        Err(error) => error.to_string(),
    }
}

fn rival(world: &mut World) {
    let mark = json!({CLAIMS[1]: "x"}).to_string();
    let metadata = json!({"name": "weekly", "uid": "w", "annotations": {RESTORING: mark}});
    world
        .present
        .groups
        .push(read(json!({"metadata": metadata})));
}

fn quota(limit: &str, most: &str) -> Value {
    json!([{"metadata": {"name": "q"}, "spec": {"hard": {limit: most}}}])
}

/// Applies a write as the cluster would, and checks that no volume can be lost by it.
fn apply(world: &mut World, write: &volwarden_shared::Write) {
    let name = write.key.name.as_str();
    match (&write.verb, write.kind.name) {
        (Verb::Patch(patch), "VolumeGroupSnapshot") => {
            for (name, value) in patch["metadata"]["annotations"].as_object().unwrap() {
                annotate(world, name, value.as_str());
            }
        }
        (Verb::Patch(patch), _) => {
            let mut volumes = world.present.volumes.iter_mut();
            let volume = volumes.find(|it| it.metadata.name == name).unwrap();
            volume.spec.persistent_volume_reclaim_policy =
                read(patch["spec"]["persistentVolumeReclaimPolicy"].clone());
        }
        (Verb::Delete { uid }, _) => {
            assert!(world.group.metadata.annotation(RESTORING).is_some());
            let policies = world.present.volumes.iter();
            let policies = policies.map(|it| it.spec.persistent_volume_reclaim_policy);
            assert_eq!(
                format!("{:?}", policies.collect::<Vec<_>>()),
                "[Retain, Retain]"
            );
            world.present.claims.retain(|it| it.meta().uid != *uid);
        }
        (Verb::Create(object), _) => {
            let snapshot = object["spec"]["dataSource"]["name"].as_str().unwrap();
            let new = claim(name, &format!("new-{name}"), snapshot);
            world.present.claims.push(new);
        }
        other => panic!("{other:?}"),
    }
}

/// Runs the command until it ends or has made `most` writes, and gives how many it made.
fn replace(world: &mut World, most: usize) -> usize {
    let plan = Plan::new(world, Naming::Replace, None).unwrap();
    assert_eq!(obstacles::of(&plan, world), []);
    let (mut made, mut stage) = (0, Stage::Unmarked);
    while made < most {
        let (write, is_last) = match steps::next(&plan, &world.present, stage).unwrap() {
            Step::Mark(write) => (write, false),
            Step::Write(mut writes) => (writes.remove(0), false),
            Step::Finish(Some(write)) => (write, true),
            other => panic!("{other:?}"),
        };
        apply(world, &write);
        (made, stage) = (made + 1, Stage::Working);
        if is_last {
            break;
        }
    }
    made
}

#[test]
fn a_claim_has_the_snapshots_size_and_a_copy_lacks_the_selectors_labels() {
    let manifest = |naming| Plan::new(&world(), naming, None).unwrap().targets[0].manifest("shop");
    let (replaced, copy) = (manifest(Naming::Replace), manifest(copying()));
    assert_eq!(
        replaced["spec"]["resources"]["requests"]["storage"],
        "954Mi"
    );
    assert_eq!(replaced["spec"]["storageClassName"], "fast");
    assert_eq!(
        replaced["metadata"]["labels"],
        json!({"app": "db", "team": "a"})
    );
    assert_eq!(copy["metadata"]["labels"], json!({"team": "a"}));
    assert_eq!(copy["metadata"]["name"], "data-db-0-copy");
}

#[test]
fn a_snapshot_that_cns_has_lost_refuses_its_own_group_only() {
    use crate::findings::tests::{audited, dismissed, finding, unconfirmed};
    let lost = |handle| finding("missing-snapshot", &json!({"snapshot": handle}));
    for (finding, is_refused) in [
        (lost("data-db-1+s"), true),
        (dismissed(unconfirmed(lost("data-db-1+s"))), true),
        (lost("data-db-1+another"), false),
    ] {
        let mut world = world();
        world.audited = audited(&[finding]);
        let refusal = refusal(&world, copying());
        assert_eq!(
            refusal.contains("missing-snapshot-1"),
            is_refused,
            "{refusal}"
        );
    }
}

#[test]
fn a_flag_is_never_taken_for_a_suffix() {
    assert_eq!(suffix("-copy"), suffix("copy"));
    assert!(suffix("--dry-run").is_err() && suffix("").is_err());
}

#[test]
fn stopped_after_any_write_the_same_command_makes_the_rest_even_with_no_record() {
    for (stop, is_recorded) in itertools::iproduct!(0..8, [true, false]) {
        let mut world = world();
        if !is_recorded {
            annotate(&mut world, SOURCES, None);
        }
        let made = replace(&mut world, stop) + replace(&mut world, usize::MAX);
        assert_eq!(made, 8, "stopped after {stop}");
        assert_eq!(world.group.metadata.annotation(RESTORING), None);
        let uids = world.present.claims.iter().map(|it| it.meta().uid.clone());
        assert_eq!(uids.collect::<Vec<_>>(), ["new-data-db-0", "new-data-db-1"]);
    }
}

#[test]
fn a_finished_restore_run_again_replaces_its_own_claims() {
    let mut world = world();
    replace(&mut world, usize::MAX);
    let plan = Plan::new(&world, Naming::Replace, None).unwrap();
    assert_eq!(plan.old_claims(&world.present).count(), 2);
    // And so does that one's resumption, though the claims are from the same snapshots.
    replace(&mut world, 1);
    let plan = Plan::new(&world, Naming::Replace, None).unwrap();
    assert_eq!(plan.old_claims(&world.present).count(), 2);
}

#[test]
fn a_group_that_is_not_whole_is_refused() {
    let cases: [Case; 10] = [
        (|_| {}, ""),
        (|it| it.group = read(json!({})), "not ready yet"),
        (
            |it| it.members[0].is_ready = false,
            "of-data-db-0 is not ready",
        ),
        (
            |it| {
                it.members.pop();
                it.member_contents = None;
            },
            "\"data-db-1\" has no VolumeSnapshot",
        ),
        (
            |it| {
                annotate(it, SOURCES, None);
                it.members.pop();
                it.member_contents.as_mut().unwrap().pop();
            },
            "data-db-1+s has no VolumeSnapshot",
        ),
        (
            |it| it.member_contents = Some(Vec::new()),
            "the content of VolumeSnapshot",
        ),
        (|it| it.group_contents = Some(Vec::new()), "Content is gone"),
        (|it| annotate(it, SOURCES, Some("{")), "cannot be read"),
        (
            |it| annotate(it, SOURCES, Some(r#"[{"name": "../x"}]"#)),
            "\"../x\" has no",
        ),
        (
            |it| {
                annotate(it, SOURCES, None);
                it.present.claims.clear();
            },
            "does not record the class",
        ),
    ];
    check(&cases, &copying());
}

#[test]
fn what_the_driver_could_not_do_is_refused() {
    fn orphaned(world: &mut World, state: &str) {
        world.volumes.as_mut().unwrap().pop();
        let status = json!({
            "state": state, "vcenter": "v", "size": "1", "sizeBytes": 1, "message": "",
            "firstSeen": "2026-01-01T00:00:00Z",
        });
        world.orphans = read(json!([{"spec": {"volumeID": CLAIMS[1]}, "status": status}]));
    }
    let cases: [Case; 10] = [
        (
            |it| it.volumes = Some(Vec::new()),
            "neither a PersistentVolume",
        ),
        (|it| orphaned(it, "Registered"), ""),
        (|it| orphaned(it, "Unregistered"), "has left CNS"),
        (
            |it| it.classes = Some(Vec::new()),
            "no storage class \"fast\"",
        ),
        (|it| (it.volumes, it.classes) = (None, None), ""),
        (
            |it| it.quotas = read(quota("persistentvolumeclaims", "4")),
            "",
        ),
        (
            |it| it.quotas = read(quota("requests.storage", "4G")),
            "requests.storage=4G",
        ),
        (
            |it| {
                it.quotas = read(quota(
                    "fast.storageclass.storage.k8s.io/persistentvolumeclaims",
                    "1",
                ));
            },
            "would exceed",
        ),
        (
            |it| it.present.claims.push(claim("data-db-0-copy", "x", "")),
            "another suffix",
        ),
        (
            |it| {
                let spec = json!({
                    "storageClassName": "fast", "capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"],
                });
                let free = json!({"spec": spec, "status": {"phase": "Available"}});
                it.volumes.as_mut().unwrap().push(read(free));
            },
            "restore nothing",
        ),
    ];
    check(&cases, &copying());
}

#[test]
fn a_claim_is_not_replaced_under_its_users() {
    fn user() -> Value {
        let volume = json!({"persistentVolumeClaim": {"claimName": CLAIMS[1]}});
        json!([{"metadata": {"name": "app"}, "spec": {"volumes": [volume]}}])
    }
    let cases: [Case; 10] = [
        (|it| it.present.pods = read(user()), "used by pod app"),
        (|it| it.present.vms = read(user()), "used by VM app"),
        (
            |it| {
                it.present.claims.clear();
                it.present.stateful_sets = read(stateful_set(2, "Retain"));
            },
            "statefulset db --replicas 0",
        ),
        (
            |it| it.present.stateful_sets = read(stateful_set(2, "Delete")),
            "whenScaled",
        ),
        (|it| it.volumes = None, "may not read persistentvolumes"),
        (
            |it| (it.volumes, it.present.claims) = (None, Vec::new()),
            "",
        ),
        (
            |it| it.quotas = read(quota("persistentvolumeclaims", "2")),
            "",
        ),
        (
            |it| {
                it.present.volumes[0].metadata.deletion_timestamp =
                    Some(jiff::Timestamp::UNIX_EPOCH);
            },
            "would go with its claim",
        ),
        (|it| annotate(it, RESTORING, Some("yes")), "cannot be read"),
        (rival, "group weekly is being restored"),
    ];
    check(&cases, &Naming::Replace);
}

fn check(cases: &[Case], naming: &Naming) {
    for (number, (change, expected)) in cases.iter().enumerate() {
        let mut world = world();
        change(&mut world);
        let said = refusal(&world, naming.clone());
        let is_right = said.contains(expected) && said.is_empty() == expected.is_empty();
        assert!(is_right, "case {number}: {said:?}");
    }
}

#[test]
fn what_changes_after_the_question_stops_the_restore() {
    let next = |change: fn(&mut World), stage| {
        let mut world = world();
        let plan = Plan::new(&world, Naming::Replace, None).unwrap();
        replace(&mut world, 3);
        change(&mut world);
        steps::next(&plan, &world.present, stage)
    };
    let working = |change| next(change, Stage::Working);
    assert_eq!(
        working(|it| it.present.claims[0] = claim(CLAIMS[0], "another", "")),
        Err(Interruption::Stranger(CLAIMS[0].into()))
    );
    assert_eq!(
        working(|it| annotate(it, RESTORING, None)),
        Err(Interruption::MarkChanged)
    );
    assert_eq!(
        working(|it| it.present.groups.clear()),
        Err(Interruption::GroupDeleted)
    );
    assert!(matches!(
        working(|it| it.present.stateful_sets = read(stateful_set(1, "Retain"))),
        Err(Interruption::Obstacles(_))
    ));
    let misbound = working(|it| {
        it.present.claims[0] = claim(CLAIMS[0], "new", "of-data-db-0");
        it.present.claims[0].brief.spec.volume_name = "spare".into();
    });
    assert!(matches!(misbound, Err(Interruption::Misbound(..))));
    assert!(matches!(
        next(rival, Stage::JustMarked),
        Ok(Step::Yield(..))
    ));
    assert!(matches!(working(rival), Ok(Step::Write(_))));
}

#[test]
fn the_content_outranks_the_group_on_consistency() {
    let mut world = world();
    annotate(&mut world, FROZEN_FOR, Some("90ms"));
    let said = |world: &World| report::consistency(world, jiff::Timestamp::UNIX_EPOCH);
    assert!(said(&world).contains("NOT known to be consistent"));
    world.group_contents = None;
    assert!(said(&world).ends_with("were frozen for 90ms."));
}

#[test]
fn the_last_lines_name_the_old_volumes_and_their_groups() {
    let (before, mut after) = (world(), world());
    let plan = Plan::new(&before, Naming::Replace, None).unwrap();
    replace(&mut after, usize::MAX);
    let text = Report::new(&plan, &before, &after.present).text();
    let last = "pvc-data-db-1 (was data-db-1) is needed by nightly";
    assert!(text.ends_with(last), "{text}");
}

#[test]
fn claims_that_keep_their_present_data_are_pointed_out() {
    let said = |world: &World| {
        let plan = Plan::new(world, Naming::Replace, None).unwrap();
        report::warnings(&plan, world).concat()
    };
    let mut world = world();
    assert_eq!(said(&world), "");
    replace(&mut world, 7);
    assert!(said(&world).contains("an earlier run made these claims"));
    world.present.claims.push(claim("data-db-2", "later", ""));
    assert!(said(&world).ends_with("present data: data-db-2"));
}
