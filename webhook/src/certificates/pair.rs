//! A certificate and its key, checked to be fit for serving.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use rustls::client::verify_server_name;
use rustls::crypto::ring::sign::any_supported_type;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::server::ParsedCertificate;
use rustls::sign::CertifiedKey;

/// No variant quotes its input, which may be a private key.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum InvalidPair {
    #[error("tls.crt holds no X.509 certificate in PEM form")]
    Certificate,
    #[error("tls.key holds no unencrypted RSA, ECDSA or Ed25519 key in PEM form")]
    Key,
    #[error("tls.key is not the key of tls.crt's first certificate")]
    Mismatch,
    #[error("the certificate is valid only from {} to {}", .0.start, .0.end)]
    OutOfDate(Validity),
    #[error("the certificate does not list the DNS name {0}, which the API server asks for")]
    WrongHost(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Validity {
    pub start: Timestamp,
    pub end: Timestamp,
}

impl Validity {
    pub fn of(certificate: &[u8]) -> Option<Self> {
        let (_, parsed) = x509_parser::parse_x509_certificate(certificate).ok()?;
        // "Never expires" is written as the last second of 9999, just past jiff's range.
        let time = |seconds| Timestamp::from_second(seconds).unwrap_or(Timestamp::MAX);
        Some(Self {
            start: time(parsed.validity().not_before.timestamp()),
            end: time(parsed.validity().not_after.timestamp()),
        })
    }

    pub fn covers(self, now: Timestamp) -> bool {
        (self.start..self.end).contains(&now)
    }

    pub fn length(self) -> SignedDuration {
        self.end.duration_since(self.start)
    }
}

#[derive(Debug)]
pub(super) struct Pair {
    pub key: Arc<CertifiedKey>,
    pub validity: Validity,
}

impl Pair {
    pub fn from_pem(
        chain: &[u8],
        key: &[u8],
        host: &str,
        now: Timestamp,
    ) -> Result<Self, InvalidPair> {
        let chain: Vec<_> = CertificateDer::pem_slice_iter(chain)
            .collect::<Result<_, _>>()
            .map_err(|_| InvalidPair::Certificate)?;
        let leaf = chain.first().ok_or(InvalidPair::Certificate)?;
        let validity = Validity::of(leaf).ok_or(InvalidPair::Certificate)?;
        if !validity.covers(now) {
            return Err(InvalidPair::OutOfDate(validity));
        }
        let parsed = ParsedCertificate::try_from(leaf).map_err(|_| InvalidPair::Certificate)?;
        if !ServerName::try_from(host).is_ok_and(|name| verify_server_name(&parsed, &name).is_ok())
        {
            return Err(InvalidPair::WrongHost(host.to_owned()));
        }
        let key = PrivateKeyDer::from_pem_slice(key).map_err(|_| InvalidPair::Key)?;
        let key = CertifiedKey::new(
            chain,
            any_supported_type(&key).map_err(|_| InvalidPair::Key)?,
        );
        key.keys_match().map_err(|_| InvalidPair::Mismatch)?;
        Ok(Self {
            key: Arc::new(key),
            validity,
        })
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    pub const HOST: &str = "volwarden-webhook.volwarden-system.svc";

    /// The PEM of a certificate that ends in `year`, and of its key.
    pub fn issue(host: &str, year: i32) -> (String, String) {
        let key = rcgen::KeyPair::generate().unwrap();
        let mut params = rcgen::CertificateParams::new([host.to_owned()]).unwrap();
        params.not_after = rcgen::date_time_ymd(year, 1, 1);
        (params.self_signed(&key).unwrap().pem(), key.serialize_pem())
    }

    fn load(chain: &str, key: &str) -> Result<Pair, InvalidPair> {
        Pair::from_pem(chain.as_bytes(), key.as_bytes(), HOST, Timestamp::now())
    }

    #[test]
    fn a_pair_loads_with_windows_line_ends_and_text_around_it() {
        let (chain, key) = issue(HOST, 3000);
        let chain = format!("subject=webhook\r\n{}", chain.replace('\n', "\r\n"));
        let pair = load(&chain, &key).unwrap();
        assert_eq!(pair.validity.end.to_string(), "3000-01-01T00:00:00Z");
    }

    #[test]
    fn each_invalid_pair_is_refused_with_its_cause() {
        let (chain, key) = issue(HOST, 3000);
        let (other_chain, other_key) = issue("other.example", 3000);
        let (old_chain, old_key) = issue(HOST, 2001);
        assert_eq!(load("", &key).unwrap_err(), InvalidPair::Certificate);
        assert_eq!(
            load(&chain[..200], &key).unwrap_err(),
            InvalidPair::Certificate
        );
        assert_eq!(load(&chain, &chain).unwrap_err(), InvalidPair::Key);
        assert_eq!(load(&chain, &other_key).unwrap_err(), InvalidPair::Mismatch);
        assert_eq!(
            load(&other_chain, &other_key).unwrap_err(),
            InvalidPair::WrongHost(HOST.into())
        );
        assert!(matches!(
            load(&old_chain, &old_key),
            Err(InvalidPair::OutOfDate(_))
        ));
    }
}
