//! The TLS listener.

use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::Request;
use axum::handler::{Handler, HandlerWithoutStateExt};
use axum_server::Handle;
use axum_server::accept::NoDelayAcceptor;
use axum_server::tls_rustls::{RustlsAcceptor, RustlsConfig};
use rustls::ServerConfig;
use rustls::server::ResolvesServerCert;

/// By then the API server has given up on any review that is still open.
const LAST_ANSWERS: Duration = Duration::from_secs(10);

/// Serves until `stop`, and then until the open requests have their answers.
pub(crate) async fn serve<T: 'static>(
    address: SocketAddr,
    certificate: Arc<dyn ResolvesServerCert>,
    handler: impl Handler<T, ()>,
    stop: impl Future<Output = ()>,
) -> io::Result<()> {
    #[expect(
        deprecated,
        reason = "ring lacks post-quantum key exchange, but is the one provider that we build"
    )]
    let provider = rustls::crypto::ring::default_provider();
    let mut tls = ServerConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()
        .map_err(io::Error::other)?
        .with_no_client_auth()
        .with_cert_resolver(certificate);
    // One HTTP/2 connection would pin an API server to a single replica.
    tls.alpn_protocols = vec![b"http/1.1".to_vec()];
    let acceptor =
        RustlsAcceptor::new(RustlsConfig::from_config(tls.into())).acceptor(NoDelayAcceptor);
    let handle = Handle::new();
    let server = axum_server::bind(address)
        .acceptor(acceptor)
        .http1_only()
        .handle(handle.clone());
    let gathering = move |request: Request| async move {
        let response = handler.call(request, ()).await;
        // Every review that has arrived is then judged before any answer is sent, which under load is much cheaper.
        tokio::task::yield_now().await;
        response
    };
    let mut serving = pin!(server.serve(gathering.into_make_service()));
    tokio::select! {
        failed = &mut serving => failed,
        () = stop => {
            handle.graceful_shutdown(Some(LAST_ANSWERS));
            serving.await
        }
    }
}
