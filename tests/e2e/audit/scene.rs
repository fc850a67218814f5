//! A claim on a datastore of its own, so that tests can plant their faults side by side.

use std::time::Duration;

use k8s_openapi::jiff::SignedDuration;
use serde_json::{Value, json};
use volwarden_sandbox::{
    Error, Namespace, Result, Sandbox, ensure, ensure_eq, eventually,
    fixtures::{self, DRIVER, Manifest},
    proxy::Write,
    stand_ins::provisioner::default_class,
    vcenter::{DiskFlag, NewVm, Placement, VCenter, Vm},
};
use volwarden_shared::api::{Check, Finding, RepairState, RepairStatus};

use crate::groups::scene::text;

pub const CLAIM: &str = "PersistentVolumeClaim";
pub const PV: &str = "PersistentVolume";
pub const FINDING: &str = "Finding";
pub const ATTACHMENT: &str = "VolumeAttachment";
pub const DETACH: &str = "CnsDetachVolume";
pub const SET_FLAGS: &str = "SetVStorageObjectControlFlags";
/// The suite's `audit.confirmAfter`.
pub const CONFIRM_AFTER: SignedDuration = SignedDuration::from_secs(1);

pub fn minutes(count: u64) -> Duration {
    Duration::from_mins(count)
}

/// The claim is `data`. The namespace's name is also that of the datastore, the class, and the node if there is one.
pub struct Scene {
    pub ns: Namespace,
    pub volume: String,
    pub pv: String,
}

impl Scene {
    pub async fn new(sandbox: &Sandbox, hint: &str) -> Result<Self> {
        let ns = sandbox.namespace(hint).await?;
        let datastore = ns.name().to_owned();
        Self::on(ns, &datastore).await
    }

    pub async fn on(ns: Namespace, datastore: &str) -> Result<Self> {
        let vcenter = ns.sandbox().vcenter();
        vcenter.create_datastore(datastore, "VMFS").await?;
        let metadata = json!({"name": ns.name(), "annotations": null});
        let class = json!({"metadata": metadata, "parameters": {"datastore": datastore}});
        ns.create(&default_class().with(class)).await?;
        let mut scene = Self {
            ns,
            volume: String::new(),
            pv: String::new(),
        };
        scene.volume = scene.add_claim("data").await?;
        scene.pv = text(&scene.ns.get(CLAIM, "data").await?["spec"]["volumeName"]).into();
        Ok(scene)
    }

    pub fn name(&self) -> &str {
        self.ns.name()
    }

    pub fn claim(&self) -> String {
        format!("{}/data", self.name())
    }

    pub fn sandbox(&self) -> &Sandbox {
        self.ns.sandbox()
    }

    pub fn vcenter(&self) -> &VCenter {
        self.sandbox().vcenter()
    }

    pub fn claim_manifest(&self, name: &str) -> Value {
        let claim = fixtures::claim(self.name(), name).label("app", "db");
        claim.with(json!({"spec": {"storageClassName": self.name()}}))
    }

    pub async fn add_claim(&self, name: &str) -> Result<String> {
        self.ns.create(&self.claim_manifest(name)).await?;
        self.ns.volume_id(name).await
    }

    /// A ready node that no kubelet and no attach-detach controller looks after.
    pub async fn add_node(&self) -> Result<Vm> {
        let vm = self.vcenter().create_vm(NewVm::named(self.name())).await?;
        let metadata = json!({"name": self.name()});
        let status = json!({"conditions": [{"type": "Ready", "status": "True"}]});
        let node =
            json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": status});
        let spec = json!({"drivers": [{"name": DRIVER, "nodeID": vm.bios_uuid}]});
        let csi_node = json!({"apiVersion": "storage.k8s.io/v1", "kind": "CSINode", "metadata": metadata, "spec": spec});
        self.ns.create(&node).await?;
        self.ns.create(&csi_node).await?;
        Ok(vm)
    }

    pub async fn delete_node(&self) -> Result {
        self.ns.delete("CSINode", self.name()).await?;
        self.ns.delete("Node", self.name()).await
    }

    /// Attaches the volume to that node, by a VolumeAttachment.
    pub async fn attach(&self) -> Result {
        self.ns
            .create(&json!({
                "apiVersion": "storage.k8s.io/v1",
                "kind": ATTACHMENT,
                "metadata": {"name": self.name()},
                "spec": {"attacher": DRIVER, "nodeName": self.name(), "source": {"persistentVolumeName": self.pv}},
            }))
            .await?;
        self.until(ATTACHMENT, self.name(), "/status/attached", json!(true))
            .await
    }

    pub async fn detach(&self) -> Result {
        self.ns.delete(ATTACHMENT, self.name()).await?;
        self.ns.gone(ATTACHMENT, self.name()).await
    }

    pub async fn create_pod(&self, node: &str) -> Result {
        let pod = fixtures::pod(self.name(), "db", &["data"]);
        let pod = pod.with(json!({"spec": {"nodeName": node}}));
        self.ns.create(&pod).await.map(drop)
    }

    pub async fn pod_runs(&self) -> Result {
        self.until("Pod", "db", "/status/phase", json!("Running"))
            .await
    }

    pub async fn delete_pod(&self) -> Result {
        self.ns.delete("Pod", "db").await?;
        self.ns.gone("Pod", "db").await
    }

    /// Asks for a group snapshot of the claims, named `nightly`.
    pub async fn create_group(&self) -> Result {
        let parameters = json!({"parameters": {"consistency": "per-volume"}});
        let class = fixtures::group_class(self.name()).with(parameters);
        let group = fixtures::group(self.name(), "nightly", self.name(), "db");
        self.ns.apply(&[class, group]).await
    }

    pub async fn until(&self, kind: &str, name: &str, pointer: &str, value: Value) -> Result {
        eventually(&format!("{kind} {name} has {pointer}"), || async {
            let object = self.ns.get(kind, name).await?;
            ensure_eq!(*object.pointer(pointer).unwrap_or(&Value::Null), value);
            Ok(())
        })
        .await
    }

    /// Puts the disk on a VM, past Kubernetes.
    pub async fn leave_on(&self, vm: &str) -> Result {
        let attach = self
            .vcenter()
            .attach(vm, &self.volume, Placement::default());
        Ok(attach.await.map(drop)?)
    }

    pub async fn let_outlive_its_vm(&self, on: bool) -> Result {
        let (vcenter, flag) = (self.vcenter(), DiskFlag::KeepAfterDeleteVm);
        vcenter.set_disk_flag(&self.volume, flag, on).await?;
        Ok(())
    }

    /// Adds the node, and leaves the disk on it.
    pub async fn plant_stray_attachment(&self) -> Result<Finding> {
        self.add_node().await?;
        self.leave_on(self.name()).await?;
        self.confirmed(Check::StrayAttachment).await
    }

    pub async fn plant_dies_with_vm(&self) -> Result<Finding> {
        self.let_outlive_its_vm(false).await?;
        self.confirmed_at_once(Check::DiesWithVm).await
    }

    /// Those of its volume, its datastore and its node.
    pub async fn findings(&self) -> Result<Vec<Finding>> {
        let mut all = self.sandbox().findings().await?;
        all.retain(|finding| {
            let it = &finding.spec.subject;
            it.volume_id == self.volume || it.datastore == self.name() || it.node == self.name()
        });
        Ok(all)
    }

    pub async fn only(&self, check: Check) -> Result<Finding> {
        match &self.findings().await?[..] {
            [only] if only.spec.check == check => Ok(only.clone()),
            all => Err(Error::Failed(format!("the findings are {all:#?}"))),
        }
    }

    /// Asks for passes until this is its one finding. A pass may begin before a cache has the fault.
    pub async fn listed(&self, check: Check) -> Result<Finding> {
        eventually(&format!("{check} is listed"), || async {
            self.sandbox().audit().await?;
            self.only(check).await
        })
        .await
    }

    /// The finding must have been unconfirmed at first, and until a pass that began after `confirmAfter`.
    pub async fn confirmed(&self, check: Check) -> Result<Finding> {
        let finding = self.announced(check).await?;
        let began = eventually("the confirming pass has ended", || async {
            let writes = self.writes_since_listed(&finding);
            let confirms = |it: &Write| it.name == finding.metadata.name && it.confirms_a_finding();
            let mut later = writes.iter().skip_while(|it| !confirms(it));
            let end = later.find(|it| it.ends_an_audit());
            let end = end.ok_or_else(|| Error::failed("it has not"))?;
            let began = text(&end.body["status"]["lastPass"]["startedAt"]);
            began.parse().map_err(Error::failed)
        });
        let waited = finding.status.first_seen.duration_until(began.await?);
        ensure!(waited >= CONFIRM_AFTER, "{check} waited only {waited:#}");
        Ok(finding)
    }

    pub async fn confirmed_at_once(&self, check: Check) -> Result<Finding> {
        let finding = self.announced(check).await?;
        ensure!(
            self.writes_since_listed(&finding)
                .first()
                .is_some_and(Write::confirms_a_finding),
            "{check} was unconfirmed at first"
        );
        Ok(finding)
    }

    /// Sees the finding outlast `confirmAfter` unconfirmed.
    pub async fn too_young(&self, check: Check) -> Result<Finding> {
        let due = self.listed(check).await?.status.first_seen + CONFIRM_AFTER;
        eventually("a pass has begun after confirmAfter", || async {
            ensure!(self.sandbox().audit().await?.started_at > due, "none has");
            Ok(())
        })
        .await?;
        let finding = self.only(check).await?;
        ensure!(!finding.status.confirmed, "{finding:#?}");
        Ok(finding)
    }

    /// Waits for the finding to be confirmed unasked, and to show in the metric and on each claim that it names.
    async fn announced(&self, check: Check) -> Result<Finding> {
        self.listed(check).await?;
        let finding = eventually("the finding is confirmed", || async {
            let finding = self.only(check).await?;
            ensure!(finding.status.confirmed, "{finding:#?}");
            ensure!(self.counted(check).await? > 0.0, "the metric is 0");
            for claim in &finding.status.claims {
                let notes = self.notes(claim, check).await?;
                let quotes = |note: &String| note.starts_with(&finding.status.evidence);
                ensure!(notes.iter().any(quotes), "{claim} has the events {notes:?}");
            }
            Ok(finding)
        });
        let finding = finding.await?;
        ensure_eq!(finding.status.severity.to_string(), severity(check));
        Ok(finding)
    }

    /// The subject must be the claim's volume, and the claim the only one affected.
    pub fn is_named_by(&self, finding: &Finding) -> Result {
        let it = &finding.spec.subject;
        ensure_eq!(
            [&it.claim, &it.persistent_volume, &it.volume_id],
            [&self.claim(), &self.pv, &self.volume]
        );
        ensure_eq!(finding.status.claims, [self.claim()]);
        Ok(())
    }

    pub async fn is_clear(&self) -> Result {
        eventually("the findings have gone", || async {
            self.sandbox().audit().await?;
            let left = self.findings().await?;
            ensure!(left.is_empty(), "there is {left:#?}");
            Ok(())
        })
        .await
    }

    pub async fn counted(&self, check: Check) -> Result<f64> {
        let labels = format!(r#"check="{check}",severity="{}""#, severity(check));
        let series = format!("volwarden_findings{{{labels}}}");
        self.sandbox().reconciler().metric(&series).await
    }

    /// Of this check's warnings on the claim `namespace/name`.
    pub async fn notes(&self, claim: &str, check: Check) -> Result<Vec<String>> {
        let mut events = self.ns.list("Event").await?;
        events.retain(|it| {
            let object = &it["involvedObject"];
            object["kind"] == CLAIM
                && claim == format!("{}/{}", self.name(), text(&object["name"]))
                && it["reason"] == format!("{check:?}")
                && it["type"] == "Warning"
        });
        let notes = events.iter().map(|it| text(&it["message"]).to_owned());
        Ok(notes.collect())
    }

    /// Runs the remedy's one kubectl command that has these words.
    pub async fn follow_remedy(&self, finding: &Finding, words: &str) -> Result<String> {
        let line = command(finding, words)?.strip_prefix("kubectl ");
        let line = line.ok_or_else(|| Error::failed("it is not kubectl's"))?;
        // The plugin would ask a person.
        let consent = line.starts_with("volwarden repair").then_some("--yes");
        let line = format!("{line} {}", consent.unwrap_or_default());
        self.sandbox().kubectl(&line).run().await
    }

    pub async fn edit(&self, finding: &Finding, patch: Value) -> Result {
        let name = &finding.metadata.name;
        self.ns.patch(FINDING, name, &patch).await.map(drop)
    }

    pub async fn ask_for_repair(&self, finding: &Finding) -> Result {
        self.edit(finding, json!({"spec": {"repair": true}})).await
    }

    /// How the last request ended. A repaired finding is soon deleted, and then its last write tells.
    pub async fn answer(&self, finding: &Finding) -> Result<RepairStatus> {
        eventually("the request is answered", || async {
            let name = &finding.metadata.name;
            let mut object = self.ns.find(FINDING, name).await?;
            if object.is_none() {
                let writes = self.sandbox().proxy().writes().into_iter().rev();
                let mut own = writes.filter(|it| it.name == *name).map(|it| it.body);
                object = own.find(|it| it["status"]["repair"].is_object());
            }
            let mut object = object.unwrap_or_default();
            ensure_eq!(object["spec"]["repair"], false);
            let answer: RepairStatus = serde_json::from_value(object["status"]["repair"].take())?;
            ensure!(answer.state != RepairState::Running, "{answer:?}");
            Ok(answer)
        })
        .await
    }

    pub async fn repair(&self, finding: &Finding) -> Result<RepairStatus> {
        self.ask_for_repair(finding).await?;
        self.answer(finding).await
    }

    /// Asks for a repair, which must be refused in these words and send nothing.
    pub async fn refused(&self, finding: &Finding, words: &str) -> Result {
        let answer = self.repair(finding).await?;
        ensure!(
            answer.state == RepairState::Refused && answer.message.contains(words),
            "{answer:?} should be a refusal with {words:?}"
        );
        ensure_eq!(self.repair_calls().await?, [""; 0]);
        Ok(())
    }

    pub async fn repair_calls(&self) -> Result<Vec<String>> {
        let calls = self.vcenter().writes_to(&self.volume).await?;
        let methods = calls.into_iter().map(|it| it.method);
        Ok(methods
            .filter(|it| it == DETACH || it == SET_FLAGS)
            .collect())
    }

    /// All of the reconciler's writes, from this finding's first sight.
    fn writes_since_listed(&self, finding: &Finding) -> Vec<Write> {
        let mut writes = self.sandbox().proxy().writes();
        let (name, seen) = (&finding.metadata.name, json!(finding.status.first_seen));
        let lists = |it: &Write| it.name == *name && it.body["status"]["firstSeen"] == seen;
        let first = writes.iter().position(lists).unwrap_or(writes.len());
        writes.split_off(first)
    }
}

/// The remedy's one command that has these words.
pub fn command<'a>(finding: &'a Finding, words: &str) -> Result<&'a str> {
    let remedy = &finding.status.remedy;
    let commands = remedy.split('`').skip(1).step_by(2);
    match commands.filter(|it| it.contains(words)).collect::<Vec<_>>()[..] {
        [only] => Ok(only),
        _ => Err(Error::Failed(format!("{remedy:?} has no one {words:?}"))),
    }
}

pub fn says(finding: &Finding, words: &str) -> Result {
    let evidence = &finding.status.evidence;
    ensure!(evidence.contains(words), "{evidence:?} lacks {words:?}");
    Ok(())
}

/// As the manual promises it.
fn severity(check: Check) -> &'static str {
    match check.to_string().as_str() {
        "stray-attachment" | "node-vm-down" | "datastore-unreachable" => "error",
        "unregistered-disk" | "released-volume" => "info",
        name if name.starts_with("missing-") => "error",
        _ => "warning",
    }
}
