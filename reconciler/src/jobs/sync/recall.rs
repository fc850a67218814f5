//! What CNS can tell of an orphan's last PV and claim.

use std::collections::BTreeMap;

use itertools::Itertools;
use volwarden_shared::api::LastInCns;
use volwarden_shared::markers::persistent_volume::VOLUME_MODE;
use volwarden_shared::views::group::SourceClaim;
use volwarden_vsphere::{Entity, EntityKind, Volume};

use super::diff;

/// By the entities of `cluster_id`, which is one of `own_ids`. What CNS has dropped stays as it was `known`.
pub fn from_cns(
    volume: &Volume,
    cluster_id: &str,
    own_ids: &[&str],
    known: Option<LastInCns>,
) -> Option<LastInCns> {
    // In order, since CNS promises none and an orphan at rest must cost no write.
    let entities = diff::entities_of(volume, cluster_id).sorted_by_key(|it| &it.id);
    let (volumes, others): (Vec<_>, Vec<_>) = entities.partition(|it| is_volume(it));
    let claim = others.iter().find(|it| it.id.kind == EntityKind::Claim);
    let mut last = known.unwrap_or_default();
    if let Some(claim) = claim {
        let namespace = claim.id.namespace.as_deref().unwrap_or_default();
        last.claim = format!("{namespace}/{}", claim.id.name);
        last.claim_labels = labels(claim);
    }
    let is_claimed = |pv: &&&Entity| claim.is_some_and(|it| it.refers_to.contains(&pv.id));
    if let Some(pv) = volumes.iter().find(is_claimed).or(volumes.first()) {
        last.persistent_volume.clone_from(&pv.id.name);
        last.labels = labels(pv);
        last.volume_mode = mode(pv, volume, own_ids).unwrap_or_default().into();
    }
    (last != LastInCns::default()).then_some(last)
}

fn is_volume(entity: &Entity) -> bool {
    entity.id.kind == EntityKind::PersistentVolume
}

fn labels(entity: &Entity) -> BTreeMap<String, String> {
    let own = diff::own_labels(entity).map(|(name, value)| (name.clone(), value.clone()));
    SourceClaim::own_labels(own.collect())
}

/// A wrong answer would have a raw device formatted, so any disagreement makes it unknown. A claim's
/// labels are a tenant's, and do not count.
fn mode<'a>(pv: &'a Entity, volume: &Volume, own_ids: &[&str]) -> Option<&'a str> {
    let mode = pv.labels.get(VOLUME_MODE)?.as_str();
    let ours = own_ids.iter().flat_map(|id| diff::entities_of(volume, id));
    let mut said = (ours.filter(|it| is_volume(it))).filter_map(|it| it.labels.get(VOLUME_MODE));
    (matches!(mode, "Filesystem" | "Block") && said.all(|it| it == mode)).then_some(mode)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::jobs::sync::samples::{OURS, entity, pv, volume};
    use crate::volume::metadata::{MOST_LABELS, within_limits};

    fn recalled(entities: &[Entity], known: Option<LastInCns>) -> Option<LastInCns> {
        from_cns(&volume(entities), OURS, &[OURS, "former"], known)
    }

    #[test]
    fn names_and_the_users_own_labels_outlast_their_entities() {
        let marked = [
            ("tier", "gold"),
            ("pv_missing", "true"),
            (VOLUME_MODE, "Block"),
        ];
        let claim = entity(OURS, EntityKind::Claim, "data", &[("app", "db")]);
        let last = recalled(&[claim, pv(&marked)], None);
        let expected = LastInCns {
            persistent_volume: "pv".into(),
            labels: [("tier".into(), "gold".into())].into(),
            volume_mode: "Block".into(),
            claim: "shop/data".into(),
            claim_labels: [("app".into(), "db".into())].into(),
        };
        assert_eq!(last, Some(expected));
        assert_eq!(recalled(&[pv(&marked)], last.clone()), last);
        assert_eq!(recalled(&[], last.clone()), last);
        assert_eq!(recalled(&[], None), None);
    }

    #[test]
    fn a_mode_is_known_only_from_a_pvs_label_that_nothing_contradicts() {
        let mode = |entities: &[Entity]| recalled(entities, None).unwrap().volume_mode;
        let (files, raw) = ([(VOLUME_MODE, "Filesystem")], [(VOLUME_MODE, "Block")]);
        let older = |labels: &[_]| entity("former", EntityKind::PersistentVolume, "pv", labels);
        assert_eq!(mode(&[pv(&files), older(&[])]), "Filesystem");
        assert_eq!(mode(&[pv(&files), older(&raw)]), "");
        assert_eq!(mode(&[pv(&[]), older(&files)]), "");
        assert_eq!(mode(&[pv(&[(VOLUME_MODE, "block")])]), "");
        let claim = entity(OURS, EntityKind::Claim, "data", &files);
        assert_eq!(mode(&[pv(&[]), claim]), "");
    }

    #[test]
    fn the_mode_reaches_cns_however_many_labels_come_before_it() {
        let mut crowded = pv(&[(VOLUME_MODE, "Block")]);
        (crowded.labels).extend((0..40).map(|n| (format!("a{n}"), String::new())));
        let sent = within_limits(&crowded);
        assert_eq!(sent.labels.len(), MOST_LABELS);
        assert_eq!(recalled(&[sent], None).unwrap().volume_mode, "Block");
    }
}
