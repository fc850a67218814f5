//! One round's work, as single requests.

use volwarden_reconciler::ownership::{
    refusals::Refusals,
    step::{Action, Change},
};
use volwarden_shared::views::{AttachmentStatus, DiskHolder};

use crate::{
    cluster::{Claim, Object, Status},
    pool::Interned,
    state::Work,
    vcenter::Call,
};

/// One request.
#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub enum Op {
    Report {
        vm: usize,
        status: Interned<AttachmentStatus>,
    },
    MarkVm {
        vm: usize,
        held: bool,
        finalizer: bool,
    },
    MarkAttachment {
        vm: usize,
        finalizer: bool,
    },
    MarkClaim {
        volume: usize,
        claim: Claim,
    },
    MarkVolume {
        volume: usize,
        note: Option<Interned<DiskHolder>>,
    },
    CreateRecord {
        volume: usize,
    },
    DeleteRecord {
        volume: usize,
    },
    MarkRecord {
        volume: usize,
        finalizer: bool,
    },
    Store {
        volume: usize,
        status: Status,
    },
    /// Made only if the register gave another id.
    StoreNewId {
        volume: usize,
        status: Status,
    },
    ConfirmHeld {
        vm: usize,
    },
    ConfirmDoomed {
        vm: usize,
    },
    Call(Call),
}

/// What a task's outcome counts against. Each kind waits for the kinds above it.
#[derive(Debug)]
pub enum Purpose {
    Report,
    Step {
        volume: usize,
        action: Action,
        follows_report: bool,
    },
    Change(Change),
    MarkVm,
    MarkAttachment,
}

/// Ops that run in order, and stop at the first failure.
#[derive(Debug)]
pub struct Task {
    pub purpose: Purpose,
    pub ops: Vec<Op>,
}

#[derive(Debug)]
pub struct Script {
    pub work: Work,
    pub tasks: Vec<Task>,
    /// As the observer left them.
    pub refusals: Interned<Refusals>,
    /// Whether the passing of time could change the plan.
    pub waits: bool,
}

impl Op {
    /// The object whose version the request names.
    pub fn guard(&self) -> Option<Object> {
        match *self {
            Self::Report { vm, .. } | Self::MarkAttachment { vm, .. } => {
                Some(Object::Attachment(vm))
            }
            Self::MarkVm { vm, .. } => Some(Object::Vm(vm)),
            Self::MarkClaim { volume, .. } => Some(Object::Claim(volume)),
            Self::CreateRecord { volume }
            | Self::DeleteRecord { volume }
            | Self::MarkRecord { volume, .. }
            | Self::Store { volume, .. }
            | Self::StoreNewId { volume, .. } => Some(Object::Record(volume)),
            Self::Call(Call::Reconfigure { vm, .. }) => Some(Object::Machine(vm)),
            Self::MarkVolume { .. }
            | Self::ConfirmHeld { .. }
            | Self::ConfirmDoomed { .. }
            | Self::Call(_) => None,
        }
    }

    pub fn depends_on(&self, object: Object) -> bool {
        let stores_version = matches!(self, Self::Store { status, .. } if status.version_stands);
        self.guard() == Some(object) || stores_version && matches!(object, Object::Machine(_))
    }
}

impl Script {
    /// The tasks that can take their next op. Only steps run side by side.
    pub fn runnable(&self, done: &[usize]) -> impl Iterator<Item = usize> {
        let is_open = move |task: &usize| done[*task] < self.tasks[*task].ops.len();
        let is_step = |task: usize| matches!(self.tasks[task].purpose, Purpose::Step { .. });
        let first = (0..self.tasks.len()).find(is_open);
        let beside = first.filter(|first| is_step(*first)).map(|first| first + 1);
        first.into_iter().chain(
            beside
                .filter(|task| *task < self.tasks.len() && is_step(*task))
                .filter(is_open),
        )
    }

    pub fn depends_on(&self, done: &[usize], object: Object) -> bool {
        let mut tasks = self.tasks.iter().zip(done);
        tasks.any(|(task, done)| task.ops[*done..].iter().any(|op| op.depends_on(object)))
    }
}
