//! Who has asked for which disk to be lost, and for how long that stands.

use serde_json::Value;
use volwarden_shared::markers;

use super::{Consent, Manifests, Tenant, manifests::named};
use crate::{
    Result, ensure, eventually,
    stand_ins::json::Json,
    vcenter::{DiskFlag, Vm, found},
};

impl Tenant {
    /// Each disk that was lost to someone who asked for it, other than by deleting its claim.
    pub fn given_up(&self) -> &[String] {
        self.ledger.given_up()
    }

    /// The claims that have not been deleted and have their disks, each with its volume id.
    pub(crate) fn living_claims(&self) -> Vec<(String, String)> {
        self.ledger.living_claims()
    }

    /// Every claim that was ever made, with its volume id.
    pub(crate) fn claims(&self) -> Vec<(String, String)> {
        let claims = self.ledger.claims();
        claims
            .map(|(claim, id)| (claim.into(), id.into()))
            .collect()
    }

    /// The claims that were made, and no longer exist.
    pub(crate) async fn gone_claims(&self) -> Result<Vec<String>> {
        let existing = self.manifests().await?.claims;
        let names = self.ledger.claims().map(|(claim, _)| claim.to_owned());
        Ok(names.filter(|it| named(&existing, it).is_none()).collect())
    }

    pub(crate) async fn consent(&mut self, claim: &str, consent: Consent) -> Result {
        self.ledger.consent(claim, consent);
        self.tell_simulator(claim).await
    }

    /// Gives up the disks that the VM has or is about to get.
    pub(crate) async fn consent_for_vm(&mut self, vm: &Value, consent: Consent) -> Result {
        self.audit().await?;
        let manifests = self.manifests().await?;
        let machine = found(self.vcenter().vm(vm.uid()).await)?;
        for (claim, volume) in self.living_claims() {
            let record = manifests.record_of(&volume).unwrap_or(&Value::Null);
            if machine
                .as_ref()
                .is_some_and(|machine| has(machine, &volume))
                || record["status"]["vmName"] == vm.name()
                || Manifests::claims_of(vm).contains(&claim.as_str())
            {
                self.consent(&claim, consent).await?;
            }
        }
        Ok(())
    }

    /// Counts what was lost meanwhile, and guards the other disks again.
    pub(crate) async fn withdraw(&mut self, consent: Consent) -> Result {
        self.audit().await?;
        for claim in self.ledger.withdraw(consent) {
            self.tell_simulator(&claim).await?;
        }
        Ok(())
    }

    /// Whether its disk was abandoned, or is known to be lost.
    pub(crate) fn is_written_off(&self, claim: &str) -> bool {
        self.ledger.is_written_off(claim)
    }

    /// Notes that the claim has lacked its finalizers.
    pub(crate) fn unguard(&mut self, claim: &str) {
        self.ledger.unguard(claim);
    }

    pub(crate) fn overwrote_pv(&mut self, claim: &str) {
        self.ledger.overwrote_pv(claim);
    }

    /// Notes that a backup has brought back what the claim's objects once said.
    pub(crate) fn restore(&mut self, claim: &str) {
        self.ledger.restore(claim);
    }

    /// Whether the note of its disk's holder and policy may be gone while a marker says that the disk is out of CNS.
    /// Either its PV was overwritten while nothing guarded it, or a backup has marked a disk that was given up.
    pub(crate) fn lost_its_note(&self, claim: &str) -> bool {
        self.ledger.policy_of(claim).is_none()
            || self.ledger.is_restored(claim) && self.is_written_off(claim)
    }

    /// Waits until no VM could take a claim's disk with it.
    pub(crate) async fn await_holds(&self) -> Result {
        eventually("each VM that has a plain disk is held", || async {
            for vm in Manifests::of(&self.ns).await?.vms.items() {
                let Some(machine) = found(self.vcenter().vm(vm.uid()).await)? else {
                    continue;
                };
                for (claim, volume) in self.living_claims() {
                    let at_stake =
                        has(&machine, &volume) && !self.vcenter().disk(&volume).await?.in_cns;
                    ensure!(
                        !at_stake || vm.annotation(markers::vm::HOLD).is_some(),
                        "{}/{} has {claim}, and no hold",
                        self.ns.name(),
                        vm.name()
                    );
                }
            }
            Ok(())
        })
        .await
    }

    /// It would otherwise report the disk's going with a VM as a breach.
    pub(crate) async fn tell_simulator(&self, claim: &str) -> Result {
        if let Ok(volume) = self.volume_of(claim) {
            let given_up = self.ledger.may_be_lost(claim);
            (self
                .vcenter()
                .set_disk_flag(volume, DiskFlag::GivenUp, given_up))
            .await?;
        }
        Ok(())
    }
}

fn has(machine: &Vm, volume: &str) -> bool {
    let frozen = machine
        .snapshots
        .iter()
        .flat_map(|snapshot| &snapshot.disks);
    (machine.disks.iter().chain(frozen)).any(|disk| disk.original_volume_id == volume)
}
