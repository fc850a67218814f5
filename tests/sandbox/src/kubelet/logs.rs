//! The one route of the kubelet's API that `kubectl logs` and Helm's hooks need.

use std::net::{Ipv4Addr, TcpListener};

use axum::{
    Router,
    extract::{Path, State},
    routing::get,
};
use axum_server::tls_rustls::RustlsConfig;
use http::{StatusCode, Uri};

use super::Kubelet;
use crate::{
    Result,
    control_plane::{CERTIFICATE, KEY},
    host::Background,
};

/// Returns the port.
pub(super) async fn serve(kubelet: &Kubelet, background: &Background) -> Result<u16> {
    let folder = kubelet.machine.folder.state();
    let tls = RustlsConfig::from_pem_file(folder.join(CERTIFICATE), folder.join(KEY)).await?;
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    listener.set_nonblocking(true)?;
    let port = listener.local_addr()?.port();
    let routes = Router::new()
        .route("/containerLogs/{namespace}/{pod}/{container}", get(logs))
        .with_state(kubelet.clone());
    background.spawn(async {
        axum_server::from_tcp_rustls(listener, tls)?
            .serve(routes.into_make_service())
            .await
    });
    Ok(port)
}

/// Honours `--tail`. With `--follow` it still ends at the present.
async fn logs(
    State(kubelet): State<Kubelet>,
    Path((_, pod, container)): Path<(String, String, String)>,
    uri: Uri,
) -> Result<String, StatusCode> {
    let replica = kubelet
        .replicas()
        .into_iter()
        .rfind(|replica| replica.name == pod && replica.container_name() == container);
    let text = replica
        .ok_or(StatusCode::NOT_FOUND)?
        .logs()
        .await
        .unwrap_or_default();
    let mut parameters = uri.query().unwrap_or_default().split('&');
    let tail = parameters.find_map(|parameter| parameter.strip_prefix("tailLines=")?.parse().ok());
    let lines: Vec<_> = text.split_inclusive('\n').collect();
    Ok(lines[lines.len().saturating_sub(tail.unwrap_or(usize::MAX))..].concat())
}
