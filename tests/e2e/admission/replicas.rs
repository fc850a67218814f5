//! The webhook's own port, with no API server in between.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use reqwest::{Certificate, Client, StatusCode};
use serde_json::{Value, json};
use volwarden_sandbox::{Error, RELEASE_NAMESPACE, Replica, Result, Sandbox, ensure, ensure_eq};

use super::requests::dry_run;
use super::table::Table;

const HOST: &str = "volwarden-webhook.volwarden-system.svc";

/// One replica, trusted by `bundle` alone.
pub struct Direct(Client);

pub fn direct_client(replica: &Replica, bundle: &[u8]) -> Result<Direct> {
    let builder = Client::builder()
        .no_proxy()
        .tls_certs_only(Certificate::from_pem_bundle(bundle)?);
    Ok(Direct(
        builder
            .resolve(HOST, SocketAddr::from((replica.ip, 8443)))
            .build()?,
    ))
}

impl Direct {
    pub async fn post(&self, body: String) -> Result<(StatusCode, String)> {
        let response = self
            .0
            .post(format!("https://{HOST}:8443/validate"))
            .body(body)
            .send()
            .await?;
        Ok((response.status(), response.text().await?))
    }

    /// Sends a review of a VM's update, and gives the response that carries its UID.
    async fn review(&self, kind: &str, object: &str) -> Result<Value> {
        let body = format!(
            r#"{{"request": {{"uid": "u-1", "kind": {{"group": "vmoperator.vmware.com", "kind": "{kind}"}},
                "operation": "UPDATE", "oldObject": {object}, "object": {object}}}}}"#
        );
        let (status, text) = self.post(body).await?;
        ensure!(status == StatusCode::OK, "{status}: {text}");
        let response = serde_json::from_str::<Value>(&text)?["response"].take();
        ensure_eq!(response["uid"], "u-1");
        Ok(response)
    }
}

async fn any_replica(sandbox: &Sandbox) -> Result<Direct> {
    let secrets = sandbox
        .in_namespace(RELEASE_NAMESPACE)
        .api::<k8s_openapi::api::core::v1::Secret>();
    let data = secrets
        .get("volwarden-webhook-ca")
        .await?
        .data
        .unwrap_or_default();
    direct_client(&sandbox.webhook().pods().await?[0], &data["ca.crt"].0)
}

/// Runs `work` under a steady stream of writes through a hook that fails closed, each of which
/// must get the webhook's own denial.
pub async fn while_writing(sandbox: &Sandbox, work: impl Future<Output = Result>) -> Result {
    let mut cases = Table::at("v1").cases.into_iter();
    let forgery = cases.find(|case| case.name == "a user creates a record");
    let mut forgery = forgery.ok_or_else(|| Error::failed("the table has lost a case"))?;
    forgery.object["metadata"]["namespace"] = json!("default");
    let answered = AtomicU32::new(0);
    let writer = || async {
        loop {
            let reply = dry_run(sandbox, &forgery).await?;
            let is_denied = reply
                .denials()
                .iter()
                .any(|denial| denial.starts_with("volume-info-writer: "));
            ensure!(
                is_denied,
                "write {} failed: {}",
                answered.load(Relaxed),
                reply.message()
            );
            answered.fetch_add(1, Relaxed);
            // Paces the stream, so that it leaves processor time for what it is there to watch.
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        }
    };
    tokio::select! {
        failed = writer() => return failed,
        failed = writer() => return failed,
        done = work => done?,
    }
    ensure!(
        answered.load(Relaxed) >= 10,
        "only {} writes were made",
        answered.load(Relaxed)
    );
    Ok(())
}

pub async fn bad_reviews_are_answered_and_crash_nothing(sandbox: Sandbox) -> Result {
    let replica = any_replica(&sandbox).await?;
    let (status, text) = replica.post("kind: AdmissionReview".to_owned()).await?;
    ensure_eq!(status, StatusCode::BAD_REQUEST);
    ensure!(
        text.starts_with("the body is not an AdmissionReview"),
        "{text}"
    );

    let (status, text) = replica
        .post(r#"{"request": {"uid": "u-2", "kind": 7}}"#.to_owned())
        .await?;
    ensure_eq!(status, StatusCode::BAD_REQUEST);
    ensure_eq!(
        serde_json::from_str::<Value>(&text)?["response"]["uid"],
        "u-2"
    );

    let url = |path| format!("https://{HOST}:8443{path}");
    let unknown = replica.0.post(url("/validate/other")).send().await?;
    ensure_eq!(unknown.status(), StatusCode::NOT_FOUND);
    let read = replica.0.get(url("/validate")).send().await?;
    ensure_eq!(read.status(), StatusCode::METHOD_NOT_ALLOWED);

    ensure_eq!(replica.review("Unknown", "{}").await?["allowed"], true);
    let deep = format!(
        r#"{{"spec": {{"deep": {}{}}}}}"#,
        "[".repeat(500_000),
        "]".repeat(500_000)
    );
    ensure_eq!(
        replica.review("VirtualMachine", &deep).await?["allowed"],
        true
    );
    let mistyped = replica
        .review("VirtualMachine", r#"{"spec": {"volumes": 7}}"#)
        .await?;
    let warning = mistyped["warnings"][0].as_str().unwrap_or_default();
    ensure!(warning.contains("spec.volumes: invalid type"), "{mistyped}");
    Ok(())
}

pub async fn the_largest_review_is_answered_and_a_larger_one_refused(sandbox: Sandbox) -> Result {
    let replica = any_replica(&sandbox).await?;
    let largest = json!({"spec": {"padding": "x".repeat(3 << 20)}}).to_string();
    ensure_eq!(
        replica.review("VirtualMachine", &largest).await?["allowed"],
        true
    );

    let crowded = json!({"metadata": {"finalizers": vec!["a"; 100_001]}}).to_string();
    let refusal = replica.review("VirtualMachine", &crowded).await?;
    let message = refusal["status"]["message"].as_str().unwrap_or_default();
    ensure!(
        refusal["allowed"] == false && message.contains("too large to check"),
        "{refusal}"
    );

    let (status, text) = replica.post(" ".repeat((8 << 20) + 1)).await?;
    ensure_eq!(
        (status, text.trim()),
        (
            StatusCode::PAYLOAD_TOO_LARGE,
            "a review may be at most 8 MiB"
        )
    );
    Ok(())
}
