//! What the chart promises before anything runs.

use serde_json::Value;
use volwarden_sandbox::{Error, Invocation, RELEASE_NAMESPACE, Result, Sandbox, ensure, ensure_eq};

fn render(sandbox: &Sandbox, values: &str) -> Invocation {
    sandbox
        .helm("template volwarden")
        .arg(sandbox.chart().display())
        .arg("--set")
        .arg(values)
}

/// Hooks are rendered only for a cluster.
pub async fn render_with_hooks(sandbox: &Sandbox, values: &str) -> Result<String> {
    let render = render(sandbox, values).arg("--dry-run=server");
    render.arg("-n").arg(RELEASE_NAMESPACE).run().await
}

pub async fn a_mistyped_value_is_refused(sandbox: Sandbox) -> Result {
    for (values, culprit) in [
        ("ownershp.enabled=true", "ownershp"),
        ("reconciler.replica=3", "replica"),
        ("mode=audit", "mode"),
        ("agent.kubeletDir=var/lib/kubelet", "kubeletDir"),
        ("admission.rules.freeze-spec-writer=warn", "freeze-spec"),
        ("sync.interval=30", "interval"),
        ("sync.formerClusterIds=old", "formerClusterIds"),
        ("audit.confirmAfter=soon", "confirmAfter"),
    ] {
        let refusal = render(&sandbox, values).refused().await?;
        ensure!(
            refusal.contains("schema") && refusal.contains(culprit),
            "{values}: {refusal}"
        );
    }
    Ok(())
}

pub async fn every_render_is_the_same(sandbox: Sandbox) -> Result {
    let everything =
        "ownership.enabled=true,networkPolicy.enabled=true,monitoring.serviceMonitor.enabled=true";
    let first = render(&sandbox, everything).run().await?;
    for kind in ["NetworkPolicy", "ServiceMonitor", "PodDisruptionBudget"] {
        ensure!(
            first.contains(&format!("kind: {kind}\n")),
            "no {kind} was rendered"
        );
    }
    ensure!(
        first == render(&sandbox, everything).run().await?,
        "two renders differ"
    );
    Ok(())
}

/// As after `helm upgrade --reuse-values` from a release that had no agent. A null takes a value out.
pub async fn the_agents_values_may_be_missing(sandbox: Sandbox) -> Result {
    let show = sandbox.helm("show values").arg(sandbox.chart().display());
    let values: Value = serde_saphyr::from_str(&show.run().await?).map_err(Error::failed)?;
    let names = values["agent"].as_object().into_iter().flatten();
    let mut missing: Vec<_> = names
        .map(|(name, _)| format!("agent.{name}=null"))
        .collect();
    missing.push("agent.enabled=true".to_owned());
    for (lacking, whole) in [
        ("agent=null", "agent.enabled=false"),
        (missing.join(",").as_str(), "agent.enabled=true"),
    ] {
        let rendered = render(&sandbox, lacking).run().await?;
        ensure_eq!(
            rendered.contains("kind: DaemonSet"),
            whole.ends_with("true")
        );
        ensure!(
            rendered == render(&sandbox, whole).run().await?,
            "the defaults in templates/agent/_values.tpl are not those of values.yaml"
        );
    }
    Ok(())
}

/// The same for a release that had no audit.
pub async fn the_audits_values_may_be_missing(sandbox: Sandbox) -> Result {
    let whole = render(&sandbox, "audit.enabled=true").run().await?;
    for lacking in [
        "audit=null,sync.formerClusterIds=null",
        "audit.enabled=null",
    ] {
        ensure!(
            render(&sandbox, lacking).run().await? == whole,
            "with {lacking}, the templates' defaults are not those of values.yaml"
        );
    }
    let rebuilt = render(&sandbox, "sync.formerClusterIds={a,b}");
    let flags = |text: &str| text.matches("--sync-former-cluster-id=").count();
    ensure_eq!((flags(&whole), flags(&rebuilt.run().await?)), (0, 2));
    Ok(())
}

/// The API server warns about any Pod, or Pod template, that the namespace's level would refuse.
pub async fn the_pods_meet_the_restricted_standard(sandbox: Sandbox) -> Result {
    let namespace = sandbox.namespace("restricted").await?;
    sandbox
        .kubectl("label namespace")
        .arg(namespace.name())
        .arg("pod-security.kubernetes.io/warn=restricted")
        .run()
        .await?;
    let warnings = async |values| {
        let manifests = render_with_hooks(&sandbox, values).await?;
        let manifests = manifests.replace(RELEASE_NAMESPACE, namespace.name());
        let having = |text| {
            let documents = manifests.split("---\n");
            let matching: Vec<_> = documents.filter(|it| it.contains(text)).collect();
            matching.join("---\n")
        };
        // A bare Pod is refused, before it is judged, while its account is missing.
        let accounts = having("\nkind: ServiceAccount\n");
        namespace
            .kubectl("apply -f -")
            .stdin(accounts)
            .run()
            .await?;
        let create = namespace.kubectl("create --dry-run=server --validate=false -f -");
        create
            .stdin(having("  containers:\n"))
            .output()
            .await
            .map(|output| output.stderr)
    };
    ensure_eq!(warnings("mode=observe").await?, "");
    let as_root = warnings("podSecurityContext.runAsUser=0").await?;
    ensure!(
        as_root.contains("would violate PodSecurity"),
        "the check cannot fail: {as_root}"
    );
    Ok(())
}
