use std::sync::LazyLock;

use volwarden_shared::markers::persistent_volume::VOLUME_MODE;
use volwarden_vsphere::EntityKind;

use super::*;
use crate::jobs::sync::samples::{OURS, claim, entity, listed_by, pod, pv, volume};

const FORMER: &str = "former";

static USERS: LazyLock<DiskUsers> = LazyLock::new(|| {
    let mut users = DiskUsers::default();
    users.former_clusters.push(FORMER.to_owned());
    users
});

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

fn disk(attached_to: &[&str], snapshots: usize) -> Disk {
    let vms = attached_to.iter().map(ToString::to_string).collect();
    Disk::Present("[ds1] fcd/a.vmdk".parse().unwrap(), vms, snapshots)
}

fn listed<'a>(volume: &'a Volume, disk: &'a Disk, second: i64) -> Listed<'a> {
    Listed {
        vcenter: "vc",
        cluster_id: OURS,
        users: &USERS,
        volume,
        disk,
        in_tree: false,
        departure: None,
        now: at(second),
    }
}

#[test]
fn an_orphan_shows_its_size_place_and_last_claim_and_then_rests() {
    let (mut volume, free) = (volume(&[pv(&[]), claim("data")]), disk(&[], 0));
    volume.capacity_bytes = 1536 << 20;
    let first = listed(&volume, &free, 1).status(None);
    assert_eq!([&first.size, &first.last_claim], ["1536Mi", "shop/data"]);
    assert_eq!([&first.datastore, &first.path], ["ds1", "[ds1] fcd/a.vmdk"]);
    assert_eq!((first.first_seen, first.blocked_by), (at(1), None));
    assert_eq!(listed(&volume, &free, 2).status(Some(&first)), first);
}

#[test]
fn each_guard_blocks_removal() {
    let (plain, free) = (volume(&[]), disk(&[], 0));
    let described_by_other = volume(&[entity("theirs", EntityKind::Pod, "p", &[])]);
    let listed_by_other = listed_by(&[OURS, "theirs"], &[]);
    for (volume, disk, blocker) in [
        (&plain, disk(&["vm"], 0), Blocker::Attached),
        (&plain, disk(&[], 1), Blocker::Snapshots),
        (&plain, Disk::Missing, Blocker::StaleEntry),
        (&plain, Disk::Unverified("no".into()), Blocker::Unverified),
        (&described_by_other, disk(&[], 0), Blocker::OtherCluster),
        (&listed_by_other, Disk::FileShare, Blocker::OtherCluster),
    ] {
        let status = listed(volume, &disk, 1).status(None);
        assert_eq!(status.blocked_by, Some(blocker));
    }
    let mut in_tree = listed(&plain, &free, 1);
    in_tree.in_tree = true;
    assert_eq!(in_tree.status(None).blocked_by, Some(Blocker::InTree));
}

#[test]
fn a_volume_that_comes_back_is_not_removed_again() {
    let (volume, free) = (volume(&[]), disk(&[], 0));
    let removed = unregistered(&listed(&volume, &free, 1).status(None), at(2));
    let back = listed(&volume, &free, 3).status(Some(&removed));
    assert_eq!(back.state, OrphanState::Registered);
    assert_eq!(back.blocked_by, Some(Blocker::RegisteredAgain));
    assert_eq!(back.cns_metadata.last_changed, Some(at(3)));
}

#[test]
fn a_stale_entry_is_reported_once() {
    let (volume, free) = (volume(&[]), disk(&[], 0));
    let reported = stale(&listed(&volume, &free, 1).status(None));
    assert_eq!(listed(&volume, &free, 2).status(Some(&reported)), reported);
}

#[test]
fn only_a_real_change_under_our_cluster_id_counts() {
    let free = disk(&[], 0);
    let first = listed(&volume(&[pv(&[]), pod("a")]), &free, 1).status(None);
    let changes = |entities: &[_]| {
        let status = listed(&volume(entities), &free, 2).status(Some(&first));
        status.cns_metadata.changes
    };
    let theirs = entity("theirs", EntityKind::Pod, "p", &[]);
    let marked = pv(&[("pv_missing", "true")]);
    assert_eq!(changes(&[pod("a"), marked, theirs]), 0);
    assert_eq!(changes(&[pv(&[]), pod("b")]), 1);
    assert_eq!(changes(&[pv(&[("a", "1")]), pod("a")]), 1);
}

#[test]
fn a_former_clusters_volume_is_no_other_clusters_and_is_ours_once_adopted() {
    let free = disk(&[], 0);
    let old = [entity(FORMER, EntityKind::Claim, "old", &[])];
    let left = listed(&listed_by(&[FORMER], &old), &free, 1).status(None);
    assert_eq!(
        [&left.former_cluster, &left.last_claim],
        [FORMER, "shop/old"]
    );
    assert_eq!(left.blocked_by, None);

    let adopted = listed_by(&[FORMER, OURS], &[old[0].clone(), claim("new")]);
    let ours = listed(&adopted, &free, 1).status(None);
    assert_eq!([&ours.former_cluster, &ours.last_claim], ["", "shop/new"]);
    assert_eq!(ours.blocked_by, None);
}

#[test]
fn naming_a_former_cluster_is_no_change_of_metadata() {
    let (free, nobody) = (disk(&[], 0), DiskUsers::default());
    let volume = listed_by(&[FORMER], &[entity(FORMER, EntityKind::Claim, "old", &[])]);
    let mut unnamed = listed(&volume, &free, 1);
    unnamed.users = &nobody;
    let before = unnamed.status(None);
    assert_eq!(before.blocked_by, Some(Blocker::OtherCluster));
    let after = listed(&volume, &free, 2).status(Some(&before));
    assert_eq!((after.blocked_by, after.cns_metadata.changes), (None, 0));
}

#[test]
fn another_cluster_shows_behind_any_blocker_and_cns_is_remembered_when_it_forgets() {
    let raw = [pv(&[(VOLUME_MODE, "Block")])];
    let (shared, busy) = (listed_by(&[OURS, "theirs"], &raw), disk(&["vm"], 0));
    let status = listed(&shared, &busy, 1).status(None);
    assert_eq!(status.blocked_by, Some(Blocker::Attached));
    let gone = unregistered(&status, at(2));
    assert_eq!(gone.other_cluster, "theirs");
    assert_eq!(gone.last_in_cns.unwrap().volume_mode, "Block");
}

#[test]
fn sizes_are_exact() {
    let written = [0, 1 << 20, 10 << 30, 2 << 40].map(quantity);
    assert_eq!(written, ["0", "1Mi", "10Gi", "2Ti"]);
    let read = [Some(10 << 30), Some(2_000_000_000), Some(512), None, None];
    assert_eq!(["10Gi", "2G", "512", "", "1m"].map(bytes), read);
}
