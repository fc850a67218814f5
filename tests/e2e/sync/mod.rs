//! FullSync: repairs, orphans, and several vCenters.

mod cluster_id;
mod deletions;
mod orphans;
mod repairs;
mod sweep;
mod vcenters;

use std::slice;

use serde_json::{Value, json};
use volwarden_sandbox::{
    Namespace, Options, Result, Sandbox, StandIn, Suite, ensure, ensure_eq, eventually, fixtures,
    vcenter::{CLUSTER_ID, Entity, NewVolume, VCenter},
};
use volwarden_shared::api::{FullSync, OrphanVolume, OrphanVolumeStatus, Pass};

pub fn suites() -> Vec<Suite> {
    // With ownership off, a test can write a CsiVolumeInfo itself and nothing else acts on it.
    let options = Options::default()
        .without(StandIn::VmOperator)
        .without(StandIn::SnapshotController)
        .set("ownership.enabled=false")
        .set("reconciler.replicas=1")
        .set("webhook.replicas=1");
    let removing = options.clone().bare().set("sync.orphans=unregister");
    let parts = [repairs::tests, orphans::tests, deletions::tests];
    vec![
        parts
            .iter()
            .fold(Suite::new("sync", options.clone()), |suite, add| add(suite)),
        sweep::tests(Suite::new(
            "sync_sweep",
            removing.set("sync.orphanGrace=0s"),
        )),
        cluster_id::tests(vcenters::tests(Suite::new(
            "sync_vcenters",
            options.vcenters(2),
        ))),
    ]
}

/// Runs `kubectl volwarden sync`, and gives each vCenter's object as the pass left it.
async fn sync_all(sandbox: &Sandbox) -> Result<Vec<FullSync>> {
    let mut printed = sandbox.plugin("sync -o json").json().await?;
    Ok(serde_json::from_value(printed["items"].take())?)
}

async fn pass(sandbox: &Sandbox) -> Result<Pass> {
    let object = sync_all(sandbox).await?.remove(0);
    Ok(object.status.last_pass.unwrap_or_default())
}

/// The reasons for which a pass says that this volume failed.
fn failures<'a>(pass: &'a Pass, volume: &str) -> Vec<&'a str> {
    let failures = pass
        .failures
        .iter()
        .filter(|failure| failure.volume == volume);
    failures.map(|failure| failure.reason.as_str()).collect()
}

/// A provisioned volume.
struct Bound {
    id: String,
    pv: String,
    namespace: String,
    claim: String,
}

impl Bound {
    /// Applies a claim, and waits until CNS knows of it.
    async fn new(ns: &Namespace, claim: Value) -> Result<Self> {
        ns.apply(slice::from_ref(&claim)).await?;
        let name = text(&claim["metadata"]["name"]);
        eventually("the claim is bound and in CNS", || async {
            let pv = text(&ns.get("PersistentVolumeClaim", &name).await?["spec"]["volumeName"]);
            ensure!(!pv.is_empty(), "it is pending");
            let id = text(&ns.get("PersistentVolume", &pv).await?["spec"]["csi"]["volumeHandle"]);
            ensure_eq!(ns.sandbox().vcenter().volume(&id).await?.entities.len(), 2);
            let (namespace, claim) = (ns.name().to_owned(), name.clone());
            Ok(Self {
                id,
                pv,
                namespace,
                claim,
            })
        })
        .await
    }

    async fn named(ns: &Namespace, claim: &str) -> Result<Self> {
        Self::new(ns, fixtures::claim(ns.name(), claim)).await
    }

    /// The PV's entity, the claim's, and one for each pod.
    fn entities(&self, pods: &[&str]) -> Vec<Entity> {
        let Self {
            pv,
            namespace,
            claim,
            ..
        } = self;
        let pods = pods
            .iter()
            .map(|pod| Entity::pod(CLUSTER_ID, namespace, pod, claim));
        let both = [
            Entity::pv(CLUSTER_ID, pv),
            Entity::claim(CLUSTER_ID, namespace, claim, pv),
        ];
        both.into_iter().chain(pods).collect()
    }
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

async fn has_entities(vcenter: &VCenter, id: &str, expected: &[Entity]) -> Result {
    let (mut stored, mut expected) = (vcenter.volume(id).await?.entities, expected.to_vec());
    stored.sort();
    expected.sort();
    ensure_eq!(stored, expected);
    Ok(())
}

async fn gets_entities(vcenter: &VCenter, id: &str, expected: &[Entity]) -> Result {
    eventually("CNS matches", || has_entities(vcenter, id, expected)).await
}

/// A CNS volume of this cluster that no PV names.
async fn stray(vcenter: &VCenter) -> Result<String> {
    Ok(vcenter
        .create_volume(NewVolume::named("stray", CLUSTER_ID))
        .await?
        .id)
}

async fn orphan(sandbox: &Sandbox, id: &str) -> Result<Option<OrphanVolumeStatus>> {
    let name = id.replace(':', "-");
    let object = sandbox
        .in_namespace("default")
        .find("OrphanVolume", &name)
        .await?;
    let object: Option<OrphanVolume> = serde_json::from_value(json!(object))?;
    Ok(object.map(|object| object.status))
}

async fn orphan_until(
    sandbox: &Sandbox,
    id: &str,
    holds: impl Fn(&OrphanVolumeStatus) -> bool,
) -> Result<OrphanVolumeStatus> {
    eventually("the orphan's status is as expected", || async {
        let status = orphan(sandbox, id).await?.unwrap_or_default();
        ensure!(
            !status.vcenter.is_empty() && holds(&status),
            "it is {status:?}"
        );
        Ok(status)
    })
    .await
}

/// Waits for an event about a PV, and gives its message.
async fn event(sandbox: &Sandbox, pv: &str, reason: &str) -> Result<String> {
    eventually(&format!("{pv} has a {reason} event"), || async {
        let mut events = sandbox.in_namespace("default").list("Event").await?;
        events.retain(|event| event["involvedObject"]["name"] == pv && event["reason"] == reason);
        ensure!(!events.is_empty(), "it has none");
        Ok(text(&events[0]["message"]))
    })
    .await
}

/// A static PV, once it is Available.
async fn available(ns: &Namespace, pv: Value) -> Result {
    ns.apply(slice::from_ref(&pv)).await?;
    eventually("the PV is Available", || async {
        let pv = ns
            .get("PersistentVolume", &text(&pv["metadata"]["name"]))
            .await?;
        ensure_eq!(pv["status"]["phase"], "Available");
        Ok(())
    })
    .await
}
