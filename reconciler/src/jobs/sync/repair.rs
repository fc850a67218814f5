//! Whether a volume that the cluster wants in CNS needs writes, and which.

use itertools::Itertools;
use jiff::SignedDuration;
use volwarden_shared::api::SyncAction;
use volwarden_vsphere::Volume;

use super::cluster::Wanted;
use super::diff::{self, Update};

/// Kubernetes releases the PVs of deleted claims one by one, which for a large namespace takes minutes.
const TIME_TO_RELEASE: SignedDuration = SignedDuration::from_mins(10);

/// Why a volume is being looked at.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Occasion {
    #[default]
    Event,
    Pass,
    /// A pass, after one that did not find the volume in CNS either.
    SecondMiss,
}

/// The writes that put one volume right, in order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Repair {
    pub action: SyncAction,
    /// The first call of a registration is the registration itself.
    pub calls: Vec<Update>,
}

impl Repair {
    pub fn registration(wanted: &Wanted) -> Self {
        let action = SyncAction::Register;
        let calls = diff::registration(wanted.kind(), &wanted.entities);
        Self { action, calls }
    }

    /// Every entity that it sets or removes.
    pub fn details(&self) -> String {
        self.calls.iter().join("; ")
    }
}

/// `stored` is `None` only if CNS was asked for this very id.
pub fn repair(wanted: &Wanted, stored: Option<&Volume>, occasion: Occasion) -> Option<Repair> {
    let Some(stored) = stored else {
        // CNS drops its record before the disk, so registering could undo half of a deletion.
        let being_deleted = wanted.departing && occasion != Occasion::SecondMiss;
        return (!being_deleted).then(|| Repair::registration(wanted));
    };
    if wanted.departing && occasion == Occasion::Event {
        return None;
    }
    let cluster_id = &wanted.cluster_id;
    let calls = diff::updates(cluster_id, &wanted.entities, stored);
    let action = if diff::lists_cluster(stored, cluster_id) {
        SyncAction::Update
    } else {
        SyncAction::Adopt
    };
    (!calls.is_empty()).then_some(Repair { action, calls })
}

/// Whether there is nothing to write, and nothing to report.
pub fn is_at_rest(wanted: &Wanted, stored: Option<&Volume>, occasion: Occasion) -> bool {
    wanted.missing_claim.is_none()
        && !wanted.protection.is_unexplained(stored.is_some())
        && repair(wanted, stored, occasion).is_none()
}

/// Whether a bound PV has been without its claim for too long to be merely waiting for its release.
pub fn is_claim_lost(missing_for: SignedDuration, occasion: Occasion) -> bool {
    occasion != Occasion::Event && missing_for >= TIME_TO_RELEASE
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::jobs::sync::samples::{OURS, claim, listed_by, pv, volume};

    #[test]
    fn a_missing_claim_is_reported_by_a_pass_once_its_pv_should_have_been_released() {
        let lost = |minutes, occasion| is_claim_lost(SignedDuration::from_mins(minutes), occasion);
        assert!(lost(10, Occasion::Pass) && lost(10, Occasion::SecondMiss));
        assert!(!lost(9, Occasion::Pass) && !lost(60, Occasion::Event));
    }

    #[test]
    fn a_volume_is_repaired_at_once_unless_the_driver_may_be_deleting_it() {
        use Occasion::{Event, Pass, SecondMiss};
        use SyncAction::{Adopt, Register, Update};
        let (current, drifted) = (volume(&[pv(&[])]), volume(&[pv(&[]), claim("gone")]));
        let foreign = listed_by(&["old"], &[]);
        let cases = [
            (false, Some(&current), Pass, None),
            (false, Some(&drifted), Event, Some(Update)),
            (false, Some(&foreign), Event, Some(Adopt)),
            (false, None, Event, Some(Register)),
            (true, Some(&drifted), Event, None),
            (true, Some(&drifted), Pass, Some(Update)),
            (true, None, Event, None),
            (true, None, Pass, None),
            (true, None, SecondMiss, Some(Register)),
        ];
        for (departing, stored, occasion, expected) in cases {
            let wanted = Wanted {
                cluster_id: OURS.to_owned(),
                entities: vec![pv(&[])],
                departing,
                ..Wanted::default()
            };
            let action = repair(&wanted, stored, occasion).map(|repair| repair.action);
            assert_eq!(action, expected, "{departing} {stored:?} {occasion:?}");
        }
    }
}
