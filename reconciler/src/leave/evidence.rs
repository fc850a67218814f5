//! Seeing, live and by id, that CNS has every volume that may be out of it (S12).

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use futures::{
    StreamExt, TryStreamExt,
    stream::{self, FuturesUnordered},
};
use kube::Client;
use tokio::{sync::OnceCell, time::timeout};
use volwarden_shared::{Mode, ObjectError, Objects, View, monitoring::Metrics};
use volwarden_vsphere::{Volume, VolumeId, VolumeKind};

use super::{
    Error,
    refusal::{Doubt, Refusal},
    stakes::{Cluster, Subject},
};
use crate::vcenters::{self, LookupError, Vcenter, Vcenters};

/// Two looks and stopping the reconciler must fit into Helm's five minutes, or Helm shows no reason.
const PATIENCE: Duration = Duration::from_mins(1);
const AT_ONCE: usize = 16;

pub struct Evidence {
    client: Client,
    namespace: String,
    settings: vcenters::Settings,
    /// Started at first need: a cluster with nothing at stake leaves without vCenter.
    vcenters: OnceCell<Vcenters>,
}

impl Evidence {
    pub fn new(client: Client, namespace: &str, settings: vcenters::Settings) -> Self {
        Self {
            client,
            namespace: namespace.to_owned(),
            settings,
            vcenters: OnceCell::new(),
        }
    }

    /// The volumes that were at stake, all of which CNS has.
    pub async fn all_in_cns(&self) -> Result<BTreeSet<VolumeId>, Error> {
        let (records, claims, volumes, vms) =
            tokio::try_join!(self.list(), self.list(), self.list(), self.list())?;
        let cluster = Cluster {
            records,
            claims,
            volumes,
            vms,
        };
        let stakes = cluster.stakes();
        if !stakes.out.is_empty() {
            return Err(Refusal::OutOfCns(stakes.out.into_iter().cloned().collect()).into());
        }
        if !stakes.unidentified.is_empty() {
            return Err(Refusal::Unidentified(stakes.unidentified).into());
        }
        let ids: Vec<_> = stakes.to_confirm.keys().cloned().collect();
        if !ids.is_empty() {
            self.confirm(&ids, &stakes.suspect, stakes.to_confirm)
                .await?;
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
    async fn confirm(
        &self,
        ids: &[VolumeId],
        suspect: &BTreeSet<VolumeId>,
        mut unseen: BTreeMap<VolumeId, Subject>,
    ) -> Result<(), Error> {
        let (vcenters, mut doubt) = match self.vcenters().await.current() {
            Ok(vcenters) => (vcenters, None),
            Err(error) => (Arc::default(), Some(LookupError::from(error).into())),
        };
        let mut answers: FuturesUnordered<_> =
            vcenters.iter().map(|it| ask(it, ids, suspect)).collect();
        while let Some(answer) = answers.next().await {
            match answer {
                Ok(found) => {
                    for id in &found {
                        unseen.remove(id);
                    }
                }
                Err(error) => doubt = Some(error),
            }
            if unseen.is_empty() {
                return Ok(());
            }
        }
        let mut subjects: Vec<_> = unseen.into_values().collect();
        subjects.sort();
        Err(match doubt {
            Some(doubt) => Refusal::Unconfirmed(subjects, doubt).into(),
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
) -> Result<Vec<VolumeId>, Doubt> {
    let client = &vcenter.client;
    // CNS can go on listing a volume whose disk it no longer has.
    let if_real = async |volume: Volume| {
        let is_real = volume.kind == VolumeKind::File
            || !suspect.contains(&volume.id)
            || client
                .fcd(&volume.id, &volume.datastore_url)
                .await?
                .is_some();
        Ok(is_real.then_some(volume.id))
    };
    let found = async {
        let listed = stream::iter(client.volumes(ids).await?);
        let checked = listed.map(&if_real).buffer_unordered(AT_ONCE);
        checked.try_collect::<Vec<_>>().await
    };
    let host = vcenter.host.clone();
    match timeout(PATIENCE, found).await {
        Ok(Ok(found)) => Ok(found.into_iter().flatten().collect()),
        Ok(Err(source)) => Err(LookupError::Unanswered { host, source }.into()),
        Err(_) => Err(Doubt::Slow(host)),
    }
}
