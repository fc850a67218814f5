use serde_json::{Value, json};
use volwarden_shared::View;

use super::*;
use crate::sync::{
    diff,
    samples::{OURS, volume},
};

const PATH: &str = "[ds] kubevols/a.vmdk";

fn cluster(objects: &[Value]) -> Cluster {
    fn cache<V: View>(objects: &[Value]) -> Cache<V> {
        let of_kind = objects
            .iter()
            .filter(|object| object["kind"] == V::KIND.name);
        of_kind
            .map(|object| serde_json::from_value(object.clone()).unwrap())
            .filter(V::is_worth_caching)
            .collect()
    }
    Cluster {
        volumes: cache(objects),
        claims: cache(objects),
        pods: cache(objects),
        migrations: cache(objects),
        volume_infos: cache(objects),
    }
}

/// Points at the claim of the same name.
fn pv(name: &str, phase: &str) -> Value {
    json!({
        "kind": "PersistentVolume",
        "metadata": {"name": name, "labels": {"tier": "gold"}},
        "spec": {
            "csi": {"driver": DRIVER, "volumeHandle": "vol"},
            "claimRef": {"namespace": "shop", "name": name},
        },
        "status": {"phase": phase},
    })
}

fn in_tree_pv(annotations: &Value) -> Value {
    json!({
        "kind": "PersistentVolume",
        "metadata": {"name": "old", "annotations": annotations},
        "spec": {"vsphereVolume": {"volumePath": PATH}},
        "status": {"phase": "Available"},
    })
}

fn migration() -> Value {
    json!({"kind": "CnsVSphereVolumeMigration", "spec": {"volumeid": "vol", "volumepath": PATH}})
}

fn claim(name: &str) -> Value {
    json!({
        "kind": "PersistentVolumeClaim",
        "metadata": {"namespace": "shop", "name": name, "labels": {"app": "db"}},
        "spec": {"volumeName": name},
    })
}

fn pod(name: &str, phase: &str, claims: &[&str]) -> Value {
    let mount = |claim| json!({"persistentVolumeClaim": {"claimName": claim}});
    json!({
        "kind": "Pod",
        "metadata": {"namespace": "shop", "name": name, "labels": {"never": "sent"}},
        "spec": {"volumes": claims.iter().map(mount).collect::<Value>()},
        "status": {"phase": phase},
    })
}

fn info(id: &str, status: &Value) -> Value {
    json!({"kind": "CsiVolumeInfo", "spec": {"volumeID": id, "pvcName": "a", "pvName": "a"}, "status": status})
}

fn standing(objects: &[Value]) -> Standing {
    cluster(objects).standing(OURS, &Target::Volume("vol".into()))
}

fn wanted(objects: &[Value]) -> Wanted {
    match standing(objects) {
        Standing::Wanted(wanted) => wanted,
        other => panic!("the volume is {other:?}"),
    }
}

fn described(objects: &[Value]) -> String {
    let set = wanted(objects).entities;
    diff::Update {
        set,
        remove: Vec::new(),
    }
    .to_string()
}

#[test]
fn a_bound_volume_has_its_pv_its_claim_and_each_running_pod_once() {
    let objects = [
        pv("a", "Bound"),
        claim("a"),
        pod("twice", "Running", &["a", "a"]),
        pod("waiting", "Pending", &["a"]),
        pod("done", "Succeeded", &["a"]),
        pod("unrelated", "Running", &["b"]),
    ];
    assert_eq!(
        described(&objects),
        "set PV a {tier=gold}; set claim shop/a {app=db}; set pod shop/twice"
    );
    let entities = wanted(&objects).entities;
    let references = entities.iter().flat_map(|entity| &entity.refers_to);
    assert_eq!(
        references.map(diff::name).collect::<Vec<_>>(),
        ["PV a", "claim shop/a"]
    );
}

#[test]
fn a_pv_that_is_not_bound_has_no_claim() {
    for phase in ["Available", "Released"] {
        let objects = [pv("a", phase), claim("a"), pod("p", "Running", &["a"])];
        assert_eq!(described(&objects), "set PV a {tier=gold}");
        assert_eq!(wanted(&objects).missing_claim, None);
    }
}

#[test]
fn a_bound_pv_whose_claim_is_gone_says_so() {
    let wanted = wanted(&[pv("a", "Bound")]);
    assert_eq!(wanted.missing_claim, Some(Key::new("shop", "a")));
}

#[test]
fn several_pvs_on_one_handle_are_described_together() {
    let both = pod("p", "Running", &["a", "b"]);
    assert_eq!(
        described(&[
            pv("b", "Bound"),
            pv("a", "Bound"),
            claim("a"),
            claim("b"),
            both
        ]),
        "set PV a {tier=gold}; set claim shop/a {app=db}; set pod shop/p; \
         set PV b {tier=gold}; set claim shop/b {app=db}"
    );
}

#[test]
fn whatever_accounts_for_a_volume_keeps_it_from_being_an_orphan() {
    let state = |state| json!({"ownershipState": state, "diskUUID": "6000c29"});
    let returned =
        json!({"ownershipState": "CSI_MANAGED", "diskUUID": "6000c29", "returnedVolumeID": "vol"});
    let inline =
        json!({"kind": "Pod", "spec": {"volumes": [{"vsphereVolume": {"volumePath": PATH}}]}});
    let cases = [
        vec![pv("a", "Pending")],
        vec![pv("a", "Failed")],
        vec![pv("a", "Bound"), info("vol", &state("TRANSFERRING_TO_VM"))],
        vec![pv("a", "Bound"), info("vol", &state("VM_MANAGED"))],
        vec![pv("a", "Bound"), info("vol", &state("TRANSFERRING_TO_CSI"))],
        vec![info("vol", &state("CSI_MANAGED"))],
        vec![info("earlier", &returned)],
        vec![json!({"kind": "PersistentVolumeClaim", "metadata": {"uid": "vol"}})],
        vec![migration(), inline],
    ];
    for objects in cases {
        assert_eq!(standing(&objects), Standing::Spared, "{objects:?}");
    }
    let mut foreign = pv("a", "Bound");
    foreign["spec"]["csi"]["driver"] = json!("nfs.csi.k8s.io");
    assert_eq!(standing(&[foreign, migration()]), Standing::Unclaimed);
}

#[test]
fn an_in_tree_pv_counts_once_it_is_the_csi_drivers() {
    let (by, to) = (
        "pv.kubernetes.io/provisioned-by",
        "pv.kubernetes.io/migrated-to",
    );
    let in_tree = "kubernetes.io/vsphere-volume";
    for ours in [
        json!({}),
        json!({by: DRIVER}),
        json!({by: in_tree, to: DRIVER}),
    ] {
        assert_eq!(described(&[in_tree_pv(&ours), migration()]), "set PV old");
    }
    let unmigrated = in_tree_pv(&json!({by: in_tree}));
    assert_eq!(standing(&[unmigrated, migration()]), Standing::Spared);
}

#[test]
fn a_volume_is_expected_while_it_is_provisioned_or_its_in_tree_id_is_unrecorded() {
    let pending = json!({"kind": "PersistentVolumeClaim", "metadata": {"uid": "123"}});
    let cluster = cluster(&[pending, in_tree_pv(&json!({}))]);
    let expects = |name: &str, path: &str| {
        cluster.expects(&Volume {
            name: name.into(),
            path: path.parse().ok(),
            ..volume(&[])
        })
    };
    assert!(expects("pvc-123", "") && expects("any", PATH));
    assert!(
        expects("any", "[ds] 5f3c-9a/a.vmdk"),
        "a vSAN folder's other name"
    );
    assert!(!expects("pvc-456", "[ds] fcd/b.vmdk") && !expects("any", "[other] kubevols/a.vmdk"));
}

#[test]
fn any_one_marker_or_a_blank_record_protects_a_volume() {
    use volwarden_shared::markers::{claim as marker, persistent_volume::HOLDER};
    let with = |mut object: Value, field: &str, value: Value| {
        object["metadata"][field] = value;
        object
    };
    let (volume, plain) = (pv("a", "Bound"), claim("a"));
    let labelled = |value| with(claim("a"), "labels", json!({marker::OWNERSHIP: value}));
    let finalized = with(claim("a"), "finalizers", json!([marker::FINALIZER]));
    let annotated = with(volume.clone(), "annotations", json!({HOLDER: "{}"}));
    let in_cns = info(
        "vol",
        &json!({"ownershipState": "CSI_MANAGED", "diskUUID": "6000c29"}),
    );
    let cases = [
        (
            vec![volume.clone(), labelled(marker::CSI_OWNED)],
            Protection::None,
        ),
        (
            vec![volume.clone(), plain.clone(), in_cns.clone()],
            Protection::None,
        ),
        (vec![annotated.clone(), in_cns], Protection::Marked),
        (
            vec![volume.clone(), labelled(marker::VM_OWNED)],
            Protection::Marked,
        ),
        (
            vec![volume.clone(), labelled(marker::RETAINED)],
            Protection::Marked,
        ),
        (vec![volume.clone(), finalized.clone()], Protection::Marked),
        (
            vec![volume.clone(), plain.clone(), info("vol", &Value::Null)],
            Protection::Unrecorded,
        ),
        (vec![annotated], Protection::Unrecorded),
    ];
    for (objects, expected) in cases {
        assert_eq!(wanted(&objects).protection, expected, "{objects:?}");
    }
    let alone = cluster(&[info("vol", &Value::Null)]);
    assert_eq!(
        alone.standing(OURS, &Target::Volume("vol".into())),
        Standing::Unrecorded
    );
    let is_stranded = |objects: &[Value]| cluster(objects).is_stranded("shop/a");
    assert!(!is_stranded(&[plain]) && !is_stranded(&[volume, finalized.clone()]));
    assert!(is_stranded(&[finalized]));
}
