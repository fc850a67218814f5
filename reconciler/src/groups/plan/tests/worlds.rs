//! The plain worlds that the table's cases start from, and the changes that they make.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;
use volwarden_shared::{
    Key, Mode,
    markers::group as markers,
    views::group::{GroupError, GroupParameters, ListField, PreprovisionedHandles},
};
use volwarden_vsphere::Snapshot;

use crate::groups::{
    imported::{Imported, Tie},
    plan::{Step, plan},
    problem::{Name, Problem},
    record::handle,
    slots::{Keeper, Slot},
    world::{Block, Cns, Cut, Member, Memory, Storage, World},
};
use crate::protection::Protection;

pub const GIB: u64 = 1 << 30;

pub fn at(seconds: i64) -> Timestamp {
    Timestamp::from_second(1_800_000_000 + seconds).unwrap()
}

/// A minute-old content of the detached volumes `a` and `b`, with nothing done yet.
pub fn fresh() -> World {
    let content = json!({
        "metadata": {"name": "content", "uid": "c", "creationTimestamp": at(0)},
        "spec": {
            "deletionPolicy": "Delete",
            "volumeGroupSnapshotRef": {"namespace": "shop", "name": "nightly", "uid": "g"},
            "source": {"volumeHandles": ["a", "b"]},
        },
    });
    let group = json!({"metadata": {"uid": "g", "finalizers": [markers::FINALIZER]}});
    let member = |volume: &str| Member {
        volume: volume.into(),
        name: Name::Claim(Key::new("shop", volume)),
        protection: Protection::None,
        holder: String::new(),
        cns: Cns::Block(Block {
            capacity_bytes: GIB,
            limit: 3,
            ..Block::default()
        }),
    };
    World {
        now: at(60),
        mode: Mode::Enforce,
        settle_time: Duration::from_secs(30),
        content: serde_json::from_value(content).unwrap(),
        group: serde_json::from_value(group).unwrap(),
        class: Ok(GroupParameters::default()),
        imported: Vec::new(),
        storage: Storage {
            members: vec![member("a"), member("b")],
            list_field: Some(ListField::InfoList),
            ..Storage::default()
        },
        memory: Memory::default(),
    }
}

/// This process has just cut both volumes.
pub fn cut() -> World {
    let mut world = fresh();
    world.run_next_step();
    world.take(0, 1);
    world.take(1, 1);
    world.memory.remember(Cut {
        attempt: 1,
        started: Some(at(50)),
        ended: at(59),
        ..Cut::default()
    });
    world
}

/// The first attempt was abandoned, and its snapshot of `a` is still there.
pub fn abandoned() -> World {
    let mut world = cut();
    world.block(1).snapshots.clear();
    world.cut().failure = Some(Problem::NotCut {
        member: Name::Volume("b".into()),
        reason: "full".into(),
    });
    world.run_next_step();
    world
}

pub fn published() -> World {
    let mut world = cut();
    world.run_next_step();
    world.run_next_step();
    world
}

pub fn preprovisioned() -> World {
    let mut world = fresh();
    world.take_foreign(0);
    world.take_foreign(0);
    world
        .content
        .metadata
        .finalizers
        .push(markers::CONTENT_FINALIZER.into());
    world.content.spec.source.volume_handles.clear();
    world.give(&["a+other0"]);
    world
}

impl World {
    pub fn block(&mut self, member: usize) -> &mut Block {
        match &mut self.storage.members[member].cns {
            Cns::Block(block) => block,
            other => panic!("{other:?} is not a block volume"),
        }
    }

    pub fn cns(&mut self, member: usize, cns: Cns) {
        self.storage.members[member].cns = cns;
    }

    pub fn cut(&mut self) -> &mut Cut {
        self.memory.cut.as_mut().unwrap()
    }

    fn add(&mut self, member: usize, id: String, description: String) {
        let volume = self.storage.members[member].volume.clone();
        let created = at(55 + i64::try_from(member).unwrap());
        self.block(member).snapshots.push(Snapshot {
            id: id.into(),
            volume,
            description,
            created,
        });
    }

    pub fn take(&mut self, member: usize, attempt: u32) {
        let volume = &self.storage.members[member].volume;
        self.add(
            member,
            format!("s{attempt}"),
            format!("groupsnapshot-c-{attempt}-{volume}"),
        );
    }

    pub fn take_foreign(&mut self, member: usize) {
        let id = format!("other{}", self.block(member).snapshots.len());
        let volume = &self.storage.members[member].volume;
        self.add(member, id, format!("groupsnapshot-cc-1-{volume}"));
    }

    pub fn give(&mut self, handles: &[&str]) {
        self.content.spec.source.preprovisioned = Some(PreprovisionedHandles {
            group_handle: "old".into(),
            snapshot_handles: handles.iter().map(ToString::to_string).collect(),
        });
    }

    /// Adds a member's content with this group handle, and its snapshot if that has these owners.
    pub fn import(&mut self, handle: Option<&str>, owners: Option<&[&str]>) {
        let content = json!({"status": {"volumeGroupSnapshotHandle": handle}});
        let snapshot = owners.map(|uids| {
            let owners: Vec<_> = uids.iter().map(|uid| json!({"uid": uid})).collect();
            json!({"metadata": {"ownerReferences": owners}})
        });
        self.imported.push(Imported {
            content: serde_json::from_value(content).unwrap(),
            snapshot: serde_json::from_value(json!(snapshot)).unwrap(),
        });
    }

    /// Fills `b`'s limit with one snapshot for each keeper.
    pub fn fill(&mut self, keepers: &[Keeper]) {
        for keeper in keepers.iter().cloned() {
            self.take_foreign(1);
            let block = self.block(1);
            let snapshot = block.snapshots.last().unwrap().clone();
            block.slots.push(Slot { snapshot, keeper });
        }
    }

    pub fn per_volume(&mut self) {
        self.class.as_mut().unwrap().per_volume = true;
    }

    pub fn only_a(&mut self) {
        self.content.spec.source.volume_handles.pop();
        self.storage.members.pop();
    }

    pub fn restart(&mut self) {
        self.memory.remember(Cut {
            attempt: 1,
            ended: at(60),
            in_doubt: true,
            ..Cut::default()
        });
    }

    pub fn lose_the_call_for_b(&mut self) {
        self.block(1).snapshots.clear();
        self.restart();
    }

    pub fn delete_the_group(&mut self, policy: &str) {
        self.content.spec.deletion_policy = policy.into();
        self.content.metadata.deletion_timestamp = Some(at(60));
        self.content
            .metadata
            .annotations
            .insert(markers::BEING_DELETED.into(), "yes".into());
    }

    pub fn fail_with(&mut self, message: &str) {
        self.content.status.error = Some(GroupError {
            message: message.into(),
        });
    }

    /// Plays the next step, except that a cut takes no snapshot, and tells it.
    pub fn run_next_step(&mut self) -> String {
        let (step, told) = (plan(self), outline(self));
        match step {
            Step::Cut(patch) | Step::Mark(patch) => self.content.metadata = patch.result().clone(),
            Step::Report(problem) => self.fail_with(&problem.to_string()),
            Step::Delete(doomed) => {
                for member in 0..self.storage.members.len() {
                    self.block(member)
                        .snapshots
                        .retain(|snapshot| !doomed.contains(snapshot));
                }
            }
            Step::Publish(publication) => {
                let status = &mut self.content.status;
                (status.group_handle, status.ready_to_use) = (publication.group_handle, true);
                status.pairs = publication.list.unwrap_or_default().1;
            }
            Step::Tie(_) | Step::Poll | Step::Rest => {}
        }
        told
    }
}

/// The next step in a few words. The planner sees storage only where the job would have read it.
pub fn outline(world: &World) -> String {
    let mut world = world.clone();
    if !world.needs_vcenter() {
        world.storage = Storage::default();
    }
    match plan(&world) {
        Step::Cut(intent) => format!("cut {}", intent.result().label(markers::ATTEMPT).unwrap()),
        Step::Publish(_) => "publish".into(),
        Step::Delete(doomed) => format!(
            "delete {}.",
            doomed.iter().map(handle).collect::<Vec<_>>().join(" ")
        ),
        Step::Report(problem) => format!("report {problem}"),
        Step::Tie(ties) => {
            let words = ties.iter().map(|tie| match tie {
                Tie::Handle(_) => "handle",
                Tie::Owner(_) => "owner",
            });
            format!("tie {}.", words.collect::<Vec<_>>().join(" "))
        }
        Step::Poll => "poll".into(),
        Step::Rest => "rest".into(),
        Step::Mark(patch) => {
            let (before, after) = (&world.content.metadata, patch.result());
            if before.finalizers != after.finalizers {
                "release".into()
            } else if before.label(markers::ATTEMPT) == after.label(markers::ATTEMPT) {
                "tidy".into()
            } else {
                format!("advance to {}", after.label(markers::ATTEMPT).unwrap())
            }
        }
    }
}
