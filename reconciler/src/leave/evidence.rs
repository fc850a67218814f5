//! Seeing, live and by id, that CNS has every volume that may be out of it (S12).

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::stream::{self, FuturesUnordered};
use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;
use kube::Client;
use tokio::sync::OnceCell;
use tokio::time::timeout;
use volwarden_shared::monitoring::Metrics;
use volwarden_shared::{Mode, ObjectError, Objects, View};
use volwarden_vsphere::{Volume, VolumeId, VolumeKind};

use super::at_risk::{AtRisk, Cluster};
use super::error::{Error, Refusal, Unanswered};
use crate::vcenters::{self, LookupError, Vcenter, Vcenters};

/// Two checks and stopping the reconciler must fit into Helm's five minutes, or Helm shows no reason.
const PATIENCE: Duration = Duration::from_mins(1);
const AT_ONCE: usize = 16;

pub struct Inspector {
    client: Client,
    namespace: String,
    settings: vcenters::Settings,
    /// Started at first need: a cluster with nothing at risk leaves without vCenter.
    vcenters: OnceCell<Vcenters>,
}

impl Inspector {
    pub fn new(client: Client, namespace: &str, settings: vcenters::Settings) -> Self {
        Self {
            client,
            namespace: namespace.to_owned(),
            settings,
            vcenters: OnceCell::new(),
        }
    }

    /// The volumes that were at risk, all of which CNS has.
    pub async fn all_in_cns(&self) -> Result<BTreeSet<VolumeId>, Error> {
        let lists = tokio::try_join!(self.list(), self.list(), self.list(), self.list());
        let (records, claims, volumes, vms) = lists?;
        let cluster = Cluster {
            records,
            claims,
            volumes,
            vms,
        };
        let at_risk = cluster.at_risk();
        if !at_risk.out.is_empty() {
            return Err(Refusal::OutOfCns(at_risk.out.into_iter().cloned().collect()).into());
        }
        if !at_risk.unidentified.is_empty() {
            return Err(Refusal::Unidentified(at_risk.unidentified).into());
        }
        let ids: Vec<_> = at_risk.to_confirm.keys().cloned().collect();
        if !ids.is_empty() {
            self.confirm(&ids, at_risk).await?;
        }
        Ok(ids.into_iter().collect())
    }

    pub async fn log_out(&self) {
        if let Some(vcenters) = self.vcenters.get() {
            vcenters.logout_all().await;
        }
    }

    async fn list<V: View>(&self) -> Result<Vec<V>, ObjectError> {
        Objects::new(self.client.clone()).list("").await
    }

    /// A vCenter that is down does not matter once the others have shown every volume.
    async fn confirm(&self, ids: &[VolumeId], at_risk: AtRisk<'_>) -> Result<(), Error> {
        let (suspect, mut unseen) = (&at_risk.suspect, at_risk.to_confirm);
        let (vcenters, mut cause) = match self.vcenters().await.current() {
            Ok(vcenters) => (vcenters, None),
            Err(error) => (Arc::default(), Some(LookupError::from(error).into())),
        };
        let answers = vcenters.iter().map(|it| ask(it, ids, suspect));
        let mut answers: FuturesUnordered<_> = answers.collect();
        while let Some(answer) = answers.next().await {
            match answer {
                Ok(found) => unseen.retain(|id, _| !found.contains(id)),
                Err(error) => cause = Some(error),
            }
            if unseen.is_empty() {
                return Ok(());
            }
        }
        let subjects = unseen.into_values().sorted().collect();
        Err(match cause {
            Some(cause) => Refusal::Unconfirmed(subjects, cause).into(),
            None => Refusal::Absent(subjects).into(),
        })
    }

    async fn vcenters(&self) -> &Vcenters {
        let start = || async {
            let vcenters = Vcenters::start(
                self.client.clone(),
                &self.namespace,
                &self.settings,
                Mode::Observe,
                &Metrics::default(),
                Arc::new(|| true),
                // Before an upgrade the account may have no right to that record.
                None,
            );
            vcenters.loaded().await;
            vcenters
        };
        self.vcenters.get_or_init(start).await
    }
}

/// Which of the volumes this vCenter has.
async fn ask(
    vcenter: &Vcenter,
    ids: &[VolumeId],
    suspect: &BTreeSet<VolumeId>,
) -> Result<BTreeSet<VolumeId>, Unanswered> {
    let reads = &vcenter.reads;
    // CNS can go on listing a volume whose disk it no longer has.
    let if_real = async |volume: Volume| {
        let (id, datastore) = (&volume.id, &volume.datastore_url);
        let is_real = volume.kind == VolumeKind::File
            || !suspect.contains(id)
            || reads.fcd(id, datastore).await?.is_some();
        Ok(is_real.then_some(volume.id))
    };
    let found = async {
        let listed = stream::iter(reads.volumes(ids).await?);
        let checked = listed.map(&if_real).buffer_unordered(AT_ONCE);
        checked.try_collect::<Vec<_>>().await
    };
    let host = vcenter.host.clone();
    match timeout(PATIENCE, found).await {
        Ok(Ok(found)) => Ok(found.into_iter().flatten().collect()),
        Ok(Err(source)) => Err(LookupError::Unanswered { host, source }.into()),
        Err(_) => Err(Unanswered::Slow(host)),
    }
}
