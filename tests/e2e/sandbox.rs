//! The sandbox's own machinery, on which every other test's verdict rests.

use serde_json::json;
use volwarden_sandbox::{
    Options, RELEASE_NAMESPACE, Result, Sandbox, Suite, ensure, ensure_eq, eventually,
};

pub fn suites() -> Vec<Suite> {
    vec![
        Suite::new("sandbox", Options::default())
            .test(other_pods_are_reported_running_and_can_be_deleted)
            .exclusive(a_killed_process_stays_down_until_started),
    ]
}

async fn other_pods_are_reported_running_and_can_be_deleted(sandbox: Sandbox) -> Result {
    let namespace = sandbox.namespace("pods").await?;
    let spec = json!({"containers": [{"name": "database", "image": "postgres"}]});
    let pod =
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "database"}, "spec": spec});
    namespace
        .kubectl("apply -f -")
        .manifests(&[pod])
        .as_user("alice")
        .run()
        .await?;
    eventually("the Pod runs", || async {
        ensure_eq!(
            namespace.get("Pod", "database").await?["status"]["phase"],
            "Running"
        );
        Ok(())
    })
    .await?;
    namespace.delete("Pod", "database").await?;
    namespace.gone("Pod", "database").await
}

async fn a_killed_process_stays_down_until_started(sandbox: Sandbox) -> Result {
    let namespace = sandbox.in_namespace(RELEASE_NAMESPACE);
    let replica = &sandbox.reconciler().pods().await?[0];
    let restarts = replica.restarts();

    replica.kill().await?;
    eventually("the Pod shows how its container ended", || async {
        let pod = namespace.get("Pod", &replica.name).await?;
        ensure_eq!(
            pod["status"]["containerStatuses"][0]["state"]["terminated"]["exitCode"],
            137
        );
        Ok(())
    })
    .await?;
    ensure!(replica.metrics().await.is_err(), "a dead process answered");
    let logs = namespace.kubectl("logs").arg(&replica.name).run().await?;
    ensure_eq!(logs, replica.logs().await?);

    replica.start().await?;
    ensure_eq!(replica.restarts(), restarts + 1);
    replica.metrics().await.map(drop)
}
