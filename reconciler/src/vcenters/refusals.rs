//! Keeps each vCenter's last refused login on the Lease, where the next leader finds it.
//!
//! Many can read a Lease, so credentials are named there by an HMAC whose key, the Secret's random UID, is known only
//! to those who can read the Secret itself.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::BoxFuture;
use itertools::Itertools;
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use kube::api::PostParams;
use kube::{Api, ResourceExt};
use parking_lot::Mutex;
use ring::hmac;
use secrecy::ExposeSecret;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::time::error::Elapsed;
use tokio::time::timeout;
use tracing::warn;
use volwarden_shared::markers::lease::REFUSED_LOGINS;
use volwarden_vsphere::{Credentials, NotSent, Refusals};

use crate::leader::LEASE;

const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Refusal {
    credentials: String,
    at: Timestamp,
}

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("the API server did not answer in time")]
    Silence(#[from] Elapsed),
    #[error(transparent)]
    Request(#[from] Box<kube::Error>),
}

pub(super) struct LeaseRefusals {
    leases: Api<Lease>,
    secret_uid: Mutex<String>,
}

impl LeaseRefusals {
    pub fn new(kube: kube::Client, namespace: &str) -> Self {
        Self {
            leases: Api::namespaced(kube, namespace),
            secret_uid: Mutex::default(),
        }
    }

    /// Must come before any client is made from that Secret.
    pub fn key_with(&self, secret_uid: &str) {
        secret_uid.clone_into(&mut self.secret_uid.lock());
    }

    async fn read(&self) -> Result<Lease, Error> {
        let read = timeout(PATIENCE, self.leases.get(LEASE)).await?;
        Ok(read.map_err(Box::new)?)
    }

    /// Compare and swap, since the election writes the Lease too.
    async fn store(&self, host: &str, refusal: Option<Refusal>) -> Result<(), Error> {
        let params = PostParams::default();
        let swap = async {
            loop {
                let mut lease = self.read().await?;
                if !set(&mut lease, host, refusal.clone()) {
                    return Ok(());
                }
                match self.leases.replace(LEASE, &params, &lease).await {
                    Err(kube::Error::Api(status)) if status.code == 409 => {}
                    stored => return Ok(stored.map(drop).map_err(Box::new)?),
                }
            }
        };
        timeout(PATIENCE, swap).await?
    }
}

impl Refusals for LeaseRefusals {
    fn age<'a>(
        &'a self,
        host: &'a str,
        credentials: &'a Credentials,
    ) -> BoxFuture<'a, Result<Option<Duration>, NotSent>> {
        Box::pin(async move {
            let lease = self.read().await.map_err(|error| {
                NotSent::Unprepared(format!(
                    "cannot read the Lease {LEASE}, which says whether vCenter {host} has just refused this password: {error}"
                ))
            })?;
            let digest = digest(&self.secret_uid.lock(), credentials);
            Ok(age(&lease, host, &digest, Timestamp::now()))
        })
    }

    fn note<'a>(&'a self, host: &'a str, refused: Option<&'a Credentials>) -> BoxFuture<'a, ()> {
        let refusal = refused.map(|credentials| Refusal {
            credentials: digest(&self.secret_uid.lock(), credentials),
            at: Timestamp::now(),
        });
        Box::pin(async move {
            if let Err(error) = self.store(host, refusal).await {
                warn!(vcenter = host, %error, "cannot note on the Lease how the login ended");
            }
        })
    }
}

fn digest(secret_uid: &str, Credentials { user, password }: &Credentials) -> String {
    let key = hmac::Key::new(hmac::HMAC_SHA256, secret_uid.as_bytes());
    let credentials = json!([user, password.expose_secret()]).to_string();
    let tag = hmac::sign(&key, credentials.as_bytes());
    format!("{:02x}", tag.as_ref().iter().format(""))
}

/// By host. Text that someone has mangled counts as none.
fn refusals(lease: &Lease) -> BTreeMap<String, Refusal> {
    let text = lease.annotations().get(REFUSED_LOGINS);
    let parsed = text.and_then(|text| serde_json::from_str(text).ok());
    parsed.unwrap_or_default()
}

/// The time is another machine's. One that lies ahead counts as now, so a wrong clock costs at most one whole wait.
fn age(lease: &Lease, host: &str, digest: &str, now: Timestamp) -> Option<Duration> {
    let refusal = refusals(lease).remove(host)?;
    let age = now.duration_since(refusal.at).try_into();
    (refusal.credentials == digest).then(|| age.unwrap_or_default())
}

/// Says whether the Lease has changed.
fn set(lease: &mut Lease, host: &str, refusal: Option<Refusal>) -> bool {
    let mut all = refusals(lease);
    if all.remove(host) == refusal {
        return false;
    }
    all.extend(refusal.map(|refusal| (host.to_owned(), refusal)));
    let annotations = lease.annotations_mut();
    if all.is_empty() {
        annotations.remove(REFUSED_LOGINS);
    } else {
        annotations.insert(REFUSED_LOGINS.to_owned(), json!(all).to_string());
    }
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_digest_depends_on_the_secrets_uid_the_user_and_the_password() {
        let digests = [
            ("uid", "ab", "c"),
            ("other", "ab", "c"),
            ("uid", "a", "bc"),
            ("uid", "ab", "d"),
        ]
        .map(|(uid, user, password)| {
            let (user, password) = (user.into(), password.into());
            digest(uid, &Credentials { user, password })
        });
        assert!(digests.iter().all_unique(), "{digests:?}");
    }

    #[test]
    fn a_refusal_holds_for_its_own_host_and_credentials_until_a_login_works() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let mut lease = Lease::default();
        let refusal = Refusal {
            credentials: "wrong".into(),
            at: at(100),
        };
        assert!(set(&mut lease, "vc1", Some(refusal)));
        assert!(!set(&mut lease, "vc2", None));
        for (host, digest, now, seconds) in [
            ("vc1", "wrong", 130, Some(30)),
            ("vc1", "wrong", 10, Some(0)),
            ("vc1", "corrected", 130, None),
            ("vc2", "wrong", 130, None),
        ] {
            let expected = seconds.map(Duration::from_secs);
            assert_eq!(age(&lease, host, digest, at(now)), expected);
        }
        assert!(set(&mut lease, "vc1", None));
        assert!(lease.annotations().is_empty());
    }
}
