//! Who makes a request, as far as the rules care.

use serde::Deserialize;
use volwarden_shared::or_default;

/// Garbage collection, namespace deletion and volume binding must never be held up. The chart's
/// `volwarden.webhook.exemptUsers` repeats this list for the time when the webhook is down.
const CLUSTER_CONTROLLERS: [&str; 6] = [
    "system:kube-controller-manager",
    "system:serviceaccount:kube-system:generic-garbage-collector",
    "system:serviceaccount:kube-system:namespace-controller",
    "system:serviceaccount:kube-system:persistent-volume-binder",
    "system:serviceaccount:kube-system:pv-protection-controller",
    "system:serviceaccount:kube-system:pvc-protection-controller",
];

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct User {
    username: String,
    #[serde(deserialize_with = "or_default")]
    groups: Vec<String>,
    #[serde(deserialize_with = "or_default")]
    extra: Extra,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Extra {
    /// The API server takes it from a token that is bound to a Pod.
    #[serde(rename = "authentication.kubernetes.io/node-name")]
    node_name: Vec<String>,
}

/// One of Volwarden's own.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Program {
    Reconciler,
    Agent { node: String },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Caller {
    /// The reconciler or a cluster controller, whose writes are neither judged nor changed.
    Exempt,
    Privileged,
    VmOperator,
    Ordinary,
}

#[derive(Clone, Debug, clap::Args)]
pub(crate) struct Accounts {
    /// A user who may change ownership, markers and CsiVolumeInfos. Repeatable.
    #[arg(long = "privileged-user", value_name = "USER")]
    privileged_users: Vec<String>,

    /// A group whose members are privileged. Repeatable.
    #[arg(
        long = "privileged-group",
        value_name = "GROUP",
        default_values = ["system:masters", "kubeadm:cluster-admins"],
    )]
    privileged_groups: Vec<String>,

    /// VM Operator's user name.
    #[arg(
        long,
        value_name = "USER",
        default_value = "system:serviceaccount:vmware-system-vmop:vmware-system-vmop-vmoperator-service-account"
    )]
    vm_operator_account: String,

    /// The reconciler's user name.
    #[arg(
        long,
        value_name = "USER",
        default_value = "system:serviceaccount:volwarden-system:volwarden-reconciler"
    )]
    reconciler_account: String,

    /// The user name of the nodes' agents.
    #[arg(
        long,
        value_name = "USER",
        default_value = "system:serviceaccount:volwarden-system:volwarden-agent"
    )]
    agent_account: String,
}

impl Accounts {
    pub fn program(&self, user: &User) -> Option<Program> {
        match user.extra.node_name.as_slice() {
            _ if user.username == self.reconciler_account => Some(Program::Reconciler),
            [node] if user.username == self.agent_account => {
                Some(Program::Agent { node: node.clone() })
            }
            _ => None,
        }
    }

    pub fn classify(&self, user: &User) -> Caller {
        let name = &user.username;
        if *name == self.reconciler_account || CLUSTER_CONTROLLERS.contains(&name.as_str()) {
            Caller::Exempt
        // Before the privileged, so that a revert keeps the hold however VM Operator is set up.
        } else if *name == self.vm_operator_account {
            Caller::VmOperator
        } else if self.privileged_users.contains(name)
            || user
                .groups
                .iter()
                .any(|group| !group.is_empty() && self.privileged_groups.contains(group))
        {
            Caller::Privileged
        } else {
            Caller::Ordinary
        }
    }
}
