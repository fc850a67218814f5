//! Who may take the Lease, and what they write. No I/O, and no clock but the one passed in.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::{api::coordination::v1::Lease, apimachinery::pkg::apis::meta::v1::MicroTime};
use tokio::time::Instant;

pub const NAME: &str = "volwarden-reconciler";

/// The Lease as last seen, and since when it has been so. Its own timestamps come from another machine's clock, and
/// are only for people to read.
pub struct Sighting {
    lease: Option<Lease>,
    since: Instant,
}

impl Sighting {
    pub fn nothing(now: Instant) -> Self {
        Self {
            lease: None,
            since: now,
        }
    }

    /// Notes what was just read, and names the replica whose term may still be running, if it is not us.
    ///
    /// A Lease in our own name is free: a Pod's container restarts only once its last process is dead.
    pub fn rival(
        &mut self,
        current: Option<&Lease>,
        identity: &str,
        now: Instant,
    ) -> Option<String> {
        // Deleting the Lease does not end its holder's term, and may have hidden one last renewal.
        let mut seen = current.or(self.lease.as_ref())?.clone();
        if current.is_none() {
            seen.metadata.resource_version = None;
        }
        if self.lease.as_ref() != Some(&seen) {
            self.since = now;
        }
        let seen = self.lease.insert(seen);
        let seconds = seen.spec.as_ref()?.lease_duration_seconds?;
        let expired =
            now.duration_since(self.since) >= Duration::from_secs(seconds.unsigned_abs().into());
        holder(seen)
            .filter(|holder| *holder != identity && !expired)
            .cloned()
    }
}

pub fn holder(lease: &Lease) -> Option<&String> {
    lease
        .spec
        .as_ref()?
        .holder_identity
        .as_ref()
        .filter(|holder| !holder.is_empty())
}

pub fn claimed(current: Option<Lease>, identity: &str, seconds: u16, now: Timestamp) -> Lease {
    let mut lease = current.unwrap_or_default();
    lease.metadata.name = Some(NAME.to_owned());
    let spec = lease.spec.get_or_insert_default();
    if spec.holder_identity.as_deref() != Some(identity) {
        spec.holder_identity = Some(identity.to_owned());
        spec.acquire_time = Some(MicroTime(now));
        spec.lease_transitions = Some(
            spec.lease_transitions
                .map_or(0, |count| count.saturating_add(1)),
        );
    }
    spec.lease_duration_seconds = Some(seconds.into());
    spec.renew_time = Some(MicroTime(now));
    lease
}

pub fn released(mut lease: Lease) -> Lease {
    lease.spec.get_or_insert_default().holder_identity = None;
    lease
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Stamped in 1970, since the holder's clock must not matter.
    fn held(holder: &str, version: u32) -> Lease {
        let mut lease = claimed(None, holder, 15, Timestamp::UNIX_EPOCH);
        lease.metadata.resource_version = Some(version.to_string());
        lease
    }

    /// Whether `me` may take the Lease after each of these reads, made at the given seconds.
    fn free_after<const N: usize>(reads: [(u64, Option<Lease>); N]) -> [bool; N] {
        let start = Instant::now();
        let mut sighting = Sighting::nothing(start);
        reads.map(|(second, lease)| {
            let now = start + Duration::from_secs(second);
            sighting.rival(lease.as_ref(), "me", now).is_none()
        })
    }

    #[test]
    fn a_missing_released_or_own_lease_is_free_at_once() {
        for lease in [
            None,
            Some(released(held("other", 1))),
            Some(held("", 1)),
            Some(held("me", 1)),
        ] {
            assert_eq!(free_after([(0, lease)]), [true]);
        }
    }

    #[test]
    fn a_rivals_lease_is_free_only_after_a_whole_duration_of_silence() {
        let reads = [100, 114, 115].map(|second| (second, Some(held("other", 1))));
        assert_eq!(free_after(reads), [false, false, true]);
    }

    #[test]
    fn a_renewal_starts_the_wait_again() {
        let reads = [(0, 1), (14, 2), (28, 2), (29, 2)]
            .map(|(second, version)| (second, Some(held("other", version))));
        assert_eq!(free_after(reads), [false, false, false, true]);
    }

    #[test]
    fn deleting_the_lease_does_not_shorten_a_rivals_term() {
        let reads = [
            (0, Some(held("other", 1))),
            (10, None),
            (24, None),
            (25, None),
        ];
        assert_eq!(free_after(reads), [false, false, false, true]);
    }

    #[test]
    fn only_a_change_of_holder_counts_as_a_transition() {
        let later = Timestamp::from_second(60).unwrap();
        let summary = |identity| {
            let lease = claimed(Some(held("me", 7)), identity, 15, later);
            assert_eq!(lease.metadata.resource_version.as_deref(), Some("7"));
            let spec = lease.spec.unwrap();
            (
                spec.lease_transitions.unwrap(),
                spec.acquire_time.unwrap().0,
            )
        };
        assert_eq!(summary("me"), (0, Timestamp::UNIX_EPOCH));
        assert_eq!(summary("other"), (1, later));
    }
}
