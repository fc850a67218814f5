//! Compares the records with the markers on claims, PersistentVolumes and VMs. A record that is
//! missing or blank is no evidence that CNS has the disk (S12).

use std::collections::{HashMap, HashSet};

use volwarden_shared::{
    Key,
    api::{CsiVolumeInfo, OwnershipState},
    views::{Claim, PersistentVolume, Vm},
};

use super::{
    GIVEN_UP, HOLD_MISSING, Inventory, OWNERSHIP_OFF, RECORD_MISSING, VERIFYING, Volume, Wait,
};

pub(super) struct Protection<'a> {
    /// The protected PersistentVolumes, by name.
    volumes: HashMap<&'a str, &'a PersistentVolume>,
    /// The protected claims, each with its PersistentVolume's name.
    claims: HashSet<(Key, &'a str)>,
    /// By namespace and volume id.
    records: HashMap<(&'a str, &'a str), &'a CsiVolumeInfo>,
    vms: HashMap<Key, &'a Vm>,
    is_ownership_off: bool,
}

impl<'a> Protection<'a> {
    pub fn of(inventory: &'a Inventory) -> Self {
        let volumes = inventory.persistent_volumes.iter().flatten();
        let claims = inventory.claims.iter().flatten().map(AsRef::as_ref);
        let records = inventory.records.iter().map(|record| {
            let (namespace, id) = (&record.metadata.namespace, &record.spec.volume_id);
            ((namespace.as_str(), id.as_str()), &**record)
        });
        let vms = inventory.vms.iter();
        Self {
            volumes: (volumes.filter(|pv| pv.is_protected()))
                .map(|pv| (pv.metadata.name.as_str(), &**pv))
                .collect(),
            claims: (claims.filter(|claim: &&Claim| claim.is_protected()))
                .map(|claim| (claim.metadata.key(), claim.spec.volume_name.as_str()))
                .collect(),
            records: records.collect(),
            vms: vms.map(|vm| (vm.metadata.key(), &**vm)).collect(),
            is_ownership_off: (inventory.reconcilers.as_ref())
                .is_some_and(|all| all.iter().all(|it| !it.is_on("ownership") || it.observes())),
        }
    }

    pub fn note(&self, volume: &mut Volume) {
        self.note_markers(volume);
        if volume.is_out_of_cns() && self.is_ownership_off {
            let message =
                "the disk may be out of CNS, and no reconciler has ownership on to bring it back";
            volume
                .waits
                .push(Wait::new("", OWNERSHIP_OFF, message, true));
        }
        if volume.state == Some(OwnershipState::VmManaged) {
            volume.waits.extend(self.missing_hold(volume));
        }
    }

    fn note_markers(&self, volume: &mut Volume) {
        let name = volume.persistent_volume.as_str();
        let pv = self.volumes.get(name);
        let is_marked =
            pv.is_some() || !name.is_empty() && self.claims.contains(&(volume.key(), name));
        let key = (volume.namespace.as_str(), volume.volume_id.as_str());
        let record = self.records.get(&key).copied();
        let wait = match record {
            Some(record) if !record.is_blank() && (record.is_out_of_cns() || !is_marked) => return,
            None if !is_marked => return,
            Some(record) if !record.is_blank() => {
                let message = "waiting for the reconciler to see the disk in CNS, and unmark it";
                Wait::new("", VERIFYING, message, false)
            }
            // Every record is blank for a moment when it is made.
            Some(_) if !is_marked => {
                let message = "waiting for the reconciler to fill in a blank CsiVolumeInfo";
                Wait::new("", VERIFYING, message, false)
            }
            _ => {
                let message =
                    "the disk is marked as out of CNS, but its CsiVolumeInfo is missing or blank";
                Wait::new("", RECORD_MISSING, message, true)
            }
        };
        if record.is_none_or(CsiVolumeInfo::is_blank) {
            volume.state = None;
        }
        if let Some(holder) = pv.and_then(|pv| pv.holder())
            && volume.holders.is_empty()
            && !holder.vm_name.is_empty()
        {
            volume.holders.push(holder.vm_name);
        }
        // The reconciler's own account of it is the better one.
        if !volume.waits_for(RECORD_MISSING) {
            volume.waits.insert(0, wait);
        }
        volume.is_protected = true;
    }

    fn missing_hold(&self, volume: &Volume) -> Option<Wait> {
        let name = volume.holders.first()?;
        let vm = self.vms.get(&Key::new(&volume.namespace, name))?;
        let (reason, cause) = match (vm.is_held(), vm.has_given_up_disks()) {
            (true, _) => return None,
            (false, true) => (GIVEN_UP, "a privileged user gave the VM's disks up"),
            (false, false) => (HOLD_MISSING, "the VM has lost its hold"),
        };
        let message = format!("{cause}, so deleting it destroys the disk");
        Some(Wait::new(name, reason, &message, true))
    }
}
