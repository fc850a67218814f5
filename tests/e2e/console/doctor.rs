//! `doctor` on a cluster that is well, then ill in one way, and then well again.

use serde_json::{Value, json};
use volwarden_sandbox::{
    Output, Result, Sandbox, driver_config, ensure, ensure_eq, eventually,
    stand_ins::vm_operator::{RECONCILER, hold_guard},
};

use super::says;
use crate::ownership::guest::{ATTACHMENT, Guest, attached, text};

const HELM_TEST: &str = "test volwarden --namespace volwarden-system --logs";

pub async fn a_healthy_cluster_passes_with_a_warning_for_its_lossy_crd(sandbox: Sandbox) -> Result {
    attached(&sandbox, "healthy").await?;
    let findings = is_healthy(&sandbox).await?;
    let of = |check: &str| {
        findings
            .iter()
            .find(|finding| finding["check"] == check)
            .cloned()
            .unwrap_or_default()
    };
    for check in [
        "install",
        "webhook",
        "reconciler",
        "vcenter",
        "vm-operator",
        "attachments",
        "probe",
    ] {
        ensure!(of(check)["verdict"] == "ok", "{check}: {}", of(check));
    }
    ensure_eq!(of("groups")["verdict"], "warning");
    says(
        &text(&of("groups")["message"]),
        &["lossy", "v1beta1", "group-lossy-version"],
    )?;

    helm_test_passes(&sandbox, &["gives a disk its id back"]).await
}

/// For a sandbox with default values and none of the optional CRDs, where the test Pod has the fewest rights.
pub async fn helm_test_passes_on_the_defaults(sandbox: Sandbox) -> Result {
    is_healthy(&sandbox).await?;
    helm_test_passes(
        &sandbox,
        &["VM-owned volumes are off", "their CRDs are not installed"],
    )
    .await
}

pub async fn a_wrong_password_is_named(sandbox: Sandbox) -> Result {
    is_healthy(&sandbox).await?;
    let write = async |file: String| {
        let patch = json!({"stringData": {"csi-vsphere.conf": file}});
        sandbox
            .in_namespace("vmware-system-csi")
            .patch("Secret", "vsphere-config-secret", &patch)
            .await
    };
    let right = driver_config(sandbox.endpoints());
    write(right.replace(&sandbox.endpoints()[0].password, "hunter2")).await?;
    let named = fails(
        &sandbox,
        "vcenter",
        "refused the user name or password",
        "vmware-system-csi/vsphere-config-secret",
    )
    .await;
    write(right).await?;
    ensure!(!named?.contains("hunter2"), "the password is shown");
    is_healthy(&sandbox).await.map(drop)
}

pub async fn a_missing_privilege_on_vm_operator_is_named(sandbox: Sandbox) -> Result {
    let ns = sandbox.namespace("privilege").await?;
    Guest::create(&ns, "db").await?;
    is_healthy(&sandbox).await?;
    ns.apply(&hold_guard(&[])).await?;
    let remedy = format!("add {RECONCILER} to VM Operator's PRIVILEGED_USERS");
    let named = fails(&sandbox, "vm-operator", "not a privileged user", &remedy).await;
    ns.apply(&hold_guard(&[RECONCILER])).await?;
    named?;
    is_healthy(&sandbox).await?;
    let vms = sandbox
        .kubectl("get virtualmachines -A -o json")
        .run()
        .await?;
    ensure!(!vms.contains("volwarden-doctor"), "the trial was stored");
    Ok(())
}

pub async fn a_second_attachment_controller_is_named(sandbox: Sandbox) -> Result {
    let (guest, _) = attached(&sandbox, "rival").await?;
    is_healthy(&sandbox).await?;
    let ready = json!({"type": "Ready", "status": "False", "reason": "Theirs", "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"});
    let write = guest.ns.kubectl("patch cnsnodevmbatchattachment db --subresource status --type merge --field-manager vsphere-syncer");
    write
        .arg("-p")
        .arg(json!({"status": {"conditions": [ready]}}))
        .run()
        .await?;
    eventually("the reconciler has overwritten the trace", || async {
        ensure_eq!(
            guest.ns.get(ATTACHMENT, "db").await?["status"]["conditions"][0]["status"],
            "True"
        );
        Ok(())
    })
    .await?;
    let named = fails(
        &sandbox,
        "attachments",
        "vsphere-syncer",
        "stop that controller",
    )
    .await;
    sandbox.reconciler().restart().await?;
    named?;
    is_healthy(&sandbox).await.map(drop)
}

pub async fn an_unreachable_webhook_is_named_and_fails_helm_test(sandbox: Sandbox) -> Result {
    is_healthy(&sandbox).await?;
    // Its Pods stay ready, so only a request can show that the API server does not reach them.
    let route = async |label: Value| {
        let patch = json!({"spec": {"selector": {"route": label}}});
        sandbox
            .in_namespace("volwarden-system")
            .patch("Service", "volwarden-webhook", &patch)
            .await
    };
    route(json!("nowhere")).await?;
    sandbox.webhook().kill().await?;
    sandbox.webhook().start().await?;
    let named = fails(
        &sandbox,
        "webhook",
        "unreachable from the API server",
        "reach Service volwarden-system/volwarden-webhook",
    )
    .await;
    let tested = sandbox.helm(HELM_TEST).output().await;
    route(Value::Null).await?;

    named?;
    let Output {
        code,
        stdout,
        stderr,
    } = tested?;
    says(&(stdout + &stderr), &["unreachable", "Not healthy"])?;
    ensure!(code != 0, "helm test passed");
    is_healthy(&sandbox).await.map(drop)
}

async fn is_healthy(sandbox: &Sandbox) -> Result<Vec<Value>> {
    eventually("doctor passes", || async {
        let mut report = sandbox.plugin("doctor -o json").json().await?;
        Ok(serde_json::from_value(report["findings"].take())?)
    })
    .await
}

/// Waits until this check, and no other, fails with this cause and remedy. Returns the report.
async fn fails(sandbox: &Sandbox, check: &str, cause: &str, remedy: &str) -> Result<String> {
    eventually(&format!("doctor finds fault with {check}"), || async {
        let Output { code, stdout, .. } = sandbox.plugin("doctor").output().await?;
        let mut lines = stdout.lines().skip_while(|line| !line.starts_with("FAIL"));
        let (found, advice) = (
            lines.next().unwrap_or(&stdout),
            lines.next().unwrap_or_default(),
        );
        says(found, &[&format!("FAIL  {check} "), cause])?;
        says(advice, &["Remedy: ", remedy])?;
        says(&stdout, &["Not healthy: 1 failed"])?;
        ensure_eq!(code, 1);
        Ok(stdout)
    })
    .await
}

async fn helm_test_passes(sandbox: &Sandbox, phrases: &[&str]) -> Result {
    let Output {
        code,
        stdout,
        stderr,
    } = sandbox.helm(HELM_TEST).output().await?;
    says(
        &(stdout + &stderr),
        &[&["the API server reaches it", "Healthy"], phrases].concat(),
    )?;
    ensure_eq!(code, 0);
    Ok(())
}
