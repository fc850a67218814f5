//! One attempt, from its preparation to its last report.

use volwarden_shared::api::{
    DiskCounters, DiskReport, FaultReason, FreezeFault, FreezePhase, FreezeRequest, FreezeStep,
    VolumeFreezeStatus,
};

use super::{
    fault::{deadline_passed, fault, interrupted, no_watchdog, thawed_by_other},
    messages::{Effect, Froze, Object, Outcome, Seen, Thawed},
    record::{Guard, Mark, Record},
};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Attempt {
    pub uid: String,
    request: FreezeRequest,
    stage: Stage,
    /// Empty unless it holds the record.
    volumes: Vec<Volume>,
    has_frozen: bool,
    has_failed_to_thaw: bool,
    /// All but the phase.
    findings: VolumeFreezeStatus,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Stage {
    #[default]
    New,
    Preparing,
    Prepared,
    Freezing,
    CountingBefore,
    Held,
    CountingAfter,
    Thawing,
    Released,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Volume {
    Waiting,
    Freezing,
    Frozen,
    Thawing,
    /// We froze it, and found it thawed.
    Lost,
    /// We owe it nothing: it is thawed, raw, frozen by another, or was never reached.
    Done,
}

impl Attempt {
    pub fn new(object: &Object) -> Self {
        Self {
            uid: object.uid.clone(),
            request: object.request.clone(),
            ..Self::default()
        }
    }

    /// What an earlier process left to thaw, if anything.
    pub fn inherit(record: &Record) -> Option<Self> {
        record.owed().next()?;
        let volume = |mark: &Mark| match mark {
            Mark::Clear => Volume::Done,
            Mark::Freezing | Mark::Frozen => Volume::Frozen,
        };
        let mut attempt = Self {
            uid: record.uid.clone(),
            volumes: record.marks.iter().map(volume).collect(),
            ..Self::default()
        };
        attempt.void(interrupted());
        Some(attempt)
    }

    pub fn next(&mut self, seen: &Seen) -> Option<Effect> {
        if self.stage == Stage::Released {
            return None;
        }
        let record = seen.record.as_ref().filter(|_| self.is_holding());
        if let Some(doubt) = self.doubt(seen, record) {
            self.void(doubt);
        }
        let step = self.object(seen).map(|object| object.step);
        if step == Some(FreezeStep::Release) && self.stage < Stage::Held {
            self.stage = Stage::Thawing;
        }
        let tended = record.and_then(|record| {
            (0..self.volumes.len()).find_map(|volume| self.tend(volume, record))
        });
        tended.or_else(|| self.advance(step))
    }

    /// Why the attempt must end now.
    fn doubt(&self, seen: &Seen, record: Option<&Record>) -> Option<FreezeFault> {
        let guard = record.map(|record| record.guard);
        let is_wanted = self.object(seen).is_some_and(|object| {
            !object.is_terminating && object.phase != Some(FreezePhase::Released)
        });
        let is_unguarded = !seen.has_watchdog || guard == Some(Guard::Withdrawn);
        if guard == Some(Guard::Asked) && seen.is_overdue {
            Some(no_watchdog())
        } else if guard.is_some() && seen.is_overdue {
            Some(deadline_passed(self.request.timeout()))
        } else if seen.is_stopping {
            Some(interrupted())
        } else if !is_wanted {
            let message = "the VolumeFreeze was deleted or ended by someone else";
            Some(fault(FaultReason::Interrupted, message))
        } else {
            (self.freezes() && is_unguarded).then(no_watchdog)
        }
    }

    /// Moves one file system on. Its mark is set before a freeze and cleared after a thaw, never the other way round.
    fn tend(&mut self, index: usize, record: &Record) -> Option<Effect> {
        let is_ending = self.stage == Stage::Thawing;
        let (volume, effect) = match (self.volumes[index], record.marks[index]) {
            (Volume::Waiting, _) if is_ending => {
                self.volumes[index] = Volume::Done;
                return self.tend(index, record);
            }
            (Volume::Waiting, _) if record.guard != Guard::Watching => return None,
            (Volume::Waiting, Mark::Freezing) => (Volume::Freezing, Effect::Freeze(index)),
            (Volume::Waiting, _) => (Volume::Waiting, Effect::Mark(index, Mark::Freezing)),
            // The watchdog has thawed it, so any freeze that it has now is not ours.
            (Volume::Frozen, Mark::Clear) | (Volume::Lost, _) => {
                self.volumes[index] = Volume::Done;
                let volume = self.request.volumes.get(index);
                self.void(thawed_by_other(volume.map_or("", |it| &it.volume_handle)));
                return self.tend(index, record);
            }
            (Volume::Frozen, _) if is_ending => (Volume::Thawing, Effect::Thaw(index)),
            (Volume::Frozen, Mark::Freezing) => (Volume::Frozen, Effect::Mark(index, Mark::Frozen)),
            (Volume::Done, Mark::Freezing | Mark::Frozen) => {
                (Volume::Done, Effect::Mark(index, Mark::Clear))
            }
            (Volume::Freezing | Volume::Frozen | Volume::Thawing | Volume::Done, _) => return None,
        };
        self.volumes[index] = volume;
        Some(effect)
    }

    /// Moves the whole attempt on, once every file system has got as far as it can.
    fn advance(&mut self, step: Option<FreezeStep>) -> Option<Effect> {
        let all = |states: &[Volume]| self.volumes.iter().all(|it| states.contains(it));
        let (stage, effect): (_, fn(_, _) -> _) = match (self.stage, step) {
            (Stage::New, _) => (Stage::Preparing, Effect::Prepare),
            (Stage::Prepared, Some(FreezeStep::Hold)) if self.freezes() => {
                (Stage::Freezing, Effect::Record)
            }
            (Stage::Prepared | Stage::Freezing, Some(FreezeStep::Hold))
                if all(&[Volume::Frozen, Volume::Done]) =>
            {
                (Stage::CountingBefore, Effect::Count)
            }
            (Stage::Held, Some(FreezeStep::Release)) => (Stage::CountingAfter, Effect::Count),
            (Stage::Thawing, _) if all(&[Volume::Done]) => {
                self.stage = Stage::Released;
                return self.is_holding().then_some(Effect::Close);
            }
            _ => return None,
        };
        self.stage = stage;
        Some(effect(self.uid.clone(), self.request.clone()))
    }

    pub fn learn(&mut self, outcome: Outcome) {
        match outcome {
            // An attempt that ends does not wait for these two, so they may be another's.
            Outcome::Prepared(uid, _) | Outcome::Counted(uid, _)
                if uid != self.uid || self.stage >= Stage::Thawing => {}
            Outcome::Prepared(_, Ok(())) => self.stage = Stage::Prepared,
            Outcome::Counted(_, Ok(counters)) => self.counted(counters),
            Outcome::Recorded(Ok(())) => {
                let volumes = self.request.volumes.iter();
                let first = |is_raw| {
                    if is_raw {
                        Volume::Done
                    } else {
                        Volume::Waiting
                    }
                };
                self.volumes = volumes.map(|volume| first(volume.block)).collect();
            }
            Outcome::Prepared(_, Err(fault))
            | Outcome::Counted(_, Err(fault))
            | Outcome::Recorded(Err(fault)) => self.void(fault),
            Outcome::Froze(index, Ok(Froze::ByUs)) => {
                self.volumes[index] = Volume::Frozen;
                self.has_frozen = true;
            }
            Outcome::Froze(index, Ok(Froze::ByOther))
            | Outcome::Thawed(index, Ok(Thawed::ByUs)) => self.volumes[index] = Volume::Done,
            Outcome::Froze(index, Err(fault)) => {
                self.volumes[index] = Volume::Done;
                self.void(fault);
            }
            Outcome::Thawed(index, Ok(Thawed::ByOther)) => self.volumes[index] = Volume::Lost,
            Outcome::Thawed(index, Err(fault)) => {
                self.volumes[index] = Volume::Frozen;
                self.has_failed_to_thaw = true;
                self.void(fault);
            }
            Outcome::Closed(millis) => {
                self.volumes.clear();
                self.findings.frozen_for_millis = self.has_frozen.then_some(millis);
            }
            Outcome::Reported => {}
        }
    }

    fn counted(&mut self, counters: Vec<DiskCounters>) {
        if self.stage == Stage::CountingBefore {
            let disks = self.request.volumes.iter().zip(counters);
            let disks = disks.map(|(volume, before)| DiskReport {
                volume_handle: volume.volume_handle.clone(),
                before,
                after: None,
            });
            self.findings.disks = disks.collect();
            self.stage = Stage::Held;
        } else {
            for (disk, after) in self.findings.disks.iter_mut().zip(counters) {
                disk.after = Some(after);
            }
            self.stage = Stage::Thawing;
        }
    }

    /// The first fault stands, unless it was a write that a stranger's thaw explains.
    fn void(&mut self, fault: FreezeFault) {
        let first = self.findings.fault.as_ref().map(|first| first.reason);
        let explains =
            (first, fault.reason) == (Some(FaultReason::Writing), FaultReason::ThawedByOther);
        if first.is_none() || explains {
            self.findings.fault = Some(fault);
        }
        self.stage = Stage::Thawing;
    }

    /// What the object should say, unless that is about to change.
    pub fn status(&self) -> Option<VolumeFreezeStatus> {
        let phase = match self.stage {
            Stage::Prepared => FreezePhase::Prepared,
            Stage::Held => FreezePhase::Held,
            Stage::Released => FreezePhase::Released,
            _ => return None,
        };
        Some(VolumeFreezeStatus {
            phase: Some(phase),
            ..self.findings.clone()
        })
    }

    /// Why another attempt cannot have the node, unless it soon can.
    pub fn why_busy(&self) -> Option<&'static str> {
        if self.stage < Stage::CountingAfter {
            Some("the node is held for another group snapshot: try again when that has ended")
        } else {
            let message =
                "the node has yet to thaw a volume of an earlier attempt: its agent's log says why";
            (self.is_holding() && self.has_failed_to_thaw).then_some(message)
        }
    }

    pub fn is_holding(&self) -> bool {
        !self.volumes.is_empty()
    }

    pub fn is_over(&self, seen: &Seen) -> bool {
        let is_told = |object: &Object| object.phase == Some(FreezePhase::Released);
        self.stage == Stage::Released && self.object(seen).is_none_or(is_told)
    }

    fn freezes(&self) -> bool {
        self.request.freeze && self.request.volumes.iter().any(|volume| !volume.block)
    }

    fn object<'a>(&self, seen: &'a Seen) -> Option<&'a Object> {
        seen.objects.iter().find(|object| object.uid == self.uid)
    }
}
