//! A refused password, across restarts and leaders.

use serde_json::json;
use volwarden_sandbox::{Result, Sandbox, Suite, driver_config, ensure, ensure_eq, eventually};
use volwarden_shared::markers::lease::REFUSED_LOGINS;

/// It changes the password, so it comes last.
pub fn add_to(suite: Suite) -> Suite {
    suite
        .section("logins")
        .exclusive(a_refused_password_is_tried_once_however_many_leaders_come)
}

async fn a_refused_password_is_tried_once_however_many_leaders_come(sandbox: Sandbox) -> Result {
    let (vcenter, reconciler) = (sandbox.vcenter(), sandbox.reconciler());
    let mut endpoint = sandbox.endpoints()[0].clone();
    let refusals = async || {
        let lease = sandbox
            .in_namespace("volwarden-system")
            .get("Lease", "volwarden-reconciler")
            .await?;
        Result::<_>::Ok(lease["metadata"]["annotations"][REFUSED_LOGINS].clone())
    };
    sandbox.plugin("sync").run().await?;
    vcenter.set_password("rotated").await?;
    for _ in 0..3 {
        reconciler.restart().await?;
        // The pass that this asks for is the new leader's, and needs a login.
        let report = sandbox.plugin("sync").output().await?.stdout;
        ensure!(
            report.contains("refused the user name or password"),
            "{report}"
        );
        ensure_eq!(vcenter.sessions().await?.failed_logins, 1);
    }
    let stored = refusals().await?.to_string();
    ensure!(
        stored.contains(&endpoint.host) && !stored.contains(&endpoint.password),
        "{stored}"
    );

    reconciler.stop().await?;
    "rotated".clone_into(&mut endpoint.password);
    let corrected = json!({"stringData": {"csi-vsphere.conf": driver_config(&[endpoint])}});
    sandbox
        .in_namespace("vmware-system-csi")
        .patch("Secret", "vsphere-config-secret", &corrected)
        .await?;
    reconciler.start().await?;
    sandbox.plugin("sync").run().await?;
    eventually("the refusal is forgotten", || async {
        ensure_eq!(refusals().await?, json!(null));
        Ok(())
    })
    .await
}
