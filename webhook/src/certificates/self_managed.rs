//! Keeps one authority in a Secret for all replicas, trusted by the API server and served from.
//!
//! There is no leader: every replica runs this, and each write is a compare-and-swap.

use std::time::Duration;

use futures::StreamExt;
use jiff::Timestamp;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{Api, PostParams};

use super::Serving;
use super::authority::{self, Authority, IssueError, Root, Served, Step};
use super::trust::Configurations;

const BUNDLE: &str = "ca.crt";
const KEY: &str = "ca.key";

const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const PAUSE_AFTER_CONFLICT: Duration = Duration::from_millis(50);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);
const ROUND_DEADLINE: Duration = Duration::from_secs(30);

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(transparent)]
    Api(#[from] kube::Error),
    #[error(transparent)]
    Issue(#[from] IssueError),
    #[error("the API server did not answer in time")]
    Timeout,
}

pub(super) struct Manager {
    secrets: Api<Secret>,
    secret_name: String,
    configurations: Configurations,
    host: String,
    lifetime: Duration,
    served: Option<Served>,
    /// The root to move to, and when this replica first saw it published.
    settling: Option<(Root, Timestamp)>,
}

impl Manager {
    pub fn new(
        client: &kube::Client,
        namespace: &str,
        name: &str,
        host: String,
        lifetime: Duration,
    ) -> Self {
        Self {
            secrets: Api::namespaced(client.clone(), namespace),
            secret_name: format!("{name}-ca"),
            configurations: Configurations::new(client, name),
            host,
            lifetime,
            served: None,
            settling: None,
        }
    }

    pub async fn run(mut self, serving: &Serving) {
        let mut changes = self.configurations.changes();
        loop {
            let round = tokio::time::timeout(ROUND_DEADLINE, self.round(serving)).await;
            let pause = match round.unwrap_or(Err(Error::Timeout)) {
                Ok(()) => (self.lifetime / 40).min(LONGEST_PAUSE),
                // Another replica wrote first.
                Err(Error::Api(kube::Error::Api(status))) if status.code == 409 => {
                    PAUSE_AFTER_CONFLICT
                }
                Err(error) => {
                    tracing::warn!(%error, secret = self.secret_name, "cannot check the certificate; retrying");
                    PAUSE_AFTER_FAILURE
                }
            };
            tokio::select! {
                () = tokio::time::sleep(pause) => {}
                Some(()) = changes.next() => {}
            }
        }
    }

    async fn round(&mut self, serving: &Serving) -> Result<(), Error> {
        // Read before the Secret, so that a bundle older than the published one meets a conflict.
        let configurations = self.configurations.read().await?;
        let authority = self.current_authority().await?;
        for configuration in configurations {
            configuration.publish(&authority.bundle()).await?;
        }
        let now = Timestamp::now();
        if self.should_move_to(&authority, now) {
            serving.replace(authority.issue(&self.host, now)?);
            self.served = Some(Served {
                root: authority.root,
                since: now,
            });
        }
        Ok(())
    }

    /// Reads the Secret, and first brings it up to date if need be.
    async fn current_authority(&self) -> Result<Authority, Error> {
        let secret = self.secrets.get_opt(&self.secret_name).await?;
        let stored = secret.as_ref().and_then(stored_authority);
        let now = Timestamp::now();
        let step = authority::plan(stored.as_ref(), self.served.as_ref(), self.lifetime, now);
        let authority = match (step, stored) {
            (Step::Keep, Some(stored)) => return Ok(stored),
            (Step::RetireEarlier, Some(mut stored)) => {
                stored.retire_earlier();
                stored
            }
            (Step::Renew { still_trusted }, _) => {
                Authority::generate(still_trusted, self.lifetime, now)?
            }
            (_, None) => Authority::generate(Vec::new(), self.lifetime, now)?,
        };
        self.store(secret, &authority).await?;
        tracing::info!(
            secret = self.secret_name,
            "updated the certificate authority"
        );
        Ok(authority)
    }

    async fn store(&self, secret: Option<Secret>, authority: &Authority) -> kube::Result<Secret> {
        let data = [(BUNDLE, authority.bundle()), (KEY, authority.key_pem())]
            .map(|(key, pem)| (key.to_owned(), ByteString(pem.into_bytes())));
        let exists = secret.is_some();
        let mut secret = Secret {
            data: Some(data.into()),
            ..secret.unwrap_or_default()
        };
        if exists {
            self.secrets
                .replace(&self.secret_name, &PostParams::default(), &secret)
                .await
        } else {
            secret.metadata.name = Some(self.secret_name.clone());
            self.secrets.create(&PostParams::default(), &secret).await
        }
    }

    /// Called once `authority` is published. Waits for it to settle only while what is being
    /// served still passes.
    fn should_move_to(&mut self, authority: &Authority, now: Timestamp) -> bool {
        let root = &authority.root;
        match &self.served {
            Some(served) if served.root == *root => false,
            Some(served) if authority.accepts(&served.root, now) => {
                self.settling.take_if(|(settling, _)| settling != root);
                let (_, since) = self.settling.get_or_insert_with(|| (root.clone(), now));
                now.duration_since(*since) >= root.settling_time()
            }
            _ => true,
        }
    }
}

fn stored_authority(secret: &Secret) -> Option<Authority> {
    let text = |key| str::from_utf8(&secret.data.as_ref()?.get(key)?.0).ok();
    Authority::parse(text(BUNDLE)?, text(KEY)?)
}
