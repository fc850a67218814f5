//! The searches of the protocol between the reconciler, the agents and their watchdogs.

use volwarden_shared::api::FaultReason::{
    Busy, CannotFreeze, DeadlinePassed, DiskNotFound, Interrupted, NoWatchdog, ThawedByOther,
};

use crate::{
    GROUP, GROUPS, conclude,
    prelude::{
        JobName::Groups,
        Sight::{Error, Fault, Published, Stillness},
        Trouble::{
            Deadline, KillAgent, KillBoth, KillWatchdog, Reboot, Refusal, StopAgent, StopWatchdog,
            UserFreezes, UserThaws, Write,
        },
        UserAction::{CreateGroup, TogglePod},
        *,
    },
    search, searches, setting,
};

#[rustfmt::skip]
const EVERY_TROUBLE: &[Trouble] = &[
    Deadline, KillAgent, KillWatchdog, KillBoth, StopAgent, StopWatchdog, Reboot, Refusal, UserThaws(0), UserFreezes(0),
];
const TWO_NODES: Agents = Agents {
    nodes: [0, 1],
    are_apart: false,
    load: Load::Busy,
    troubles: EVERY_TROUBLE,
    is_disorderly: true,
};
const ONE_NODE: Agents = Agents {
    nodes: [0, 0],
    ..TWO_NODES
};
/// With the default deadline, a group gives up once time passes, and so has one attempt.
const FROZEN: Scenario = Scenario {
    class: &[("consistency", "frozen")],
    agents: Some(TWO_NODES),
    opening: &[TogglePod],
    allowed: &[CreateGroup(0)],
    ..GROUPS
};
const RETRIED: Scenario = Scenario {
    class: &[("consistency", "frozen"), ("deadline", "1h")],
    ..FROZEN
};
const NEIGHBOURS: Scenario = Scenario {
    agents: Some(Agents {
        are_apart: true,
        troubles: &[KillAgent],
        is_disorderly: false,
        ..ONE_NODE
    }),
    allowed: &[CreateGroup(0), CreateGroup(1)],
    unwatched: true,
    fates: &[Fate::Orphaned],
    ..FROZEN
};
const ONLY_REFUSALS: &[Fate] = &[Fate::Refused];

searches! {
    a_frozen_group_on_two_nodes(1, 1) {
        reaches: &[
            Published("frozen"), Error("did not report"), Error("CNS did not snapshot"), Fault(DeadlinePassed),
            Fault(Interrupted), Fault(NoWatchdog), Fault(ThawedByOther), Fault(CannotFreeze),
        ],
        ..RETRIED
    }
    a_frozen_group_under_several_faults(1, 2) { agents: Some(ONE_NODE), reaches: &[Published("frozen")], ..FROZEN }
    a_frozen_group_that_is_deleted_or_loses_its_pod(3, 1) {
        allowed: GROUP, fates: ONLY_REFUSALS, agents: Some(Agents { troubles: &[], is_disorderly: false, ..TWO_NODES }),
        reaches: &[Published("frozen"), Published("detached"), Fault(DiskNotFound)], ..RETRIED
    }
    a_group_that_is_frozen_again_and_again(1, 3) {
        fates: ONLY_REFUSALS, agents: Some(Agents { troubles: &[Deadline], is_disorderly: false, ..ONE_NODE }),
        reaches: &[Error("gave up after 3 freezes")], ..RETRIED
    }
    a_quiet_group_on_two_nodes(1, 2) {
        class: &[], fates: ONLY_REFUSALS,
        agents: Some(Agents { load: Load::Idle, troubles: &[Write(0), Write(1), KillAgent], ..TWO_NODES }),
        reaches: &[Published("quiet"), Error("was written to")], ..FROZEN
    }
    a_group_that_a_users_hook_has_frozen(1, 2) {
        class: &[], fates: ONLY_REFUSALS,
        agents: Some(Agents { load: Load::Hooked, troubles: &[UserThaws(0), UserFreezes(0)], is_disorderly: false, ..TWO_NODES }),
        reaches: &[Published("quiet"), Error("was written to")], ..FROZEN
    }
    two_groups_on_one_node(2, 0) { jobs: &[Groups, Groups], reaches: &[Published("frozen")], ..NEIGHBOURS }
    a_group_behind_one_that_failed(2, 1) { reaches: &[Fault(Busy), Error("has not reported the thaw")], ..NEIGHBOURS }
}

const NODE: NodeScenario = NodeScenario {
    attempts: &[&[0]],
    freeze: true,
    raw_volume: None,
    load: Load::Busy,
    troubles: EVERY_TROUBLE,
    is_disorderly: true,
    reaches: &[Stillness],
};

/// Each has its bound in disturbances, and then its scenario.
macro_rules! node_searches {
    ($($name:ident($disturbances:literal) { $($fields:tt)* })*) => {
        $(#[test]
        fn $name() {
            let disturbances = setting("VOLWARDEN_MODEL_DISTURBANCES").unwrap_or($disturbances);
            conclude(explore_node(NodeScenario { $($fields)* }, disturbances, setting("VOLWARDEN_MODEL_RULE")));
        })*
    };
}

node_searches! {
    a_node_with_one_volume(2) {
        reaches: &[Stillness, Fault(DeadlinePassed), Fault(Interrupted), Fault(NoWatchdog), Fault(ThawedByOther), Fault(CannotFreeze)],
        ..NODE
    }
    a_node_with_two_volumes(1) { attempts: &[&[0, 1]], ..NODE }
    a_node_with_two_attempts(1) { attempts: &[&[0], &[0]], reaches: &[Stillness, Fault(Busy)], ..NODE }
    a_node_that_a_users_hook_has_frozen(2) { load: Load::Hooked, ..NODE }
    a_node_with_a_raw_volume(2) { attempts: &[&[1, 0]], raw_volume: Some(1), load: Load::Idle, troubles: &[Write(1), KillAgent, Deadline], ..NODE }
    a_node_that_only_counts(2) { attempts: &[&[0], &[0, 1]], freeze: false, load: Load::Idle, troubles: &[Write(0), KillAgent, StopAgent, Reboot], ..NODE }
}
