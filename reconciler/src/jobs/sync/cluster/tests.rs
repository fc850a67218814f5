use serde_json::{Value, json};
use volwarden_shared::View;

use super::*;
use crate::jobs::sync::diff;
use crate::jobs::sync::samples::{OURS, volume};

const PATH: &str = "[ds] kubevols/a.vmdk";

fn cluster(objects: &[Value]) -> Caches {
    fn cache<V: View>(objects: &[Value]) -> Cache<V> {
        let of_kind = objects.iter().filter(|it| it["kind"] == V::KIND.name);
        let views = of_kind.map(|it| serde_json::from_value(it.clone()).unwrap());
        views.filter(V::is_worth_caching).collect()
    }
    Caches {
        volumes: cache(objects),
        claims: cache(objects),
        pods: cache(objects),
        migrations: cache(objects),
        volume_infos: cache(objects),
    }
}

fn object(kind: &str, metadata: &Value, spec: &Value, phase: &str) -> Value {
    json!({"kind": kind, "metadata": metadata, "spec": spec, "status": {"phase": phase}})
}

/// Points at the claim of the same name.
fn pv(name: &str, phase: &str) -> Value {
    let csi = json!({"driver": DRIVER, "volumeHandle": "vol"});
    let spec = json!({"csi": csi, "claimRef": {"namespace": "shop", "name": name}});
    let metadata = json!({"name": name, "labels": {"tier": "gold"}});
    object("PersistentVolume", &metadata, &spec, phase)
}

fn in_tree_pv(annotations: &Value) -> Value {
    let metadata = json!({"name": "old", "annotations": annotations});
    let spec = json!({"vsphereVolume": {"volumePath": PATH}});
    object("PersistentVolume", &metadata, &spec, "Available")
}

fn migration() -> Value {
    json!({"kind": "CnsVSphereVolumeMigration", "spec": {"volumeid": "vol", "volumepath": PATH}})
}

fn claim(name: &str) -> Value {
    let metadata = json!({"namespace": "shop", "name": name, "labels": {"app": "db"}});
    json!({"kind": "PersistentVolumeClaim", "metadata": metadata, "spec": {"volumeName": name}})
}

fn pod(name: &str, phase: &str, claims: &[&str]) -> Value {
    let mount = |claim| json!({"persistentVolumeClaim": {"claimName": claim}});
    let metadata = json!({"namespace": "shop", "name": name, "labels": {"never": "sent"}});
    let spec = json!({"volumes": claims.iter().map(mount).collect::<Value>()});
    object("Pod", &metadata, &spec, phase)
}

fn info(id: &str, status: &Value) -> Value {
    json!({"kind": "CsiVolumeInfo", "spec": {"volumeID": id, "pvcName": "a", "pvName": "a"}, "status": status})
}

fn standing(objects: &[Value]) -> Standing {
    cluster(objects).standing(OURS, &Target::Volume("vol".into()))
}

fn wanted(objects: &[Value]) -> Wanted {
    standing(objects).try_as_wanted().unwrap()
}

fn described(objects: &[Value]) -> String {
    let (set, remove) = (wanted(objects).entities, Vec::new());
    diff::Update { set, remove }.to_string()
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
    let expected = "set PV a {tier=gold}; set claim shop/a {app=db}; set pod shop/twice";
    assert_eq!(described(&objects), expected);
    let entities = wanted(&objects).entities;
    let references = entities.iter().flat_map(|entity| &entity.refers_to);
    let references = references.map(diff::name).collect_vec();
    assert_eq!(references, ["PV a", "claim shop/a"]);
}

#[test]
fn only_a_bound_pv_has_a_claim_or_misses_one() {
    for phase in ["Available", "Released"] {
        let objects = [pv("a", phase), claim("a"), pod("p", "Running", &["a"])];
        assert_eq!(described(&objects), "set PV a {tier=gold}");
        assert_eq!(wanted(&objects).missing_claim, None);
    }
    let claimless = wanted(&[pv("a", "Bound")]);
    assert_eq!(claimless.missing_claim, Some(Key::new("shop", "a")));
}

#[test]
fn several_pvs_on_one_handle_are_described_together() {
    let (b, a) = (pv("b", "Bound"), pv("a", "Bound"));
    let both = pod("p", "Running", &["a", "b"]);
    assert_eq!(
        described(&[b, a, claim("a"), claim("b"), both]),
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
    let by = "pv.kubernetes.io/provisioned-by";
    let to = "pv.kubernetes.io/migrated-to";
    let in_tree = "kubernetes.io/vsphere-volume";
    let migrated = json!({by: in_tree, to: DRIVER});
    for ours in [json!({}), json!({by: DRIVER}), migrated] {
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
        let mut volume = volume(&[]);
        (volume.name, volume.path) = (name.into(), path.parse().ok());
        cluster.expects(&volume)
    };
    assert!(expects("pvc-123", "") && expects("any", PATH));
    // A vSAN folder's other name.
    assert!(expects("any", "[ds] 5f3c-9a/a.vmdk"));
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
    let managed = json!({"ownershipState": "CSI_MANAGED", "diskUUID": "6000c29"});
    let (in_cns, blank) = (info("vol", &managed), info("vol", &Value::Null));
    let beside_pv = |others: &[Value]| wanted(&[&[pv("a", "Bound")], others].concat()).protection;
    assert_eq!(beside_pv(&[labelled(marker::CSI_OWNED)]), Protection::None);
    assert_eq!(beside_pv(&[claim("a"), in_cns.clone()]), Protection::None);
    let [owned, retained] = [marker::VM_OWNED, marker::RETAINED].map(labelled);
    for marked in [owned, retained, finalized.clone()] {
        assert_eq!(beside_pv(&[marked]), Protection::Marked);
    }
    let unrecorded = beside_pv(&[claim("a"), blank.clone()]);
    assert_eq!(unrecorded, Protection::Unrecorded);
    let recorded = [annotated.clone(), in_cns];
    assert_eq!(wanted(&recorded).protection, Protection::Marked);
    assert_eq!(wanted(&[annotated]).protection, Protection::Unrecorded);
    assert_eq!(standing(&[blank]), Standing::Unrecorded);
    let is_stranded = |objects: &[Value]| cluster(objects).is_stranded("shop/a");
    assert!(!is_stranded(&[plain]) && !is_stranded(&[volume, finalized.clone()]));
    assert!(is_stranded(&[finalized]));
}
