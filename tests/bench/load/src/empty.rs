//! The baseline: what TLS and HTTP cost before any review is looked at.

use std::{future::pending, net::SocketAddr, path::PathBuf, sync::Arc};

use axum::body::Bytes;
use rustls::{
    crypto::ring::sign::any_supported_type,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::{CertifiedKey, SingleCertAndKey},
};

use crate::{Result, server};

#[derive(clap::Args)]
pub struct Settings {
    address: SocketAddr,
    /// A PEM file with the certificate and its key.
    identity: PathBuf,
}

/// With as many threads as the webhook has.
#[tokio::main(flavor = "current_thread")]
pub async fn serve(Settings { address, identity }: Settings) -> Result {
    let chain = vec![CertificateDer::from_pem_file(&identity)?];
    let key = any_supported_type(&PrivateKeyDer::from_pem_file(&identity)?)?;
    let certificate = Arc::new(SingleCertAndKey::from(CertifiedKey::new(chain, key)));
    let handler = async |_: Bytes| ();
    Ok(server::serve(address, certificate, handler, pending()).await?)
}
