//! Decides, during the handshake and so before any credentials are sent, whether a server is the vCenter.

use std::io;
use std::sync::Arc;

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, OtherError, RootCertStore,
    SignatureScheme,
};

use crate::error::{SetupError, one_line};
use crate::thumbprint::Thumbprint;

/// Which certificates to accept.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Trust {
    /// Those that the system's authorities signed.
    System,
    /// Those that these authorities signed, given as PEM. The system's are not used.
    Authorities(Vec<u8>),
    /// The one with this thumbprint and, as in the CSI driver, those that the system's authorities signed.
    Thumbprint(Thumbprint),
    /// Any at all.
    Insecure,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{reason}")]
pub(crate) struct Rejection {
    pub reason: String,
    pub presented: Thumbprint,
}

/// Digs the verifier's rejection out of the errors that the HTTP stack wraps it in.
pub(crate) fn rejection(error: &(dyn std::error::Error + 'static)) -> Option<Rejection> {
    if let Some(rustls::Error::InvalidCertificate(CertificateError::Other(other))) =
        error.downcast_ref()
    {
        return other.0.downcast_ref().cloned();
    }
    match error.downcast_ref::<io::Error>() {
        Some(wrapper) => rejection(wrapper.get_ref()?),
        None => rejection(error.source()?),
    }
}

pub fn client_config(trust: &Trust) -> Result<ClientConfig, SetupError> {
    #[expect(
        deprecated,
        reason = "ring lacks post-quantum key exchange, but is the one provider that we build"
    )]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let verifier = Verifier::new(trust, Arc::clone(&provider))?;
    let versions =
        ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let config = versions.map_err(|error| SetupError::Tls(error.to_string()))?;
    Ok(config
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier))
        .with_no_client_auth())
}

#[derive(Debug)]
struct Verifier {
    provider: Arc<CryptoProvider>,
    insecure: bool,
    /// Certificates that are accepted as they are.
    pinned: Vec<Thumbprint>,
    /// Absent where there is no authority to trust.
    chain: Option<Arc<dyn ServerCertVerifier>>,
}

impl Verifier {
    fn new(trust: &Trust, provider: Arc<CryptoProvider>) -> Result<Self, SetupError> {
        let system = || -> Option<Arc<dyn ServerCertVerifier>> {
            Some(Arc::new(
                rustls_platform_verifier::Verifier::new(Arc::clone(&provider)).ok()?,
            ))
        };
        let (pinned, chain) = match trust {
            Trust::Insecure => (Vec::new(), None),
            Trust::System => (Vec::new(), system()),
            Trust::Thumbprint(thumbprint) => (vec![thumbprint.clone()], system()),
            Trust::Authorities(pem) => {
                let certificates: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem).collect();
                let certificates = certificates.map_err(|_| SetupError::Authorities)?;
                // A self-signed server is its own authority, which chain validation refuses as a leaf.
                let pinned = certificates
                    .iter()
                    .map(|certificate| Thumbprint::sha256(certificate))
                    .collect();
                let mut roots = RootCertStore::empty();
                roots.add_parsable_certificates(certificates);
                let chain = WebPkiServerVerifier::builder_with_provider(
                    roots.into(),
                    Arc::clone(&provider),
                )
                .build();
                (
                    pinned,
                    Some(chain.map_err(|_| SetupError::Authorities)? as Arc<dyn ServerCertVerifier>),
                )
            }
        };
        Ok(Self {
            provider,
            insecure: *trust == Trust::Insecure,
            pinned,
            chain,
        })
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if self.insecure
            || self
                .pinned
                .iter()
                .any(|thumbprint| thumbprint.matches(leaf))
        {
            return Ok(ServerCertVerified::assertion());
        }
        let unknown_issuer = rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer);
        let verified = self.chain.as_ref().map_or(Err(unknown_issuer), |chain| {
            chain.verify_server_cert(leaf, intermediates, name, ocsp, now)
        });
        verified.map_err(|error| {
            let rejection = Rejection {
                reason: explain(&error),
                presented: Thumbprint::sha256(leaf),
            };
            CertificateError::Other(OtherError(Arc::new(rejection))).into()
        })
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(
            message,
            certificate,
            signature,
            &self.provider.signature_verification_algorithms,
        )
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(
            message,
            certificate,
            signature,
            &self.provider.signature_verification_algorithms,
        )
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.provider
            .signature_verification_algorithms
            .supported_schemes()
    }
}

/// Words that do not change from one try to the next, as rustls's do when they give the time.
fn explain(error: &rustls::Error) -> String {
    use CertificateError::{
        BadSignature, ExpiredContext, NotValidYetContext, Other, UnknownIssuer,
    };
    match error {
        rustls::Error::InvalidCertificate(UnknownIssuer | BadSignature | Other(_)) => {
            "it matches no configured thumbprint or authority".to_owned()
        }
        rustls::Error::InvalidCertificate(ExpiredContext { .. }) => "it has expired".to_owned(),
        rustls::Error::InvalidCertificate(NotValidYetContext { .. }) => {
            "it is not valid yet".to_owned()
        }
        other => one_line(&other.to_string()),
    }
}
