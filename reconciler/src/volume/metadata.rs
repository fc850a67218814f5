//! What CNS should record about a volume. It equals what the CSI driver's own syncer wants, so that
//! the two can run together.

use std::collections::BTreeMap;

use volwarden_shared::Meta;
use volwarden_shared::markers::persistent_volume::VOLUME_MODE;
use volwarden_shared::views::{Claim, PersistentVolume};
use volwarden_vsphere::{Entity, EntityKind, EntityRef};

/// CNS refuses an entity with more. Its limits on a label's length are looser than Kubernetes's.
pub const MOST_LABELS: usize = 32;

/// The entities of a PV and its claim, as one registration can carry them.
pub fn entities(cluster_id: &str, volume: &PersistentVolume, claim: Option<&Claim>) -> Vec<Entity> {
    let described = describe(cluster_id, volume, claim, []);
    described.iter().map(within_limits).collect()
}

/// The entities of a PV, its claim and that claim's running pods, with all their labels.
pub fn describe<'a>(
    cluster_id: &str,
    volume: &PersistentVolume,
    claim: Option<&Claim>,
    pods: impl IntoIterator<Item = &'a Meta>,
) -> Vec<Entity> {
    let identify = |kind, meta: &Meta| EntityRef {
        cluster_id: cluster_id.to_owned(),
        kind,
        namespace: Some(meta.namespace.clone()).filter(|namespace| !namespace.is_empty()),
        name: meta.name.clone(),
    };
    let volume_id = || identify(EntityKind::PersistentVolume, &volume.metadata);
    let mut entities = vec![Entity {
        id: volume_id(),
        labels: volume.metadata.labels.to_map(),
        refers_to: Vec::new(),
    }];
    if let Some(claim) = claim {
        let claim_id = || identify(EntityKind::Claim, &claim.metadata);
        entities.push(Entity {
            id: claim_id(),
            labels: claim.metadata.labels.to_map(),
            refers_to: vec![volume_id()],
        });
        entities.extend(pods.into_iter().map(|pod| Entity {
            id: identify(EntityKind::Pod, pod),
            labels: BTreeMap::new(),
            refers_to: vec![claim_id()],
        }));
    }
    entities
}

/// Keeps the first labels by name, so that every pass makes the same choice. A PV's mode always
/// stays, since nothing else in CNS tells a raw device from a file system.
pub fn within_limits(entity: &Entity) -> Entity {
    let mut entity = entity.clone();
    let is_volume = entity.id.kind == EntityKind::PersistentVolume;
    let mode = is_volume.then(|| entity.labels.remove_entry(VOLUME_MODE));
    let mode = mode.flatten();
    while entity.labels.len() + usize::from(mode.is_some()) > MOST_LABELS {
        entity.labels.pop_last();
    }
    entity.labels.extend(mode);
    entity
}
