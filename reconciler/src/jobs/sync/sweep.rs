//! Which orphans a pass removes unasked, and when it must remove none.
//!
//! CNS does not keep two clusters from using one id. Each then takes the other's volumes for
//! orphans, so the signs of that stop all automatic removal.

use std::{collections::BTreeMap, time::Duration};

use itertools::Itertools;
use jiff::Timestamp;
use volwarden_shared::api::OrphanVolumeStatus;
use volwarden_vsphere::VolumeId;

use super::settings::{OrphanPolicy, Settings};

/// While nothing is removed anyway, fewer orphans than this are not worth an alert.
const FEWEST_WORTH_AN_ALERT: usize = 3;

/// The orphans that CNS listed in one pass.
pub type Orphans = BTreeMap<VolumeId, OrphanVolumeStatus>;

/// A variant's name is the reason of a condition.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, strum::IntoStaticStr)]
pub enum Suspicion {
    #[error(
        "{orphans} of the {volumes} volumes under this cluster's id have no PersistentVolume; check \
         that no other cluster has the same cluster-id, then take each back or set its spec.unregister"
    )]
    ManyOrphans { orphans: usize, volumes: usize },
    #[error(
        "something keeps writing orphan {0} under this cluster's id; give each cluster its own \
         cluster-id, then delete that OrphanVolume"
    )]
    MetadataChanging(VolumeId),
}

/// The orphans to remove, oldest first. `volumes` counts all that CNS listed.
pub fn due(
    settings: &Settings,
    volumes: usize,
    orphans: &Orphans,
    last_pass: &Orphans,
    now: Timestamp,
) -> Result<Vec<VolumeId>, Suspicion> {
    if let Some((id, _)) = orphans.iter().find(|(_, it)| it.keeps_changing(now)) {
        return Err(Suspicion::MetadataChanging(id.clone()));
    }
    let removing = settings.orphans == OrphanPolicy::Unregister;
    if orphans.len() * 3 > volumes && (removing || orphans.len() >= FEWEST_WORTH_AN_ALERT) {
        let orphans = orphans.len();
        return Err(Suspicion::ManyOrphans { orphans, volumes });
    }
    let is_ripe = |&(id, status): &(&VolumeId, &OrphanVolumeStatus)| {
        let history = &status.cns_metadata;
        let quiet = now.duration_since(history.last_changed.unwrap_or(status.first_seen));
        let unchanged = |last: &OrphanVolumeStatus| {
            (last.first_seen, &last.cns_metadata) == (status.first_seen, history)
        };
        let is_quiet = Duration::try_from(quiet).is_ok_and(|it| settings.orphan_grace <= it);
        status.blocked_by.is_none() && last_pass.get(id).is_some_and(unchanged) && is_quiet
    };
    let ripe = orphans.iter().filter(|it| removing && is_ripe(it));
    let oldest_first = ripe.sorted_by_key(|(_, status)| status.first_seen);
    let capped = oldest_first.take(settings.orphan_limit.get());
    Ok(capped.map(|(id, _)| id.clone()).collect())
}

#[cfg(test)]
mod tests {
    use std::num::NonZeroUsize;

    use volwarden_shared::api::Blocker;

    use super::*;

    fn hour(hour: i64) -> Timestamp {
        Timestamp::from_second(hour * 3600).unwrap()
    }

    fn settings(orphans: OrphanPolicy) -> Settings {
        Settings {
            enabled: true,
            interval: Duration::from_mins(30),
            concurrency: NonZeroUsize::MIN,
            orphans,
            orphan_grace: Duration::from_hours(2),
            orphan_limit: NonZeroUsize::new(2).unwrap(),
        }
    }

    /// Named `0`, `1` and so on.
    fn orphans(first_seen: &[i64]) -> Orphans {
        let status = |at| OrphanVolumeStatus {
            first_seen: hour(at),
            ..OrphanVolumeStatus::default()
        };
        let numbered = |(n, at): (usize, &i64)| (n.to_string().into(), status(*at));
        first_seen.iter().enumerate().map(numbered).collect()
    }

    fn changed(changes: u32, at: i64) -> Orphans {
        let mut all = orphans(&[0, 0]);
        let history = &mut all.get_mut(&"0".into()).unwrap().cns_metadata;
        (history.digest, history.changes) = (changes.to_string(), changes);
        history.last_changed = Some(hour(at));
        all
    }

    /// At hour 100, among 100 volumes.
    fn removed(orphans: &Orphans, last_pass: &Orphans) -> Result<String, Suspicion> {
        let settings = settings(OrphanPolicy::Unregister);
        let ids = due(&settings, 100, orphans, last_pass, hour(100))?;
        Ok(ids.iter().map(VolumeId::as_str).collect())
    }

    #[test]
    fn removal_needs_the_setting_two_passes_the_grace_time_and_no_blocker() {
        let mut all = orphans(&[98, 99, 0]);
        all.get_mut(&"2".into()).unwrap().blocked_by = Some(Blocker::Attached);
        assert_eq!(removed(&all, &all), Ok("0".into()));
        assert_eq!(removed(&all, &Orphans::new()), Ok(String::new()));
        let reporting = settings(OrphanPolicy::Report);
        assert_eq!(due(&reporting, 100, &all, &all, hour(100)), Ok(Vec::new()));
    }

    #[test]
    fn a_pass_removes_only_the_oldest_few() {
        let all = orphans(&[3, 2, 1]);
        assert_eq!(removed(&all, &all), Ok("21".into()));
    }

    #[test]
    fn a_large_share_of_orphans_is_suspect() {
        use OrphanPolicy::{Report, Unregister};
        let suspect = |policy, count, volumes| {
            let all = orphans(&vec![0; count]);
            due(&settings(policy), volumes, &all, &all, hour(100)).is_err()
        };
        assert!(suspect(Unregister, 1, 1) && suspect(Unregister, 3, 8));
        assert!(!suspect(Unregister, 3, 9) && !suspect(Unregister, 0, 0));
        assert!(suspect(Report, 3, 3) && !suspect(Report, 2, 2));
    }

    #[test]
    fn one_change_restarts_an_orphans_wait_and_more_stop_all_removal_for_a_day() {
        assert_eq!(removed(&changed(1, 99), &changed(1, 99)), Ok("1".into()));
        assert_eq!(removed(&changed(1, 90), &orphans(&[0, 0])), Ok("1".into()));
        let suspicion = Suspicion::MetadataChanging("0".into());
        assert_eq!(removed(&changed(2, 90), &changed(2, 90)), Err(suspicion));
        assert_eq!(removed(&changed(2, 70), &changed(2, 70)), Ok("01".into()));
    }
}
