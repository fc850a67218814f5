//! The self-managed certificate authority, and when it is renewed. Nothing here does I/O.
//!
//! A renewal has three steps, so that the API server always trusts what every replica serves:
//! the new authority joins the bundle; replicas move to it once the bundle has settled; and the
//! old one leaves after an overlap.

use std::time::{Duration, SystemTime};

use jiff::{SignedDuration, Timestamp};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};

use super::pair::{InvalidPair, Pair, Validity};

const PEM_END: &str = "-----END CERTIFICATE-----\n";

#[derive(Debug, thiserror::Error)]
pub(super) enum IssueError {
    #[error("cannot issue a certificate: {0}")]
    Sign(#[from] rcgen::Error),
    #[error("issued a certificate that cannot be served: {0}")]
    InvalidPair(#[from] InvalidPair),
}

/// An authority's certificate.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Root {
    pem: String,
    validity: Validity,
}

impl Root {
    /// Gives the root and its public key.
    fn parse(pem: &str) -> Option<(Self, Vec<u8>)> {
        let (_, block) = x509_parser::pem::parse_x509_pem(pem.as_bytes()).ok()?;
        let key = block
            .parse_x509()
            .ok()?
            .public_key()
            .subject_public_key
            .data
            .to_vec();
        let validity = Validity::of(&block.contents)?;
        Some((
            Self {
                pem: pem.to_owned(),
                validity,
            },
            key,
        ))
    }

    /// How long every API server is given to learn of this root before it is served.
    pub fn settling_time(&self) -> SignedDuration {
        (self.validity.length() / 20).min(SignedDuration::from_secs(30))
    }

    /// How long the other replicas are given to follow the first one to this root.
    fn overlap(&self) -> SignedDuration {
        (self.validity.length() / 6).min(SignedDuration::from_mins(10))
    }

    fn is_due(&self, lifetime: Duration, now: Timestamp) -> bool {
        let length = self.validity.length();
        let lifetime_was_shortened = length.unsigned_abs() > lifetime * 2;
        !self.validity.covers(now)
            || self.validity.end.duration_since(now) < length / 3
            || lifetime_was_shortened
    }
}

/// The root that this replica's certificate comes from.
#[derive(Clone, Debug)]
pub(super) struct Served {
    pub root: Root,
    pub since: Timestamp,
}

/// What the Secret holds: the root that signs, its key, and earlier roots that are still trusted.
pub(super) struct Authority {
    pub root: Root,
    key: KeyPair,
    earlier: Vec<Root>,
}

/// What the Secret needs next.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Step {
    Keep,
    Renew { still_trusted: Vec<Root> },
    RetireEarlier,
}

pub(super) fn plan(
    stored: Option<&Authority>,
    served: Option<&Served>,
    lifetime: Duration,
    now: Timestamp,
) -> Step {
    if let Some(stored) = stored.filter(|stored| !stored.root.is_due(lifetime, now)) {
        let overlapped = served.is_some_and(|served| {
            served.root == stored.root && now.duration_since(served.since) >= stored.root.overlap()
        });
        return if overlapped && !stored.earlier.is_empty() {
            Step::RetireEarlier
        } else {
            Step::Keep
        };
    }
    let mut still_trusted: Vec<_> = stored
        .into_iter()
        .flat_map(Authority::roots)
        .cloned()
        .collect();
    // If the Secret was lost, only the running replicas know what they serve.
    let unlisted = served
        .map(|served| &served.root)
        .filter(|root| !still_trusted.contains(root));
    still_trusted.extend(unlisted.cloned());
    still_trusted.retain(|root| root.validity.covers(now));
    Step::Renew { still_trusted }
}

impl Authority {
    pub fn generate(
        earlier: Vec<Root>,
        lifetime: Duration,
        now: Timestamp,
    ) -> Result<Self, IssueError> {
        // Backdated, for an API server whose clock is behind this node's.
        let skew = (lifetime / 10).min(Duration::from_hours(1));
        let mut params = params("Volwarden webhook CA", now - skew, now + lifetime);
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let key = KeyPair::generate()?;
        let (root, _) =
            Root::parse(&params.self_signed(&key)?.pem()).ok_or(InvalidPair::Certificate)?;
        Ok(Self { root, key, earlier })
    }

    /// Gives `None` unless `key` is that of the bundle's first certificate.
    pub fn parse(bundle: &str, key: &str) -> Option<Self> {
        let key = KeyPair::from_pem(key).ok()?;
        let mut roots = bundle.split_inclusive(PEM_END).map(Root::parse);
        let (root, _) = roots
            .next()?
            .filter(|(_, public)| public == key.public_key_raw())?;
        let earlier = roots.flatten().map(|(root, _)| root).collect();
        Some(Self { root, key, earlier })
    }

    pub fn retire_earlier(&mut self) {
        self.earlier.clear();
    }

    /// Whether a certificate from `root` passes with this authority's bundle.
    pub fn accepts(&self, root: &Root, now: Timestamp) -> bool {
        root.validity.covers(now) && self.roots().any(|listed| listed == root)
    }

    pub fn bundle(&self) -> String {
        self.roots().map(|root| root.pem.as_str()).collect()
    }

    pub fn key_pem(&self) -> String {
        self.key.serialize_pem()
    }

    /// A serving pair that lasts as long as the root. Its key never leaves this process.
    pub fn issue(&self, host: &str, now: Timestamp) -> Result<Pair, IssueError> {
        let Validity { start, end } = self.root.validity;
        let mut params = params("Volwarden webhook", start, end);
        params.subject_alt_names = vec![rcgen::SanType::DnsName(host.try_into()?)];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        // It signs every handshake, and P-384 takes some 2 ms for each.
        let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
        let leaf = params.signed_by(&key, &Issuer::from_ca_cert_pem(&self.root.pem, &self.key)?)?;
        Ok(Pair::from_pem(
            leaf.pem().as_bytes(),
            key.serialize_pem().as_bytes(),
            host,
            now,
        )?)
    }

    fn roots(&self) -> impl Iterator<Item = &Root> {
        std::iter::once(&self.root).chain(&self.earlier)
    }
}

fn params(name: &str, start: Timestamp, end: Timestamp) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, name);
    params.not_before = SystemTime::from(start).into();
    params.not_after = SystemTime::from(end).into();
    params
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIFETIME: Duration = Duration::from_hours(90 * 24);

    fn day(day: i64) -> Timestamp {
        Timestamp::from_second(1_800_000_000 + day * 86_400).unwrap()
    }

    fn made_on(made: i64, earlier: &[&Authority]) -> Authority {
        let earlier = earlier
            .iter()
            .map(|authority| authority.root.clone())
            .collect();
        Authority::generate(earlier, LIFETIME, day(made)).unwrap()
    }

    fn served(authority: &Authority, since: i64) -> Served {
        Served {
            root: authority.root.clone(),
            since: day(since),
        }
    }

    fn renew_trusting(authority: &Authority) -> Step {
        Step::Renew {
            still_trusted: vec![authority.root.clone()],
        }
    }

    #[test]
    fn an_authority_is_renewed_with_a_third_left_and_stays_trusted_while_valid() {
        let first = made_on(0, &[]);
        let on = |today| plan(Some(&first), Some(&served(&first, 0)), LIFETIME, day(today));
        assert_eq!(on(59), Step::Keep);
        assert_eq!(on(61), renew_trusting(&first));
        assert_eq!(
            on(91),
            Step::Renew {
                still_trusted: vec![]
            }
        );
        assert_eq!(
            on(-1),
            Step::Renew {
                still_trusted: vec![]
            },
            "the clock was set back"
        );
    }

    #[test]
    fn a_much_shorter_lifetime_takes_effect_at_once() {
        let first = made_on(0, &[]);
        assert_eq!(
            plan(Some(&first), None, LIFETIME / 90, day(1)),
            renew_trusting(&first)
        );
        assert_eq!(plan(Some(&first), None, LIFETIME * 9, day(1)), Step::Keep);
    }

    #[test]
    fn a_lost_secret_is_replaced_without_distrusting_the_served_root() {
        let first = made_on(0, &[]);
        assert_eq!(
            plan(None, Some(&served(&first, 0)), LIFETIME, day(1)),
            renew_trusting(&first)
        );
    }

    #[test]
    fn the_old_root_goes_only_after_the_new_one_has_been_served_for_the_overlap() {
        let first = made_on(0, &[]);
        let second = made_on(60, &[&first]);
        let on_day_62 = |served| plan(Some(&second), Some(&served), LIFETIME, day(62));
        assert_eq!(on_day_62(served(&first, 0)), Step::Keep);
        assert_eq!(on_day_62(served(&second, 62)), Step::Keep);
        assert_eq!(on_day_62(served(&second, 61)), Step::RetireEarlier);
    }

    #[test]
    fn an_authority_survives_storage_and_is_refused_with_another_key() {
        let first = made_on(0, &[]);
        let second = made_on(60, &[&first]);
        let stored = Authority::parse(&second.bundle(), &second.key_pem()).unwrap();
        assert_eq!(stored.bundle(), second.bundle());
        assert!(stored.accepts(&first.root, day(61)));
        assert_eq!(
            stored.issue("a.b.svc", day(61)).unwrap().validity.end,
            day(150)
        );
        assert!(Authority::parse(&second.bundle(), &first.key_pem()).is_none());
        assert!(Authority::parse("garbage", &second.key_pem()).is_none());
    }
}
