//! Decides what to do about one volume: put right one that the cluster wants in CNS, or keep an
//! orphan's object true, and remove it from CNS when that is asked and safe.

use std::time::Duration;

use serde_json::json;
use volwarden_shared::api::{Blocker, OrphanVolume, OrphanVolumeStatus, SyncAction, VolumeChange};
use volwarden_shared::views::Migration;
use volwarden_shared::{Meta, Write};
use volwarden_vsphere::{Backing, DatastorePath, Registration, Volume, VolumeId, VolumeKind};

use super::cluster::{Target, Wanted};
use super::departure::manifest;
use super::diff::{self, Update};
use super::orphan::{found_at, stale, unchecked, unregistered};
use super::problem::{Problem, is_not_found};
use super::repair::{self, Occasion, Repair};
use super::world::{Orphan, Removal, Search, Subject, Turn, World};
use crate::names::object_name;
use crate::runner::{Call, Chain, Effect, Event, Next, Plan};
use crate::volume::Action;
use crate::volume::metadata::MOST_LABELS;

/// Nothing tells us when a disk is detached or loses its last snapshot.
const WHILE_BLOCKED: Duration = Duration::from_mins(1);
/// By then the CSI driver's syncer has taken the volume of a deleted PV out of CNS, if it is going to.
const SYNCERS_TURN: Duration = Duration::from_secs(10);

pub fn plan(world: &World) -> Plan<Note> {
    let mut draft = Draft {
        world,
        chains: Vec::new(),
        note: Note::default(),
    };
    draft.note.turn = world.turn.clone();
    let next = match &world.subject {
        Subject::Nothing => Ok(Next::Rest),
        Subject::Busy(wait) => {
            draft.note.problem = Some(wait.clone());
            Ok(Next::Poll)
        }
        Subject::TakenBack(records) => {
            draft.note.turn.has_withdrawn = true;
            draft.withdraw(records, "withdrew an orphan: the volume is in use again");
            Ok(Next::Again)
        }
        Subject::Wanted(id, wanted, cns, hosts) => draft.wanted(id, wanted, cns.as_ref(), hosts),
        Subject::InTree(path, wanted) => draft.in_tree(path, wanted),
        Subject::Registered(wanted) => draft.registered(wanted.as_ref()),
        Subject::Listed(orphan, removal) => draft.listed(orphan, *removal),
        Subject::Unlisted(orphan, search) => Ok(draft.unlisted(orphan, search)),
    };
    let next = next.unwrap_or_else(|problem| draft.note.problem.insert(problem).next());
    Plan::in_order(draft.chains, next, draft.note)
}

/// What a plan says besides its effects.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Note {
    /// It has been made once the first chain has succeeded.
    pub change: Option<VolumeChange>,
    /// An orphan that the pass counts.
    pub orphan: Option<OrphanVolumeStatus>,
    /// For the log.
    pub news: Option<&'static str>,
    /// What the turn ends on, or waits for.
    pub problem: Option<Problem>,
    /// For the next round, if that follows at once.
    pub turn: Turn,
}

/// A plan in the making.
struct Draft<'a> {
    world: &'a World,
    chains: Vec<Chain>,
    note: Note,
}

impl Draft<'_> {
    /// Adds effects that run only if all before them succeed.
    fn then(
        &mut self,
        id: Option<&VolumeId>,
        action: Action,
        effects: impl IntoIterator<Item = impl Into<Effect>>,
    ) {
        let chain = Chain::new(id, action, effects).dependent();
        if !chain.effects.is_empty() {
            self.chains.push(chain);
        }
    }

    fn changes(&mut self, action: SyncAction, details: String) {
        let volume = self.world.key.target.to_string();
        self.note.change = Some(VolumeChange {
            volume,
            action,
            details,
        });
    }

    fn wanted(
        &mut self,
        id: &VolumeId,
        wanted: &Wanted,
        stored: Option<&Volume>,
        hosts: &[String],
    ) -> Result<Next, Problem> {
        let world = self.world;
        if wanted.protection.is_unexplained(stored.is_some()) {
            // Every record is blank for a moment after its creation.
            let is_new = stored.is_some() && world.occasion == Occasion::Event;
            return is_new.then_some(Next::Rest).ok_or(Problem::RecordMissing);
        }
        if let Some(repair) = repair::repair(wanted, stored, world.occasion) {
            match world.turn.failure(Action::UpdateMetadata) {
                Some(failure) if !is_not_found(failure) => return Err(failure.clone().into()),
                Some(_) if stored.is_some() => return Err(Problem::StaleEntry),
                Some(_) => return Err(Problem::Vanished),
                None => {}
            }
            if !world.may_write {
                self.changes(repair.action, repair.details());
            } else if repair.action != SyncAction::Register {
                self.update(id, &world.key.vcenter, &repair.calls);
                self.announce(wanted, &repair);
            } else {
                let backing = match wanted.kind() {
                    VolumeKind::Block => Backing::Fcd(id.clone()),
                    VolumeKind::File => Backing::FileShare(id.clone()),
                };
                match self.register(Some(id), wanted, backing, hosts) {
                    // The driver has deleted it, and the PV is next.
                    Err(Problem::DiskNotFound) if wanted.departing => {}
                    host => self.update(id, host?, &repair.calls[1..]),
                }
                return Ok(Next::Rest);
            }
        }
        let since = world.claimless_since.unwrap_or(world.now);
        let is_lost = repair::is_claim_lost(world.now.duration_since(since), world.occasion);
        match &wanted.missing_claim {
            Some(claim) if is_lost => Err(Problem::ClaimMissing(claim.clone())),
            _ => Ok(Next::Rest),
        }
    }

    /// Gives the disk an id as the CSI driver's migration would. After a crash before its id is
    /// recorded, CNS answers the repeat with the id that it gave.
    fn in_tree(&mut self, path: &DatastorePath, wanted: &Wanted) -> Result<Next, Problem> {
        if self.world.may_write {
            let (path, hosts) = (path.clone(), [self.world.key.vcenter.clone()]);
            self.register(None, wanted, Backing::Vmdk { path, id: None }, &hosts)?;
        } else {
            self.changes(SyncAction::Register, Repair::registration(wanted).details());
        }
        Ok(Next::Rest)
    }

    fn registered(&mut self, wanted: Option<&Wanted>) -> Result<Next, Problem> {
        let turn = &self.world.turn;
        let Some(registered) = turn.registered() else {
            return Ok(Next::Again);
        };
        let (id, mut next) = (&registered.id, Next::Rest);
        match &self.world.key.target {
            Target::Volume(asked) if asked != id => return Err(Problem::OtherVolumeId(id.clone())),
            // CNS ignores the entities of a volume that it has already.
            Target::Volume(_) if registered.already || !turn.is_complete => next = Next::Again,
            Target::Volume(_) => {}
            // This object queues the volume under its id, for any entities that CNS still lacks.
            Target::InTree(path) => {
                let migration = json!({
                    "metadata": {"name": object_name(id.as_str())},
                    "spec": {"volumeid": id.as_str(), "volumepath": path},
                });
                let write = Write::create::<Migration>("", migration);
                self.then(None, Action::Record, [write]);
            }
        }
        if let Some(wanted) = wanted {
            self.announce(wanted, &Repair::registration(wanted));
        }
        Ok(next)
    }

    /// Only the vCenter whose datastores hold the disk can register it, so each may try. Gives the one that does now.
    fn register<'h>(
        &mut self,
        id: Option<&VolumeId>,
        wanted: &Wanted,
        backing: Backing,
        hosts: &'h [String],
    ) -> Result<&'h str, Problem> {
        match self.world.turn.failure(Action::Register) {
            Some(failure) if !is_not_found(failure) => return Err(failure.clone().into()),
            Some(_) => self.note.turn.lacking_disk += 1,
            None => {}
        }
        let next = self.note.turn.lacking_disk;
        let host = hosts.get(next).ok_or(Problem::DiskNotFound)?;
        let first = Repair::registration(wanted).calls.into_iter().next();
        let call = Call::Register(Registration {
            name: wanted.volume.metadata.name.clone(),
            backing,
            policy_id: None,
            entities: first.unwrap_or_default().set,
        });
        self.then(id, Action::Register, [Effect::Call(host.clone(), call)]);
        Ok(host)
    }

    fn update(&mut self, id: &VolumeId, host: &str, updates: &[Update]) {
        let call = |Update { set, remove }| Call::UpdateMetadata {
            volume: id.clone(),
            set,
            remove,
        };
        let effect = |it: &Update| Effect::Call(host.to_owned(), call(it.clone()));
        self.then(Some(id), Action::UpdateMetadata, updates.iter().map(effect));
    }

    fn announce(&mut self, wanted: &Wanted, repair: &Repair) {
        self.changes(repair.action, repair.details());
        let registered = "CNS lacked the volume, so it was registered";
        let adopted = "CNS had the volume under another cluster's id, so this cluster was added";
        let news = match repair.action {
            SyncAction::Register => Some(Event::normal(&*wanted.volume, "Registered", registered)),
            SyncAction::Adopt => Some(Event::normal(&*wanted.volume, "Adopted", adopted)),
            SyncAction::Update | SyncAction::Unregister => None,
        };
        let mut entities = wanted.entities.iter();
        let cut = entities.find(|it| it.labels.len() > MOST_LABELS);
        let warning = cut.map(|entity| {
            let name = diff::name(&entity.id);
            let note = format!(
                "CNS takes {MOST_LABELS} labels, so it has only the first of {name}, by name"
            );
            Event::warning(&*wanted.volume, "TooManyLabels", &note)
        });
        self.then(None, Action::Report, news.into_iter().chain(warning));
    }

    fn listed(&mut self, orphan: &Orphan, removal: Removal) -> Result<Next, Problem> {
        use Blocker::{Attached, Snapshots, Unverified};
        use Removal::{Confirmed, Foreign, NotDue, Refuted, Unconfirmed};
        let (world, status) = (self.world, &orphan.status);
        self.note.orphan = (removal != Foreign).then(|| status.clone());
        let failure = world.turn.failure(Action::RemoveOrphan);
        if failure.is_some_and(is_not_found) {
            self.note.orphan = self.note.orphan.as_ref().map(stale);
            self.store(orphan, &stale(status));
            return Err(Problem::StaleEntry);
        }
        self.store(orphan, status);
        if let Some(failure) = failure {
            return Err(failure.clone().into());
        }
        let may_clear = matches!(status.blocked_by, Some(Attached | Snapshots | Unverified));
        let is_waiting = may_clear && orphan.is_requested();
        match removal {
            Foreign | NotDue if is_waiting => return Ok(Next::After(WHILE_BLOCKED)),
            Foreign | NotDue if orphan.departure.is_some() => return Ok(Next::After(SYNCERS_TURN)),
            Foreign | NotDue | Refuted => {}
            // The object says where the disk is before CNS stops saying so.
            Unconfirmed if world.may_write => return Ok(Next::Again),
            Unconfirmed => self.changes(SyncAction::Unregister, status.path.clone()),
            Confirmed => {
                let call = Call::RemoveKeepingDisk(orphan.id.clone());
                let call = Effect::Call(world.key.vcenter.clone(), call);
                self.then(Some(&orphan.id), Action::RemoveOrphan, [call]);
                self.store(orphan, &unregistered(status, world.now));
                self.changes(SyncAction::Unregister, status.path.clone());
                self.note.orphan = None;
            }
        }
        Ok(Next::Rest)
    }

    /// The object stays until the disk is seen to be gone.
    fn unlisted(&mut self, orphan: &Orphan, search: &Search) -> Next {
        let (now, status, records) = (self.world.now, &orphan.status, orphan.record.as_slice());
        // Whatever it answered, the removal has worked.
        if self.world.turn.outcome(Action::RemoveOrphan).is_some() {
            self.changes(SyncAction::Unregister, status.path.clone());
        }
        match search {
            Search::Gone => self.withdraw(records, "withdrew an orphan: its disk is gone"),
            Search::Unmoved => self.store(orphan, &unregistered(status, now)),
            Search::Found(vcenter, disk) => {
                let status = found_at(status.clone(), vcenter.clone(), disk);
                self.store(orphan, &unregistered(&status, now));
            }
            Search::Failed(why) => {
                self.store(orphan, &unchecked(status, why, now));
                return Next::Backoff;
            }
        }
        Next::Rest
    }

    fn withdraw(&mut self, records: &[OrphanVolume], news: &'static str) {
        self.note.news = records.first().map(|_| news);
        let delete = |it: &OrphanVolume| Write::delete::<OrphanVolume>(&it.metadata);
        self.then(None, Action::Report, records.iter().map(delete));
    }

    fn store(&mut self, orphan: &Orphan, status: &OrphanVolumeStatus) {
        let (id, departure) = (orphan.id.as_str(), orphan.departure.as_ref());
        self.note.news = orphan.stored().is_none().then_some("found an orphan");
        let create = || Write::create::<OrphanVolume>("", manifest(id, departure));
        let replace = |meta| Write::replace_status::<OrphanVolume>(meta, status);
        let new = Meta {
            name: object_name(id),
            ..Meta::default()
        };
        let writes = match &orphan.record {
            Some(record) if record.status == *status => Vec::new(),
            Some(record) => vec![replace(&record.metadata)],
            None => vec![create(), replace(&new)],
        };
        self.then(None, Action::Report, writes);
    }
}
