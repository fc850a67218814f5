//! The moves that one command wants, and the writes that bring them about.
//!
//! A real move is named after its PersistentVolume, so two commands cannot both make one.

use std::collections::{BTreeSet, HashMap};

use itertools::{Itertools, chain};
use serde_json::json;
use volwarden_shared::{
    Meta, Write,
    api::{MovePhase, MoveSpec, VolumeMove},
    markers::moves::BATCH,
};

use super::options::Options;
use crate::{
    output::one_line,
    progress::abridged,
    views::{is_live, targets},
};

#[derive(Debug)]
pub(super) struct Batch {
    /// The value of [`BATCH`] on the moves that it makes.
    pub label: String,
    pub options: Options,
    goal: Goal,
    pub items: Vec<Item>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Goal {
    /// The volumes must reach the targets, so someone's move to elsewhere is in the way.
    Arrive,
    /// They must leave where they are, which any move achieves.
    Leave,
}

#[derive(Debug)]
pub(super) struct Item {
    pub volume: String,
    /// As `namespace/name`. Empty if it has none, or that is not known yet.
    pub claim: String,
    pub stage: Stage,
    /// Its move, as last seen.
    pub seen: VolumeMove,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    /// It has no move yet, or a deleted one that must end first.
    Unasked,
    Followed,
    /// A dry run has found a real move, and has nothing to check.
    Underway,
    /// Someone deleted its move before that was seen to end.
    Deleted,
}

/// The writes that give one item its move. The last creates it.
#[derive(Debug)]
pub(super) struct Request {
    pub item: usize,
    pub writes: Vec<Write>,
}

#[derive(Debug, thiserror::Error)]
#[error("{}", abridged("other moves are in the way. Wait for each, or cancel it with `kubectl delete volumemove NAME`:", .0))]
pub(super) struct Conflicts(Vec<String>);

/// The cluster's moves, by what a batch looks for.
struct Existing<'a> {
    by_name: HashMap<&'a str, &'a VolumeMove>,
    by_volume: HashMap<&'a str, Vec<&'a VolumeMove>>,
}

impl<'a> Existing<'a> {
    fn of(all: &'a [VolumeMove]) -> Self {
        let by_name = all.iter().map(|it| (it.metadata.name.as_str(), it));
        Self {
            by_name: by_name.collect(),
            by_volume: (all.iter()).into_group_map_by(|it| it.spec.persistent_volume_name.as_str()),
        }
    }

    fn of_volume(&self, volume: &str) -> impl Iterator<Item = &'a VolumeMove> + use<'a> {
        let found = self.by_volume.get(volume).cloned();
        found.into_iter().flatten()
    }
}

impl Item {
    pub fn is_done(&self) -> bool {
        match self.stage {
            Stage::Unasked => false,
            Stage::Followed => self.seen.has_ended(),
            Stage::Underway | Stage::Deleted => true,
        }
    }

    pub fn name(&self) -> String {
        match self.claim.as_str() {
            "" => format!("pv/{}", self.volume),
            claim => claim.to_owned(),
        }
    }

    fn see(&mut self, stage: Stage, seen: &VolumeMove) {
        if !seen.status.claim.is_empty() {
            self.claim.clone_from(&seen.status.claim);
        }
        (self.stage, self.seen) = (stage, seen.clone());
    }
}

impl Batch {
    pub fn new(label: String, options: &Options, goal: Goal) -> Self {
        Self {
            label,
            options: options.clone(),
            goal,
            items: Vec::new(),
        }
    }

    /// Takes pairs of a PersistentVolume and its claim, and says whether any was new.
    pub fn add(&mut self, volumes: impl IntoIterator<Item = (String, String)>) -> bool {
        let mut known: BTreeSet<_> = self.items.iter().map(|it| it.volume.clone()).collect();
        let before = self.items.len();
        let new = (volumes.into_iter()).filter(|(volume, _)| known.insert(volume.clone()));
        self.items.extend(new.map(|(volume, claim)| Item {
            volume,
            claim,
            stage: Stage::Unasked,
            seen: VolumeMove::default(),
        }));
        self.items.len() > before
    }

    pub fn done(&self) -> usize {
        self.items.iter().filter(|it| it.is_done()).count()
    }

    pub fn is_done(&self) -> bool {
        self.items.iter().all(Item::is_done)
    }

    /// Whether a reconciler has taken up a real move that is awaited, which may then last hours.
    pub fn is_taken_up(&self) -> bool {
        let mut awaited = self.items.iter().filter(|it| !it.is_done());
        !self.options.dry_run && awaited.any(|it| it.seen.status.phase.is_some())
    }

    pub fn created(&mut self, item: usize, metadata: Meta) {
        let created = VolumeMove {
            metadata,
            ..VolumeMove::default()
        };
        self.items[item].see(Stage::Followed, &created);
    }

    /// Takes in every move of the cluster, and gives the writes that are due.
    pub fn advance(&mut self, all: &[VolumeMove]) -> Result<Vec<Request>, Conflicts> {
        let existing = Existing::of(all);
        let (mut requests, mut conflicts) = (Vec::new(), Vec::new());
        for item in 0..self.items.len() {
            self.update(item, &existing);
            if self.items[item].stage != Stage::Unasked {
                continue;
            }
            match self.ask(item, &existing) {
                Ok(writes) if writes.is_empty() => {}
                Ok(writes) => requests.push(Request { item, writes }),
                Err(other) => conflicts.push(format!(
                    "{}: move {} takes pv/{} to {}",
                    self.items[item].name(),
                    other.metadata.name,
                    other.spec.persistent_volume_name,
                    one_line(&targets(other).join(" or "))
                )),
            }
        }
        if conflicts.is_empty() {
            Ok(requests)
        } else {
            Err(Conflicts(conflicts))
        }
    }

    fn update(&mut self, index: usize, existing: &Existing) {
        let item = &self.items[index];
        if item.stage != Stage::Followed || item.is_done() {
            return;
        }
        let mut its = existing.of_volume(&item.volume);
        let Some(now) = its.find(|it| it.metadata.uid == item.seen.metadata.uid) else {
            self.items[index].stage = Stage::Deleted;
            return;
        };
        // Another command's move may have failed for a reason that ours would not.
        let is_weaker =
            !self.has_targets_of(now) || self.options.attached && !now.spec.allow_attached;
        let stage = if is_weaker && now.status.phase == Some(MovePhase::Failed) {
            Stage::Unasked
        } else {
            Stage::Followed
        };
        self.items[index].see(stage, now);
    }

    /// Adopts a move, or gives the writes that make one, or else the move that is in the way.
    fn ask<'a>(
        &mut self,
        index: usize,
        existing: &Existing<'a>,
    ) -> Result<Vec<Write>, &'a VolumeMove> {
        let (volume, dry_run) = (self.items[index].volume.clone(), self.options.dry_run);
        let live = (existing.of_volume(&volume))
            .filter(|it| is_live(it))
            .max_by_key(|it| it.is_moving());
        // The reply to its creation may have been lost.
        let own_dry_run = (existing.of_volume(&volume))
            .find(|it| dry_run && it.metadata.label(BATCH) == Some(&self.label));
        let namesake = existing.by_name.get(volume.as_str()).filter(|_| !dry_run);
        let (stage, adopted) = match (own_dry_run, live, namesake) {
            (Some(own), ..) => (Stage::Followed, own),
            (_, Some(live), _) if live.metadata.is_terminating() && !dry_run => {
                (Stage::Unasked, live)
            }
            (_, Some(live), _) if self.goal == Goal::Arrive && !self.has_targets_of(live) => {
                return Err(live);
            }
            (_, Some(live), _) if dry_run => (Stage::Underway, live),
            (_, Some(live), _) => (Stage::Followed, live),
            (.., Some(other)) if is_live(other) => return Err(other),
            (.., old) => {
                self.items[index].seen = VolumeMove::default();
                let deletion = old.map(|it| Write::delete::<VolumeMove>(&it.metadata));
                return Ok(chain!(deletion, [self.creation(&volume)]).collect());
            }
        };
        self.items[index].see(stage, adopted);
        Ok(Vec::new())
    }

    fn has_targets_of(&self, other: &VolumeMove) -> bool {
        targets(other).collect::<BTreeSet<_>>() == self.options.to.iter().collect()
    }

    pub fn creation(&self, volume: &str) -> Write {
        let mut to = self.options.to.iter().unique().cloned();
        let spec = MoveSpec {
            persistent_volume_name: volume.to_owned(),
            datastore: to.next().unwrap_or_default(),
            other_datastores: to.collect(),
            allow_attached: self.options.attached,
            dry_run: self.options.dry_run,
        };
        let labels = json!({BATCH: self.label});
        let metadata = if spec.dry_run {
            json!({"generateName": "dry-run-", "labels": labels})
        } else {
            json!({"name": volume, "labels": labels})
        };
        Write::create::<VolumeMove>("", json!({"metadata": metadata, "spec": spec}))
    }

    /// What becomes of the moves when the command stops waiting.
    pub fn what_goes_on(&self) -> String {
        format!(
            "The moves go on without this command, and the same command picks them up. To cancel those that have not begun, run:\n  \
             kubectl delete volumemoves -l {BATCH}={} --wait=false",
            self.label
        )
    }
}
