//! As little of an HTTP client as will do, so that it costs less than the server that it measures.

use std::{net::SocketAddr, ops::Range, path::Path, sync::Arc};

use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, ServerName, pem::PemObject},
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};
use tokio_rustls::{TlsConnector, client::TlsStream};

use crate::Result;

pub fn trusting(authorities: &Path) -> Result<TlsConnector> {
    let mut roots = RootCertStore::empty();
    for authority in CertificateDer::pem_file_iter(authorities)? {
        roots.add(authority?)?;
    }
    #[expect(deprecated, reason = "ring is the one provider that we build")]
    let provider = rustls::crypto::ring::default_provider();
    let config = ClientConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth();
    Ok(Arc::new(config).into())
}

/// The bytes of a whole request.
pub fn post(host: &str, path: &str, body: &str) -> Vec<u8> {
    let length = body.len();
    format!(
        "POST {path} HTTP/1.1\r\nHost: {host}\r\nContent-Type: application/json\r\nContent-Length: {length}\r\n\r\n{body}"
    )
    .into_bytes()
}

pub struct Connection {
    stream: TlsStream<TcpStream>,
    received: Vec<u8>,
}

impl Connection {
    pub async fn open(tls: &TlsConnector, address: SocketAddr, host: &str) -> Result<Self> {
        let socket = TcpStream::connect(address).await?;
        socket.set_nodelay(true)?;
        let host = ServerName::try_from(host.to_owned())?;
        Ok(Self {
            stream: tls.connect(host, socket).await?,
            received: Vec::with_capacity(4096),
        })
    }

    /// Sends a request, and gives the body of its response.
    pub async fn exchange(&mut self, request: &[u8]) -> Result<&[u8]> {
        self.stream.write_all(request).await?;
        self.stream.flush().await?;
        self.received.clear();
        loop {
            if self.stream.read_buf(&mut self.received).await? == 0 {
                return Err("the server closed the connection".into());
            }
            if let Some(body) = whole_body(&self.received)? {
                return Ok(&self.received[body]);
            }
        }
    }
}

/// Where the body of a response lies, once all of it is there.
fn whole_body(received: &[u8]) -> Result<Option<Range<usize>>> {
    let mut headers = [httparse::EMPTY_HEADER; 8];
    let mut response = httparse::Response::new(&mut headers);
    let httparse::Status::Complete(start) = response.parse(received)? else {
        return Ok(None);
    };
    let mut headers = response.headers.iter();
    let length = headers.find(|header| header.name.eq_ignore_ascii_case("content-length"));
    let (Some(200), Some(length)) = (response.code, length) else {
        return Err(format!("the server answered {}", String::from_utf8_lossy(received)).into());
    };
    let end = start + str::from_utf8(length.value)?.parse::<usize>()?;
    Ok((end <= received.len()).then_some(start..end))
}
