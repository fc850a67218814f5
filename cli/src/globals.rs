//! The flags that every kubectl command takes.

use std::path::PathBuf;

use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use volwarden_shared::Key;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Global options")]
pub struct Globals {
    /// The namespace to work in, in place of the context's
    #[arg(short, long, global = true, value_parser = crate::names::name)]
    pub(crate) namespace: Option<String>,

    /// Work in every namespace
    #[arg(short = 'A', long, global = true)]
    pub(crate) all_namespaces: bool,

    /// The kubeconfig context to use
    #[arg(long, global = true)]
    context: Option<String>,

    /// The kubeconfig file to use
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,

    /// Do not ask before making a change
    #[arg(short, long, global = true)]
    pub(crate) yes: bool,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot connect to a cluster: {0}; check --kubeconfig, KUBECONFIG and --context")]
pub struct ConnectError(crate::Failure);

impl Globals {
    /// A client whose default namespace is that of `-n`, or else the context's.
    pub async fn connect(&self) -> Result<Client, ConnectError> {
        self.connect_as(None).await
    }

    /// The same, impersonating `user` if there is one.
    pub(crate) async fn connect_as(&self, user: Option<String>) -> Result<Client, ConnectError> {
        let mut config = self.config().await.map_err(ConnectError)?;
        if user.is_some() {
            (
                config.auth_info.impersonate,
                config.auth_info.impersonate_groups,
            ) = (user, None);
        }
        if let Some(namespace) = &self.namespace {
            config.default_namespace.clone_from(namespace);
        }
        Client::try_from(config).map_err(|error| ConnectError(error.into()))
    }

    /// The namespace to list, which is empty for all of them.
    pub fn scope<'a>(&self, client: &'a Client) -> &'a str {
        if self.all_namespaces {
            ""
        } else {
            client.default_namespace()
        }
    }

    /// Where the object of this name is.
    pub(crate) fn key(&self, client: &Client, name: &str) -> Result<Key, &'static str> {
        if self.all_namespaces {
            return Err("a name cannot go with -A; give its namespace with -n");
        }
        Ok(Key::new(client.default_namespace(), name))
    }

    async fn config(&self) -> Result<Config, crate::Failure> {
        let options = KubeConfigOptions {
            context: self.context.clone(),
            ..KubeConfigOptions::default()
        };
        Ok(match (&self.kubeconfig, &self.context) {
            (Some(path), _) => {
                Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &options).await?
            }
            (None, Some(_)) => Config::from_kubeconfig(&options).await?,
            (None, None) => Config::infer().await?,
        })
    }
}
