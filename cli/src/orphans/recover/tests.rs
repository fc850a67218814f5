use itertools::Itertools;
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use volwarden_shared::api::{Blocker, LastInCns, LastPersistentVolume, OrphanVolume};

use super::plan::{Outcome, Plan, Request};
use super::world::{World, by_key};
use super::{args::Args, report};

/// As CNS alone describes it.
fn orphan(id: &str, claim: &str) -> OrphanVolume {
    let mut orphan = OrphanVolume::default();
    (orphan.metadata.name, orphan.spec.volume_id) = (id.into(), id.into());
    (orphan.status.size, orphan.status.last_claim) = ("1Gi".into(), claim.into());
    orphan.status.last_in_cns = Some(LastInCns {
        persistent_volume: format!("pv-{id}"),
        labels: [("tier".into(), "gold".into())].into(),
        volume_mode: "Block".into(),
        claim: claim.into(),
        claim_labels: [("app".into(), "db".into())].into(),
    });
    orphan
}

fn in_cns(world: &mut World) -> &mut LastInCns {
    world.orphans[0].status.last_in_cns.as_mut().unwrap()
}

fn parse<V: DeserializeOwned>(object: &Value) -> Vec<V> {
    vec![serde_json::from_value(object.clone()).unwrap()]
}

fn world() -> World {
    World {
        orphans: vec![orphan("a", "shop/data")],
        namespaces: by_key(parse(&json!({"metadata": {"name": "shop"}}))),
        ..World::default()
    }
}

fn add_claim(world: &mut World, volume: &str, mode: &str) {
    world.claims = by_key(parse(&json!({
        "metadata": {"namespace": "shop", "name": "data", "uid": "u"},
        "spec": {"volumeName": volume, "volumeMode": mode, "storageClassName": "fast"},
    })));
}

fn by_id(id: &str, mode: Option<&str>) -> Args {
    Args {
        ids: vec![id.into()],
        volume_mode: mode.map(Into::into),
        ..Args::default()
    }
}

fn plan(world: &World, args: &Args, namespace: Option<&str>) -> Plan {
    let now = Timestamp::UNIX_EPOCH;
    Plan::new(
        world,
        &Request {
            args,
            namespace,
            now,
        },
    )
    .unwrap()
}

fn manifests(world: &World, args: &Args) -> Vec<Value> {
    plan(world, args, None).manifests().collect()
}

fn outcomes(plan: &Plan) -> String {
    let mut words = plan.items.iter().map(|item| match &item.outcome {
        Outcome::Skipped(why) => why.reason(),
        Outcome::Recovered(_) => "Recovered",
        Outcome::Unchanged | Outcome::Failed(_) => "Unchanged",
    });
    words.join(" ")
}

#[test]
fn what_cns_knows_comes_back_and_the_rest_is_said_to_be_unknown() {
    let mut world = world();
    world.namespaces.clear();
    in_cns(&mut world).volume_mode = "Filesystem".into();
    let plan = plan(&world, &Args::default(), None);
    let [namespace, pv, claim] = plan.manifests().collect_array().unwrap();
    assert_eq!(namespace["metadata"]["name"], "shop");
    assert_eq!(pv["metadata"]["labels"]["tier"], "gold");
    assert_eq!(pv["spec"]["persistentVolumeReclaimPolicy"], "Retain");
    assert_eq!(
        pv["spec"]["claimRef"],
        json!({"namespace": "shop", "name": "data"})
    );
    assert!(pv["spec"]["csi"]["fsType"].is_null());
    assert_eq!(claim["metadata"]["labels"], json!({"app": "db"}));
    let spec = &claim["spec"];
    assert_eq!(
        [&spec["volumeName"], &spec["storageClassName"]],
        ["pv-a", ""]
    );
    let warnings = report::warnings(&plan).join("\n");
    for unknown in ["--storage-class", "access modes", "--fs-type"] {
        assert!(warnings.contains(unknown), "{warnings}");
    }
    assert!(report::question(&plan).contains("creates these namespaces"));
}

#[test]
fn the_deleted_pv_outranks_cns_and_the_flags_fill_only_gaps() {
    let args = Args {
        storage_class: Some("flag".into()),
        fs_type: Some("ext3".into()),
        ..Args::default()
    };
    let made = |world: &World| {
        let spec = manifests(world, &args).remove(0)["spec"].take();
        json!([
            spec["volumeMode"],
            spec["storageClassName"],
            spec["csi"]["fsType"]
        ])
    };
    let mut world = world();
    assert_eq!(made(&world), json!(["Block", "flag", null]));
    in_cns(&mut world).volume_mode = "Filesystem".into();
    assert_eq!(made(&world), json!(["Filesystem", "flag", "ext3"]));

    in_cns(&mut world).volume_mode = "Block".into();
    world.orphans[0].status.last_persistent_volume = Some(LastPersistentVolume {
        name: "later".into(),
        volume_mode: "Filesystem".into(),
        fs_type: "xfs".into(),
        storage_class_name: Some(String::new()),
        ..LastPersistentVolume::default()
    });
    assert_eq!(made(&world), json!(["Filesystem", "", "xfs"]));
    assert!(manifests(&world, &args)[0]["metadata"]["labels"]["tier"].is_null());
}

#[test]
fn each_skip_has_its_reason_and_an_id_overrules_only_a_doubt() {
    type Edit = fn(&mut World);
    #[rustfmt::skip]
    let cases: [(Edit, &str, &str); 13] = [
        (|w| w.orphans[0].status.blocked_by = Some(Blocker::Attached), "Recovered", "Recovered"),
        (|w| w.orphans[0].status.blocked_by = Some(Blocker::StaleEntry), "NoDisk", "NoDisk"),
        (|w| w.orphans[0].status.last_claim.clear(), "NoClaim", "NoClaim"),
        (|w| w.orphans[0].status.last_claim = "../x".into(), "NoClaim", "NoClaim"),
        (|w| w.orphans[0].status.other_cluster = "theirs".into(), "OtherCluster", "OtherCluster"),
        (|w| w.orphans[0].status.blocked_by = Some(Blocker::RegisteredAgain), "MayBeInUse", "Recovered"),
        (|w| w.orphans[0].spec.unregister = true, "Discarded", "Recovered"),
        (|w| in_cns(w).volume_mode.clear(), "ModeUnknown", "ModeUnknown"),
        (|w| add_claim(w, "pv-a", "Filesystem"), "ModeDiffers", "ModeDiffers"),
        (|w| add_claim(w, "", "Block"), "NameTaken", "NameTaken"),
        (|w| w.volumes = by_key(parse(&json!({"metadata": {"name": "pv-a"}}))), "NameTaken", "NameTaken"),
        (|w| w.orphans.push(orphan("b", "shop/data")), "NameContested NameContested", "Recovered"),
        (|w| w.namespaces.values_mut().for_each(|it| it.metadata.deletion_timestamp = Some(Timestamp::UNIX_EPOCH)),
            "NamespaceTerminating", "NamespaceTerminating"),
    ];
    for (edit, of_all, when_named) in cases {
        let mut world = world();
        edit(&mut world);
        assert_eq!(outcomes(&plan(&world, &Args::default(), None)), of_all);
        assert_eq!(outcomes(&plan(&world, &by_id("a", None), None)), when_named);
    }
}

#[test]
fn a_mode_can_be_given_but_never_changed() {
    let (mut world, args) = (world(), by_id("a", Some("Filesystem")));
    assert_eq!(outcomes(&plan(&world, &args, None)), "ModeDiffers");
    in_cns(&mut world).volume_mode.clear();
    assert_eq!(
        manifests(&world, &args)[0]["spec"]["volumeMode"],
        "Filesystem"
    );
}

#[test]
fn a_namespace_takes_in_only_its_own_but_any_orphan_can_contest_a_name() {
    let mut world = world();
    world.orphans.push(orphan("b", "other/data"));
    let here = plan(&world, &Args::default(), Some("shop"));
    assert_eq!((outcomes(&here).as_str(), here.elsewhere), ("Recovered", 1));
    assert!(here.namespaces.is_empty());
    let named = plan(&world, &by_id("b", None), Some("shop"));
    assert_eq!(outcomes(&named), "OtherNamespace");
    in_cns(&mut world).persistent_volume = "pv-b".into();
    let here = plan(&world, &Args::default(), Some("shop"));
    assert_eq!(outcomes(&here), "NameContested");
}

#[test]
fn a_claim_that_lost_its_pv_gets_only_that() {
    let mut world = world();
    add_claim(&mut world, "pv-a", "Block");
    let [pv] = manifests(&world, &Args::default()).try_into().unwrap();
    let spec = &pv["spec"];
    assert_eq!(
        [&spec["claimRef"]["uid"], &spec["storageClassName"]],
        ["u", "fast"]
    );
}

#[test]
fn an_interrupted_run_is_finished_and_a_finished_one_is_not_repeated() {
    let (mut world, all) = (world(), Args::default());
    let [mut pv, claim] = manifests(&world, &all).try_into().unwrap();
    world.volumes = by_key(parse(&pv));
    assert_eq!(manifests(&world, &all), std::slice::from_ref(&claim));
    world.orphans.clear();
    assert_eq!(manifests(&world, &all), std::slice::from_ref(&claim));

    world.claims = by_key(parse(&claim));
    assert_eq!(outcomes(&plan(&world, &all, None)), "");
    assert_eq!(
        outcomes(&plan(&world, &by_id("a", None), None)),
        "Unchanged"
    );

    // Its claim was bound, and then deleted.
    pv["spec"]["claimRef"]["uid"] = json!("u");
    world.volumes = by_key(parse(&pv));
    world.claims.clear();
    assert_eq!(outcomes(&plan(&world, &all, None)), "");
}
