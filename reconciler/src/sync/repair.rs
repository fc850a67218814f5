//! Looks at a volume that the cluster wants in CNS, and carries out its plan.

use std::{collections::HashSet, time::Duration};

use tokio::time::timeout;
use volwarden_shared::api::SyncAction;
use volwarden_vsphere::{
    Backing, Entity, Error, FaultKind, Registered, Registration, Volume, VolumeId, VolumeKind,
};

use super::{
    cluster::{Standing, Target, Wanted},
    diff::{self, Update},
    plan::{self, Occasion, Repair},
    problem::Problem,
    site::Visit,
    wanted::MOST_LABELS,
};
use crate::{protection::Protection, vcenters::Vcenter};

/// Another vCenter that hangs must not hold this one's workers for long.
pub const PATIENCE_FOR_OTHERS: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Home {
    Here,
    /// Or it may be: a vCenter that cannot answer has the volume in its own queue.
    Elsewhere,
    /// Of several vCenters, none has it and nothing says which should.
    Unknown,
}

impl Visit<'_> {
    pub async fn repair(&mut self) -> Result<(), Problem> {
        let id = match self.target {
            Target::Volume(id) => id,
            Target::InTree(path) => return self.register_in_tree(path).await,
        };
        // Before the lock, which a vCenter that is down must not hold for another's volume.
        let home = self.home(id).await?;
        if home == Home::Elsewhere {
            return Ok(());
        }
        let _lock = self.job.context.locks.lock(id.as_str()).await;
        let stored = self.stored(id).await?;
        if home == Home::Unknown && stored.is_none() && !self.is_nowhere(id).await {
            return Ok(());
        }
        let Some(wanted) = self.confirmed(stored.as_ref()).await? else {
            return Ok(());
        };
        let (cluster_id, occasion) = (&self.vcenter.cluster.id, self.ticket.occasion);
        if wanted.protection.is_unexplained(stored.is_some()) {
            // Every record is blank for a moment after its creation.
            let is_new = stored.is_some() && occasion == Occasion::Event;
            return if is_new {
                Ok(())
            } else {
                Err(Problem::RecordMissing)
            };
        }
        if let Some(repair) = plan::repair(cluster_id, &wanted, stored.as_ref(), occasion) {
            if self.may_write() {
                let applied = self.apply(id, &wanted, &repair, home).await;
                if let Some(written) = self.site.written.lock().as_mut() {
                    written.insert(self.target.clone());
                }
                match applied {
                    // The driver has deleted it, and the PV is next.
                    Err(Problem::DiskNotFound) if wanted.departing => return Ok(()),
                    applied => applied?,
                }
            }
            self.announce(&wanted, &repair);
        }
        match wanted.missing_claim {
            Some(claim) if plan::is_claim_lost(self.site.claimless_for(self.target), occasion) => {
                Err(Problem::ClaimMissing(claim))
            }
            _ => Ok(()),
        }
    }

    /// What the cluster wants, if that calls for a write or a report. It is read live, under the lock
    /// and after CNS: the driver and its syncer remove a volume only once its PV is released or gone.
    async fn confirmed(&self, stored: Option<&Volume>) -> Result<Option<Wanted>, Problem> {
        let Standing::Wanted(cached) = self.standing() else {
            return Ok(None);
        };
        if plan::is_at_rest(
            &self.vcenter.cluster.id,
            &cached,
            stored,
            self.ticket.occasion,
        ) {
            return Ok(None);
        }
        let only_drifted = stored.is_some()
            && cached.missing_claim.is_none()
            && cached.protection == Protection::None;
        let standing = if only_drifted {
            self.standing_by_live_record(&cached).await?
        } else {
            self.live_standing(&cached.claims).await?
        };
        Ok(match standing {
            Standing::Wanted(wanted) => Some(wanted),
            Standing::Spared | Standing::Unrecorded | Standing::Unclaimed => None,
        })
    }

    pub fn announce(&mut self, wanted: &Wanted, repair: &Repair) {
        self.changed(repair.action, repair.details());
        if !self.may_write() {
            return;
        }
        let (events, volume) = (&self.job.context.events, &*wanted.volume);
        match repair.action {
            SyncAction::Register => {
                events.normal(
                    volume,
                    "Registered",
                    "CNS lacked the volume, so it was registered",
                );
            }
            SyncAction::Adopt => {
                let note =
                    "CNS had the volume under another cluster's id, so this cluster was added";
                events.normal(volume, "Adopted", note);
            }
            SyncAction::Update | SyncAction::Unregister => {}
        }
        let mut entities = wanted.entities.iter();
        if let Some(entity) = entities.find(|entity| entity.labels.len() > MOST_LABELS) {
            let name = diff::name(&entity.id);
            let note = format!(
                "CNS takes {MOST_LABELS} labels, so it has only the first of {name}, by name"
            );
            events.warning(volume, "TooManyLabels", &note);
        }
    }

    async fn home(&self, id: &VolumeId) -> Result<Home, Problem> {
        if !self.job.has_several_vcenters() || self.ticket.listed.is_some() {
            return Ok(Home::Here);
        }
        let vcenters = &self.job.context.vcenters;
        let recorded = vcenters.recorded_host(id).await;
        Ok(match recorded.map(|host| vcenters.get(&host)) {
            Some(Ok(vcenter)) if vcenter.host == self.vcenter.host => Home::Here,
            Some(Ok(_)) => Home::Elsewhere,
            _ if self.vcenter.client.volume(id).await?.is_some() => Home::Here,
            _ if !self.is_nowhere(id).await => Home::Elsewhere,
            Some(Err(not_configured)) => return Err(not_configured.into()),
            None => Home::Unknown,
        })
    }

    pub async fn is_nowhere(&self, id: &VolumeId) -> bool {
        let located = timeout(PATIENCE_FOR_OTHERS, self.job.context.vcenters.locate(id));
        matches!(located.await, Ok(Ok(None)))
    }

    async fn stored(&mut self, id: &VolumeId) -> Result<Option<Volume>, Error> {
        let is_old = |written: &HashSet<_>| written.contains(self.target);
        let is_old = self.site.written.lock().as_ref().is_some_and(is_old);
        match self.ticket.listed.take() {
            Some(listed) if !is_old => Ok(Some(listed)),
            _ => self.vcenter.client.volume(id).await,
        }
    }

    async fn apply(
        &self,
        id: &VolumeId,
        wanted: &Wanted,
        repair: &Repair,
        home: Home,
    ) -> Result<(), Problem> {
        let Some(entities) = &repair.register else {
            return update(&self.vcenter, id, &repair.updates).await;
        };
        let backing = match wanted.kind() {
            VolumeKind::Block => Backing::Fcd(id.clone()),
            VolumeKind::File => Backing::FileShare(id.clone()),
        };
        // Only the vCenter whose datastores hold the disk can register it, so each may try.
        let all = self.job.context.vcenters.current().unwrap_or_default();
        let candidates = match home {
            Home::Unknown => &all[..],
            Home::Here | Home::Elsewhere => std::slice::from_ref(&self.vcenter),
        };
        for vcenter in candidates {
            match register(vcenter, wanted, backing.clone(), entities).await {
                Err(Problem::DiskNotFound) => {}
                Err(problem) => return Err(problem),
                Ok(registered) if registered.id != *id => {
                    return Err(Problem::OtherId(registered.id));
                }
                Ok(registered) => return complete(vcenter, &registered, repair).await,
            }
        }
        Err(Problem::DiskNotFound)
    }
}

pub async fn register(
    vcenter: &Vcenter,
    wanted: &Wanted,
    backing: Backing,
    entities: &[Entity],
) -> Result<Registered, Problem> {
    let registration = Registration {
        name: wanted.volume.metadata.name.clone(),
        backing,
        policy_id: None,
        entities: entities.to_vec(),
    };
    match vcenter
        .client
        .register(&vcenter.cluster, &registration)
        .await
    {
        Err(error) if is_not_found(&error) => Err(Problem::DiskNotFound),
        other => Ok(other?),
    }
}

/// Sends the entities that a registration did not carry, or that CNS ignored.
pub async fn complete(
    vcenter: &Vcenter,
    registered: &Registered,
    repair: &Repair,
) -> Result<(), Problem> {
    if let Some(set) = repair.register.clone().filter(|_| registered.already) {
        let remove = Vec::new();
        update(vcenter, &registered.id, &[Update { set, remove }]).await?;
    }
    update(vcenter, &registered.id, &repair.updates).await
}

async fn update(vcenter: &Vcenter, id: &VolumeId, calls: &[Update]) -> Result<(), Problem> {
    let Vcenter {
        client, cluster, ..
    } = vcenter;
    for call in calls {
        match client
            .update_metadata(id, cluster, &call.set, &call.remove)
            .await
        {
            Err(error) if is_not_found(&error) => {
                let still_listed = client.volume(id).await?.is_some();
                return Err(if still_listed {
                    Problem::StaleEntry
                } else {
                    Problem::Vanished
                });
            }
            other => other?,
        }
    }
    Ok(())
}

pub fn is_not_found(error: &Error) -> bool {
    use FaultKind::{FileNotFound, NotFound, NotRegistered, VolumeNotFound};
    let kinds = [NotFound, NotRegistered, VolumeNotFound, FileNotFound];
    kinds.iter().any(|kind| error.is(kind))
}
