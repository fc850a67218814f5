//! The cases in `../cases`. These tests, the rule reference and the end-to-end tests all read them.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};

const DB_UID: &str = "uid-db";
const WORLD: &str = include_str!("../cases/world.yaml");
const CONTENT_CRD: &str = include_str!("../cases/content-crd.yaml");
const STOCK_WRITES: &str = include_str!("../cases/stock-writes.yaml");
const CASES: [&str; 6] = [
    include_str!("../cases/volumes.yaml"),
    include_str!("../cases/groups.yaml"),
    include_str!("../cases/schedules.yaml"),
    include_str!("../cases/snapshots.yaml"),
    include_str!("../cases/freezes.yaml"),
    include_str!("../cases/mutations.yaml"),
];

pub struct Table {
    pub world: Vec<Value>,
    pub cases: Vec<Case>,
    pub stock_writes: Vec<Case>,
}

/// One write, and what admission makes of it. It is allowed unless it says otherwise.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Case {
    pub name: String,
    /// The heading that the case is under.
    #[serde(skip)]
    pub rule: String,
    #[serde(rename = "as")]
    pub caller: Caller,
    /// The object to create, or the `target` as it was first stored.
    #[serde(rename = "create")]
    pub object: Value,
    /// `Kind/name`, for all but a create.
    pub target: Option<String>,
    /// The API version to write through, if not the object's.
    pub version: Option<String>,
    /// A merge patch of the main resource.
    pub patch: Option<Value>,
    /// A merge patch of the status, sent to `/status`.
    #[serde(deserialize_with = "even_null")]
    pub status: Option<Value>,
    pub delete: bool,
    /// The fields that the rule names.
    pub denied: Vec<String>,
    pub warned: Vec<String>,
    /// The annotations and finalizers that the object ends up with, and its labels if they are given.
    pub results: Option<Value>,
    pub when_down: WhenDown,
    /// Whether one of upstream's CRDs refuses the write before any webhook sees it.
    pub crd_may_refuse: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum WhenDown {
    #[default]
    Passes,
    Refused,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Caller {
    #[default]
    User,
    Admin,
    Reconciler,
    /// The one on `node-1`.
    Agent,
    OtherAgent,
    /// The agents' account, with a token that is bound to no Pod.
    UnboundAgent,
    /// Some other Pod on `node-1`.
    Neighbour,
    VmOperator,
    SnapshotController,
    Sidecar,
    GarbageCollector,
    NamespaceController,
}

impl Caller {
    pub fn name(self) -> &'static str {
        match self {
            Self::User => "alice",
            Self::Admin => "root",
            Self::Reconciler => "system:serviceaccount:volwarden-system:volwarden-reconciler",
            Self::Agent | Self::OtherAgent | Self::UnboundAgent => {
                "system:serviceaccount:volwarden-system:volwarden-agent"
            }
            Self::Neighbour => "system:serviceaccount:shop:volwarden-agent",
            Self::VmOperator => {
                "system:serviceaccount:vmware-system-vmop:vmware-system-vmop-vmoperator-service-account"
            }
            Self::SnapshotController => "system:serviceaccount:kube-system:snapshot-controller",
            Self::Sidecar => "system:serviceaccount:vmware-system-csi:vsphere-csi-controller",
            Self::GarbageCollector => "system:serviceaccount:kube-system:generic-garbage-collector",
            Self::NamespaceController => "system:serviceaccount:kube-system:namespace-controller",
        }
    }

    /// The node that its token names.
    pub fn node(self) -> Option<&'static str> {
        match self {
            Self::Agent | Self::Neighbour => Some("node-1"),
            Self::OtherAgent => Some("node-2"),
            _ => None,
        }
    }

    pub fn groups(self) -> &'static [&'static str] {
        if self == Self::Admin {
            &["kubeadm:cluster-admins"]
        } else {
            &[]
        }
    }
}

fn even_null<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Value>, D::Error> {
    Value::deserialize(deserializer).map(Some)
}

#[cfg(test)]
impl Table {
    /// The table for a cluster whose best version of the group snapshot API is `version`.
    pub fn at(version: &str) -> Self {
        Self::with_uid(version, DB_UID)
    }

    /// The same, where an API server has given VM `db` this UID.
    pub fn with_uid(version: &str, uid: &str) -> Self {
        let has_info_list = ["v1", "v1beta2"].contains(&version);
        let list = if has_info_list {
            "volumeSnapshotInfoList"
        } else {
            "volumeSnapshotHandlePairList"
        };
        let respell = |text: &str| {
            text.replace(
                "groupsnapshot.storage.k8s.io/v1\n",
                &format!("groupsnapshot.storage.k8s.io/{version}\n"),
            )
            .replace("volumeSnapshotInfoList", list)
            .replace(DB_UID, uid)
        };
        let world: Vec<Value> = serde_saphyr::from_str(&respell(WORLD)).unwrap();
        let read = |text: &str| Self::read(&respell(text), world.clone());
        let mut cases: Vec<_> = CASES.into_iter().flat_map(read).collect();
        cases.retain(|case| has_info_list || case.version.is_none());
        Self {
            cases,
            stock_writes: read(STOCK_WRITES),
            world,
        }
    }

    /// The first case that the rule denies and says no more of, or else the first that it warns of.
    pub fn breach_of(&self, rule: &str) -> &Case {
        let cases = || self.cases.iter().filter(|case| case.rule == rule);
        let denied = cases().find(|case| !case.denied.is_empty() && case.warned.is_empty());
        let warned = || cases().find(|case| !case.warned.is_empty());
        denied.or_else(warned).expect(rule)
    }

    /// The CRD that the cases of `group-lossy-version` assume.
    pub fn content_crd() -> Value {
        serde_saphyr::from_str(CONTENT_CRD).unwrap()
    }

    fn read(text: &str, mut known: Vec<Value>) -> Vec<Case> {
        let by_rule: BTreeMap<String, Vec<Case>> = serde_saphyr::from_str(text).unwrap();
        let mut all = Vec::new();
        for (rule, cases) in by_rule {
            for mut case in cases {
                case.rule.clone_from(&rule);
                match case
                    .target
                    .as_deref()
                    .and_then(|target| target.split_once('/'))
                {
                    Some((kind, name)) => {
                        let is_target = |object: &&Value| {
                            object["kind"] == kind && object["metadata"]["name"] == name
                        };
                        case.object = known.iter().find(is_target).expect(&case.name).clone();
                    }
                    None => known.push(case.object.clone()),
                }
                all.push(case);
            }
        }
        all
    }
}

#[cfg(test)]
impl Case {
    /// The group, which is empty for the core kinds, and the version that the write goes through.
    pub fn group_version(&self) -> (&str, &str) {
        let api_version = self.object["apiVersion"].as_str().unwrap();
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        (group, self.version.as_deref().unwrap_or(version))
    }

    pub fn merge_patch(&self) -> Option<Value> {
        self.patch
            .clone()
            .or(self.status.as_ref().map(|status| json!({"status": status})))
    }

    /// The old and the new object, as the API server would send them. One of them may be null.
    pub fn objects(&self) -> (Value, Value) {
        let mut old = self.object.clone();
        if self.target.is_none() {
            return (Value::Null, old);
        }
        if let Some(version) = &self.version {
            old["apiVersion"] = json!(format!("{}/{version}", self.group_version().0));
        }
        if self.version.as_deref() == Some("v1beta1") {
            json_patch::merge(
                &mut old,
                &json!({"status": {"volumeSnapshotInfoList": null}}),
            );
        }
        let Some(patch) = self.merge_patch() else {
            assert!(self.delete, "{} does nothing", self.name);
            return (old, Value::Null);
        };
        let mut new = old.clone();
        json_patch::merge(&mut new, &patch);
        (old, new)
    }

    /// How each denial, and each warning, begins.
    pub fn expected(&self) -> (Vec<String>, Vec<String>) {
        let starts = |fields: &[String]| {
            fields
                .iter()
                .map(|field| format!("{}: {field}", self.rule))
                .collect()
        };
        (starts(&self.denied), starts(&self.warned))
    }

    /// Whether `object` has the markers that the case expects.
    pub fn results_in(&self, object: &Value) -> bool {
        self.results.as_ref().is_none_or(|results| {
            let mut metadata = object["metadata"].clone();
            // In a cluster, the volume binder adds its own.
            if let Some(Value::Object(annotations)) = metadata.get_mut("annotations") {
                annotations.retain(|name, _| !name.starts_with("pv.kubernetes.io/"));
            }
            // The API server stores an empty map or list as none.
            let stored = |key: &str| {
                Some(&metadata[key]).filter(|it| ![json!({}), json!([]), Value::Null].contains(it))
            };
            let labels = results.get("labels").map(|_| "labels");
            let mut keys = ["annotations", "finalizers"].into_iter().chain(labels);
            keys.all(|key| stored(key) == results.get(key))
        })
    }
}
