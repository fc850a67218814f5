use super::*;
use crate::sync::samples::{OURS, claim, cluster, entity, pod, pv, volume};

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

fn disk(attached_to: &[&str], snapshots: usize) -> Disk {
    Disk::Present {
        path: "[ds1] fcd/a.vmdk".parse().unwrap(),
        attached_to: attached_to.iter().map(ToString::to_string).collect(),
        snapshots,
    }
}

fn sighting<'a>(volume: &'a Volume, disk: &'a Disk, second: i64) -> Sighting<'a> {
    Sighting {
        vcenter: "vc",
        cluster_id: OURS,
        volume,
        disk,
        in_tree: false,
        departure: None,
        now: at(second),
    }
}

#[test]
fn an_orphan_shows_its_size_place_and_last_claim_and_then_rests() {
    let volume = Volume {
        capacity_bytes: 1536 << 20,
        ..volume(&[pv(&[]), claim("data")])
    };
    let first = sighting(&volume, &disk(&[], 0), 1).status(None);
    assert_eq!(
        [
            &first.size,
            &first.datastore,
            &first.path,
            &first.last_claim
        ],
        ["1536Mi", "ds1", "[ds1] fcd/a.vmdk", "shop/data"]
    );
    assert_eq!((first.first_seen, first.blocked_by), (at(1), None));
    assert_eq!(
        sighting(&volume, &disk(&[], 0), 2).status(Some(&first)),
        first
    );
}

#[test]
fn each_guard_blocks_removal() {
    let (plain, free) = (volume(&[]), disk(&[], 0));
    let described_by_other = volume(&[entity("theirs", EntityKind::Pod, "p", &[])]);
    let listed_by_other = Volume {
        clusters: vec![cluster(OURS), cluster("theirs")],
        ..volume(&[])
    };
    let blocker = |volume, disk: &Disk| sighting(volume, disk, 1).status(None).blocked_by;
    assert_eq!(blocker(&plain, &disk(&["vm"], 0)), Some(Blocker::Attached));
    assert_eq!(blocker(&plain, &disk(&[], 1)), Some(Blocker::Snapshots));
    assert_eq!(blocker(&plain, &Disk::Missing), Some(Blocker::StaleEntry));
    assert_eq!(
        blocker(&plain, &Disk::Unverified("no".into())),
        Some(Blocker::Unverified)
    );
    assert_eq!(
        blocker(&described_by_other, &free),
        Some(Blocker::OtherCluster)
    );
    assert_eq!(
        blocker(&listed_by_other, &Disk::FileShare),
        Some(Blocker::OtherCluster)
    );
    let in_tree = Sighting {
        in_tree: true,
        ..sighting(&plain, &free, 1)
    };
    assert_eq!(in_tree.status(None).blocked_by, Some(Blocker::InTree));
}

#[test]
fn a_volume_that_comes_back_is_not_removed_again() {
    let (volume, free) = (volume(&[]), disk(&[], 0));
    let removed = unregistered(&sighting(&volume, &free, 1).status(None), at(2));
    let back = sighting(&volume, &free, 3).status(Some(&removed));
    assert_eq!(
        (back.state, back.blocked_by, back.cns_metadata.last_changed),
        (
            OrphanState::Registered,
            Some(Blocker::RegisteredAgain),
            Some(at(3))
        )
    );
}

#[test]
fn a_stale_entry_is_reported_once() {
    let (volume, free) = (volume(&[]), disk(&[], 0));
    let reported = stale(&sighting(&volume, &free, 1).status(None));
    assert_eq!(
        sighting(&volume, &free, 2).status(Some(&reported)),
        reported
    );
}

#[test]
fn only_a_real_change_under_our_cluster_id_counts() {
    let free = disk(&[], 0);
    let first = sighting(&volume(&[pv(&[]), pod("a")]), &free, 1).status(None);
    let changes = |entities: &[_]| {
        let status = sighting(&volume(entities), &free, 2).status(Some(&first));
        status.cns_metadata.changes
    };
    let theirs = entity("theirs", EntityKind::Pod, "p", &[]);
    assert_eq!(
        changes(&[pod("a"), pv(&[("pv_missing", "true")]), theirs]),
        0
    );
    assert_eq!(changes(&[pv(&[]), pod("b")]), 1);
    assert_eq!(changes(&[pv(&[("a", "1")]), pod("a")]), 1);
}

#[test]
fn sizes_are_exact() {
    assert_eq!(
        [0, 1 << 20, 10 << 30, 2 << 40].map(quantity),
        ["0", "1Mi", "10Gi", "2Ti"]
    );
    assert_eq!(
        ["10Gi", "2G", "512", "", "1m"].map(bytes),
        [Some(10 << 30), Some(2_000_000_000), Some(512), None, None]
    );
}
