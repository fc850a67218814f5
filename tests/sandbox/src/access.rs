//! How to reach a sandbox's API server, as anyone.

use std::path::PathBuf;

use k8s_openapi::api::core::v1::ServiceAccount;
use kube::{Api, Client, Config, api::PostParams};
use serde_json::{Value, json};

use crate::{Error, Result};

const TOKEN_LIFETIME_SECONDS: i64 = 30 * 24 * 60 * 60;

#[derive(Clone)]
pub(crate) struct Access {
    pub server: String,
    pub certificate: PathBuf,
    pub certificate_der: Vec<u8>,
    pub admin_token: String,
}

impl Access {
    /// Sends no credentials of its own, and hides no failure behind a retry.
    pub fn anonymous(&self) -> Result<Config> {
        let mut config = Config::new(self.server.parse().map_err(Error::failed)?);
        // Given only a file, kube would first parse all of the system's authorities, for each client.
        config.root_cert = Some(vec![self.certificate_der.clone()]);
        config.default_retry = false;
        Ok(config)
    }

    pub fn admin(&self) -> Result<Client> {
        Ok(self.admin_config()?.try_into()?)
    }

    pub fn impersonating(&self, user: &str, groups: Vec<String>) -> Result<Client> {
        let mut config = self.admin_config()?;
        config.auth_info.impersonate = Some(user.to_owned());
        config.auth_info.impersonate_groups = Some(groups);
        Ok(config.try_into()?)
    }

    fn admin_config(&self) -> Result<Config> {
        let mut config = self.anonymous()?;
        config.auth_info.token = Some(self.admin_token.clone().into());
        Ok(config)
    }

    /// A service account's token. Unless `holder` is null, it ends with the object that this refers to.
    pub async fn token(&self, namespace: &str, account: &str, holder: Value) -> Result<String> {
        let request = serde_json::from_value(json!({"spec": {
            "audiences": [],
            "expirationSeconds": TOKEN_LIFETIME_SECONDS,
            "boundObjectRef": holder,
        }}))?;
        let granted = Api::<ServiceAccount>::namespaced(self.admin()?, namespace)
            .create_token_request(account, &PostParams::default(), &request)
            .await?;
        let granted = serde_json::to_value(granted)?;
        Ok(granted["status"]["token"]
            .as_str()
            .unwrap_or_default()
            .into())
    }

    /// The text of a kubeconfig. `server` is ours, or a proxy in front of it.
    pub fn kubeconfig(&self, server: &str, token: &str, namespace: &str) -> String {
        let cluster = json!({"server": server, "certificate-authority": self.certificate});
        let context = json!({"cluster": "sandbox", "user": "sandbox", "namespace": namespace});
        let kubeconfig = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "sandbox", "cluster": cluster}],
            "users": [{"name": "sandbox", "user": {"token": token}}],
            "contexts": [{"name": "sandbox", "context": context}],
            "current-context": "sandbox",
        });
        format!("{kubeconfig:#}\n")
    }
}
