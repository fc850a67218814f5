//! The webhook, the reconciler or the agents: all its replicas at once.

use futures::future::try_join_all;

use crate::{Replica, Result, Sandbox};

/// Stopping or killing holds the processes down, as if their nodes had failed. Their Pods stay.
#[derive(Clone)]
pub struct Component {
    sandbox: Sandbox,
    name: &'static str,
}

impl Sandbox {
    pub fn reconciler(&self) -> Component {
        Component {
            sandbox: self.clone(),
            name: "reconciler",
        }
    }

    /// Both containers, on every Node.
    pub fn agents(&self) -> Component {
        Component {
            sandbox: self.clone(),
            name: "agent",
        }
    }

    pub fn webhook(&self) -> Component {
        Component {
            sandbox: self.clone(),
            name: "webhook",
        }
    }
}

impl Component {
    /// The replicas that are not being deleted.
    pub async fn pods(&self) -> Result<Vec<Replica>> {
        crate::eventually(&format!("the {} has a Pod", self.name), || async {
            let live: Vec<_> = self.every_replica().filter(Replica::is_live).collect();
            crate::ensure!(!live.is_empty(), "it has none");
            Ok(live)
        })
        .await
    }

    /// Sends SIGTERM, and waits for the processes to exit.
    pub async fn stop(&self) -> Result {
        try_join_all(self.pods().await?.iter().map(Replica::stop))
            .await
            .map(drop)
    }

    /// Sends SIGKILL, and waits for the processes to exit.
    pub async fn kill(&self) -> Result {
        try_join_all(self.pods().await?.iter().map(Replica::kill))
            .await
            .map(drop)
    }

    /// Lets the processes run again, and waits until they are ready.
    pub async fn start(&self) -> Result {
        try_join_all(self.pods().await?.iter().map(Replica::start))
            .await
            .map(drop)
    }

    pub async fn restart(&self) -> Result {
        self.stop().await?;
        self.start().await
    }

    /// All that its Pods have logged, past ones included.
    pub async fn logs(&self) -> Result<String> {
        let replicas: Vec<_> = self.every_replica().collect();
        Ok(try_join_all(replicas.iter().map(Replica::logs))
            .await?
            .concat())
    }

    /// The sum over the replicas of [`Replica::metric`].
    pub async fn metric(&self, series: &str) -> Result<f64> {
        let mut pods = self.pods().await?;
        pods.retain(Replica::has_metrics);
        Ok(try_join_all(pods.iter().map(|pod| pod.metric(series)))
            .await?
            .iter()
            .sum())
    }

    pub(crate) fn every_replica(&self) -> impl Iterator<Item = Replica> {
        let replicas = self.sandbox.kubelet().replicas().into_iter();
        replicas.filter(|replica| replica.component() == Some(self.name))
    }
}
