//! What ends either process. What only ends an attempt is a fault in its status.

use std::io;

use volwarden_shared::monitoring::ServeError;

use crate::host::NodeError;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot reach Kubernetes: {0}; run in a Pod, or set KUBECONFIG")]
    Kubernetes(#[source] Box<kube::Error>),
    #[error("cannot start a thread or listen for signals: {0}; check the container's limits")]
    Start(#[source] io::Error),
    #[error(transparent)]
    Node(#[from] NodeError),
    #[error(transparent)]
    Monitoring(#[from] ServeError),
}
