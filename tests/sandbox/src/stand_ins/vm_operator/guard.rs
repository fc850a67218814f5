//! The part of VM Operator's validating webhook that guards deletion holds, as an admission policy.

use serde_json::{Value, json};

use super::HOLD_PREFIX;
use crate::neighbours::Account;

/// The user that an installation of Volwarden adds to VM Operator's `PRIVILEGED_USERS`.
pub const RECONCILER: &str = "system:serviceaccount:volwarden-system:volwarden-reconciler";

/// With this annotation a VM passes VM Operator's validation unread, whoever writes it.
pub const SKIP_VALIDATION: &str = "vmoperator.vmware.com.protected/skip-validation";

const NAME: &str = "vm-operator-deletion-holds";

/// Lets only VM Operator's built-in privileged users and `privileged` add, change or remove a hold.
/// Like the original, it does not look at a VM that is being deleted, or has [`SKIP_VALIDATION`].
///
/// Apply it again to change the list. The API server takes a moment to follow.
pub fn hold_guard(privileged: &[&str]) -> [Value; 2] {
    let own = Account::VmOperator.user();
    let users = json!([&[own.as_str(), "kubernetes-admin"], privileged].concat());
    let unprivileged = format!(
        "!(request.userInfo.username in {users} || 'system:masters' in request.userInfo.groups)"
    );
    let validated = format!(
        "!has(object.metadata.deletionTimestamp) && \
         !('{SKIP_VALIDATION}' in object.metadata.?annotations.orValue({{}}))"
    );
    let annotations_of = |object| {
        format!(
            "{object} != null && has({object}.metadata.annotations) ? {object}.metadata.annotations : {{}}"
        )
    };
    let all_holds_kept = |from, to| {
        format!(
            "variables.{from}.all(key, !key.startsWith('{HOLD_PREFIX}') || \
             (key in variables.{to} && variables.{to}[key] == variables.{from}[key]))"
        )
    };
    let policy = json!({
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "ValidatingAdmissionPolicy",
        "metadata": {"name": NAME},
        "spec": {
            "failurePolicy": "Fail",
            "matchConstraints": {"resourceRules": [{
                "apiGroups": ["vmoperator.vmware.com"],
                "apiVersions": ["*"],
                "resources": ["virtualmachines"],
                "operations": ["CREATE", "UPDATE"],
            }]},
            "matchConditions": [
                {"name": "unprivileged", "expression": unprivileged},
                {"name": "validated", "expression": validated},
            ],
            "variables": [
                {"name": "before", "expression": annotations_of("oldObject")},
                {"name": "after", "expression": annotations_of("object")},
            ],
            "validations": [{
                "expression": format!(
                    "{} && {}",
                    all_holds_kept("before", "after"),
                    all_holds_kept("after", "before"),
                ),
                "reason": "Forbidden",
                "message": format!("only privileged users may add, change or remove {HOLD_PREFIX}*"),
            }],
        },
    });
    let binding = json!({
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "ValidatingAdmissionPolicyBinding",
        "metadata": {"name": NAME},
        "spec": {"policyName": NAME, "validationActions": ["Deny"]},
    });
    [policy, binding]
}
