//! The webhook as a running service: its certificates, upgrades, and CRDs that come late.

use base64::prelude::{BASE64_STANDARD, Engine};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use serde_json::{Value, json};
use volwarden_sandbox::fixtures::{self, Manifest};
use volwarden_sandbox::stand_ins::crds::{self, GroupRelease};
use volwarden_sandbox::{
    Error, Options, RELEASE_NAMESPACE, Result, Sandbox, Suite, ensure, ensure_eq, eventually,
};

use crate::admission::{direct_client, while_writing};

pub const NAME: &str = "volwarden-webhook";
const HOST: &str = "volwarden-webhook.volwarden-system.svc";
pub const EXPIRY: &str = "volwarden_webhook_certificate_expiry_timestamp_seconds";

pub fn suites() -> Vec<Suite> {
    let bare = || Options::default().bare().set("reconciler.replicas=0");
    let short_lived = bare()
        .crd_values(crds::group_snapshots(GroupRelease::V1))
        .set("certificates.selfManaged.lifetime=36s");
    vec![
        Suite::new("certificates", short_lived)
            .test(a_short_lived_certificate_and_its_authority_rotate_with_no_failed_write)
            .test(a_crd_that_comes_late_is_watched_with_no_restart)
            .test(cert_manager_is_asked_for_what_the_webhook_mounts)
            .exclusive(a_deleted_authority_is_replaced_with_no_failed_write)
            .exclusive(a_rolling_upgrade_changes_rules_with_no_failed_write),
        Suite::new("certificates_own", bare().set("webhook.replicas=1"))
            .test(a_users_secret_is_reloaded_unless_it_is_bad),
    ]
}

/// What the API server trusts.
async fn bundle(sandbox: &Sandbox) -> Result<String> {
    let configuration = sandbox
        .in_namespace("default")
        .get("ValidatingWebhookConfiguration", NAME)
        .await?;
    let encoded = configuration["webhooks"][0]["clientConfig"]["caBundle"]
        .as_str()
        .unwrap_or_default();
    String::from_utf8(BASE64_STANDARD.decode(encoded).map_err(Error::failed)?)
        .map_err(Error::failed)
}

/// Waits until nothing of `first` is trusted, and shows all the while that a new connection to
/// either replica works: the API server's own connections are kept open.
async fn until_retired(sandbox: &Sandbox, first: &str) -> Result {
    let replicas = sandbox.webhook().pods().await?;
    ensure_eq!(replicas.len(), 2);
    eventually("the first authority is retired", || async {
        let trusted = bundle(sandbox).await?;
        for replica in &replicas {
            let answer = direct_client(replica, trusted.as_bytes())?
                .post(String::new())
                .await;
            if answer.is_err() && trusted == bundle(sandbox).await? {
                return Ok(answer.map(drop));
            }
        }
        ensure!(
            !first
                .split_inclusive("END CERTIFICATE-----\n")
                .any(|root| trusted.contains(root)),
            "it is not"
        );
        Ok(Ok(()))
    })
    .await?
}

async fn a_short_lived_certificate_and_its_authority_rotate_with_no_failed_write(
    sandbox: Sandbox,
) -> Result {
    let replicas = sandbox.webhook().pods().await?;
    let (expiry, first) = (replicas[0].metric(EXPIRY).await?, bundle(&sandbox).await?);
    while_writing(&sandbox, until_retired(&sandbox, &first)).await?;
    for replica in replicas {
        ensure!(
            replica.metric(EXPIRY).await? > expiry,
            "{} serves the old certificate",
            replica.name
        );
        ensure_eq!(replica.restarts(), 0);
    }
    Ok(())
}

async fn a_deleted_authority_is_replaced_with_no_failed_write(sandbox: Sandbox) -> Result {
    let (namespace, secret) = (
        sandbox.in_namespace(RELEASE_NAMESPACE),
        format!("{NAME}-ca"),
    );
    let first = bundle(&sandbox).await?;
    while_writing(&sandbox, async {
        namespace.delete("Secret", &secret).await?;
        until_retired(&sandbox, &first).await
    })
    .await?;
    namespace.get("Secret", &secret).await.map(drop)
}

async fn a_rolling_upgrade_changes_rules_with_no_failed_write(sandbox: Sandbox) -> Result {
    let rules = [
        "admission.rules.group-selector=warn",
        "admission.rules.group-class=off",
    ];
    while_writing(&sandbox, sandbox.upgrade(&rules)).await?;

    let selector = json!({"spec": {"source": {"selector": {"matchLabels": null}}}});
    let broken = [
        fixtures::group("default", "all", "odd", "db").with(selector),
        fixtures::group_class("odd").with(json!({"parameters": {"speed": "high"}})),
    ];
    let applied = sandbox
        .kubectl("apply --dry-run=server -f -")
        .manifests(&broken)
        .output()
        .await?;
    ensure!(applied.code == 0, "{}", applied.stderr);
    ensure!(
        applied.stderr.starts_with("Warning: group-selector: "),
        "{}",
        applied.stderr
    );
    ensure_eq!(applied.stderr.lines().count(), 1);
    Ok(())
}

async fn a_crd_that_comes_late_is_watched_with_no_restart(sandbox: Sandbox) -> Result {
    let namespace = sandbox.namespace("late").await?;
    let mut late = crds::lenient();
    late.retain(|crd| crd["spec"]["group"] == "vmoperator.vmware.com");
    namespace.apply(&late).await?;
    let objects = [
        fixtures::vm(namespace.name(), "db", &[])
            .annotate("vmoperator.vmware.com/vm-owned-volumes", "true"),
        fixtures::vm_snapshot(namespace.name(), "now", "db"),
    ];
    eventually("the kinds are served", || namespace.apply(&objects)).await?;
    let patch = json!({"spec": {"volumes": fixtures::volumes(&["data"])}});
    eventually("the webhook knows of the snapshot", || async {
        let refusal = namespace
            .kubectl("patch vm db --dry-run=server --type merge")
            .arg(format!("--patch={patch}"))
            .refused()
            .await?;
        ensure!(
            refusal.contains("vm-volumes-during-snapshot: "),
            "{refusal}"
        );
        Ok(())
    })
    .await?;
    ensure!(
        sandbox
            .webhook()
            .pods()
            .await?
            .iter()
            .all(|replica| replica.restarts() == 0),
        "it restarted"
    );
    Ok(())
}

/// For runs that have no cert-manager. It follows only the names from object to object.
async fn cert_manager_is_asked_for_what_the_webhook_mounts(sandbox: Sandbox) -> Result {
    let render =
        sandbox.helm("template volwarden -n volwarden-system --set certificates.mode=cert-manager");
    let rendered = render.arg(sandbox.chart().display()).run().await?;
    let objects: Vec<Value> = serde_saphyr::from_multiple(&rendered).map_err(Error::failed)?;
    let find = |kind: &str, name: &Value| {
        let found = objects
            .iter()
            .find(|object| object["kind"] == kind && object["metadata"]["name"] == *name);
        found.ok_or_else(|| Error::failed(format!("there is no {kind} {name}")))
    };
    let name = json!(NAME);
    let serving = &find("Certificate", &name)?["spec"];
    ensure_eq!(serving["dnsNames"], json!([HOST]));
    let pod = &find("Deployment", &name)?["spec"]["template"]["spec"];
    ensure_eq!(
        pod["volumes"][0]["secret"]["secretName"],
        serving["secretName"]
    );
    let authority = &find("Certificate", &json!(format!("{NAME}-ca")))?["spec"];
    ensure_eq!(
        find("Issuer", &serving["issuerRef"]["name"])?["spec"]["ca"]["secretName"],
        authority["secretName"]
    );
    ensure_eq!(
        find("Issuer", &authority["issuerRef"]["name"])?["spec"],
        json!({"selfSigned": {}})
    );
    for kind in [
        "MutatingWebhookConfiguration",
        "ValidatingWebhookConfiguration",
    ] {
        let source =
            &find(kind, &name)?["metadata"]["annotations"]["cert-manager.io/inject-ca-from"];
        ensure_eq!(*source, format!("{RELEASE_NAMESPACE}/{NAME}"));
    }
    Ok(())
}

fn own_authority() -> Result<CertifiedIssuer<'static, KeyPair>> {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params
        .distinguished_name
        .push(rcgen::DnType::CommonName, "Example CA");
    Ok(CertifiedIssuer::self_signed(params, KeyPair::generate()?)?)
}

/// A TLS Secret whose certificate ends in `year`, and that moment in seconds.
fn own_secret(authority: &CertifiedIssuer<KeyPair>, host: &str, year: i32) -> Result<(Value, i64)> {
    let (key, mut params) = (
        KeyPair::generate()?,
        CertificateParams::new([host.to_owned()])?,
    );
    params.not_after = rcgen::date_time_ymd(year, 1, 1);
    let secret = json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "type": "kubernetes.io/tls",
        "metadata": {"name": "own"},
        "stringData": {"tls.crt": params.signed_by(&key, authority)?.pem(), "tls.key": key.serialize_pem()},
    });
    Ok((secret, params.not_after.unix_timestamp()))
}

async fn a_users_secret_is_reloaded_unless_it_is_bad(sandbox: Sandbox) -> Result {
    let (namespace, authority) = (sandbox.in_namespace(RELEASE_NAMESPACE), own_authority()?);
    let (first, first_expiry) = own_secret(&authority, HOST, 2200)?;
    namespace.apply(&[first]).await?;
    let trusted = format!("certificates.secret.caBundle={}", authority.pem());
    let values = [
        "certificates.mode=secret",
        "certificates.secret.name=own",
        &trusted,
    ];
    sandbox
        .helm_upgrade(&values)
        .arg("--force-conflicts")
        .run()
        .await?;
    sandbox.rolled_out().await?;
    let replica = &sandbox.webhook().pods().await?[0];
    let serves = async |expiry: i64| {
        ensure_eq!(
            replica.metric(EXPIRY).await?.to_string(),
            expiry.to_string()
        );
        direct_client(replica, authority.pem().as_bytes())?
            .post(String::new())
            .await
            .map(drop)
    };

    while_writing(&sandbox, async {
        namespace
            .apply(&[own_secret(&authority, "other.example", 2201)?.0])
            .await?;
        eventually("the bad certificate is reported", || async {
            ensure!(
                replica.logs().await?.contains("does not list the DNS name"),
                "it is not"
            );
            Ok(())
        })
        .await?;
        serves(first_expiry).await?;

        let (second, second_expiry) = own_secret(&authority, HOST, 2202)?;
        namespace.apply(&[second]).await?;
        eventually("the good one is served", || serves(second_expiry)).await
    })
    .await?;
    ensure_eq!(replica.restarts(), 0);
    Ok(())
}
