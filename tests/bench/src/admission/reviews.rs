//! The volumes that the webhook caches, reviews about them, and the answer that each must get.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use volwarden_shared::markers;

use volwarden_sandbox::{
    Namespace, Result, ensure,
    fixtures::{self, Manifest},
};

/// How many of the volumes are asked about, at most.
const SAMPLE: usize = 250;
const TIME: &str = "2026-01-01T00:00:00Z";

/// Records that VM `db-N` holds claim `data-N`.
pub async fn hold_volume(ns: &Namespace, number: usize) -> Result {
    let id = uuid(number, 0xf);
    let name = format!("csi-volume-info-{id}");
    let spec = json!({"volumeID": id, "pvcName": format!("data-{number}"), "pvName": pv(number)});
    ns.create(&json!({
        "apiVersion": "cns.vmware.com/v1alpha1",
        "kind": "CsiVolumeInfo",
        "metadata": {"name": name},
        "spec": spec,
    }))
    .await?;
    let status = json!({"status": {
        "ownershipState": "VM_MANAGED",
        "vmName": format!("db-{number}"),
        "diskUUID": uuid(number, 0xd),
        "diskPath": format!("[datastore1] fcd/{id}.vmdk"),
    }});
    ns.patch_status("CsiVolumeInfo", &name, &status).await?;
    Ok(())
}

#[derive(Clone, Copy, Debug)]
enum Expected {
    Allowed,
    DeniedBy(&'static str),
    Mutated,
}

pub struct Review {
    uid: String,
    old: Value,
    new: Value,
    expected: Expected,
}

/// Half are allowed, a quarter denied and a quarter mutated. Half are about claims, and half about VMs.
pub fn mix(namespace: &str, volumes: usize) -> Vec<Review> {
    let about = |number| {
        let (claim, vm) = (claim(namespace, number), vm(namespace, number));
        let labelled = claim.clone().label("tier", "gold");
        let larger = json!({"spec": {"resources": {"requests": {"storage": "2Gi"}}}});
        let grown = claim.clone().with(larger);
        let review = |kind, old, new, expected| Review {
            uid: uuid(number, kind),
            old,
            new,
            expected,
        };
        [
            review(1, claim.clone(), labelled, Expected::Allowed),
            review(2, claim, grown, Expected::DeniedBy("claim-held")),
            review(3, Value::Null, vm.clone(), Expected::Mutated),
            review(4, Value::Null, vm, Expected::Allowed),
        ]
    };
    let sample = (0..volumes).step_by(volumes.div_ceil(SAMPLE));
    sample.flat_map(about).collect()
}

impl Review {
    /// Brings it to about 10 KB.
    pub fn with_managed_fields(mut self) -> Self {
        let managers = if self.old.is_null() { 20 } else { 10 };
        let managed: Value = (0..managers).map(managed_fields).collect();
        for object in [&mut self.old, &mut self.new] {
            if !object.is_null() {
                object["metadata"]["managedFields"] = managed.clone();
            }
        }
        self
    }

    pub fn path(&self) -> &'static str {
        match self.expected {
            Expected::Mutated => "/mutate",
            Expected::Allowed | Expected::DeniedBy(_) => "/validate",
        }
    }

    /// With the API server's fields, in its order.
    pub fn body(&self) -> String {
        let Self { uid, old, new, .. } = self;
        let (name, namespace) = (&new["metadata"]["name"], &new["metadata"]["namespace"]);
        let api_version = new["apiVersion"].as_str().unwrap_or_default();
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let plural = new["kind"].as_str().unwrap_or_default().to_lowercase() + "s";
        let kind = json!({"group": group, "version": version, "kind": new["kind"]});
        let resource = json!({"group": group, "version": version, "resource": plural});
        let user = json!({"username": "alice", "groups": ["developers", "system:authenticated"]});
        let (operation, options) = match old {
            Value::Null => ("CREATE", "CreateOptions"),
            _ => ("UPDATE", "UpdateOptions"),
        };
        let options = json!({"kind": options, "apiVersion": "meta.k8s.io/v1"});
        let request = [
            format!(r#""uid":"{uid}","kind":{kind},"resource":{resource}"#),
            format!(r#""requestKind":{kind},"requestResource":{resource}"#),
            format!(r#""name":{name},"namespace":{namespace},"operation":"{operation}""#),
            format!(r#""userInfo":{user},"object":{new},"oldObject":{old}"#),
            format!(r#""dryRun":false,"options":{options}"#),
        ]
        .join(",");
        format!(
            r#"{{"kind":"AdmissionReview","apiVersion":"admission.k8s.io/v1","request":{{{request}}}}}"#
        )
    }

    pub fn ensure_answered_by(&self, answer: &str) -> Result {
        let response = &serde_json::from_str::<Value>(answer)?["response"];
        let is_allowed = response["allowed"] == true;
        let is_right = match self.expected {
            Expected::Allowed => is_allowed && response["patch"].is_null(),
            Expected::DeniedBy(rule) => {
                let message = response["status"]["message"].as_str().unwrap_or_default();
                !is_allowed && message.starts_with(&format!("{rule}: "))
            }
            Expected::Mutated => is_allowed && self.patched(response).is_some_and(|vm| owns(&vm)),
        };
        ensure!(
            is_right && response["uid"] == self.uid && response["warnings"].is_null(),
            "review {} should be {:?}, and was answered {answer}",
            self.uid,
            self.expected
        );
        Ok(())
    }

    fn patched(&self, response: &Value) -> Option<Value> {
        let patch = BASE64_STANDARD.decode(response["patch"].as_str()?).ok()?;
        let patch: json_patch::Patch = serde_json::from_slice(&patch).ok()?;
        let mut object = self.new.clone();
        json_patch::patch(&mut object, &patch).ok()?;
        Some(object)
    }
}

/// Whether the webhook has opted this VM in.
pub fn owns(vm: &Value) -> bool {
    let metadata = &vm["metadata"];
    metadata["annotations"][markers::vm::OWNED_VOLUMES] == "true"
        && metadata["finalizers"] == json!([markers::vm::FINALIZER])
}

fn claim(namespace: &str, number: usize) -> Value {
    fixtures::claim(namespace, &format!("data-{number}")).with(json!({
        "metadata": {
            "uid": uuid(number, 0xc),
            "resourceVersion": "123456",
            "creationTimestamp": TIME,
            "labels": {markers::claim::OWNERSHIP: "vm-owned"},
            "finalizers": [markers::claim::FINALIZER],
        },
        "spec": {"volumeName": pv(number)},
        "status": {"phase": "Bound"},
    }))
}

fn vm(namespace: &str, number: usize) -> Value {
    let claims = ["data", "logs", "scratch"].map(|name| format!("{name}-{number}"));
    let claims = claims.each_ref().map(String::as_str);
    fixtures::vm(namespace, &format!("db-{number}"), &claims)
        .with(json!({"metadata": {"uid": uuid(number, 0xe), "creationTimestamp": TIME}}))
        .label("app.kubernetes.io/name", "postgres")
        .annotate("example.com/owner", "payments")
}

fn managed_fields(number: usize) -> Value {
    json!({
        "manager": format!("controller-{number}"),
        "operation": "Update",
        "apiVersion": "v1",
        "time": TIME,
        "fieldsType": "FieldsV1",
        "fieldsV1": {
            "f:metadata": {
                "f:annotations": {".": {}, "f:example.com/owner": {}},
                "f:finalizers": {".": {}, "v:\"example.com/protection\"": {}},
                "f:labels": {".": {}, "f:app.kubernetes.io/name": {}},
            },
            "f:spec": {
                "f:accessModes": {},
                "f:resources": {"f:requests": {".": {}, "f:storage": {}}},
                "f:volumeName": {},
            },
        },
    })
}

fn pv(number: usize) -> String {
    format!("pvc-{}", uuid(number, 0xc))
}

fn uuid(number: usize, kind: u8) -> String {
    format!("{number:08x}-0000-4000-8000-{kind:012x}")
}
