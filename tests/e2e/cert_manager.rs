//! `certificates.mode=cert-manager`, with the real cert-manager from `VOLWARDEN_NEIGHBOURS`.

use k8s_openapi::{
    api::{admissionregistration::v1::ValidatingWebhook, core::v1::Secret},
    jiff::Timestamp,
};
use serde_json::json;
use volwarden_sandbox::{
    Error, Neighbour, Options, RELEASE_NAMESPACE, Result, Sandbox, Suite, ensure, ensure_eq,
    eventually,
};

use crate::{
    admission::{direct_client, while_writing},
    certificates::{EXPIRY, NAME},
    operations::uninstall,
};

const AUTHORITY: &str = "volwarden-webhook-ca";
const AUTHORITY_SECRET: &str = "volwarden-webhook-issuer";
const SERVING_SECRET: &str = "volwarden-webhook-tls";

pub fn suites() -> Vec<Suite> {
    let options = Options::default()
        .set("certificates.mode=cert-manager")
        .set("reconciler.replicas=1");
    vec![
        Suite::new("cert_manager", options)
            .only_with(&[
                Neighbour::CertManagerController,
                Neighbour::CertManagerCainjector,
            ])
            .exclusive(the_certificate_is_issued_and_its_authority_injected)
            .exclusive(a_renewal_fails_no_write)
            .exclusive(a_renewed_or_replaced_authority_fails_no_write)
            .exclusive(an_upgrade_keeps_the_injected_authority)
            .exclusive(the_mode_can_be_left_and_taken_up_with_a_users_issuer)
            .exclusive(an_uninstall_leaves_only_the_secrets_and_a_reinstall_works),
    ]
}

/// Waits until each hook, by its own `caBundle`, trusts a new connection to each replica.
async fn is_trusted(sandbox: &Sandbox) -> Result {
    eventually("every hook trusts every replica", || async {
        let mut bundles = Vec::new();
        for kind in [
            "MutatingWebhookConfiguration",
            "ValidatingWebhookConfiguration",
        ] {
            let mut configuration = sandbox.in_namespace("").get(kind, NAME).await?;
            let hooks: Vec<ValidatingWebhook> =
                serde_json::from_value(configuration["webhooks"].take())?;
            bundles.extend(hooks.into_iter().map(|hook| hook.client_config.ca_bundle));
        }
        bundles.dedup();
        for bundle in bundles {
            let bundle = bundle.ok_or_else(|| Error::failed("a hook has no caBundle"))?;
            for replica in sandbox.webhook().pods().await? {
                direct_client(&replica, &bundle.0)?
                    .post(String::new())
                    .await?;
            }
        }
        Ok(())
    })
    .await
}

async fn stored(sandbox: &Sandbox, secret: &str, key: &str) -> Result<Vec<u8>> {
    let secrets = sandbox.in_namespace(RELEASE_NAMESPACE).api::<Secret>();
    let value = secrets
        .get(secret)
        .await?
        .data
        .unwrap_or_default()
        .remove(key);
    Ok(value.unwrap_or_default().0)
}

/// Does as `cmctl renew` does, and waits for the new certificate.
async fn renew(sandbox: &Sandbox, certificate: &str) -> Result {
    let ns = sandbox.in_namespace(RELEASE_NAMESPACE);
    let before = eventually("it is at rest", || async {
        let status = ns.get("Certificate", certificate).await?["status"].take();
        ensure!(status["conditions"][1].is_null(), "it is {status}");
        // The expiry is all that tells a replica's certificates apart, and it counts in seconds.
        let now = format!("{:.0}", Timestamp::now());
        ensure!(status["notBefore"] != now, "it is of this second");
        Ok(status)
    });
    let before = before.await?;
    let issuing = json!({"type": "Issuing", "status": "True", "reason": "ManuallyTriggered"});
    let request = json!({"status": {"conditions": [before["conditions"][0], issuing]}});
    ns.patch_status("Certificate", certificate, &request)
        .await?;
    eventually("it is issued again", || async {
        let status = ns.get("Certificate", certificate).await?["status"].take();
        ensure!(status["notAfter"] != before["notAfter"], "it is {status}");
        Ok(())
    })
    .await
}

/// Renews the serving certificate, and waits until each replica serves the new one.
async fn serve_anew(sandbox: &Sandbox) -> Result {
    let replicas = sandbox.webhook().pods().await?;
    let expiry = replicas[0].metric(EXPIRY).await?;
    renew(sandbox, NAME).await?;
    for replica in &replicas {
        eventually("the new certificate is served", || async {
            ensure!(
                replica.metric(EXPIRY).await? > expiry,
                "{} has the old",
                replica.name
            );
            Ok(())
        })
        .await?;
        ensure_eq!(replica.restarts(), 0);
    }
    is_trusted(sandbox).await
}

async fn the_certificate_is_issued_and_its_authority_injected(sandbox: Sandbox) -> Result {
    is_trusted(&sandbox).await?;
    let authority = stored(&sandbox, AUTHORITY_SECRET, "tls.crt").await?;
    for replica in sandbox.webhook().pods().await? {
        direct_client(&replica, &authority)?
            .post(String::new())
            .await?;
    }
    eventually("doctor passes", || async {
        sandbox.plugin("doctor").run().await
    })
    .await?;
    Ok(())
}

async fn a_renewal_fails_no_write(sandbox: Sandbox) -> Result {
    let key = stored(&sandbox, SERVING_SECRET, "tls.key").await?;
    while_writing(&sandbox, serve_anew(&sandbox)).await?;
    let kept = stored(&sandbox, SERVING_SECRET, "tls.key").await? == key;
    ensure!(!kept, "the key was used again");
    Ok(())
}

async fn a_renewed_or_replaced_authority_fails_no_write(sandbox: Sandbox) -> Result {
    let key = || stored(&sandbox, AUTHORITY_SECRET, "tls.key");
    let first = key().await?;
    while_writing(&sandbox, async {
        renew(&sandbox, AUTHORITY).await?;
        ensure!(key().await? == first, "the authority has changed its key");
        serve_anew(&sandbox).await?;

        let ns = sandbox.in_namespace(RELEASE_NAMESPACE);
        ns.delete("Secret", AUTHORITY_SECRET).await?;
        eventually("there is a new authority", || async {
            ensure!(key().await? != first, "there is not");
            Ok(())
        })
        .await?;
        is_trusted(&sandbox).await?;
        serve_anew(&sandbox).await
    })
    .await
}

async fn an_upgrade_keeps_the_injected_authority(sandbox: Sandbox) -> Result {
    while_writing(
        &sandbox,
        sandbox.upgrade(&["admission.timeoutSeconds=9", "log.level=warn"]),
    )
    .await?;
    is_trusted(&sandbox).await
}

async fn the_mode_can_be_left_and_taken_up_with_a_users_issuer(sandbox: Sandbox) -> Result {
    let issuer = json!({
        "apiVersion": "cert-manager.io/v1",
        "kind": "ClusterIssuer",
        "metadata": {"name": "corp"},
        "spec": {"selfSigned": {}},
    });
    let ns = sandbox.in_namespace(RELEASE_NAMESPACE);
    ns.create(&issuer).await?;
    let theirs = "certificates.certManager.issuerRef.kind=ClusterIssuer,certificates.certManager.issuerRef.name=corp";
    for values in ["certificates.mode=self-managed", theirs] {
        sandbox.upgrade(&[values]).await?;
        is_trusted(&sandbox).await?;
    }
    eventually("their issuer has signed it", || async {
        let secret = ns.get("Secret", SERVING_SECRET).await?;
        ensure_eq!(
            secret["metadata"]["annotations"]["cert-manager.io/issuer-name"],
            "corp"
        );
        Ok(())
    })
    .await?;
    is_trusted(&sandbox).await
}

async fn an_uninstall_leaves_only_the_secrets_and_a_reinstall_works(sandbox: Sandbox) -> Result {
    uninstall(&sandbox).run().await?;
    let ns = sandbox.in_namespace(RELEASE_NAMESPACE);
    eventually("only the keys are left", || async {
        let left = ns.kubectl("get certificates,certificaterequests,issuers,secrets -o name");
        let left = left.run().await?;
        let secrets = [AUTHORITY_SECRET, SERVING_SECRET].map(|name| format!("secret/{name}"));
        ensure_eq!(left.lines().collect::<Vec<_>>(), secrets);
        Ok(())
    })
    .await?;
    sandbox.install(&[]).await?;
    eventually("the chart's issuer has signed it", || async {
        let authority = stored(&sandbox, AUTHORITY_SECRET, "tls.crt").await?;
        let replicas = sandbox.webhook().pods().await?;
        direct_client(&replicas[0], &authority)?
            .post(String::new())
            .await
    })
    .await?;
    is_trusted(&sandbox).await
}
