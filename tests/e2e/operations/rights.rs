//! What the chart lets its own accounts, and a namespace's people, do.

use k8s_openapi::api::rbac::v1::PolicyRule;
use serde_json::Value;
use volwarden_sandbox::{Error, RELEASE_NAMESPACE, Result, Sandbox, ensure, ensure_eq, eventually};

use super::chart::render_with_hooks;

/// Of each of these Volwarden needs only a few objects, whose names it knows.
const KNOWN_BY_NAME: [&str; 4] = ["secrets", "configmaps", "leases", "jobs"];

pub async fn no_role_is_wider_than_its_work(sandbox: Sandbox) -> Result {
    let manifests =
        render_with_hooks(&sandbox, "ownership.enabled=true,agent.enabled=true").await?;
    let objects: Vec<Value> = serde_saphyr::from_multiple(&manifests).map_err(Error::failed)?;
    let mut too_wide = Vec::new();
    for role in objects.iter().filter(|it| it["rules"].is_array()) {
        for rule in serde_json::from_value::<Vec<PolicyRule>>(role["rules"].clone())? {
            for resource in rule.resources.iter().flatten() {
                let named = rule.resource_names.is_some();
                let verbs = rule.verbs.iter();
                let wide = verbs.filter(|verb| is_too_wide(verb, resource, named));
                too_wide.extend(
                    wide.map(|verb| format!("{}: {verb} {resource}", role["metadata"]["name"])),
                );
            }
        }
    }
    ensure!(too_wide.is_empty(), "{too_wide:#?}");
    Ok(())
}

fn is_too_wide(verb: &str, resource: &str, named: bool) -> bool {
    match (verb, resource) {
        ("*", _) | (_, "*") => true,
        // RBAC cannot limit a create by name.
        ("create", _)
        | ("delete", "csivolumeinfos" | "orphanvolumes" | "fullsyncs" | "volumefreezes" | "volumegroupsnapshots" | "findings" | "datastores" | "volumemoves")
        // These are for a namespace's people, not for Volwarden.
        | ("update" | "delete", "groupsnapshotschedules") => false,
        // Everything else is changed by a patch.
        ("update", _) => !(named && matches!(resource, "leases" | "secrets")),
        ("get" | "list" | "watch", "customresourcedefinitions") if !named => verb != "get",
        ("delete" | "deletecollection", _) | ("patch", "deployments") => !named,
        _ => KNOWN_BY_NAME.contains(&resource) && !named,
    }
}

pub async fn a_job_that_is_off_gets_no_rights(sandbox: Sandbox) -> Result {
    let account = format!("system:serviceaccount:{RELEASE_NAMESPACE}:volwarden-reconciler");
    let cases = [
        ("list pods -A", "yes"),
        (
            "list secret/vsphere-config-secret -n vmware-system-csi",
            "yes",
        ),
        ("list secret/other -n vmware-system-csi", "no"),
        ("patch persistentvolumeclaims -A", "no"),
        ("patch persistentvolumes -A", "no"),
        ("create csivolumeinfos -A", "no"),
        // For moves, which have no switch.
        ("list nodes", "yes"),
        ("get nodes", "no"),
        ("create findings.volwarden.io", "no"),
        ("patch deployments -n volwarden-system", "no"),
    ];
    may(&sandbox, &account, &cases).await
}

pub async fn a_viewer_reads_the_volumes_of_that_namespace(sandbox: Sandbox) -> Result {
    let namespace = sandbox.namespace("viewed").await?;
    let binding = namespace.kubectl("create rolebinding viewer --clusterrole=view --user=viewer");
    binding.run().await?;
    for kind in [
        "csivolumeinfos",
        "cnsnodevmbatchattachments",
        "virtualmachines",
        "virtualmachinesnapshots",
    ] {
        let here = format!("{kind} -n {}", namespace.name());
        let requests = [
            format!("watch {here}"),
            format!("patch {here}"),
            format!("list {kind} -A"),
        ];
        let cases: Vec<_> = requests
            .iter()
            .map(String::as_str)
            .zip(["yes", "no", "no"])
            .collect();
        eventually("the role is aggregated", || may(&sandbox, "viewer", &cases)).await?;
    }
    Ok(())
}

async fn may(sandbox: &Sandbox, user: &str, cases: &[(&str, &str)]) -> Result {
    for &(request, expected) in cases {
        let question = sandbox.kubectl(&format!("auth can-i {request} --as={user}"));
        let answer = question.output().await?;
        ensure_eq!((request, answer.stdout.trim()), (request, expected));
    }
    Ok(())
}
