//! What came of looking at one volume, and its share of a pass's totals.

use volwarden_shared::api::{OrphanVolumeStatus, Pass, SyncAction, VolumeChange, VolumeFailure};

/// These two keep a status far below the API server's limit on an object's size.
const MOST_LISTED: usize = 100;
const LONGEST_DETAILS: usize = 2000;

#[derive(Debug, Default)]
pub struct Outcome {
    /// What was written, or in observe mode would have been.
    pub change: Option<VolumeChange>,
    pub failure: Option<VolumeFailure>,
    /// Set while the volume is an orphan that CNS lists.
    pub orphan: Option<OrphanVolumeStatus>,
}

impl Outcome {
    pub fn count_in(&self, pass: &mut Pass) {
        if let Some(change) = &self.change {
            *match change.action {
                SyncAction::Register => &mut pass.registered,
                SyncAction::Adopt | SyncAction::Update => &mut pass.updated,
                SyncAction::Unregister => &mut pass.unregistered,
            } += 1;
            if pass.changes.len() < MOST_LISTED {
                let mut change = change.clone();
                if change.details.len() > LONGEST_DETAILS {
                    let end = change.details.floor_char_boundary(LONGEST_DETAILS);
                    change.details.replace_range(end.., "...");
                }
                pass.changes.push(change);
            }
        }
        if let Some(failure) = &self.failure {
            pass.failed += 1;
            if pass.failures.len() < MOST_LISTED {
                pass.failures.push(failure.clone());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn everything_is_counted_but_the_list_stays_small() {
        let outcome = Outcome {
            change: Some(VolumeChange {
                volume: "vol".into(),
                action: SyncAction::Update,
                details: "€".repeat(5000),
            }),
            ..Outcome::default()
        };
        let mut pass = Pass::default();
        for _ in 0..150 {
            outcome.count_in(&mut pass);
        }
        assert_eq!((pass.updated, pass.changes.len()), (150, 100));
        assert_eq!(pass.changes[0].details, "€".repeat(666) + "...");
    }
}
