//! What a user does. An action waits for VM Operator and the provisioner, and never for Volwarden.

use serde_json::{Value, json};
use volwarden_shared::markers;

use super::{
    Consent, Manifests, Tenant,
    manifests::{CLAIM, GROUP, PV, SNAPSHOT, VM},
};
use crate::{
    Error, Result, ensure, eventually,
    fixtures::{self, Manifest},
    stand_ins::json::Json,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    CreateClaim(String),
    DeleteClaim(String),
    /// Sets the label `app`, by which groups select.
    Relabel {
        claim: String,
        app: String,
    },
    /// The guest checks what the disk holds, and writes to it.
    Write {
        vm: String,
        claim: String,
    },
    CreateVm {
        vm: String,
        owned: bool,
    },
    DeleteVm(String),
    /// Powers the VM off, and asks for its disks to go back to CNS.
    Drain(String),
    Attach {
        vm: String,
        claim: String,
    },
    Detach {
        vm: String,
        claim: String,
    },
    Snapshot {
        vm: String,
        snapshot: String,
    },
    Revert {
        vm: String,
        snapshot: String,
    },
    DeleteSnapshot(String),
    Group {
        group: String,
        app: String,
    },
    DeleteGroup(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Done,
    /// Admission said no, or the thing to act on is not there.
    Refused(String),
}

impl Tenant {
    /// Acts, and fails if that is refused.
    pub async fn must(&mut self, action: &Action) -> Result {
        match self.act(action).await? {
            Outcome::Done => Ok(()),
            Outcome::Refused(why) => Err(Error::Failed(format!("{action:?} was refused: {why}"))),
        }
    }

    pub async fn act(&mut self, action: &Action) -> Result<Outcome> {
        let ns = self.ns.name();
        match action {
            Action::CreateClaim(claim) => {
                self.create_claim(&fixtures::claim(ns, claim).label("app", "a"))
                    .await
            }
            Action::DeleteClaim(claim) => {
                // Or the deletion would excuse a loss that came before it.
                self.audit().await?;
                let outcome = self.delete(CLAIM, claim).await?;
                if outcome == Outcome::Done {
                    self.consent(claim, Consent::DeleteClaim).await?;
                }
                Ok(outcome)
            }
            Action::Relabel { claim, app } => {
                self.edit(CLAIM, claim, |_| json!({}).label("app", app))
                    .await
            }
            Action::Write { vm, claim } => self.write(vm, claim).await,
            Action::CreateVm { vm, owned } => {
                let manifest = fixtures::vm(ns, vm, &[]);
                let unowned = manifest
                    .clone()
                    .annotate(markers::vm::OWNED_VOLUMES, "false");
                self.create(if *owned { &manifest } else { &unowned }).await
            }
            Action::DeleteVm(vm) => self.delete(VM, vm).await,
            Action::Drain(vm) => {
                let off = json!({"spec": {"powerState": "PoweredOff"}});
                let drain = off.annotate(markers::vm::OWNED_VOLUMES, "false");
                self.edit(VM, vm, |_| drain.clone()).await
            }
            Action::Attach { vm, claim } => {
                self.edit(VM, vm, |vm| with_claim_listed(vm, claim, true))
                    .await
            }
            Action::Detach { vm, claim } => {
                self.edit(VM, vm, |vm| with_claim_listed(vm, claim, false))
                    .await
            }
            Action::Snapshot { vm, snapshot } => self.snapshot(vm, snapshot).await,
            Action::Revert { vm, snapshot } => self.revert(vm, snapshot).await,
            Action::DeleteSnapshot(snapshot) => self.delete(SNAPSHOT, snapshot).await,
            Action::Group { group, app } => self.create(&fixtures::group(ns, group, ns, app)).await,
            Action::DeleteGroup(group) => self.delete(GROUP, group).await,
        }
    }

    pub(crate) async fn create_claim(&mut self, manifest: &Value) -> Result<Outcome> {
        let claim = manifest.name();
        if let refused @ Outcome::Refused(_) = self.create(manifest).await? {
            return Ok(refused);
        }
        let volume = eventually(&format!("claim {claim} is bound"), || async {
            let claim = self.ns.get(CLAIM, claim).await?;
            ensure!(claim["status"]["phase"] == "Bound", "it is not");
            let pv = claim["spec"]["volumeName"].text();
            let pv = self.ns.get(PV, pv).await?;
            Ok(pv["spec"]["csi"]["volumeHandle"].text().to_owned())
        })
        .await?;
        let token = self.ledger.next_token();
        self.vcenter().write_token(&volume, &token).await?;
        let policy = self.vcenter().volume(&volume).await?.storage_policy_id;
        self.ledger.open(claim, &volume, &policy);
        self.ledger.wrote(claim, &token);
        Ok(Outcome::Done)
    }

    async fn write(&mut self, vm: &str, claim: &str) -> Result<Outcome> {
        let (machine, token) = (self.instance_uuid(vm).await?, self.ledger.next_token());
        let Ok(volume) = self.volume_of(claim).map(str::to_owned) else {
            return Ok(Outcome::Refused("there is no such claim".to_owned()));
        };
        let contents = self.vcenter().read_token(&volume).await?;
        self.ledger.saw(claim, &contents);
        match self
            .vcenter()
            .write_token_in(&machine, &volume, &token)
            .await
        {
            Ok(()) => {
                self.ledger.wrote(claim, &token);
                Ok(Outcome::Done)
            }
            Err(error) if error.is_conflict() || error.is_not_found() => {
                Ok(Outcome::Refused("the guest lacks the disk".to_owned()))
            }
            Err(error) => Err(error.into()),
        }
    }

    async fn snapshot(&mut self, vm: &str, snapshot: &str) -> Result<Outcome> {
        let machine = self.instance_uuid(vm).await?;
        let manifest = fixtures::vm_snapshot(self.ns.name(), snapshot, vm);
        if let refused @ Outcome::Refused(_) = self.create(&manifest).await? {
            return Ok(refused);
        }
        let taken = eventually(&format!("vCenter has snapshot {snapshot}"), || async {
            let machine = self.vcenter().vm(&machine).await?;
            let taken = machine.snapshot(snapshot).cloned();
            taken.ok_or_else(|| Error::failed("it has not"))
        })
        .await?;
        let disks = taken.disks.iter();
        let volumes: Vec<_> = disks.map(|disk| disk.original_volume_id.as_str()).collect();
        self.ledger.froze(snapshot, &volumes);
        Ok(Outcome::Done)
    }

    async fn revert(&mut self, vm: &str, snapshot: &str) -> Result<Outcome> {
        self.audit().await?;
        let machine = self.vcenter().vm(&self.instance_uuid(vm).await?).await?;
        if machine.snapshot(snapshot).is_none() {
            return Ok(Outcome::Refused("it is of an earlier VM".to_owned()));
        }
        let request = json!({"spec": {"currentSnapshotName": snapshot}});
        if let refused @ Outcome::Refused(_) = self.edit(VM, vm, |_| request.clone()).await? {
            return Ok(refused);
        }
        eventually(&format!("VM {vm} is reverted to {snapshot}"), || async {
            let vm = self.ns.get(VM, vm).await?;
            let pending = vm["spec"]["currentSnapshotName"].is_string();
            ensure!(
                !pending,
                "its conditions are {}",
                vm["status"]["conditions"]
            );
            Ok(())
        })
        .await?;
        for (claim, volume) in self.ledger.living_claims() {
            let contents = self.vcenter().read_token(&volume).await?;
            self.ledger.reverted(snapshot, &claim, &contents);
        }
        Ok(Outcome::Done)
    }

    async fn instance_uuid(&self, vm: &str) -> Result<String> {
        let object = eventually(&format!("VM {vm} can be read"), || self.ns.get(VM, vm)).await?;
        Ok(object.uid().to_owned())
    }

    pub(crate) async fn create(&self, manifest: &Value) -> Result<Outcome> {
        persist(|| async {
            match self.ns.create(manifest).await {
                // An earlier try got through.
                Err(error) if status_of(&error) == Some(409) => Ok(()),
                created => created.map(drop),
            }
        })
        .await
    }

    pub(crate) async fn delete(&self, kind: &str, name: &str) -> Result<Outcome> {
        persist(|| async {
            match self.ns.delete(kind, name).await {
                Err(error) if status_of(&error) == Some(404) => Ok(()),
                deleted => deleted,
            }
        })
        .await
    }

    /// Patches the version of the object that `patch` was shown.
    pub(crate) async fn edit(
        &self,
        kind: &str,
        name: &str,
        patch: impl Fn(&Value) -> Value,
    ) -> Result<Outcome> {
        persist(|| async {
            let object = self.ns.find(kind, name).await?.unwrap_or_default();
            let version =
                json!({"metadata": {"resourceVersion": object.meta()["resourceVersion"]}});
            let patch = patch(&object).with(version);
            self.ns.patch(kind, name, &patch).await.map(drop)
        })
        .await
    }
}

/// A patch after which the VM lists the claim, or does not.
fn with_claim_listed(vm: &Value, claim: &str, listed: bool) -> Value {
    let mut volumes = vm["spec"]["volumes"].items().to_vec();
    if !listed {
        volumes.retain(|volume| volume["name"] != claim);
    } else if !Manifests::claims_of(vm).contains(&claim) {
        volumes.push(fixtures::volume(claim));
    }
    json!({"spec": {"volumes": volumes}})
}

/// Repeats a request until the API server has either carried it out or refused it for good.
async fn persist<F: Future<Output = Result>>(request: impl Fn() -> F) -> Result<Outcome> {
    eventually("the API server answers", || async {
        match request().await {
            Ok(()) => Ok(Outcome::Done),
            Err(error) if matches!(status_of(&error), Some(400 | 403 | 404 | 422)) => {
                Ok(Outcome::Refused(error.to_string()))
            }
            Err(error) => Err(error),
        }
    })
    .await
}

fn status_of(error: &Error) -> Option<u16> {
    match error {
        Error::Kubernetes(error) => match &**error {
            kube::Error::Api(status) => Some(status.code),
            _ => None,
        },
        _ => None,
    }
}
