//! Many volumes, each with a claim and a running pod, and the passes over them.
//!
//! One volume is real. The proxy replays copies of its objects, as the API server wrote them, into the
//! reconciler's lists, since etcd cannot take 300,000 objects in reasonable time on a small machine.

use std::{collections::BTreeMap, time::Duration};

use serde_json::{Value, json};
use volwarden_shared::api::{FullSync, Pass};

use volwarden_sandbox::{
    Namespace, Result, Sandbox, ensure, ensure_eq, eventually, eventually_within,
    fixtures::{self, Manifest},
    proxy::Disturbance,
    vcenter::{CLUSTER_ID, Cluster, DISTRIBUTION, Entity, NewVolume},
};

const CLAIM: &str = "data-original";
const POD: &str = "postgres-original";
pub const PATIENCE: Duration = Duration::from_mins(30);

pub struct Population {
    ns: Namespace,
    original: Member,
    /// Each resource, with the JSON of the original's object.
    templates: Vec<(&'static str, String)>,
    pv_labels: BTreeMap<String, String>,
    size: usize,
    replays: Vec<Disturbance>,
}

/// What differs from one volume's objects to the next.
#[derive(Clone)]
pub struct Member {
    pub volume_id: String,
    pub claim: String,
    claim_uid: String,
    pod: String,
}

impl Member {
    pub fn copy(number: usize) -> Self {
        Self {
            volume_id: format!("{number:08x}-0000-4000-8000-00000000000f"),
            claim: format!("data-{number}"),
            claim_uid: format!("{number:08x}-0000-4000-8000-00000000000c"),
            pod: format!("postgres-{number}"),
        }
    }

    fn pv(&self) -> String {
        format!("pvc-{}", self.claim_uid)
    }

    fn in_place_of(&self, original: &Self, template: &str) -> String {
        template
            .replace(&original.volume_id, &self.volume_id)
            .replace(&original.claim, &self.claim)
            .replace(&original.claim_uid, &self.claim_uid)
            .replace(&original.pod, &self.pod)
    }
}

impl Population {
    /// Makes the real volume.
    pub async fn create(sandbox: &Sandbox) -> Result<Self> {
        Self::annotated(sandbox, &[]).await
    }

    /// The same, and waits until its PV has these annotations.
    pub async fn annotated(sandbox: &Sandbox, annotations: &[&str]) -> Result<Self> {
        let ns = sandbox.namespace("bench").await?;
        let labelled = |object: Value| object.label("app", "postgres").label("tier", "gold");
        let objects = [
            fixtures::claim(ns.name(), CLAIM),
            fixtures::pod(ns.name(), POD, &[CLAIM]),
        ];
        ns.apply(&objects.map(labelled)).await?;
        let [pv, claim, pod] = eventually("the claim is bound and its pod runs", || async {
            let (claim, pod) = (
                ns.get("PersistentVolumeClaim", CLAIM).await?,
                ns.get("Pod", POD).await?,
            );
            ensure_eq!(
                [&claim["status"]["phase"], &pod["status"]["phase"]],
                ["Bound", "Running"]
            );
            let pv = ns
                .get("PersistentVolume", &text(&claim["spec"]["volumeName"]))
                .await?;
            for key in annotations {
                let value = &pv["metadata"]["annotations"][key];
                ensure!(value.is_string(), "its PV lacks {key}");
            }
            Ok([pv, claim, pod])
        })
        .await?;
        let population = Self {
            original: Member {
                volume_id: text(&pv["spec"]["csi"]["volumeHandle"]),
                claim: CLAIM.to_owned(),
                claim_uid: text(&claim["metadata"]["uid"]),
                pod: POD.to_owned(),
            },
            pv_labels: serde_json::from_value(pv["metadata"]["labels"].clone()).unwrap_or_default(),
            templates: vec![
                ("persistentvolumes", pv.to_string()),
                ("persistentvolumeclaims", claim.to_string()),
                ("pods", pod.to_string()),
            ],
            size: 1,
            replays: Vec::new(),
            ns,
        };
        eventually("CNS has the volume's pod", || population.ensure_current(0)).await?;
        Ok(population)
    }

    /// Gives each copy one of these too.
    pub fn copy_too(&mut self, resource: &'static str, original: &Value) {
        self.templates.push((resource, original.to_string()));
    }

    pub fn namespace(&self) -> &Namespace {
        &self.ns
    }

    pub fn size(&self) -> usize {
        self.size
    }

    /// Number 0 is the real one.
    pub fn member(&self, number: usize) -> Member {
        match number {
            0 => self.original.clone(),
            _ => Member::copy(number),
        }
    }

    /// What CNS should have for a member.
    pub fn entities(&self, member: &Member) -> [Entity; 3] {
        let (namespace, pv) = (self.ns.name(), member.pv());
        let claim = Entity::claim(CLUSTER_ID, namespace, &member.claim, &pv);
        [
            Entity {
                labels: self.pv_labels.clone(),
                ..Entity::pv(CLUSTER_ID, &pv)
            },
            claim.label("app", "postgres").label("tier", "gold"),
            Entity::pod(CLUSTER_ID, namespace, &member.pod, &member.claim),
        ]
    }

    /// Leaves the reconciler stopped, since only a new list shows it the copies.
    pub async fn grow_to(&mut self, size: usize) -> Result {
        self.grow_placing(size, |_, volume| volume, |_, object| object)
            .await
    }

    /// The same, with a say in each copy's volume, and in the JSON of its objects.
    pub async fn grow_placing(
        &mut self,
        size: usize,
        place: impl Fn(usize, NewVolume) -> NewVolume,
        edit: impl Fn(usize, String) -> String + Clone + Send + Sync + 'static,
    ) -> Result {
        eprintln!("Loading {size} volumes");
        let sandbox = self.ns.sandbox();
        sandbox.reconciler().stop().await?;
        let numbers: Vec<_> = (self.size..size).collect();
        for batch in numbers.chunks(10_000) {
            let volume = |member: Member| NewVolume {
                entities: self.entities(&member).into(),
                id: Some(member.volume_id.clone()),
                // The syncer rewrites a volume that names no distribution.
                cluster_id: None,
                clusters: vec![Cluster {
                    distribution: DISTRIBUTION.to_owned(),
                    ..Cluster::vanilla(CLUSTER_ID)
                }],
                ..NewVolume::named(&member.pv(), CLUSTER_ID)
            };
            let placed = |&number: &usize| place(number, volume(Member::copy(number)));
            let volumes: Vec<_> = batch.iter().map(placed).collect();
            sandbox.vcenter().load_volumes(&volumes).await?;
        }
        self.size = size;
        self.replays.clear();
        for (resource, template) in self.templates.clone() {
            let (original, edit) = (self.original.clone(), edit.clone());
            let copy = move |index| {
                edit(
                    index + 1,
                    Member::copy(index + 1).in_place_of(&original, &template),
                )
            };
            self.replays
                .push(sandbox.proxy().replay(resource, size - 1, copy));
        }
        Ok(())
    }

    /// Starts the stopped reconciler, and waits for its first pass, which must find nothing to do.
    pub async fn first_pass(&self) -> Result<Pass> {
        let before = self.full_sync().await?.status.last_pass;
        self.ns.sandbox().reconciler().start().await?;
        self.pass_that(|pass| Some(pass) != before.as_ref(), 0)
            .await
    }

    /// Asks for a pass and waits for it. It must update exactly this many volumes.
    pub async fn pass(&self, updates: usize) -> Result<Pass> {
        let object = self.full_sync().await?;
        let request = object.spec.request + 1;
        let patch = json!({"spec": {"request": request}});
        self.ns
            .patch("FullSync", &object.metadata.name, &patch)
            .await?;
        self.pass_that(|pass| pass.request == request, updates)
            .await
    }

    /// Gives a member's claim an old label in CNS, which takes one call to repair.
    pub async fn drift(&self, number: usize) -> Result {
        let member = self.member(number);
        let [pv, claim, pod] = self.entities(&member);
        let drifted = [pv, claim.label("tier", "bronze"), pod];
        self.ns
            .sandbox()
            .vcenter()
            .set_entities(&member.volume_id, &drifted)
            .await?;
        Ok(())
    }

    pub async fn ensure_current(&self, number: usize) -> Result {
        let member = self.member(number);
        let mut stored = self
            .ns
            .sandbox()
            .vcenter()
            .volume(&member.volume_id)
            .await?
            .entities;
        stored.sort();
        ensure_eq!(stored, self.entities(&member));
        Ok(())
    }

    async fn pass_that(&self, is_it: impl Fn(&Pass) -> bool, updates: usize) -> Result<Pass> {
        let pass = eventually_within(PATIENCE, "the pass has ended", || async {
            let status = self.full_sync().await?.status;
            let pass = status.last_pass.filter(&is_it);
            ensure!(pass.is_some(), "it is at {:?}", status.progress);
            Ok(pass.unwrap_or_default())
        })
        .await?;
        let surprises = pass.registered + pass.orphans + pass.failed;
        ensure!(
            (pass.volumes, pass.updated, surprises) == (self.size, updates, 0),
            "expected {} volumes and {updates} updates, and got {pass:?}",
            self.size
        );
        Ok(pass)
    }

    async fn full_sync(&self) -> Result<FullSync> {
        let name = &self.ns.sandbox().endpoints()[0].host;
        let object = eventually("the reconciler has started", || {
            self.ns.get("FullSync", name)
        });
        Ok(serde_json::from_value(object.await?)?)
    }
}

/// By the reconciler's own clock.
pub fn seconds(pass: &Pass) -> f64 {
    pass.finished_at
        .duration_since(pass.started_at)
        .as_secs_f64()
}

pub fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}
