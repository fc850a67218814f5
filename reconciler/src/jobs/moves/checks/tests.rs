use std::sync::Arc;

use jiff::Timestamp;
use volwarden_shared::api::{MoveReason::*, VolumeMove};
use volwarden_shared::markers::moves::BATCH;
use volwarden_vsphere::{DatastoreState, HostMount, MoRef, Space};

use super::{target::choose, volume::find_datastore};
use crate::jobs::moves::scene::{GIB, attached, place, volume_move};
use crate::jobs::moves::world::{NodePlace, Prospect, Target};

fn host(id: &str) -> MoRef {
    MoRef::new("HostSystem", id)
}

/// Of 100 GiB.
fn target(name: &str, free_gib: u64) -> Target {
    let mount = |id| HostMount {
        host: host(id),
        accessible: true,
        writable: true,
        ..HostMount::default()
    };
    let state = DatastoreState {
        space: Some(Space {
            capacity_bytes: 100 * GIB,
            free_bytes: free_gib * GIB,
        }),
        maintenance_mode: "normal".into(),
        mounts: vec![mount("h1"), mount("h2")],
        ..DatastoreState::default()
    };
    let place = place(name);
    Target {
        place,
        state,
        ..Target::default()
    }
}

/// With just enough room on `new`.
fn prospect() -> Prospect {
    Prospect {
        source: target("old", 0).state,
        targets: vec![target("new", 15)],
        measured_at: Timestamp::from_second(10).unwrap(),
        nodes: vec![NodePlace {
            node: "n1".into(),
            host: Some(host("h1")),
            ..NodePlace::default()
        }],
        hosts: vec![(host("h1"), "esx-1".into()), (host("h2"), "esx-2".into())],
        ..Prospect::default()
    }
}

fn copied_at(second: i64) -> Arc<VolumeMove> {
    let mut other = volume_move("other", Moved);
    other.status.copied_at = Timestamp::from_second(second).ok();
    Arc::new(other)
}

fn in_batch(mut it: VolumeMove, batch: &str) -> VolumeMove {
    it.spec.dry_run = true;
    it.metadata = it
        .metadata
        .patch()
        .label(BATCH, Some(batch))
        .result()
        .clone();
    it
}

#[test]
#[rustfmt::skip]
fn a_target_is_refused_with_the_node_or_the_figure() {
    type Change = fn(&mut VolumeMove, &mut Prospect);
    let cases: &[(Change, &str)] = &[
        (|_, _| {}, "new"),
        (|_, p| p.targets[0].state.maintenance_mode = "enteringMaintenance".into(), "InMaintenance"),
        (|_, p| p.targets[0].state.space = None, "Unreachable: datastore \"new\" is not accessible"),
        (|_, p| p.targets[0].marks.push("theirs".into()), "ProvisioningSuspended"),
        (|_, p| p.source.datacenter = MoRef::new("Datacenter", "far"), "WrongPlace"),
        (|_, p| p.source.mounts.clear(), "WrongPlace"),
        (|_, p| p.targets[0].state.kind = "VVOL".into(), "new"),
        (|m, p| { p.targets[0].state.kind = "VVOL".into(); *m = attached(m.clone(), "n1", "h1"); }, "WrongPlace"),
        (|_, p| p.targets[0].state.mounts[0].writable = false, "Unreachable: datastore \"new\" cannot be written from node n1,"),
        (|_, p| p.targets[0].state.mounts[0].accessible = false, "Unreachable"),
        (|_, p| p.nodes[0].vcenter = "another".into(), "Unreachable"),
        (|_, p| p.targets[0].state.mounts.truncate(1), "new host \"esx-2\" cannot write"),
        (|_, p| p.targets[0].objections.push("no SSD".into()), "PolicyNotMet"),
        (|_, p| p.targets[0] = target("new", 14), "NoSpace: datastore \"new\" has 14.0 GiB free, but the volume needs 10.0 GiB"),
        (|_, p| p.other_moves.push(Arc::new(volume_move("other", Copying))), "NoSpace"),
        (|_, p| p.other_moves.push(Arc::new(volume_move("other", Queued))), "new"),
        (|_, p| p.other_moves.push(copied_at(11)), "NoSpace"),
        (|_, p| p.other_moves.push(copied_at(9)), "new"),
        (|m, p| { *m = in_batch(m.clone(), "x"); p.other_moves.push(in_batch(volume_move("other", WouldMove), "x").into()); }, "NoSpace"),
        (|m, p| { *m = in_batch(m.clone(), "x"); p.other_moves.push(in_batch(volume_move("other", WouldMove), "y").into()); }, "new"),
        (|_, p| p.targets.push(target("big", 16)), "big"),
        (|_, p| p.targets.push(target("same", 15)), "new"),
        (|_, p| p.targets.insert(0, target("full", 1)), "new"),
    ];
    for (change, expected) in cases {
        let (mut own, mut prospect) = (volume_move("own", Queued), prospect());
        change(&mut own, &mut prospect);
        let outcome = match choose(&own, &prospect) {
            Ok((place, warnings)) => format!("{} {}", place.name, warnings.concat()),
            Err(it) => format!("{}: {}", it.reason, it.message),
        };
        assert!(outcome.starts_with(expected), "{outcome}, not {expected}");
    }
}

#[test]
fn a_name_that_two_datastores_share_is_refused_and_their_urls_are_not() {
    let known = [
        ("ds:///1/", "a"),
        ("ds:///1/", "a"),
        ("ds:///2/", "b"),
        ("ds:///3/", "b"),
    ];
    let known = known.map(|(url, name)| (url.to_owned(), name.to_owned()));
    let url = |wanted| {
        find_datastore(wanted, &known)
            .map(|it| it.url)
            .map_err(|it| it.reason)
    };
    assert_eq!(url("a"), Ok("ds:///1/".into()));
    assert_eq!(url("ds:///3"), Ok("ds:///3/".into()));
    assert_eq!(
        [url("b"), url("c")],
        [Err(DatastoreNotFound), Err(DatastoreNotFound)]
    );
}
