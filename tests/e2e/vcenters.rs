//! The vCenter Secret: reading it, following its changes, and the sessions that result.

use std::fs;

use serde_json::{Value, json};
use volwarden_sandbox::{
    Endpoint, Options, Result, Sandbox, Suite, driver_config, ensure, ensure_eq, eventually,
    vcenter::CLUSTER_ID,
};

const DRIVER_NAMESPACE: &str = "vmware-system-csi";
const SECRET: &str = "vsphere-config-secret";

pub fn suites() -> Vec<Suite> {
    let options = Options::default()
        .bare()
        .vcenters(2)
        .set("reconciler.replicas=1")
        .set("webhook.replicas=1");
    vec![
        Suite::new("vcenters", options)
            .exclusive(a_rotated_password_costs_one_failed_login_and_no_restart)
            .exclusive(a_bad_edit_names_its_line_and_keeps_the_last_good_settings)
            .exclusive(a_wrong_thumbprint_cuts_off_only_that_vcenter)
            .exclusive(a_plain_secret_that_arrives_late_takes_the_drivers_generated_id)
            .exclusive(reloads_and_restarts_leak_no_session),
    ]
}

async fn a_rotated_password_costs_one_failed_login_and_no_restart(sandbox: Sandbox) -> Result {
    const NEW: &str = r#"hunter\2"a#b;c=d"#;
    reset(&sandbox).await?;
    let (vcenter, first) = (sandbox.vcenter(), &sandbox.endpoints()[0]);
    let failed_before = vcenter.sessions().await?.failed_logins;
    vcenter.set_password(NEW).await?;
    vcenter.expire_sessions().await?;
    for _ in 0..3 {
        sandbox.plugin("sync").output().await?;
    }
    condition(&sandbox, &first.host, "Connected", "LoginRefused").await?;
    ensure_eq!(vcenter.sessions().await?.failed_logins, failed_before + 1);

    let quoted = NEW.replace('\\', r"\\").replace('"', r#"\""#);
    write_file(
        &sandbox,
        &driver_config(sandbox.endpoints()).replacen(&first.password, &quoted, 1),
    )
    .await?;
    condition(&sandbox, &first.host, "Connected", "Connected").await?;
    ensure!(
        !sandbox.reconciler().logs().await?.contains("hunter"),
        "the password is in the log"
    );
    vcenter.set_password(&first.password).await?;
    Ok(())
}

async fn a_bad_edit_names_its_line_and_keeps_the_last_good_settings(sandbox: Sandbox) -> Result {
    reset(&sandbox).await?;
    let host = &sandbox.endpoints()[0].host;
    write_file(&sandbox, "[Global]\npassword = hunter\\2\n").await?;
    let message = condition(&sandbox, host, "Configured", "Invalid").await?;
    ensure!(
        message.starts_with("line 2 ") && message.contains("double quotes"),
        "{message}"
    );
    ensure!(
        !(message + &sandbox.reconciler().logs().await?).contains("hunter"),
        "the value is shown"
    );
    ensure!(
        sandbox
            .reconciler()
            .metric("volwarden_vcenter_config_valid")
            .await?
            < 1.0,
        "the metric says valid"
    );

    let queries = sandbox.vcenter().counts().await?.of("CnsQueryVolume");
    sandbox.plugin("sync").run().await?;
    ensure!(
        sandbox.vcenter().counts().await?.of("CnsQueryVolume") > queries,
        "the pass read nothing"
    );
    Ok(())
}

async fn a_wrong_thumbprint_cuts_off_only_that_vcenter(sandbox: Sandbox) -> Result {
    reset(&sandbox).await?;
    let (first, second) = (&sandbox.endpoints()[0], &sandbox.endpoints()[1]);
    let logins = sandbox.vcenter().sessions().await?.logins;
    let wrong = Endpoint {
        thumbprint_sha256: second.thumbprint_sha256.clone(),
        ..first.clone()
    };
    write_file(&sandbox, &driver_config(&[wrong, second.clone()])).await?;

    let message = condition(&sandbox, &first.host, "Connected", "Untrusted").await?;
    ensure!(message.contains(&first.thumbprint_sha256), "{message}");
    sessions_become(&sandbox, [0, 1]).await?;
    ensure_eq!(sandbox.vcenter().sessions().await?.logins, logins);
    let up = async |host: &str| {
        sandbox
            .reconciler()
            .metric(&format!("volwarden_vcenter_up{{vcenter=\"{host}\"}}"))
            .await
    };
    ensure_eq!(
        [up(&first.host).await? > 0.0, up(&second.host).await? > 0.0],
        [false, true]
    );
    Ok(())
}

async fn a_plain_secret_that_arrives_late_takes_the_drivers_generated_id(
    sandbox: Sandbox,
) -> Result {
    let (driver, first) = (
        sandbox.in_namespace(DRIVER_NAMESPACE),
        &sandbox.endpoints()[0],
    );
    let complaint = async |part: &str| {
        eventually("the reconciler says what is missing", || async {
            let message = condition(&sandbox, "", "Configured", "Invalid").await?;
            ensure!(message.contains(part), "{message}");
            Ok(())
        })
        .await
    };
    driver.delete("Secret", SECRET).await?;
    sandbox.reconciler().restart().await?;
    complaint("there is no Secret vmware-system-csi/vsphere-config-secret").await?;

    let keys = json!({
        "host": first.host,
        "port": first.port.to_string(),
        "username": "volwarden",
        "password": format!("{}\n", first.password),
        "ca.crt": fs::read_to_string(&first.ca_file)?,
    });
    driver.create(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": SECRET}, "stringData": keys})).await?;
    complaint("there is no cluster-id").await?;

    let metadata = json!({"name": "vsphere-csi-cluster-id"});
    driver.create(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"clusterID": CLUSTER_ID}})).await?;
    ensure_eq!(
        condition(&sandbox, &first.host, "Connected", "Connected").await?,
        r"logged in as VSPHERE.LOCAL\volwarden"
    );
    ensure_eq!(
        status(&sandbox, &first.host).await?["clusterID"],
        CLUSTER_ID
    );
    Ok(())
}

async fn reloads_and_restarts_leak_no_session(sandbox: Sandbox) -> Result {
    reset(&sandbox).await?;
    let (first, second) = (&sandbox.endpoints()[0], &sandbox.endpoints()[1]);
    let other_pin = Endpoint {
        thumbprint_sha256: first.thumbprint_sha1.to_lowercase(),
        ..first.clone()
    };
    for _ in 0..3 {
        write_file(&sandbox, &driver_config(std::slice::from_ref(&other_pin))).await?;
        sessions_become(&sandbox, [1, 0]).await?;
        write_file(&sandbox, &driver_config(&[first.clone(), second.clone()])).await?;
        sessions_become(&sandbox, [1, 1]).await?;
        sandbox.reconciler().stop().await?;
        ensure_eq!(open_sessions(&sandbox).await?, [0, 0]);
        sandbox.reconciler().start().await?;
        sessions_become(&sandbox, [1, 1]).await?;
    }
    Ok(())
}

/// Puts back the sandbox's own settings, and waits until they are in use.
async fn reset(sandbox: &Sandbox) -> Result {
    write_file(sandbox, &driver_config(sandbox.endpoints())).await?;
    for endpoint in sandbox.endpoints() {
        condition(sandbox, &endpoint.host, "Configured", "Valid").await?;
        condition(sandbox, &endpoint.host, "Connected", "Connected").await?;
    }
    sessions_become(sandbox, [1, 1]).await?;
    // An open session may still be that of a client which is being replaced.
    sandbox.plugin("sync").run().await.map(drop)
}

/// Makes this file the Secret's only key.
pub async fn write_file(sandbox: &Sandbox, file: &str) -> Result {
    let patch = json!({"data": null, "stringData": {"csi-vsphere.conf": file}});
    sandbox
        .in_namespace(DRIVER_NAMESPACE)
        .patch("Secret", SECRET, &patch)
        .await
        .map(drop)
}

/// The FullSync status of a host, or with none the status that says why there is no vCenter.
async fn status(sandbox: &Sandbox, host: &str) -> Result<Value> {
    let objects = sandbox.in_namespace("default").list("FullSync").await?;
    let mut statuses = objects
        .into_iter()
        .map(|mut object| object["status"].take());
    Ok(statuses
        .find(|status| status["vcenter"].as_str().unwrap_or_default() == host)
        .unwrap_or_default())
}

/// Waits until a condition has this reason, and gives its message.
pub async fn condition(sandbox: &Sandbox, host: &str, kind: &str, reason: &str) -> Result<String> {
    eventually(
        &format!("{kind} of vCenter {host:?} is {reason}"),
        || async {
            let status = status(sandbox, host).await?;
            let mut conditions = status["conditions"].as_array().into_iter().flatten();
            let found = conditions
                .find(|condition| condition["type"] == kind)
                .unwrap_or(&Value::Null);
            ensure!(found["reason"] == reason, "the status is {status}");
            Ok(found["message"].as_str().unwrap_or_default().to_owned())
        },
    )
    .await
}

async fn open_sessions(sandbox: &Sandbox) -> Result<[u64; 2]> {
    let open = async |number: usize| sandbox.vcenters()[number].sessions().await;
    Ok([open(0).await?.open, open(1).await?.open])
}

async fn sessions_become(sandbox: &Sandbox, expected: [u64; 2]) -> Result {
    eventually("the right sessions are open", || async {
        ensure_eq!(open_sessions(sandbox).await?, expected);
        Ok(())
    })
    .await
}
