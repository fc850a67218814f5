//! Who may take the Lease, and what they write. No I/O, and no clock but the one passed in.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use tokio::time::Instant;

pub const NAME: &str = "volwarden-reconciler";

/// The Lease as last seen, and since when it has been so. Its own timestamps come from another machine's clock, and
/// are only for people to read.
pub struct LastSeen {
    lease: Option<Lease>,
    since: Instant,
}

impl LastSeen {
    pub fn nothing(since: Instant) -> Self {
        Self { lease: None, since }
    }

    /// Notes what was just read, and names the replica whose term may still be running, if it is not us.
    ///
    /// A Lease in our own name is free: a Pod's container restarts only once its last process is dead.
    pub fn rival(&mut self, current: Option<&Lease>, us: &str, now: Instant) -> Option<String> {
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
        let expired = now - self.since >= Duration::from_secs(seconds.unsigned_abs().into());
        holder(seen).filter(|it| *it != us && !expired).cloned()
    }
}

pub fn holder(lease: &Lease) -> Option<&String> {
    let holder = lease.spec.as_ref()?.holder_identity.as_ref();
    holder.filter(|holder| !holder.is_empty())
}

pub fn claimed(current: Option<Lease>, identity: &str, seconds: u16, now: Timestamp) -> Lease {
    let mut lease = current.unwrap_or_default();
    lease.metadata.name = Some(NAME.to_owned());
    let spec = lease.spec.get_or_insert_default();
    if spec.holder_identity.as_deref() != Some(identity) {
        spec.holder_identity = Some(identity.to_owned());
        spec.acquire_time = Some(MicroTime(now));
        let transitions = spec.lease_transitions.map_or(0, |it| it.saturating_add(1));
        spec.lease_transitions = Some(transitions);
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
        let mut last_seen = LastSeen::nothing(start);
        reads.map(|(second, lease)| {
            let now = start + Duration::from_secs(second);
            last_seen.rival(lease.as_ref(), "me", now).is_none()
        })
    }

    #[test]
    fn a_missing_released_or_own_lease_is_free_at_once() {
        let free = [released(held("other", 1)), held("", 1), held("me", 1)];
        for lease in free.map(Some).into_iter().chain([None]) {
            assert_eq!(free_after([(0, lease)]), [true]);
        }
    }

    #[test]
    fn a_rivals_lease_is_free_only_after_a_whole_duration_of_silence() {
        let read = |(at, version): (_, Option<_>)| (at, version.map(|it| held("other", it)));
        let silent = [100, 107, 114, 115].map(|second| (second, Some(1)));
        let renewed = [(0, Some(1)), (14, Some(2)), (28, Some(2)), (29, Some(2))];
        let deleted = [(0, Some(1)), (10, None), (24, None), (25, None)];
        for reads in [silent, renewed, deleted] {
            let free = free_after(reads.map(read));
            assert_eq!(free, [false, false, false, true], "{reads:?}");
        }
    }

    #[test]
    fn only_a_change_of_holder_counts_as_a_transition() {
        let later = Timestamp::from_second(60).unwrap();
        let summary = |identity| {
            let lease = claimed(Some(held("me", 7)), identity, 15, later);
            assert_eq!(lease.metadata.resource_version.as_deref(), Some("7"));
            let spec = lease.spec.unwrap();
            let acquired = spec.acquire_time.unwrap().0;
            (spec.lease_transitions.unwrap(), acquired)
        };
        assert_eq!(summary("me"), (0, Timestamp::UNIX_EPOCH));
        assert_eq!(summary("other"), (1, later));
    }
}
