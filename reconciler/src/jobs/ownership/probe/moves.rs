//! The probe's next move.

use volwarden_shared::{api::CsiVolumeInfo, markers::probe::ID_KEPT};

/// What the probe sees of its scratch claim.
#[derive(Debug, Default)]
pub(super) struct Trial<'a> {
    /// The vCenter build that has the claim's volume.
    pub build: &'a str,
    pub answered: bool,
    /// Whether an attach waits for some build that has no answer.
    pub wanted: bool,
    /// The build on which the volume has been out of CNS.
    pub left_cns: Option<&'a str>,
    pub in_cns: bool,
    pub record: Option<&'a CsiVolumeInfo>,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Move {
    TakeOut,
    Store(String),
    Abandon,
    DeleteClaim,
    Wait(String),
}

pub(super) fn next_move(trial: &Trial<'_>) -> Move {
    if let Some(record) = trial.record.filter(|record| record.is_out_of_cns()) {
        return match &record.status.returned_volume_id {
            Some(_) if trial.answered => Move::Abandon,
            Some(id) => Move::Store(format!(
                "this vCenter does not give a disk its id back (the probe's came back as {id})"
            )),
            None => Move::Wait(record.ready().iter().map(|it| &*it.message).collect()),
        };
    }
    match (trial.answered, trial.left_cns) {
        (false, None) => Move::TakeOut,
        (false, Some(build)) if build == trial.build && trial.in_cns => Move::Store(ID_KEPT.to_owned()),
        (true, None) if trial.wanted => {
            Move::Wait("its claim is on another vCenter; set ownership.probe.storageClass, and delete the claim".to_owned())
        }
        _ => Move::DeleteClaim,
    }
}

#[cfg(test)]
mod tests {
    use volwarden_shared::api::OwnershipState;

    use super::*;

    fn record(state: OwnershipState, returned_as: Option<&str>) -> CsiVolumeInfo {
        let mut record = CsiVolumeInfo::default();
        record.status.disk_uuid = "uuid".to_owned();
        record.status.ownership_state = state;
        record.status.returned_volume_id = returned_as.map(str::to_owned);
        record
    }

    #[test]
    fn only_a_disk_that_left_this_build_and_came_back_proves_anything() {
        let back = record(OwnershipState::CsiManaged, None);
        let after = |left_cns| {
            next_move(&Trial {
                build: "new",
                left_cns,
                in_cns: true,
                record: Some(&back),
                ..Trial::default()
            })
        };
        assert_eq!(after(None), Move::TakeOut);
        assert_eq!(after(Some("old")), Move::DeleteClaim);
        assert_eq!(after(Some("new")), Move::Store(ID_KEPT.to_owned()));

        let with_its_record_forced_away = Trial {
            build: "new",
            left_cns: Some("new"),
            ..Trial::default()
        };
        assert_eq!(next_move(&with_its_record_forced_away), Move::DeleteClaim);
    }

    #[test]
    fn another_id_is_stored_before_the_disk_is_given_up() {
        let changed = record(OwnershipState::TransferringToCsi, Some("other"));
        let when = |answered| {
            next_move(&Trial {
                answered,
                record: Some(&changed),
                ..Trial::default()
            })
        };
        assert!(matches!(when(false), Move::Store(result) if result.contains("other")));
        assert_eq!(when(true), Move::Abandon);
    }
}
