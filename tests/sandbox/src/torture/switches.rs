//! How vCenter behaves in one run, where VMware's documents leave that open.

use fastrand::Rng;

use crate::vcenter::Switch;

/// What becomes of the deltas whose writes a revert discards.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Deltas {
    /// vCenter deletes them.
    Deleted,
    /// vCenter can leave them behind, and an administrator moves away those that stop a volume.
    Left,
}

const BY_COIN: [Switch; 9] = [
    Switch::RevertKeepsLaterDisk,
    Switch::SeSparseDeltas,
    Switch::LateVisibility,
    Switch::RepeatUnregister,
    Switch::UnregisterReportsUuid,
    Switch::AddsStaleDelta,
    Switch::RegisterIgnoresPolicy,
    Switch::PlusIsLiteral,
    Switch::ShortPageById,
];
const SELECTIONS: [&[Switch]; 3] = [
    &[],
    &[Switch::RefuseNewSelections],
    &[Switch::IgnoreNewSelections],
];
/// Native snapshots make no deltas, and so leave less to go wrong.
const SNAPSHOTS: [(usize, &[Switch]); 3] = [
    (4, &[]),
    (1, &[Switch::NativeSnapshots]),
    (1, &[Switch::NativeSnapshots, Switch::NativeShowsParent]),
];

/// Each is on or off as a whole.
const MOVES: [&[Switch]; 3] = [
    &[Switch::MoveDropsKeepFlag, Switch::MoveIgnoresPolicy],
    &[Switch::BusyQueues],
    &[Switch::AlreadyThereInTask],
];
const MID_MOVE: [&[Switch]; 3] = [&[], &[Switch::MoveHidesDisk], &[Switch::MoveShowsEarly]];

/// The switches to turn on. `deltas` overrides its own draw, and changes no other.
pub(super) fn choose(random: &mut Rng, deltas: Option<Deltas>) -> Vec<Switch> {
    let mut switches = BY_COIN.to_vec();
    switches.retain(|_| random.bool());
    switches.extend(random.choice(SELECTIONS).unwrap_or_default());
    switches.extend(
        super::context::weighted(&SNAPSHOTS, random)
            .copied()
            .unwrap_or_default(),
    );
    let (left, merged) = (random.bool(), random.bool());
    if deltas.map_or(left, |deltas| deltas == Deltas::Left) {
        switches.extend([Switch::RevertLeavesDelta, Switch::RemoveHeldDisk]);
        switches.extend(merged.then_some(Switch::MergeRemovedDelta));
    }
    switches.extend(MOVES.into_iter().filter(|_| random.bool()).flatten());
    switches.extend(random.choice(MID_MOVE).unwrap_or_default());
    switches
}
