//! What the search must know of each job: how to build it, which work it has, and where its memory keeps times.

use std::{fmt::Debug, sync::Arc};

use itertools::Itertools;
use volwarden_reconciler::{
    cluster::Cluster,
    context::Context,
    jobs::{
        groups::{self, Groups},
        ownership::{self, Ownership, Subject},
        sync::{self, Target, Volumes},
    },
    runner::Job,
    vcenters::{SnapshotLimits, Vcenter, Vcenters},
    volume::nodes::Nodes,
};
use volwarden_shared::{Mode, Scope, monitoring::Metrics};
use volwarden_vsphere::{Address, Client, ContainerCluster, Credentials, Endpoint, Options, Trust};

use crate::prelude::*;

pub trait Searched:
    Job<Memory: Clone + Debug + Default + PartialEq + Send + Sync, Note: Debug + Sync> + Sync + 'static
{
    const SHARES_ITS_MEMORY: bool = false;

    fn build(pool: &Pool, reading: &Arc<Reading>) -> Self;

    fn work(&self, state: &State) -> Vec<(Work, Self::Key)>;

    /// Drops what no later round goes by, which would only split states.
    fn tidy(memory: &mut Self::Memory, is_between_rounds: bool);

    fn age(_: &mut Self::Memory) {}

    /// Whether a plan that has effects also waits for something.
    fn waits(_: &Self::Note) -> bool {
        false
    }
}

impl Searched for Ownership {
    fn build(pool: &Pool, reading: &Arc<Reading>) -> Self {
        Self::new(context(pool, reading), defaults(pool), &**reading)
    }

    fn work(&self, state: &State) -> Vec<(Work, Subject)> {
        let mut all = self.all_work();
        let rows = (0..2).filter(|it| state.vcenter.disks[*it].pending_row.is_some());
        all.extend(rows.filter_map(|it| self.work_of_row(&VOLUMES[it].into(), HOST)));
        let name = |subject: &Subject| match subject {
            Subject::Vm { key, .. } => Work::Vm(number(&key.name)),
            Subject::Loose { id, .. } => Work::Loose(number(id.as_str())),
            Subject::Departed { instance_uuid, .. } => Work::Departed(number(instance_uuid)),
        };
        let subjects = all.iter().flat_map(|work| self.subjects(work));
        subjects.map(|it| (name(&it), it)).collect()
    }

    fn tidy(memory: &mut ownership::Memory, is_between_rounds: bool) {
        memory.last_seen = None;
        if is_between_rounds && memory.attempts.entries.is_empty() {
            memory.attempts.shape = None;
        }
    }

    /// The planner tells no higher count of failures apart.
    fn age(memory: &mut ownership::Memory) {
        for attempt in memory.attempts.entries.values_mut() {
            (attempt.at, attempt.retry_at) = (EARLIER, EARLIER);
            (attempt.count, attempt.lasting) = (attempt.count.min(3), attempt.lasting.min(3));
        }
    }

    fn waits(note: &ownership::Note) -> bool {
        !note.waits.is_empty()
    }
}

impl Searched for Groups {
    fn build(pool: &Pool, reading: &Arc<Reading>) -> Self {
        let settings = groups::Settings {
            agent: reading.has_agents,
            ..defaults(pool)
        };
        Self::new(context(pool, reading), settings, &**reading)
    }

    fn work(&self, state: &State) -> Vec<(Work, groups::Key)> {
        let contents = state.cluster.all().map(|(_, it)| groups::Key::of(it));
        let behind = state.cluster.all().map(|(_, it)| groups::Key::behind(it));
        let keys = contents.chain(behind).unique();
        keys.map(|it| (Work::Content(number(&it.name)), it))
            .collect()
    }

    fn tidy(memory: &mut groups::Memory, _: bool) {
        memory.last = None;
    }

    fn age(memory: &mut groups::Memory) {
        memory.doubted_at = memory.doubted_at.and(Some(EARLIER));
        if let Some(cut) = &mut memory.cut {
            (cut.started, cut.ended) = (cut.started.and(Some(EARLIER)), EARLIER);
        }
    }
}

impl Searched for Volumes {
    fn build(pool: &Pool, reading: &Arc<Reading>) -> Self {
        Self::new(context(pool, reading), defaults(pool), &**reading)
    }

    fn work(&self, _: &State) -> Vec<(Work, sync::Key)> {
        let (vcenter, target) = (HOST.to_owned(), Target::Volume(VOLUMES[0].into()));
        vec![(Work::Volume(0), sync::Key { vcenter, target })]
    }

    fn tidy(memory: &mut sync::Memory, _: bool) {
        memory.findings = sync::Findings::default();
    }
}

pub fn defaults<S: clap::Args + Clone + Sync + 'static>(pool: &Pool) -> S {
    let flags = || S::augment_args(clap::Command::new("")).get_matches_from([""]);
    let settings = pool.keep((), || S::from_arg_matches(&flags()).unwrap());
    settings.0.clone()
}

pub fn context(pool: &Pool, reading: &Arc<Reading>) -> Context {
    let reconciler = &reading.state.reconciler;
    let vcenter = Vcenter {
        host: HOST.to_owned(),
        client: pool.keep((), unused_client).0.clone(),
        reads: reading.clone(),
        cluster: ContainerCluster::default(),
        snapshot_limits: SnapshotLimits::default(),
    };
    let nodes = Nodes::follow(reading.cache(Scope::default()));
    let detaches = VOLUMES.map(|name| Some((name.to_owned(), reconciler.detached_at?)));
    nodes.detaches.lock().extend(detaches.into_iter().flatten());
    Context {
        mode: Mode::Enforce,
        namespace: NAMESPACE.to_owned(),
        clock: || NOW,
        leading_since: [EARLIER, NOW][usize::from(reconciler.just_started)],
        metrics: Metrics::default(),
        vcenters: Vcenters::fixed(vec![vcenter]),
        disk_users: defaults(pool),
        claims: reading.watch(),
        volumes: reading.watch(),
        volume_infos: reading.watch(),
        nodes,
        group_contents: reading.cache(Scope::default()),
        moves: known_moves(reading),
    }
}

/// Only the runner uses a vCenter's client. This one's gate is shut, so it can send nothing.
fn unused_client() -> Client {
    let (host, user, password) = (HOST.to_owned(), String::new(), "".into());
    let endpoint = Endpoint {
        address: Address { host, port: 1 },
        trust: Trust::Insecure,
        datacenters: Vec::new(),
    };
    let options = Options {
        gate: Some(Arc::new(|| false)),
        ..Options::default()
    };
    Client::new(&endpoint, Credentials { user, password }, options).unwrap()
}
