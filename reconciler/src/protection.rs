//! Whether a volume's disk may be out of CNS, for the jobs that must then leave it alone (S12).

use std::sync::Arc;

use volwarden_shared::{
    Cache,
    api::CsiVolumeInfo,
    views::{Claim, PersistentVolume},
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Protection {
    #[default]
    None,
    /// Its record says that it is out of CNS.
    Held,
    /// Only a marker says so, which may be a copy or a leftover if CNS has the volume.
    Marked,
    /// Its record is blank, or it has none and its PV names a holder.
    Unrecorded,
}

impl Protection {
    pub fn of(
        records: &[Arc<CsiVolumeInfo>],
        volumes: &[Arc<PersistentVolume>],
        claims: &Cache<Claim>,
    ) -> Self {
        let has_marked_claim = |volume: &Arc<PersistentVolume>| {
            let claim = volume.claim_key().and_then(|key| claims.get(&key));
            claim.is_some_and(|it| it.spec.volume_name == volume.metadata.name && it.is_protected())
        };
        let names_holder = volumes.iter().any(|volume| volume.is_protected());
        if records
            .iter()
            .any(|it| it.is_out_of_cns() && !it.is_blank())
        {
            Self::Held
        } else if records.iter().any(|it| it.is_blank()) || (names_holder && records.is_empty()) {
            Self::Unrecorded
        } else if names_holder || volumes.iter().any(has_marked_claim) {
            Self::Marked
        } else {
            Self::None
        }
    }

    /// Whether the disk may be a VM's while no record says so.
    pub fn is_unexplained(self, in_cns: bool) -> bool {
        self == Self::Unrecorded || (self == Self::Marked && !in_cns)
    }
}
