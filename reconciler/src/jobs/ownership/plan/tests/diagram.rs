//! The manual's diagram is what the planner does, in every phase and every kind of world.

use std::collections::{BTreeMap, BTreeSet};
use std::{env, fs};

use itertools::{Itertools, iproduct};
use volwarden_shared::markers::volume_info::ABANDON;
use volwarden_vsphere::{Disk, PendingUnregister, Registered, VmSnapshot};

use super::scene::{BASE, device, owned, path, refused, wanted};
use crate::jobs::ownership::plan::decision::Move;
use crate::jobs::ownership::plan::step::{HolderMark, Step};
use crate::jobs::ownership::plan::transitions::decide;
use crate::jobs::ownership::world::World;
use crate::volume::{Action, Fact, Origin, Phase, State};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/concepts/ownership.md");

#[rustfmt::skip]
fn phases(world: &World) -> [Phase; 9] {
    let (vm, at) = (world.subject.vm().unwrap(), world.now);
    let from = Origin { vm: Some(vm.clone()), snapshots: None };
    [
        Phase::InCns,
        Phase::Attaching { vm: vm.clone(), unregistering: None, change_version: Some("1".into()) },
        Phase::Attached { vm: vm.clone() },
        Phase::Retained { vm, snapshots: vec!["s".into()] },
        Phase::detaching(from.clone(), None),
        Phase::Registering { from: from.clone(), at },
        Phase::IdChanged { from, id: "other".into() },
        Phase::Abandoned { returned_as: None },
        Phase::Unrecorded,
    ]
}

fn in_phase(phase: &Phase) -> World {
    let mut world = owned();
    let mut state = world.volume().state().with(phase.clone());
    (state.disk.first_uuid).take_if(|_| *phase == Phase::Unrecorded);
    world.store(&state, None, false);
    assert_eq!(world.volume().state(), state, "it reads back as written");
    world.machine_mut().disks.clear();
    world.wait(60);
    world
}

/// Each may or may not have happened.
#[rustfmt::skip]
const EVENTS: [fn(&mut World); 11] = [
    World::unlist,
    |w| w.volume().in_cns = wanted().volume().in_cns.take(),
    |w| w.machine_mut().disks.push(Disk { fcd_id: None, ..device(&[BASE]) }),
    |w| w.machine_mut().snapshots.push(VmSnapshot { disks: vec![device(&[BASE])], ..Default::default() }),
    |w| w.files().clear(),
    |w| w.answer(ABANDON),
    |w| w.fail(Action::Remove, refused(), 1),
    |w| w.attempts.note(&[(Some("vol-1".into()), Action::Register)], &Ok(Some(Registered { id: "other".into(), already: false })), w.now),
    |w| w.vm_mut().spec.current_snapshot_name = "s".into(),
    |w| { w.mark_volume(Some(HolderMark::Clear)); w.attachment_mut().status.volumes.clear(); },
    |w| {
        w.volume().pending_row = Some(PendingUnregister { volume: "vol-1".into(), path: Some(path(BASE)) });
        w.volume().pending_uuid = Fact::Known(device(&[]).uuid);
    },
];

fn successors(phase: &Phase) -> BTreeSet<&'static str> {
    let start = in_phase(phase);
    let next = EVENTS.iter().powerset().filter_map(|events| {
        let mut world = start.clone();
        for event in events {
            event(&mut world);
        }
        let State { phase, .. } = match &decide(&world, &world.volumes[0]).next {
            Move::Do(Step::Unmark) => State::default(),
            Move::Do(step) => step.state()?.clone(),
            Move::Ask(request) => request.state()?.clone(),
            Move::Rest | Move::Read(_) => return None,
        };
        Some(phase.into())
    });
    next.filter(|next| *next != <&str>::from(phase)).collect()
}

#[test]
fn the_manuals_diagram_is_current() {
    let phases = phases(&wanted());
    let out: Vec<_> = phases.iter().filter(|it| it.is_out()).collect();
    let name = |phase: &Phase| -> &'static str { phase.into() };
    let edges: BTreeMap<_, _> = phases.iter().map(|it| (name(it), successors(it))).collect();
    // An arrow that every phase out of CNS has is drawn once, from the box around them.
    let leads = |from: &Phase, to| edges[name(from)].contains(to);
    let names = phases.iter().map(name);
    let mut common = names.clone().collect_vec();
    common.retain(|to| out.iter().all(|from| leads(from, *to)));
    let mut lines = vec!["stateDiagram-v2\n  state OutOfCns {".to_owned()];
    lines.extend(out.iter().map(|it| format!("    {}", name(it))));
    lines.push("  }".to_owned());
    lines.extend(common.iter().map(|to| format!("  OutOfCns --> {to}")));
    let own = iproduct!(&phases, names)
        .filter(|(from, to)| leads(from, to) && !(from.is_out() && common.contains(to)));
    lines.extend(own.map(|(from, to)| format!("  {} --> {to}", name(from))));

    let page = fs::read_to_string(PAGE).unwrap();
    let (before, rest) = page.split_once("```mermaid\n").unwrap();
    let (_, after) = rest.split_once("\n```").unwrap();
    let current = format!("{before}```mermaid\n{}\n```{after}", lines.join("\n"));
    if env::var_os("UPDATE_GENERATED").is_some() {
        return fs::write(PAGE, current).unwrap();
    }
    assert!(page == current, "run this again with UPDATE_GENERATED=1");
}
