//! Which disks each pass reads, and what it makes of them.

use std::collections::BTreeSet;

use serde_json::json;
use volwarden_shared::api::Finding;
use volwarden_vsphere::{Fcd, VolumeId};

use super::{Catalogs, IN_TURN, Readings, SEARCHES, UNREAD, choose, or_elsewhere, remember, show};
use crate::jobs::audit::facts::{AttachmentState, Facts};
use crate::jobs::audit::scene::{URL, denied, disk, healthy, object, reading, volume};
use crate::volume::Fact;

const COUNT: usize = 1200;

struct Passes {
    facts: Facts,
    findings: Vec<Finding>,
    catalogs: Catalogs,
    readings: Readings,
    minute: i64,
}

impl Passes {
    /// Of the volumes, `v` alone is attached, and it sorts last.
    fn new() -> Self {
        let mut facts = healthy();
        let others = (1..COUNT).map(|number| volume(&format!("u{number:04}")));
        facts.volumes.extend(others.map(|it| (it.id.clone(), it)));
        let listed = facts.volumes.keys().map(|id| (id.clone(), URL.into()));
        let catalogs = Catalogs {
            listed: listed.collect(),
            read: [URL.into()].into(),
        };
        Self {
            facts,
            findings: Vec::new(),
            catalogs,
            readings: Readings::new(),
            minute: 0,
        }
    }

    /// Every disk has been read, and `v` last of all.
    fn steady() -> Self {
        let mut passes = Self::new();
        for id in passes.facts.volumes.keys() {
            let at = i64::from(id.as_str() == "v") - 1;
            let read = reading(at, Fact::Known(Some(disk())));
            passes.readings.insert(id.clone(), read);
        }
        passes
    }

    fn next(&mut self, works: bool) -> BTreeSet<VolumeId> {
        self.minute += 1;
        let chosen = choose(&self.facts, &self.findings, &self.catalogs, &self.readings);
        let answer = || {
            if works {
                Fact::Known(Some(disk()))
            } else {
                denied()
            }
        };
        let fresh = chosen.keys().cloned();
        let fresh = fresh.map(|id| (id, reading(self.minute, answer())));
        remember(&mut self.readings, fresh.collect());
        chosen.into_keys().collect()
    }
}

#[test]
fn the_first_passes_read_every_disk_and_the_attached_first() {
    let mut passes = Passes::new();
    let first = passes.next(true);
    assert!(first.len() == UNREAD && first.contains(&"v".into()));
    for _ in 1..COUNT.div_ceil(UNREAD) {
        passes.next(true);
    }
    assert_eq!(passes.readings.len(), COUNT);
}

#[test]
fn steady_passes_read_a_few_each_and_all_in_turn() {
    let (mut passes, mut read) = (Passes::steady(), BTreeSet::new());
    for _ in 0..COUNT.div_ceil(IN_TURN) {
        let chosen = passes.next(true);
        assert_eq!(chosen.len(), IN_TURN);
        read.extend(chosen);
    }
    assert_eq!(read.len(), COUNT);
}

#[test]
fn a_suspect_is_read_out_of_turn() {
    type Change = fn(&mut Passes);
    const UNLISTED: Change = |it| drop(it.catalogs.listed.remove(&"v".into()));
    let cases: [(&[Change], bool); 9] = [
        (&[], false),
        (&[UNLISTED], true),
        (&[UNLISTED, |it| it.catalogs.read.clear()], false),
        (&[UNLISTED, |it| it.facts.cut_off()], false),
        (&[UNLISTED, |it| it.facts.volume().is_vms = true], false),
        (
            &[|it| it.facts.volume().attachments[0].state = AttachmentState::Waiting],
            true,
        ),
        (
            &[|it| {
                drop(
                    it.readings
                        .insert("v".into(), reading(0, Fact::Known(None))),
                );
            }],
            true,
        ),
        (
            &[|it| drop(it.readings.insert("v".into(), reading(0, denied())))],
            true,
        ),
        (
            &[|it| {
                let spec = json!({"check": "dies-with-vm", "subject": {"volumeID": "v"}});
                it.findings.push(object(json!({"spec": spec})));
            }],
            true,
        ),
    ];
    for (place, (changes, is_read)) in cases.into_iter().enumerate() {
        let mut passes = Passes::steady();
        for change in changes {
            change(&mut passes);
        }
        let chosen = passes.next(true);
        assert_eq!(chosen.contains(&"v".into()), is_read, "case {place}");
    }
}

#[test]
fn a_granted_privilege_is_used_as_fast_as_at_first() {
    let mut passes = Passes::new();
    for _ in 0..COUNT.div_ceil(UNREAD) {
        passes.next(false);
    }
    assert_eq!(passes.next(false).len(), IN_TURN);
    for _ in 0..=COUNT.div_ceil(UNREAD) {
        passes.next(true);
    }
    let good = passes.readings.values().filter(|it| !it.has_failed());
    assert_eq!(good.count(), COUNT);
}

#[test]
fn few_lost_disks_are_searched_for_at_once_and_each_gets_its_turn() {
    let mut passes = Passes::new();
    passes.catalogs.listed.clear();
    for volume in passes.facts.volumes.values_mut() {
        volume.entry = Fact::Known(None);
    }
    let (first, second) = (passes.next(true), passes.next(true));
    assert_eq!((first.len(), second.len()), (SEARCHES, SEARCHES));
    assert!(first.is_disjoint(&second));
}

#[tokio::test]
async fn a_disk_is_searched_for_only_if_it_is_not_where_its_catalog_says() {
    const MOVED: &str = "[silver] fcd/v.vmdk";
    let moved = Fcd {
        path: MOVED.parse().unwrap(),
        ..Fcd::default()
    };
    let path = async |listed, found| Some(or_elsewhere(listed, async { found }).await?.path);
    assert_eq!(path(None, Some(moved.clone())).await.unwrap(), MOVED);
    assert_eq!(path(Some(disk()), Some(moved)).await, Some(disk().path));
    assert_eq!(path(None, None).await, None);
}

#[test]
fn an_old_reading_counts_for_nothing_during_an_outage() {
    type Change = fn(&mut Facts);
    let cases: [(Change, bool); 4] = [
        (|_| {}, true),
        (|it| it.gold_state().space = None, false),
        (|it| it.gold().state = denied(), false),
        (|it| it.volume().entry = Fact::Unread, false),
    ];
    let readings = Readings::from([("v".into(), reading(-30, Fact::Known(None)))]);
    for (place, (change, is_gone)) in cases.into_iter().enumerate() {
        let mut facts = healthy();
        change(&mut facts);
        show(&readings, &mut facts);
        assert_eq!(facts.volume().is_gone(), is_gone, "case {place}");
    }
}
