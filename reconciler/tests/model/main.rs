//! Explores every history, up to a bound, of the real jobs in a small model of the world.
//!
//! ```text
//! actors ──▶ cluster, vcenter ──▶ reads ──▶ rounds (the real observe, plan and perform) ──▶ request ──▶ execute
//!                   ▲   └──▶ invariants                                                                    │
//!                   └──────────────────────────────────────────────────────────────────────────────────────┘
//! ```
//!
//! A `host` runs the real agent and watchdog on a `kernel`. `agents` puts hosts into that world, and `node` searches
//! one alone, more finely.
//!
//! `VOLWARDEN_MODEL_ACTIONS` and `VOLWARDEN_MODEL_DISTURBANCES` replace each search's own bound.
//! With `VOLWARDEN_MODEL_RULE`, only a breach of that rule counts.
#![cfg(test)]

mod actors;
mod agents;
mod cluster;
mod datastores;
mod disk;
mod execute;
mod explore;
mod freezing;
mod host;
mod invariants;
mod jobs;
mod kernel;
mod move_rules;
mod mover;
mod moves;
mod moving;
mod names;
mod node;
mod pool;
mod reads;
mod request;
mod rounds;
mod safeguards;
mod scenario;
mod sights;
mod state;
mod story;
mod switches;
mod vcenter;

mod prelude {
    pub use crate::{
        actors::*, agents::*, cluster::*, datastores::*, disk::*, execute::*, explore::*, host::*,
        invariants::*, jobs::*, kernel::*, move_rules::*, mover::*, moves::*, names::*, node::*,
        pool::*, reads::*, request::*, rounds::*, scenario::*, sights::*, state::*, story::*,
        switches::*, vcenter::*,
    };
}

use self::prelude::{
    JobName::{Groups, Ownership, Sync},
    Tenant::{Forger, Ordinary, Owner},
    UserAction::{
        Attach, CreateGroup, DeleteGroup, DeleteVolume, Detach, ForceRecordAway, Forget, Release,
        RequestRemoval, RestoreRecord, RestoreVolume, RevertTo, Snapshot, TogglePod,
    },
    *,
};

const ONE_DISK: Scenario = Scenario {
    jobs: &[Ownership],
    tenants: &[Owner],
    volumes: 1,
    snapshots: 2,
    probe_passed: true,
    busy_vcenter: false,
    switched_off: &[],
    class: &[("deadline", "1h")],
    agents: None,
    allowed: &[],
    opening: &[],
    unwatched: false,
    actions: 0,
    disturbances: 0,
    fates: EVERY_FATE.split_at(3).0,
    reaches: &[],
};
const GROUPS: Scenario = Scenario {
    jobs: &[Groups],
    tenants: &[],
    volumes: 2,
    fates: EVERY_FATE,
    ..ONE_DISK
};
const EVERY_FATE: &[Fate] = <Fate as strum::VariantArray>::VARIANTS.split_at(1).1;
const HELD: &[UserAction] = &[Attach(0, 0), Snapshot(0, 0)];
const FROZEN: &[UserAction] = &[Snapshot(1, 0), Attach(1, 0), Snapshot(1, 1), RevertTo(1, 0)];
const CARELESS: &[UserAction] = &[ForceRecordAway(0), RestoreRecord(0)];
const STRADDLED: &[UserAction] = &[Snapshot(0, 0), Attach(0, 0), Snapshot(0, 1)];
const GROUP: &[UserAction] = &[CreateGroup(0), DeleteGroup(0), TogglePod];

fn setting<T: std::str::FromStr<Err: std::fmt::Debug>>(variable: &str) -> Option<T> {
    let text = std::env::var(variable).ok()?;
    Some(text.parse().expect(variable))
}

fn search(mut scenario: Scenario, actions: u8, disturbances: u8) {
    scenario.actions = setting("VOLWARDEN_MODEL_ACTIONS").unwrap_or(actions);
    scenario.disturbances = setting("VOLWARDEN_MODEL_DISTURBANCES").unwrap_or(disturbances);
    conclude(explore(scenario, setting("VOLWARDEN_MODEL_RULE")));
}

fn conclude(result: Result<usize, String>) {
    match result {
        Ok(states) => println!("{states} states"),
        Err(story) => panic!("{story}"),
    }
}

/// Each has its bound in actions and disturbances, and then its scenario.
macro_rules! searches {
    ($($name:ident($actions:literal, $disturbances:literal) { $($fields:tt)* })*) => {
        $(#[test]
        fn $name() {
            search(Scenario { $($fields)* }, $actions, $disturbances);
        })*
    };
}
use searches;

searches! {
    one_disk_through_long_histories(5, 0) { ..ONE_DISK }
    one_disk_from_the_start(2, 1) { fates: EVERY_FATE, ..ONE_DISK }
    an_attach_under_several_faults(1, 2) { fates: EVERY_FATE, ..ONE_DISK }
    snapshots_from_before_and_after_an_attach(1, 1) { opening: STRADDLED, fates: EVERY_FATE, ..ONE_DISK }
    a_disk_that_a_snapshot_retains(1, 1) { opening: &[Attach(0, 0), Snapshot(0, 0), Detach(0, 0)], ..ONE_DISK }
    two_vms_and_two_volumes(2, 1) { tenants: &[Owner, Owner], volumes: 2, ..ONE_DISK }
    two_disks_that_share_a_snapshot(1, 1) { volumes: 2, opening: &[Attach(0, 0), Attach(0, 1), Snapshot(0, 0)], ..ONE_DISK }
    two_vms_that_want_one_volume(2, 1) { tenants: &[Owner, Owner], snapshots: 0, ..ONE_DISK }
    an_owner_beside_a_vm_that_uses_cns(2, 1) { tenants: &[Owner, Ordinary], ..ONE_DISK }
    a_volume_in_cns_that_another_vms_snapshot_has_frozen(2, 1) { tenants: &[Owner, Ordinary], opening: FROZEN, ..ONE_DISK }
    a_vm_that_vcenter_cannot_show(1, 1) { tenants: &[Owner, Ordinary], opening: FROZEN, fates: &[], ..ONE_DISK }
    a_vcenter_that_does_not_keep_ids(2, 1) { probe_passed: false, fates: EVERY_FATE, ..ONE_DISK }
    a_record_that_is_lost_during_an_attach(2, 1) { allowed: CARELESS, ..ONE_DISK }
    the_lost_record_of_an_attached_disk(3, 0) { allowed: CARELESS, opening: &[Attach(0, 0)], unwatched: true, ..ONE_DISK }
    the_lost_record_of_a_retained_disk(2, 0) {
        allowed: CARELESS, opening: &[Snapshot(0, 0), Attach(0, 0), Snapshot(0, 1), RevertTo(0, 0)], unwatched: true, ..ONE_DISK
    }
    a_delta_that_goes_stale_unobserved(3, 0) { opening: STRADDLED, unwatched: true, ..ONE_DISK }
    a_forged_attachment(2, 0) { tenants: &[Owner, Forger], ..ONE_DISK }
    a_vcenter_that_is_never_idle(2, 1) { busy_vcenter: true, snapshots: 0, ..ONE_DISK }
    passing_faults_beside_a_snapshot(1, 3) { opening: HELD, fates: &[Fate::Busy], ..ONE_DISK }
    refusals_beside_a_snapshot(1, 3) { opening: HELD, fates: &[Fate::Refused], ..ONE_DISK }
    refusals_of_a_detach_through_cns(1, 3) { opening: HELD, fates: &[Fate::Refused], probe_passed: false, ..ONE_DISK }

    a_group_and_a_pod(3, 1) { allowed: GROUP, ..GROUPS }
    a_group_under_several_faults(2, 2) { allowed: &[CreateGroup(0), DeleteGroup(0)], ..GROUPS }
    a_group_that_is_cut_per_volume(3, 1) { allowed: GROUP, class: &[("consistency", "per-volume")], ..GROUPS }
    two_groups_on_a_busy_vcenter(2, 1) { allowed: &[CreateGroup(0), CreateGroup(1)], busy_vcenter: true, ..GROUPS }
    // With two disturbances, a second registration after a lost reply can meet the driver's deletion of the disk.
    a_volume_that_cns_or_the_cluster_loses(4, 1) {
        jobs: &[Sync], tenants: &[], fates: EVERY_FATE,
        allowed: &[Forget(0), DeleteVolume(0), RestoreVolume(0), Release(0), RequestRemoval(0)], ..ONE_DISK
    }
    ownership_beside_groups(2, 1) { jobs: &[Ownership, Groups], snapshots: 0, allowed: GROUP.split_at(2).0, fates: EVERY_FATE, ..ONE_DISK }
    ownership_beside_sync(2, 1) { jobs: &[Ownership, Sync], snapshots: 0, allowed: &[Forget(0), ForceRecordAway(0)], fates: EVERY_FATE, ..ONE_DISK }
}
