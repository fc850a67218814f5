//! A test's handle on one Node: its files, and its agent.

use std::path::{Path, PathBuf};

use crate::{Error, Replica, Result, Sandbox, eventually};

#[derive(Clone)]
pub struct Node {
    sandbox: Sandbox,
    name: String,
}

impl Sandbox {
    pub fn node(&self, name: &str) -> Node {
        Node {
            sandbox: self.clone(),
            name: name.to_owned(),
        }
    }
}

impl Node {
    pub fn name(&self) -> &str {
        &self.name
    }

    /// What stands for one of the Node's own paths. This process gets there by [`Sandbox::reach`].
    pub fn host_path(&self, path: impl AsRef<Path>) -> PathBuf {
        self.sandbox.kubelet().host_path(&self.name, path.as_ref())
    }

    pub async fn agent(&self) -> Result<Replica> {
        self.container("agent").await
    }

    pub async fn watchdog(&self) -> Result<Replica> {
        self.container("watchdog").await
    }

    /// Neither sees the other die. Both stay down until they are started.
    pub async fn kill_agent_and_watchdog(&self) -> Result {
        let (agent, watchdog) = (self.agent().await?, self.watchdog().await?);
        let _suspended = (agent.freeze(), watchdog.freeze());
        tokio::try_join!(agent.kill(), watchdog.kill()).map(drop)
    }

    async fn container(&self, name: &str) -> Result<Replica> {
        let agents = self.sandbox.agents();
        let is_wanted = |replica: &Replica| {
            replica.is_live() && replica.node() == self.name && replica.container_name() == name
        };
        eventually(&format!("{} has its {name}", self.name), || async {
            let found = agents.every_replica().find(is_wanted);
            found.ok_or_else(|| Error::failed("the agent has no Pod there"))
        })
        .await
    }
}
