//! Whether a volume's disk may be out of CNS, for the jobs that must then leave it alone (S12).

use std::sync::Arc;

use volwarden_shared::api::CsiVolumeInfo;
use volwarden_shared::views::{Claim, PersistentVolume};
use volwarden_shared::{Cache, ObjectError};

use super::phase::Phase;
use crate::cluster::Watched;

/// A volume's records, read live. One that is too new for the cache can only be in the namespace of a claim.
pub async fn live_records<'a>(
    records: &Watched<CsiVolumeInfo>,
    volume_id: &str,
    namespaces: impl IntoIterator<Item = &'a str>,
) -> Result<Vec<CsiVolumeInfo>, ObjectError> {
    let named = namespaces.into_iter().filter(|it| !it.is_empty());
    let named = named.map(|namespace| CsiVolumeInfo::key(namespace, volume_id));
    let cached = records.cache.find(volume_id);
    let keys = named.chain(cached.iter().map(|it| it.metadata.key()));
    records.get_all(keys.collect()).await
}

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
        if records.iter().any(|it| Phase::of(it).is_out()) {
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
