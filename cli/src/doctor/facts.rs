//! What the doctor reads. The chart's test Pod has exactly the rights that this needs.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::{
    admissionregistration::v1::{MutatingWebhookConfiguration, ValidatingWebhookConfiguration},
    coordination::v1::Lease,
};
use kube::{Api, Client, api::ListParams};
use volwarden_shared::{
    Key, ObjectError, Objects, View,
    api::{CsiVolumeInfo, Datastore, FullSync, OrphanVolume, VolumeFreeze, VolumeMove},
    markers::{attachment::RIVAL_EVENT, probe},
    views::{Attachment, Capabilities, Claim, ConfigMap, Vm, group::GroupContentCrd},
};

use super::{
    agents::Agents,
    dry_runs::{self, DryRun},
    velero,
    views::SingleAttachment,
};
use crate::{
    Failure, Globals,
    events::{self, Event},
    findings::Audited,
    groups::Groups,
    release::{self, Component, OURS, components},
    rights::{if_allowed, is_forbidden},
    volumes::Inventory,
};

const LEASE: &str = "volwarden-reconciler";

#[derive(Debug, Default)]
pub(super) struct Facts {
    pub now: Timestamp,
    pub reconciler: Component,
    pub webhook: Option<Component>,
    /// The namespaces of any further reconcilers.
    pub other_releases: Vec<String>,
    /// The kinds that Volwarden can use and the cluster does not serve.
    pub unserved: Vec<&'static str>,
    pub missing_configurations: Vec<&'static str>,
    pub webhook_dry_run: DryRun,
    pub leader: Option<Leader>,
    pub full_syncs: Vec<FullSync>,
    pub inventory: Inventory,
    pub audited: Audited,
    pub datastores: Vec<Datastore>,
    pub moves: Vec<VolumeMove>,
    pub capabilities: Option<Capabilities>,
    pub hold_dry_run: DryRun,
    pub rival_events: Vec<Event>,
    pub probe_results: Option<ConfigMap>,
    pub probe_claim: Option<Claim>,
    pub group_crd: Option<GroupContentCrd>,
    pub groups: Groups,
    pub agents: Agents,
    /// Of all Deployments, while group snapshots are on.
    pub images: Vec<String>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Leader {
    pub name: String,
    pub since: Timestamp,
    pub renewed: Timestamp,
    /// Whether the Lease is recent by our clock, or was seen to be renewed, which needs no clock.
    pub alive: bool,
}

impl Facts {
    /// `None` if Volwarden is not installed. `earlier` is what the same run gathered before.
    pub async fn gather(
        globals: &Globals,
        client: &Client,
        earlier: Option<&Self>,
    ) -> Result<Option<Self>, Failure> {
        let ours = ListParams::default().labels(OURS);
        let deployments = release::deployments(client).await.map_err(unreadable)?;
        let mut reconcilers = components(&deployments, "reconciler");
        let Some(reconciler) = reconcilers.next() else {
            return Ok(None);
        };
        let namespace = reconciler.key.namespace.clone();
        let validating = Api::<ValidatingWebhookConfiguration>::all(client.clone())
            .list_metadata(&ours)
            .await
            .map_err(unreadable)?;
        let mutating = Api::<MutatingWebhookConfiguration>::all(client.clone())
            .list_metadata(&ours)
            .await
            .map_err(unreadable)?;
        let configurations = [
            validating
                .items
                .is_empty()
                .then_some("ValidatingWebhookConfiguration"),
            mutating
                .items
                .is_empty()
                .then_some("MutatingWebhookConfiguration"),
        ];
        let lease = Api::<Lease>::namespaced(client.clone(), &namespace)
            .get_opt(LEASE)
            .await
            .map_err(unreadable)?;
        let now = Timestamp::now();
        let mut facts = Self {
            now,
            webhook: components(&deployments, "webhook").find(|it| it.key.namespace == namespace),
            other_releases: reconcilers.map(|other| other.key.namespace).collect(),
            unserved: unserved(client).await?,
            missing_configurations: configurations.into_iter().flatten().collect(),
            webhook_dry_run: dry_runs::webhook(client, &namespace).await,
            leader: lease.and_then(|lease| {
                Leader::of(lease, now, earlier.and_then(|it| it.leader.as_ref()))
            }),
            full_syncs: Objects::new(client.clone()).list("").await?,
            datastores: if_allowed(Objects::new(client.clone()).list("").await)?
                .unwrap_or_default(),
            moves: if_allowed(Objects::new(client.clone()).list("").await)?.unwrap_or_default(),
            reconciler,
            ..Self::default()
        };
        if facts.serves::<CsiVolumeInfo>() {
            facts.inventory = match Inventory::of_all(client, "").await {
                // Its lack of claims then shows as a warning.
                Err(error) if error.downcast_ref().is_some_and(is_forbidden) => {
                    Inventory::default()
                }
                inventory => inventory?,
            };
            if facts.reconciler.is_on("ownership") {
                facts.gather_ownership(globals, client).await?;
            }
        }
        if facts.reconciler.is_on("audit") {
            facts.audited = Audited::read(client).await?;
        }
        if facts.reconciler.is_on("groups") {
            facts.groups = Groups::read(client, "").await?;
            facts.agents = Agents::read(client, &facts.reconciler).await?;
            facts.images = velero::images(client).await.map_err(unreadable)?;
        }
        facts.group_crd = Objects::new(client.clone())
            .get(&GroupContentCrd::key())
            .await?;
        Ok(Some(facts))
    }

    async fn gather_ownership(
        &mut self,
        globals: &Globals,
        client: &Client,
    ) -> Result<(), Failure> {
        let probe = Key::new(&self.reconciler.key.namespace, probe::NAME);
        let capabilities = Objects::new(client.clone()).get(&Capabilities::key()).await;
        self.capabilities = if_allowed(capabilities)?.flatten();
        self.rival_events = events::list(client, "", &format!("reason={RIVAL_EVENT}"))
            .await
            .map_err(unreadable)?;
        self.probe_results = Objects::new(client.clone()).get(&probe).await?;
        self.probe_claim = Objects::new(client.clone()).get(&probe).await?;
        let reconciler = globals.connect_as(Some(self.reconciler.user())).await?;
        self.hold_dry_run = dry_runs::hold(&reconciler, &self.inventory.vms).await;
        Ok(())
    }

    pub fn serves<V: View>(&self) -> bool {
        !self.unserved.contains(&V::KIND.name)
    }

    pub fn awaits_first_audit(&self) -> bool {
        let is_due = self.reconciler.is_on("audit") && self.is_reconciling();
        is_due && !self.audited.is_hidden && self.audited.pass.is_none()
    }

    /// Whether what the reconciler has written still tells of the present.
    pub fn is_reconciling(&self) -> bool {
        self.reconciler.ready > 0 && self.leader.as_ref().is_some_and(|leader| leader.alive)
    }
}

impl Leader {
    fn of(lease: Lease, now: Timestamp, earlier: Option<&Self>) -> Option<Self> {
        let spec = lease.spec?;
        let renewed = spec.renew_time?.0;
        let duration = SignedDuration::from_secs(spec.lease_duration_seconds?.into());
        Some(Self {
            name: spec.holder_identity.filter(|name| !name.is_empty())?,
            since: spec.acquire_time?.0,
            renewed,
            alive: now.duration_since(renewed).abs() <= duration
                || earlier.is_some_and(|earlier| earlier.renewed != renewed),
        })
    }
}

async fn unserved(client: &Client) -> Result<Vec<&'static str>, ObjectError> {
    async fn missing<V: View>(client: &Client) -> Result<Option<&'static str>, ObjectError> {
        let version = Objects::<V>::new(client.clone()).version().await?;
        Ok(version.is_none().then_some(V::KIND.name))
    }
    let kinds = [
        missing::<CsiVolumeInfo>(client).await?,
        missing::<FullSync>(client).await?,
        missing::<OrphanVolume>(client).await?,
        missing::<VolumeFreeze>(client).await?,
        missing::<Attachment>(client).await?,
        missing::<SingleAttachment>(client).await?,
        missing::<Vm>(client).await?,
    ];
    Ok(kinds.into_iter().flatten().collect())
}

fn unreadable(error: kube::Error) -> String {
    match error {
        kube::Error::Api(status) => format!("cannot examine the cluster: {}", status.message),
        error => format!(
            "cannot reach the cluster: {error}; check --kubeconfig, KUBECONFIG and --context"
        ),
    }
}
