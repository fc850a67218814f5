//! The service accounts of the controllers around Volwarden, and what the real programs may do under them.

use serde_json::{Value, json};

use crate::fixtures;

const RBAC: &str = "rbac.authorization.k8s.io";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Account {
    CertManager,
    Driver,
    SnapshotController,
    VmOperator,
}

/// Verbs, and the resources that they apply to, as `resource[/subresource][.group]`.
type Grant = (&'static str, &'static str);

const DRIVER: &[Grant] = &[
    (
        "get list watch",
        "configmaps events nodes persistentvolumeclaims persistentvolumes pods csinodes.storage.k8s.io \
         storageclasses.storage.k8s.io volumeattachments.storage.k8s.io csinodetopologies.cns.vmware.com \
         cnsvolumeinfoes.cns.vmware.com cnsvspherevolumemigrations.cns.vmware.com \
         volumesnapshotclasses.snapshot.storage.k8s.io volumesnapshotcontents.snapshot.storage.k8s.io",
    ),
    (
        "get list",
        "cnsvolumeoperationrequests.cns.vmware.com volumesnapshots.snapshot.storage.k8s.io",
    ),
    (
        "create update delete",
        "persistentvolumes cnsvolumeoperationrequests.cns.vmware.com \
         cnsvspherevolumemigrations.cns.vmware.com volumesnapshotcontents.snapshot.storage.k8s.io",
    ),
    (
        "patch",
        "events persistentvolumes volumeattachments.storage.k8s.io volumeattachments/status.storage.k8s.io \
         volumesnapshotcontents.snapshot.storage.k8s.io volumesnapshotcontents/status.snapshot.storage.k8s.io",
    ),
    (
        "update",
        "events persistentvolumeclaims csinodetopologies.cns.vmware.com \
         volumesnapshotcontents/status.snapshot.storage.k8s.io",
    ),
    ("create", "configmaps events"),
    ("create delete", "cnsvolumeinfoes.cns.vmware.com"),
    (
        "get create update",
        "customresourcedefinitions.apiextensions.k8s.io",
    ),
];

const SNAPSHOT_CONTROLLER: &[Grant] = &[
    (
        "get list watch",
        "persistentvolumeclaims persistentvolumes volumesnapshotclasses.snapshot.storage.k8s.io \
         volumegroupsnapshotclasses.groupsnapshot.storage.k8s.io volumegroupsnapshots.groupsnapshot.storage.k8s.io",
    ),
    (
        "get list watch create update patch delete",
        "volumesnapshots.snapshot.storage.k8s.io volumesnapshotcontents.snapshot.storage.k8s.io \
         volumegroupsnapshotcontents.groupsnapshot.storage.k8s.io",
    ),
    (
        "update patch",
        "events volumesnapshots/status.snapshot.storage.k8s.io volumegroupsnapshots.groupsnapshot.storage.k8s.io \
         volumegroupsnapshots/status.groupsnapshot.storage.k8s.io",
    ),
    (
        "patch",
        "volumesnapshotcontents/status.snapshot.storage.k8s.io \
         volumegroupsnapshotcontents/status.groupsnapshot.storage.k8s.io",
    ),
    ("update", "persistentvolumeclaims"),
    ("create", "events"),
];

/// What its controller and its injector need between them for a CA or a self-signed issuer.
const CERT_MANAGER: &[Grant] = &[
    ("*", "events secrets *.cert-manager.io"),
    (
        "get list watch update patch",
        "mutatingwebhookconfigurations.admissionregistration.k8s.io apiservices.apiregistration.k8s.io \
         validatingwebhookconfigurations.admissionregistration.k8s.io customresourcedefinitions.apiextensions.k8s.io",
    ),
];

impl Account {
    /// Its namespace and name.
    pub fn key(self) -> (&'static str, &'static str) {
        match self {
            Self::CertManager => ("cert-manager", "cert-manager"),
            Self::Driver => ("vmware-system-csi", "vsphere-csi-controller"),
            Self::SnapshotController => ("kube-system", "snapshot-controller"),
            Self::VmOperator => (
                "vmware-system-vmop",
                "vmware-system-vmop-vmoperator-service-account",
            ),
        }
    }

    pub fn user(self) -> String {
        let (namespace, name) = self.key();
        format!("system:serviceaccount:{namespace}:{name}")
    }

    /// The account as only stand-ins use it, which may do anything.
    pub fn unrestricted(self) -> Vec<Value> {
        self.bound_to("cluster-admin")
    }

    /// The account with no more rights than its program's release gives it.
    pub fn restricted(self) -> Vec<Value> {
        let grants = match self {
            Self::CertManager => CERT_MANAGER,
            Self::Driver => DRIVER,
            Self::SnapshotController => SNAPSHOT_CONTROLLER,
            Self::VmOperator => &[],
        };
        let rules = grants.iter().flat_map(|(verbs, resources)| {
            let verbs: Vec<_> = verbs.split(' ').collect();
            resources.split(' ').map(move |resource| {
                let (resource, group) = resource.split_once('.').unwrap_or((resource, ""));
                json!({"apiGroups": [group], "resources": [resource], "verbs": verbs})
            })
        });
        let (_, name) = self.key();
        let mut manifests = self.bound_to(name);
        manifests.push(json!({
            "apiVersion": format!("{RBAC}/v1"),
            "kind": "ClusterRole",
            "metadata": {"name": name},
            "rules": rules.collect::<Value>(),
        }));
        manifests
    }

    fn bound_to(self, role: &str) -> Vec<Value> {
        let (namespace, name) = self.key();
        vec![
            fixtures::namespace(namespace),
            json!({
                "apiVersion": "v1",
                "kind": "ServiceAccount",
                "metadata": {"namespace": namespace, "name": name},
            }),
            json!({
                "apiVersion": format!("{RBAC}/v1"),
                "kind": "ClusterRoleBinding",
                "metadata": {"name": name},
                "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": role},
                "subjects": [{"kind": "ServiceAccount", "namespace": namespace, "name": name}],
            }),
        ]
    }
}
