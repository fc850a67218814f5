//! Runs the real `observe`, `plan`, `Plan::perform` and `remember` of any job, once for each distinct input.

use std::{
    any::Any,
    collections::{BTreeMap, BTreeSet},
    pin::pin,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use futures::{FutureExt, channel::oneshot};

use parking_lot::Mutex;
use volwarden_reconciler::{
    runner::{Answer, Chain, Effect, Next, Performer, Plan},
    volume::{Access, Failure, Operation, Outcome, VolumeLocks},
};
use volwarden_shared::Meta;

use crate::prelude::*;

/// Some job's memory, and what it becomes when time passes, if that is something else.
pub struct Memory(Box<dyn Any + Send + Sync>, pub Option<Interned<Memory>>);

impl Memory {
    pub fn of<T: Any>(&self) -> Option<&T> {
        self.0.downcast_ref()
    }
}

pub type Ending = (Option<Interned<Memory>>, Next);
type Remember = dyn Fn(&Pool, &[Outcome]) -> Ending + Sync;

#[derive(Clone, Copy, Default, Hash)]
pub struct Locked {
    pub volumes: [bool; 2],
    pub nodes: [bool; 2],
    pub move_queue: bool,
}

pub struct Planned {
    pub work: Work,
    pub locked: Locked,
    pub plan: Plan<()>,
    /// The memory that other work sees until the round ends.
    pub meanwhile: Option<Interned<Memory>>,
    remember: Box<Remember>,
}

/// An effect's chain, and its place in that.
type Position = (usize, usize);
type Replied = (Position, Reply);

/// How far a plan has got.
pub struct Progress {
    pub planned: Interned<Planned>,
    replies: Vec<Replied>,
    pub in_flight: Vec<(Position, Interned<Request>)>,
    pub ending: Option<Ending>,
    /// That of all the requests that may still be made.
    pub depends_on: Places,
}

/// The rounds that a job can begin in a state.
#[derive(Default)]
pub struct Survey {
    /// Those that would change anything.
    pub rounds: Vec<Interned<Progress>>,
    /// Whether some work has asked to run again later.
    pub waits: bool,
}

/// `taken` is what another job's round has locked, and `foreign` is work that is that job's.
pub fn survey<J: Searched>(
    pool: &Pool,
    reading: &Arc<Reading>,
    taken: Locked,
    foreign: Option<Work>,
) -> Survey {
    let (job, mut survey) = (J::build(pool, reading), Survey::default());
    let mut reconciler = reading.state.reconciler;
    let all = job.work(&reading.state).into_iter();
    for (work, key) in all.filter(|(work, _)| Some(*work) != foreign) {
        let locks = locks(reading);
        let (mut other, mut guard) = (locks.guard(String::new()), locks.guard(work.to_string()));
        let ids = (0..2).filter(|it| taken.volumes[*it]);
        other.lock(ids.map(|it| VOLUMES[it].into())).now_or_never();
        if taken.move_queue {
            other.lock_move_queue().now_or_never();
        }
        let mut is_free =
            |node: usize| other.lock_nodes([NODES[node].to_owned()]).now_or_never() == Some(true);
        (0..2)
            .filter(|it| taken.nodes[*it])
            .for_each(|it| _ = is_free(it));
        let begun = reconciler.early_read.map(|read| Work::Vm(read.vm));
        reading.is_early.store(begun == Some(work), Relaxed);

        let before = *reconciler.memory(work);
        let recalled = before.and_then(|it| it.of::<J::Memory>().cloned());
        let mut memory = recalled.unwrap_or_default();
        let world = job.observe(&key, &mut memory, &mut guard).now_or_never();
        let Ok(world) = world.expect("every read is ready at once") else {
            survey.waits = true;
            continue;
        };
        J::tidy(&mut memory, false);
        let plan = J::plan(&world);
        // `remember` reads nothing, so one job serves for every plan.
        let job = pool.keep((), || J::build(pool, reading));
        let remember = move |pool: &Pool, plan: &Plan<_>, mut memory, outcomes: &[Outcome]| {
            let next = job.remember(plan, outcomes, &mut memory);
            (keep::<J>(pool, memory), next.unwrap_or(Next::Backoff))
        };
        let is_event = |effect: &Effect| matches!(effect, Effect::Event(_));
        let locked = Locked {
            volumes: VOLUMES.map(|id| guard.access_apart_from_moves(&id.into()) != Access::Locked),
            nodes: [0, 1].map(|node| !is_free(node)),
            move_queue: other.lock_move_queue().now_or_never() == Some(false),
        };
        if plan.chains().flat_map(|it| &it.effects).all(is_event) {
            let own = (0..2).filter(|it| locked.volumes[*it]);
            let mut ended = own.filter_map(|it| reconciler.ended[it]);
            let outcomes = vec![Ok(None); plan.chains().count()];
            let (after, next) = remember(pool, &plan, memory.clone(), &outcomes);
            survey.waits |= next != Next::Rest;
            if after == before && ended.all(|(request, _)| request.work != work) {
                continue;
            }
        }
        survey.waits |= J::waits(&plan.note) || !matches!(plan.next, Next::Rest | Next::Again);
        let planned = pool.keep((work, locked, format!("{plan:?}{memory:?}")), || Planned {
            work,
            locked,
            plan: Plan {
                stages: plan.stages.clone(),
                ..Plan::in_order([], plan.next, ())
            },
            meanwhile: J::SHARES_ITS_MEMORY
                .then(|| keep::<J>(pool, memory.clone()))
                .flatten(),
            remember: Box::new(move |pool, all| remember(pool, &plan, memory.clone(), all)),
        });
        let start = pool.recall(planned, || replay(pool, planned, &[]));
        survey.rounds.push(start);
    }
    survey
}

fn keep<J: Searched>(pool: &Pool, mut memory: J::Memory) -> Option<Interned<Memory>> {
    J::tidy(&mut memory, true);
    (memory != J::Memory::default()).then(|| {
        pool.keep(format!("{memory:?}"), || {
            let mut aged = memory.clone();
            J::age(&mut aged);
            let aged = (aged != memory).then(|| keep::<J>(pool, aged));
            Memory(Box::new(memory), aged.flatten())
        })
    })
}

/// The table as the runner has it: the task that it follows, and the outcomes that it keeps.
fn locks(reading: &Reading) -> VolumeLocks {
    let state = &reading.state;
    let locks = VolumeLocks::new(Duration::ZERO, known_moves(reading));
    let followed = state.late.filter(|late| late.stage == Stage::Followed);
    for (volume, ended) in state.reconciler.ended.into_iter().enumerate() {
        let ended = ended.map(|(request, reply)| (request, Some(reply.outcome(&request)), true));
        let running = followed.map(|late| (late.request, None, late.is_old));
        for (request, outcome, is_old) in ended.into_iter().chain(running) {
            let operation = |action| Operation {
                volume: VOLUMES[volume].to_owned(),
                action,
                owner: request.work.to_string(),
                vcenter: HOST.to_owned(),
                task: "own".to_owned(),
                sent_at: if is_old { EARLIER } else { NOW },
            };
            if let Some(action) = request.purposes[volume] {
                locks.set(operation(action), outcome);
            }
        }
    }
    locks
}

impl Interned<Progress> {
    /// The progress once one of the requests in flight has its reply.
    pub fn after(self, pool: &Pool, request: usize, reply: Reply) -> Self {
        pool.recall((self, request, reply), || {
            let mut replies = self.replies.clone();
            replies.push((self.in_flight[request].0, reply));
            replay(pool, self.planned, &replies)
        })
    }
}

/// Performs the plan from its start, giving the replies in the order in which they came.
fn replay(pool: &Pool, planned: Interned<Planned>, replies: &[Replied]) -> Interned<Progress> {
    let waiting = Mutex::default();
    let performer = Replay(pool, planned, &waiting);
    let mut performing = pin!(planned.plan.perform(&performer));
    let mut outcomes = (&mut performing).now_or_never();
    for (position, reply) in replies {
        let waiter = waiting.lock().remove(position);
        let (_, sender) = waiter.expect("a plan runs alike each time");
        sender.send(*reply).expect("its chain waits");
        outcomes = (&mut performing).now_or_never();
    }
    let in_flight: Vec<_> = waiting.lock().iter().map(|(at, it)| (*at, it.0)).collect();
    assert_eq!(outcomes.is_some(), in_flight.is_empty());
    let identity = (planned, BTreeSet::from_iter(replies), in_flight.clone());
    pool.keep(identity, || {
        let mut depends_on = 0;
        for (index, chain) in planned.plan.chains().enumerate() {
            let own = replies.iter().filter(|((of, _), _)| *of == index);
            let next = own.map(|&((_, place), reply)| match reply {
                Reply::Done | Reply::Registered(..) => place + 1,
                _ => usize::MAX,
            });
            for effect in chain.effects.iter().skip(next.max().unwrap_or(0)) {
                depends_on |= Request::new(planned.work, chain, effect.clone()).depends_on;
            }
        }
        let ending = outcomes.map(|outcomes| (planned.remember)(pool, &outcomes));
        Progress {
            planned,
            replies: replies.to_vec(),
            in_flight,
            ending,
            depends_on,
        }
    })
}

type Waiting = BTreeMap<Position, (Interned<Request>, oneshot::Sender<Reply>)>;

struct Replay<'a>(&'a Pool, Interned<Planned>, &'a Mutex<Waiting>);

impl Performer for Replay<'_> {
    async fn perform(&self, chain: &Chain, at: usize, effect: Effect) -> Result<Answer, Failure> {
        let &Self(pool, planned, waiting) = self;
        if matches!(effect, Effect::Event(_)) {
            return Ok(Answer::Done);
        }
        let index = planned.plan.chains().position(|it| std::ptr::eq(it, chain));
        let position = (index.expect("the chain is the plan's"), at);
        let version = version_in(&effect).map(str::to_owned);
        let request = pool.recall((planned, position, version), || {
            pool.intern(Request::new(planned.work, chain, effect))
        });
        let (sender, reply) = oneshot::channel();
        waiting.lock().insert(position, (request, sender));
        let registered = reply.await.unwrap().outcome(&request)?;
        let Effect::Write(write) = &request.effect else {
            return Ok(registered.map_or(Answer::Done, Answer::Registered));
        };
        Ok(Answer::Written(Meta {
            name: write.key.name.clone(),
            namespace: write.key.namespace.clone(),
            resource_version: WRITTEN.to_owned(),
            ..Meta::default()
        }))
    }
}
