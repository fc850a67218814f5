//! Which volumes may be out of CNS, by all that the cluster says. A record alone can be missing, blank or old.

use std::collections::{BTreeMap, BTreeSet};

use volwarden_shared::Key;
use volwarden_shared::api::{CsiVolumeInfo, OwnershipState};
use volwarden_shared::markers::volume_info;
use volwarden_shared::views::{Claim, PersistentVolume, Vm};
use volwarden_vsphere::VolumeId;

#[derive(Debug, Default)]
pub struct Cluster {
    pub records: Vec<CsiVolumeInfo>,
    pub claims: Vec<Claim>,
    pub volumes: Vec<PersistentVolume>,
    pub vms: Vec<Vm>,
}

/// What a person knows a volume by.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
pub enum Subject {
    #[strum(to_string = "claim {0}")]
    Claim(Key),
    #[strum(to_string = "PV {0}")]
    PersistentVolume(String),
}

#[derive(Debug, Default)]
pub struct AtRisk<'a> {
    /// Out by their own records. That CNS has one proves nothing: its transfer may be under way.
    pub out: Vec<&'a CsiVolumeInfo>,
    /// Claims whose volume id went with their PV, so that CNS cannot be asked.
    pub unidentified: Vec<Key>,
    /// Volumes that CNS must be seen to have.
    pub to_confirm: BTreeMap<VolumeId, Subject>,
    /// Those of them that have more than the record of a finished return, so that their disks must be seen too.
    pub suspect: BTreeSet<VolumeId>,
}

impl Cluster {
    pub fn at_risk(&self) -> AtRisk<'_> {
        let volumes = self.volumes.iter().map(|it| (&*it.metadata.name, it));
        let volumes: BTreeMap<_, _> = volumes.collect();
        let held = self.claims_of_held_vms();
        let mut at_risk = AtRisk::default();
        let mut abandoned = BTreeSet::new();

        for record in &self.records {
            let (id, claim) = (&record.spec.volume_id, Subject::Claim(claim_of(record)));
            if record.status.ownership_state != OwnershipState::CsiManaged {
                at_risk.out.push(record);
            } else if record.is_abandoned() {
                abandoned.insert(id.as_str());
            } else if record.is_blank() || record.metadata.has_finalizer(volume_info::FINALIZER) {
                at_risk.suspect(id, claim);
            } else if volumes.contains_key(record.spec.pv_name.as_str()) {
                // Without its PV, a settled record only waits for the garbage collector.
                at_risk.to_confirm.insert(id.as_str().into(), claim);
            }
        }

        for volume in &self.volumes {
            let Some(id) = volume.volume_id() else {
                continue;
            };
            let claim = volume.claim_key();
            let is_held = claim.as_ref().is_some_and(|claim| held.contains(claim));
            if volume.is_protected() || (is_held && !abandoned.contains(id)) {
                let by_name = || Subject::PersistentVolume(volume.metadata.name.clone());
                at_risk.suspect(id, claim.map_or_else(by_name, Subject::Claim));
            }
        }

        for claim in &self.claims {
            let (key, volume_name) = (claim.metadata.key(), claim.spec.volume_name.as_str());
            if volume_name.is_empty() || !(claim.is_protected() || held.contains(&key)) {
                continue;
            }
            let id = if let Some(volume) = volumes.get(volume_name) {
                volume.volume_id()
            } else {
                let mut records = self.records.iter();
                let record = records.find(|record| record.spec.pv_name == volume_name);
                if record.is_none() {
                    at_risk.unidentified.push(key.clone());
                }
                record.map(|record| record.spec.volume_id.as_str())
            };
            if let Some(id) = id.filter(|id| claim.is_protected() || !abandoned.contains(id)) {
                at_risk.suspect(id, Subject::Claim(key));
            }
        }
        at_risk
    }

    fn claims_of_held_vms(&self) -> BTreeSet<Key> {
        let held = self.vms.iter().filter(|vm| vm.is_held());
        let claims = held.flat_map(|vm| vm.claims().map(|it| Key::new(&vm.metadata.namespace, it)));
        claims.collect()
    }
}

impl AtRisk<'_> {
    fn suspect(&mut self, id: &str, subject: Subject) {
        self.suspect.insert(id.into());
        self.to_confirm.insert(id.into(), subject);
    }
}

pub fn claim_of(record: &CsiVolumeInfo) -> Key {
    Key::new(&record.metadata.namespace, &record.spec.pvc_name)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use volwarden_shared::markers::{DRIVER, claim, persistent_volume::HOLDER, vm};

    use super::*;

    /// Claim `shop/data`, bound to volume `id`, and listed by a VM that has no hold.
    fn ordinary() -> Cluster {
        Cluster {
            records: Vec::new(),
            claims: vec![parse(json!({
                "metadata": {"namespace": "shop", "name": "data"}, "spec": {"volumeName": "pv"},
            }))],
            volumes: vec![parse(json!({
                "metadata": {"name": "pv"},
                "spec": {
                    "csi": {"driver": DRIVER, "volumeHandle": "id"},
                    "claimRef": {"namespace": "shop", "name": "data"},
                },
            }))],
            vms: vec![parse(json!({
                "metadata": {"namespace": "shop", "name": "db"},
                "spec": {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]},
            }))],
        }
    }

    fn parse<T: serde::de::DeserializeOwned>(object: Value) -> T {
        serde_json::from_value(object).unwrap()
    }

    fn change(cluster: &mut Cluster, change: &str) {
        let record = |state: &str, disk: &str, reason: &str| {
            let ready = json!({"type": "Ready", "status": "False", "reason": reason, "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"});
            vec![parse(json!({
                "metadata": {"namespace": "shop"},
                "spec": {"volumeID": "id", "pvName": "pv", "pvcName": "data"},
                "status": {"ownershipState": state, "diskUUID": disk, "conditions": [ready]},
            }))]
        };
        match change {
            "owned" => cluster.records = record("VM_MANAGED", "disk", ""),
            "leaving" => cluster.records = record("TRANSFERRING_TO_VM", "disk", ""),
            "returned" => cluster.records = record("CSI_MANAGED", "disk", ""),
            "abandoned" => cluster.records = record("CSI_MANAGED", "disk", "Abandoned"),
            "blank" => cluster.records = record("CSI_MANAGED", "", ""),
            "finalizer" => cluster.claims[0].metadata.finalizers = parse(json!([claim::FINALIZER])),
            claim::VM_OWNED | claim::RETAINED | claim::CSI_OWNED => {
                cluster.claims[0].metadata.labels = parse(json!({claim::OWNERSHIP: change}));
            }
            "holder" => cluster.volumes[0].metadata.annotations = parse(json!({HOLDER: "{}"})),
            "hold" => cluster.vms[0].metadata.annotations = parse(json!({vm::HOLD: ""})),
            "elsewhere" => "other".clone_into(&mut cluster.vms[0].metadata.namespace),
            "no-claim" => cluster.claims.clear(),
            "no-pv" => cluster.volumes.clear(),
            "no-ref" => cluster.volumes[0].spec.claim_ref = None,
            "unbound" => cluster.claims[0].spec.volume_name.clear(),
            "foreign" => cluster.volumes[0].spec.csi = None,
            other => panic!("no change is called {other}"),
        }
    }

    #[test]
    fn any_one_sign_of_a_transfer_puts_a_volume_at_risk() {
        const SUSPECT: &str = "suspect id of claim shop/data";
        for (changes, expected) in [
            ("", ""),
            ("csi-owned", ""),
            ("owned", "out shop/data"),
            ("leaving", "out shop/data"),
            ("returned", "confirm id of claim shop/data"),
            ("returned no-claim no-pv", ""),
            ("blank", SUSPECT),
            ("blank no-claim no-pv", SUSPECT),
            ("finalizer", SUSPECT),
            ("vm-owned", SUSPECT),
            ("retained-by-snapshot", SUSPECT),
            ("holder", SUSPECT),
            ("holder no-claim no-ref", "suspect id of PV pv"),
            ("hold", SUSPECT),
            ("hold no-claim", SUSPECT),
            ("hold no-ref", SUSPECT),
            ("hold elsewhere", ""),
            ("abandoned hold", ""),
            ("abandoned hold no-pv", ""),
            ("abandoned holder", SUSPECT),
            ("abandoned finalizer", SUSPECT),
            ("finalizer no-pv", "unidentified shop/data"),
            ("hold no-pv", "unidentified shop/data"),
            ("finalizer returned no-pv", SUSPECT),
            ("finalizer unbound no-pv", ""),
            ("finalizer hold foreign", ""),
        ] {
            let mut cluster = ordinary();
            for name in changes.split_whitespace() {
                change(&mut cluster, name);
            }
            let at_risk = cluster.at_risk();
            let out = at_risk.out.iter().map(|it| format!("out {}", claim_of(it)));
            let unidentified = at_risk.unidentified.iter();
            let unidentified = unidentified.map(|it| format!("unidentified {it}"));
            let to_confirm = at_risk.to_confirm.iter().map(|(id, it)| {
                let is_suspect = at_risk.suspect.contains(id);
                let verb = if is_suspect { "suspect" } else { "confirm" };
                format!("{verb} {} of {it}", id.as_str())
            });
            let found: String = out.chain(unidentified).chain(to_confirm).collect();
            assert_eq!(found, expected, "{changes}");
        }
    }
}
