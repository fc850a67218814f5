//! An install that kubectl makes from what `helm template` prints.

use std::fs;

use volwarden_sandbox::{
    RELEASE_NAMESPACE, Result, Sandbox, ensure, ensure_eq, eventually, fixtures,
};

use super::{
    Volume,
    leaving::is_refused,
    manual::{ADOPT, INSTALL_RENDERED, LEAVE_RENDERED},
};

pub async fn applied_manifests_work_and_can_leave(sandbox: Sandbox) -> Result {
    let system = sandbox.in_namespace(RELEASE_NAMESPACE);
    system
        .create(&fixtures::namespace(RELEASE_NAMESPACE))
        .await?;
    let values = sandbox.dir().join("values.yaml");
    fs::write(&values, "ownership: {enabled: true, namespaces: all}")?;
    for _ in 0..2 {
        INSTALL_RENDERED.follow(&sandbox).await?;
        ensure_eq!(system.list("Job").await?.len(), 0);
        ensure_eq!(system.find("Pod", "volwarden-doctor").await?, None);
        sandbox.rolled_out().await?;
    }

    // With a cluster to ask, the chart cannot tell that it is only being printed.
    let render =
        sandbox.helm("template volwarden -n volwarden-system --dry-run=server --skip-tests");
    let render = render
        .arg("--take-ownership")
        .arg(sandbox.chart().display())
        .arg("-f")
        .arg(values.display());
    sandbox
        .kubectl("apply -f -")
        .stdin(render.run().await?)
        .run()
        .await?;
    eventually("the hook has ended", || async {
        ensure_eq!(
            system.get("Job", "volwarden-leave").await?["status"]["succeeded"],
            1
        );
        Ok(())
    })
    .await?;
    ensure_eq!(replicas(&sandbox).await?, 2);

    let volume = Volume::owned(&sandbox, "rendered").await?;
    let refusal = LEAVE_RENDERED
        .follow(&sandbox)
        .await
        .err()
        .map(|it| it.to_string());
    ensure!(
        refusal
            .as_ref()
            .is_some_and(|it| it.contains("VM_MANAGED, VM db")),
        "leaving gave {refusal:?}"
    );
    let adoption = sandbox
        .helm_install(&["ownership.enabled=false"])
        .arg("--take-ownership");
    is_refused(adoption, &volume).await?;
    ADOPT.follow(&sandbox).await?;

    volume.detach("db").await?;
    LEAVE_RENDERED.follow(&sandbox).await?;
    ensure_eq!(replicas(&sandbox).await?, 0);
    volume.is_intact().await
}

async fn replicas(sandbox: &Sandbox) -> Result<serde_json::Value> {
    let system = sandbox.in_namespace(RELEASE_NAMESPACE);
    let mut deployment = system.get("Deployment", "volwarden-reconciler").await?;
    Ok(deployment["spec"]["replicas"].take())
}
