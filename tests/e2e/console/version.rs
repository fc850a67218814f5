//! `kubectl volwarden version`.

use serde_json::{Value, json};
use volwarden_sandbox::{RELEASE_NAMESPACE, Result, Sandbox, ensure_eq};

use super::says;

const VERSION: &str = env!("CARGO_PKG_VERSION");

pub async fn version_names_plugin_and_cluster_and_warns_when_they_differ(
    sandbox: Sandbox,
) -> Result {
    let image = format!("volwarden:{VERSION}");
    let components = ["reconciler", "webhook", "agent"].map(|name| {
        json!({"namespace": RELEASE_NAMESPACE, "name": format!("volwarden-{name}"), "version": VERSION, "image": image})
    });
    let server = sandbox.kubectl("get --raw /version").json().await?;
    let cluster = json!({"kubernetes": server["gitVersion"], "components": components});
    let same = sandbox.plugin("version -o json").output().await?;
    ensure_eq!((same.code, same.stderr.as_str()), (0, ""));
    ensure_eq!(
        serde_json::from_str::<Value>(&same.stdout)?,
        json!({"plugin": VERSION, "cluster": cluster})
    );

    let label = async |version: &str| {
        let label =
            "label -n volwarden-system daemonset/volwarden-agent --overwrite --field-manager=helm";
        let version = format!("app.kubernetes.io/version={version}");
        sandbox.kubectl(label).arg(version).run().await
    };
    label("0.0.1").await?;
    let differs = sandbox.plugin("version").output().await;
    label(VERSION).await?;
    let differs = differs?;
    says(
        &differs.stdout,
        &[&format!("Plugin: {VERSION}\n"), "0.0.1", &image],
    )?;
    says(&differs.stderr, &["the cluster runs 0.0.1"])
}

pub async fn version_needs_no_cluster(sandbox: Sandbox) -> Result {
    let version = |flag| sandbox.plugin("version -o json").arg(flag);
    for (flag, warnings) in [("--context=none", 1), ("--client", 0)] {
        let output = version(flag).output().await?;
        let warned = output.stderr.matches("the cluster's version is unknown");
        ensure_eq!((flag, output.code, warned.count()), (flag, 0, warnings));
        ensure_eq!(
            serde_json::from_str::<Value>(&output.stdout)?,
            json!({"plugin": VERSION, "cluster": null})
        );
    }
    Ok(())
}
