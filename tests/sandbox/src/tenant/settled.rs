//! Whether a namespace has come to rest where its user wants it.

use serde_json::{Value, json};
use volwarden_shared::{api::CsiVolumeInfo, markers};

use super::{Consent, Manifests, Tenant, ledger::Ledger, manifests::named};
use crate::{
    Result, ensure, ensure_eq, eventually,
    stand_ins::json::Json,
    vcenter::{Disk, EntityKind, PendingRow, Volume, found},
};

/// The manifests, with the unregisters that CNS has not seen finished, and the cluster's orphans.
struct Surroundings {
    manifests: Manifests,
    pending: Vec<PendingRow>,
    orphans: Vec<Value>,
}

/// All that is known of one claim. An object that does not exist is null.
struct Case<'a> {
    around: &'a Surroundings,
    ledger: &'a Ledger,
    name: &'a str,
    id: &'a str,
    claim: &'a Value,
    record: &'a Value,
    disk: Disk,
    volume: Option<Volume>,
}

impl Tenant {
    /// A sentence for each claim, VM or snapshot that is not yet where it should be.
    pub async fn unsettled(&self) -> Result<Vec<String>> {
        let around = self.surroundings().await?;
        let mut problems = around.unfinished(&self.ledger);
        for case in self.cases(&around).await? {
            if let Err(problem) = case.check() {
                let ready = case.record["status"]["conditions"].item("type", "Ready");
                let ready = ready.map(|ready| format!("{}: {}", ready["reason"], ready["message"]));
                let (name, id, ready) = (case.name, case.id, ready.unwrap_or_default());
                problems.push(format!("{name} ({id}): {problem}. {ready}"));
            }
        }
        Ok(problems)
    }

    /// Waits until nothing is unsettled.
    pub async fn settle(&self) -> Result {
        eventually(&format!("{} settles", self.ns.name()), || async {
            let problems = self.unsettled().await?;
            ensure!(problems.is_empty(), "{problems:#?}");
            Ok(())
        })
        .await
    }

    /// The state of the namespace without its ids and paths, so that two that did the same can be compared.
    pub async fn summary(&self) -> Result<Value> {
        let around = self.surroundings().await?;
        let cases = self.cases(&around).await?;
        let objects = [
            &around.manifests.vms,
            &around.manifests.snapshots,
            &around.manifests.claims,
            &around.manifests.attachments,
        ];
        Ok(json!({
            "claims": cases.iter().map(Case::summary).collect::<Value>(),
            "markers": objects.iter().flat_map(|list| list.items()).map(markers_of).collect::<Value>(),
        }))
    }

    async fn surroundings(&self) -> Result<Surroundings> {
        Ok(Surroundings {
            manifests: Manifests::of(&self.ns).await?,
            pending: self.vcenter().pending().await?,
            orphans: self.ns.list("OrphanVolume").await?,
        })
    }

    async fn cases<'a>(&'a self, around: &'a Surroundings) -> Result<Vec<Case<'a>>> {
        let mut cases = Vec::new();
        for (name, id) in self.ledger.claims() {
            let record = around.manifests.record_of(id);
            cases.push(Case {
                around,
                ledger: &self.ledger,
                name,
                id,
                claim: named(&around.manifests.claims, name).unwrap_or(&Value::Null),
                record: record.unwrap_or(&Value::Null),
                disk: self.vcenter().disk(id).await?,
                volume: found(self.vcenter().volume(id).await)?,
            });
        }
        Ok(cases)
    }
}

fn markers_of(object: &Value) -> Value {
    let mut finalizers = object.meta()["finalizers"].items().to_vec();
    finalizers.sort_by_key(ToString::to_string);
    json!({
        "name": object.name(),
        "labels": object.meta()["labels"],
        "finalizers": finalizers,
        "held": object.annotation(markers::vm::HOLD).is_some(),
    })
}

impl Surroundings {
    fn unfinished(&self, ledger: &Ledger) -> Vec<String> {
        let Manifests {
            vms,
            snapshots,
            groups,
            attachments,
            claims,
            records,
        } = &self.manifests;
        // A claim or record that has a disk may rightly wait for it. A copy from elsewhere has none.
        let copies = (claims.items().iter().chain(records.items())).filter(|object| {
            let volume = object["spec"]["volumeID"].text();
            !(ledger.claims()).any(|(name, id)| name == object.name() || id == volume)
        });
        let objects = [vms, snapshots, groups, attachments];
        let objects = objects.into_iter().flat_map(Json::items).chain(copies);
        let deleting = objects
            .filter(|object| object.is_terminating())
            .map(|object| {
                let finalizers = &object.meta()["finalizers"];
                format!("{} still has the finalizers {finalizers}", object.name())
            });
        let unready = Manifests::living(snapshots)
            .into_iter()
            .filter(|snapshot| !Manifests::is_ready(snapshot))
            .map(|snapshot| format!("{} is not ready", snapshot.name()));
        deleting.chain(unready).collect()
    }
}

impl Case<'_> {
    fn check(&self) -> Result {
        let pending = |row: &PendingRow| row.volume_id == self.id;
        ensure!(
            !self.around.pending.iter().any(pending),
            "its unregister is not acknowledged"
        );
        if self.claim.is_null() {
            return self.check_unclaimed();
        }
        ensure!(!self.disk.lost, "its disk is lost");
        let conditions = &self.record["status"]["conditions"];
        ensure!(
            !CsiVolumeInfo::STUCK
                .iter()
                .any(|kind| conditions.holds(kind)),
            "it is stuck"
        );
        match (&self.disk.attached_to[..], &self.disk.retained_by[..]) {
            ([], []) => self.check_free(),
            ([], _) => self.check_retained(),
            ([moref], _) => self.check_attached(moref),
            (several, _) => Err(crate::Error::Failed(format!("it is on {several:?}"))),
        }
    }

    /// A claim that went early leaves its disk behind. That must end up in CNS or, with its record gone too, be reported.
    fn check_unclaimed(&self) -> Result {
        let deleted = self.disk.lost && self.volume.is_none();
        if deleted || self.ledger.has_consent(self.name, Consent::Abandon) {
            return Ok(());
        }
        ensure!(
            self.ledger.is_unguarded(self.name),
            "its disk has outlived the claim"
        );
        let has_vms = !self.around.manifests.vms.items().is_empty();
        let held = !self.disk.attached_to.is_empty() || !self.disk.retained_by.is_empty();
        let reported = self.record.is_null()
            && (self.around.orphans.iter()).any(|orphan| orphan["spec"]["volumeID"] == self.id);
        // Its PV can then go with nobody there to see it, and nothing is left that says where the disk is.
        let unseen = self.record.is_null() && self.ledger.is_unwatched(self.name);
        ensure!(
            self.volume.is_some() || (held && has_vms) || reported || unseen,
            "its claim is gone, and its disk is neither in CNS nor reported as an orphan"
        );
        Ok(())
    }

    fn check_free(&self) -> Result {
        ensure!(
            !self.claim.is_terminating(),
            "its deletion waits for {}",
            self.claim.meta()["finalizers"]
        );
        for vm in self.wanted_by() {
            // A disk that a snapshot keeps from leaving can be in the way.
            let blocked = self.attach_condition(vm)["message"].text().contains("slot")
                && vm["status"]["rootSnapshots"].is_array();
            ensure!(blocked, "it is not attached to {}", vm.name());
        }
        ensure!(
            !self.claim.has_finalizer(markers::claim::CNS_FINALIZER),
            "it is still marked as attached"
        );
        self.check_in_cns()
    }

    fn check_retained(&self) -> Result {
        let status = &self.record["status"];
        self.check_out_of_cns(markers::claim::RETAINED)?;
        ensure_eq!(status["vmName"].text(), "");
        let vm = named(
            &self.around.manifests.vms,
            status["retainedBy"]["vmName"].text(),
        );
        let vm = vm.unwrap_or(&Value::Null);
        ensure!(
            vm.annotation(markers::vm::HOLD).is_some(),
            "the VM that retains it is not held"
        );
        // Attaching a file that a snapshot has frozen would corrupt that snapshot.
        let frozen = status["conditions"].item("reason", "OnlyInSnapshots");
        ensure!(
            !self.wanted_by().contains(&vm) || frozen.is_some(),
            "it is not back on {}",
            vm.name()
        );
        Ok(())
    }

    fn check_attached(&self, moref: &str) -> Result {
        let mut vms = self.around.manifests.vms.items().iter();
        let vm = vms.find(|vm| vm["status"]["uniqueID"] == moref);
        let vm = vm.unwrap_or(&Value::Null);
        if self.wanted_by().contains(&vm) {
            ensure_eq!(self.attach_condition(vm)["status"], "True");
        } else {
            let blocked = self.record["status"]["conditions"].item("reason", "DetachBlocked");
            ensure!(
                !self.disk.retained_by.is_empty() && blocked.is_some(),
                "it is still on {}",
                vm.name()
            );
        }
        // A VM that has lost its annotation is given no more disks, and only "false" drains those that it has.
        let may_have_kept = self.ledger.was_past_guard() && self.volume.is_none();
        let owns = vm.annotation(markers::vm::OWNED_VOLUMES);
        if !owns.map_or(may_have_kept, |it| it == "true") {
            return self.check_in_cns();
        }
        self.check_out_of_cns(markers::claim::VM_OWNED)?;
        ensure_eq!(self.record["status"]["vmName"], vm.name());
        ensure_eq!(self.record["status"]["diskPath"], self.disk.path);
        ensure!(
            vm.annotation(markers::vm::HOLD).is_some(),
            "its VM is not held"
        );
        Ok(())
    }

    fn check_out_of_cns(&self, label: &str) -> Result {
        ensure!(self.disk.fcd_id.is_empty(), "it is still an FCD");
        ensure_eq!(self.record["status"]["ownershipState"], "VM_MANAGED");
        ensure_eq!(
            self.claim.meta()["labels"][markers::claim::OWNERSHIP],
            label
        );
        ensure!(
            self.record.has_finalizer(markers::volume_info::FINALIZER)
                && self.claim.has_finalizer(markers::claim::FINALIZER),
            "a finalizer is missing"
        );
        Ok(())
    }

    fn check_in_cns(&self) -> Result {
        let Some(volume) = &self.volume else {
            return Err(crate::Error::failed("it is not in CNS"));
        };
        ensure_eq!(volume.id, self.id);
        ensure!(
            (self.ledger.policy_of(self.name)).is_none_or(|id| id == volume.storage_policy_id)
                || self.record["status"]["conditions"].holds("PolicyNotRestored"),
            "it has silently lost its storage policy"
        );
        let state = self.record["status"]["ownershipState"].as_str();
        ensure_eq!(state.unwrap_or("CSI_MANAGED"), "CSI_MANAGED");
        ensure!(
            !self.record.has_finalizer(markers::volume_info::FINALIZER)
                && !self.claim.has_finalizer(markers::claim::FINALIZER),
            "a finalizer is left"
        );
        let labels = &self.claim.meta()["labels"];
        let ownership = labels[markers::claim::OWNERSHIP].as_str();
        ensure_eq!(
            ownership.unwrap_or(markers::claim::CSI_OWNED),
            markers::claim::CSI_OWNED
        );
        let mut entities = volume.entities.iter();
        let entity = entities.find(|entity| entity.kind == EntityKind::Claim);
        ensure_eq!(json!(entity.map(|entity| &entity.labels)), *labels);
        ensure!(
            volume.snapshots.is_empty() || !self.around.manifests.groups.items().is_empty(),
            "a CNS snapshot has outlived its group"
        );
        Ok(())
    }

    fn wanted_by(&self) -> Vec<&Value> {
        let mut vms = Manifests::living(&self.around.manifests.vms);
        vms.retain(|vm| Manifests::claims_of(vm).contains(&self.name));
        vms
    }

    /// The claim's `VolumeAttached` condition in the VM's attachment.
    fn attach_condition(&self, vm: &Value) -> &Value {
        let attachment = named(&self.around.manifests.attachments, vm.name());
        let entry = attachment.and_then(|found| found["status"]["volumes"].item("name", self.name));
        let conditions = entry.map(|entry| &entry["persistentVolumeClaim"]["conditions"]);
        let condition = conditions.and_then(|all| all.item("type", "VolumeAttached"));
        condition.unwrap_or(&Value::Null)
    }

    fn summary(&self) -> Value {
        let status = &self.record["status"];
        json!({
            "state": status["ownershipState"],
            "vm": status["vmName"],
            "retainedBy": status["retainedBy"]["snapshots"],
            "reason": status["conditions"].item("type", "Ready").map(|ready| &ready["reason"]),
            "chain": status["diskChain"].items().len(),
            "policy": self.volume.as_ref().map(|volume| &volume.storage_policy_id),
            "entities": self.volume.as_ref().map(|volume| volume.entities.len()),
            "token": self.disk.token,
            "files": self.disk.files.len(),
            "attached": self.disk.attached_to.len(),
        })
    }
}
