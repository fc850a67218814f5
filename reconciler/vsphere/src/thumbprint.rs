//! The SHA-1 or SHA-256 digest of a certificate.

use std::fmt;
use std::str::FromStr;

use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, SHA256, digest};

use crate::ids::ParseError;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Thumbprint(Vec<u8>);

impl Thumbprint {
    pub(crate) fn sha256(certificate: &[u8]) -> Self {
        Self(digest(&SHA256, certificate).as_ref().to_vec())
    }

    pub(crate) fn matches(&self, certificate: &[u8]) -> bool {
        [&SHA256, &SHA1_FOR_LEGACY_USE_ONLY]
            .iter()
            .any(|algorithm| digest(algorithm, certificate).as_ref() == self.0)
    }
}

impl FromStr for Thumbprint {
    type Err = ParseError;

    /// Takes hex digits in either case, with or without colons or spaces between them.
    fn from_str(text: &str) -> Result<Self, ParseError> {
        let digits = text.chars().filter(|c| !matches!(c, ':' | ' '));
        let digits: Option<Vec<u8>> = digits.map(|c| c.to_digit(16)?.try_into().ok()).collect();
        digits
            .filter(|digits| matches!(digits.len(), 40 | 64))
            .map(|digits| {
                Self(
                    digits
                        .chunks(2)
                        .map(|pair| pair[0] << 4 | pair[1])
                        .collect(),
                )
            })
            .ok_or_else(|| ParseError::new(text, "a SHA-1 or SHA-256 thumbprint"))
    }
}

impl fmt::Display for Thumbprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pairs: Vec<_> = self.0.iter().map(|byte| format!("{byte:02X}")).collect();
        f.write_str(&pairs.join(":"))
    }
}
