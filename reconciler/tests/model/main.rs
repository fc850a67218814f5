//! Explores every history, up to a bound, of the real ownership planner in a small model of the world.
//!
//! ```text
//! actors ──▶ cluster, vcenter ──▶ observe ──▶ (the planner) ──▶ apply ───▶ execute
//!                   ▲   └──▶ invariants                                       │
//!                   └─────────────────────────────────────────────────────────┘
//! ```
//!
//! `VOLWARDEN_MODEL_ACTIONS` and `VOLWARDEN_MODEL_DISTURBANCES` replace each search's own bound.
#![cfg(test)]

mod actors;
mod apply;
mod cluster;
mod disk;
mod execute;
mod explore;
mod invariants;
mod moves;
mod names;
mod observe;
mod pool;
mod scenario;
mod script;
mod state;
mod story;
mod switches;
mod vcenter;
mod views;

use itertools::Itertools;

use self::{
    actors::UserAction::{Attach, Detach, Revert, Snapshot},
    explore::explore,
    invariants::Rule,
    scenario::{
        Sabotage, Scenario,
        Tenant::{Forger, Ordinary, Owner},
    },
};

const ONE_DISK: Scenario = Scenario {
    tenants: &[Owner],
    volumes: 1,
    snapshots: 2,
    probe_passed: true,
    careless: false,
    opening: &[],
    unwatched: false,
    actions: 3,
    disturbances: 1,
    sabotage: None,
};

fn bound(variable: &str, default: u8) -> u8 {
    std::env::var(variable).map_or(default, |text| {
        text.parse()
            .unwrap_or_else(|_| panic!("{variable} must be a small number, not {text:?}"))
    })
}

#[track_caller]
fn assert_safe(scenario: Scenario) {
    let actions = bound("VOLWARDEN_MODEL_ACTIONS", scenario.actions);
    let disturbances = bound("VOLWARDEN_MODEL_DISTURBANCES", scenario.disturbances);
    let findings = explore(
        Scenario {
            actions,
            disturbances,
            ..scenario
        },
        None,
    );
    println!(
        "{} states, with {actions} actions and {disturbances} disturbances",
        findings.states
    );
    assert!(
        findings.stories.is_empty(),
        "\n{}",
        findings.stories.values().join("\n\n")
    );
}

#[track_caller]
fn assert_caught(sabotage: Sabotage, rule: Rule, complaint: &str, scenario: Scenario) {
    let sabotage = Some(sabotage);
    let findings = explore(
        Scenario {
            sabotage,
            ..scenario
        },
        Some(rule),
    );
    let story = findings.stories.get(&rule);
    let story = story.unwrap_or_else(|| panic!("{rule:?} held; broken: {:#?}", findings.stories));
    println!("{story}");
    assert!(story.contains(complaint), "expected {complaint:?}");
}

mod safe {
    use super::*;

    const A: usize = 0;
    const B: usize = 1;
    const SHORT: Scenario = Scenario {
        actions: 2,
        ..ONE_DISK
    };
    const UNWATCHED: Scenario = Scenario {
        unwatched: true,
        disturbances: 0,
        ..ONE_DISK
    };

    #[test]
    fn one_disk_through_long_histories() {
        assert_safe(Scenario {
            actions: 5,
            disturbances: 0,
            ..ONE_DISK
        });
    }

    #[test]
    fn one_disk_from_the_start() {
        assert_safe(SHORT);
    }

    #[test]
    fn an_attach_under_several_faults() {
        assert_safe(Scenario {
            actions: 1,
            disturbances: 2,
            ..ONE_DISK
        });
    }

    #[test]
    fn snapshots_from_before_and_after_an_attach() {
        let opening = &[(A, Snapshot(0)), (A, Attach(0)), (A, Snapshot(1))];
        assert_safe(Scenario {
            opening,
            actions: 1,
            ..SHORT
        });
    }

    #[test]
    fn a_disk_that_a_snapshot_retains() {
        let opening = &[(A, Attach(0)), (A, Snapshot(0)), (A, Detach(0))];
        assert_safe(Scenario {
            opening,
            actions: 1,
            ..SHORT
        });
    }

    #[test]
    fn two_vms_and_two_volumes() {
        assert_safe(Scenario {
            tenants: &[Owner, Owner],
            volumes: 2,
            ..SHORT
        });
    }

    #[test]
    fn two_disks_that_share_a_snapshot() {
        let opening = &[(A, Attach(0)), (A, Attach(1)), (A, Snapshot(0))];
        assert_safe(Scenario {
            volumes: 2,
            opening,
            actions: 1,
            ..SHORT
        });
    }

    #[test]
    fn an_owner_beside_a_vm_that_uses_cns() {
        assert_safe(Scenario {
            tenants: &[Owner, Ordinary],
            ..SHORT
        });
    }

    #[test]
    fn a_volume_in_cns_that_another_vms_snapshot_has_frozen() {
        let opening = &[
            (B, Snapshot(0)),
            (B, Attach(0)),
            (B, Snapshot(1)),
            (B, Revert(0)),
        ];
        assert_safe(Scenario {
            tenants: &[Owner, Ordinary],
            opening,
            ..SHORT
        });
    }

    #[test]
    fn a_vcenter_that_does_not_keep_ids() {
        assert_safe(Scenario {
            probe_passed: false,
            ..SHORT
        });
    }

    #[test]
    fn a_record_that_is_lost_during_an_attach() {
        assert_safe(Scenario {
            careless: true,
            ..SHORT
        });
    }

    #[test]
    fn the_lost_record_of_an_attached_disk() {
        let opening = &[(A, Attach(0))];
        assert_safe(Scenario {
            careless: true,
            opening,
            ..UNWATCHED
        });
    }

    #[test]
    fn the_lost_record_of_a_retained_disk() {
        let opening = &[
            (A, Snapshot(0)),
            (A, Attach(0)),
            (A, Snapshot(1)),
            (A, Revert(0)),
        ];
        assert_safe(Scenario {
            careless: true,
            opening,
            actions: 2,
            ..UNWATCHED
        });
    }

    #[test]
    fn a_delta_that_goes_stale_unobserved() {
        let opening = &[(A, Snapshot(0)), (A, Attach(0)), (A, Snapshot(1))];
        assert_safe(Scenario {
            opening,
            ..UNWATCHED
        });
    }

    #[test]
    fn a_forged_attachment() {
        assert_safe(Scenario {
            tenants: &[Owner, Forger],
            disturbances: 0,
            ..SHORT
        });
    }
}

mod caught {
    use super::*;

    const CALM: Scenario = Scenario {
        disturbances: 0,
        ..ONE_DISK
    };

    #[test]
    fn an_unregister_before_its_intent_breaks_s2() {
        assert_caught(
            Sabotage::UnregisterBeforeIntent,
            Rule::S2,
            "before its intent was stored",
            CALM,
        );
    }

    #[test]
    fn a_transfer_without_the_hold_breaks_s6() {
        assert_caught(
            Sabotage::TakeHoldForGranted,
            Rule::S6,
            "before the VM's deletion was held",
            CALM,
        );
    }

    #[test]
    fn a_transfer_without_the_probe_breaks_s6() {
        let scenario = Scenario {
            probe_passed: false,
            ..CALM
        };
        assert_caught(
            Sabotage::TakeProbeForGranted,
            Rule::S6,
            "does not keep ids",
            scenario,
        );
    }

    #[test]
    fn a_return_without_reading_the_snapshots_breaks_s4() {
        let scenario = Scenario { actions: 4, ..CALM };
        assert_caught(
            Sabotage::SkipSnapshotTree,
            Rule::S4,
            "a snapshot has was registered",
            scenario,
        );
    }

    #[test]
    fn a_return_without_comparing_ids_breaks_s8() {
        assert_caught(
            Sabotage::SkipIdComparison,
            Rule::S8,
            "never stops writing",
            CALM,
        );
    }

    #[test]
    fn absence_from_a_listing_breaks_s5() {
        let scenario = Scenario {
            actions: 1,
            ..ONE_DISK
        };
        assert_caught(
            Sabotage::TrustListing,
            Rule::S5,
            "taken for absent",
            scenario,
        );
    }

    #[test]
    fn a_record_written_without_its_version_breaks_s3() {
        let scenario = Scenario {
            tenants: &[Owner, Owner],
            snapshots: 0,
            actions: 2,
            ..ONE_DISK
        };
        assert_caught(
            Sabotage::StoreWithoutVersion,
            Rule::S3,
            "names another VM",
            scenario,
        );
    }

    #[test]
    fn a_release_on_the_records_alone_breaks_s12() {
        let scenario = Scenario {
            careless: true,
            opening: &[(0, Attach(0)), (0, Snapshot(0)), (0, Detach(0))],
            actions: 1,
            ..CALM
        };
        assert_caught(
            Sabotage::TrustRecordsAlone,
            Rule::S12,
            "for want of a record",
            scenario,
        );
    }

    #[test]
    fn an_attachment_taken_at_its_word_breaks_s7() {
        let scenario = Scenario {
            tenants: &[Owner, Forger],
            actions: 0,
            ..CALM
        };
        assert_caught(Sabotage::TrustAttachment, Rule::S7, "not its own", scenario);
    }
}
