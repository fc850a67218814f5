//! The cluster's side, before and after vCenter is read.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use volwarden_shared::api::{Check, Finding};
use volwarden_shared::views::NodeAttachment;
use volwarden_shared::views::PersistentVolume;
use volwarden_shared::{Key, ObjectError, markers};
use volwarden_vsphere::VolumeId;

use crate::jobs::audit::facts::{Attachment, AttachmentState, Facts, Volume};
use crate::jobs::audit::sources::Sources;
use crate::volume::Protection;
use crate::volume::node_views::bios_uuid;

pub struct Before {
    /// The BIOS UUID of each node's VM, where anything gives it.
    pub nodes: BTreeMap<String, Option<String>>,
    attachments: Vec<Arc<NodeAttachment>>,
}

pub async fn begin(sources: &Sources, facts: &mut Facts) -> Result<Before, ObjectError> {
    let context = &sources.context;
    facts.volumes = volumes(sources);
    let attachments = context.nodes.attachments.all();
    let mut attachers = BTreeMap::new();
    for attachment in &attachments {
        let Some(volume) = sources
            .id_behind(attachment)
            .and_then(|id| facts.volumes.get_mut(&id))
        else {
            continue;
        };
        volume.attachments.reserve_exact(1);
        let (node, state) = (attachment.node().to_owned(), state_of(attachment));
        volume.attachments.push(Attachment { node, state });
        let id = attachment
            .metadata
            .annotation(markers::node_attachment::NODE_ID);
        let known = attachers.entry(attachment.node()).or_insert(id);
        *known = known.or(id);
    }
    let csi_nodes = sources
        .csi_nodes
        .list_where("", &|it| it.id().is_some())
        .await?;
    let csi_nodes: BTreeMap<_, _> = csi_nodes
        .iter()
        .map(|it| (it.metadata.name.as_str(), it))
        .collect();
    let names = || csi_nodes.keys().chain(attachers.keys());
    // Nodes are large, and since the driver's v2.5 a CSINode says all that is needed.
    let is_named = |name| bios_uuid(csi_nodes.get(name).copied(), None, None).is_some();
    let mut nodes = Vec::new();
    if !names().all(is_named) {
        nodes = sources.nodes.list("").await?;
    }
    let nodes: BTreeMap<_, _> = nodes
        .iter()
        .map(|it| (it.metadata.name.as_str(), it))
        .collect();
    let uuid = |name: &&str| {
        let attachers = attachers.get(name).copied().flatten();
        (
            (*name).to_owned(),
            bios_uuid(
                csi_nodes.get(name).copied(),
                nodes.get(name).copied(),
                attachers,
            ),
        )
    };
    let nodes = names().map(uuid).collect();
    Ok(Before { nodes, attachments })
}

fn volumes(sources: &Sources) -> BTreeMap<VolumeId, Volume> {
    let mut named = BTreeMap::new();
    for pv in sources.context.volumes.cache.all() {
        let Some(id) = sources.id_of(&pv) else {
            continue;
        };
        let claim = sources.context.bound_claim(&pv);
        // Of several PVs of one volume, the one in use speaks for it.
        if claim.is_some() || !named.contains_key(&id) {
            named.insert(id, (pv, claim));
        }
    }
    let volume = |(id, (pv, claim)): (VolumeId, _)| {
        let volume = Volume {
            id: id.clone(),
            is_vms: is_vms(sources, &id, &pv),
            pv,
            claim,
            ..Volume::default()
        };
        (id, volume)
    };
    // Collected, since inserting would leave the map's large nodes half empty.
    named.into_iter().map(volume).collect()
}

/// What may confirm a finding is read live, since a cache may lag.
pub async fn end(
    sources: &Sources,
    before: &Before,
    findings: &[Finding],
    facts: &mut Facts,
) -> Result<(), ObjectError> {
    let context = &sources.context;
    let unconfirmed = || {
        findings
            .iter()
            .filter(|it| !it.status.confirmed)
            .map(|it| &it.spec)
    };
    let doubted: BTreeSet<_> = unconfirmed()
        .map(|it| &it.subject.persistent_volume)
        .collect();
    for volume in facts.volumes.values_mut() {
        let (was, key) = (&volume.pv, volume.pv.metadata.key());
        let is = if doubted.contains(&key.name) {
            context.volumes.live.get(&key).await?.map(Arc::new)
        } else {
            context.volumes.cache.get(&key)
        };
        volume.is_vms |= is
            .as_ref()
            .is_some_and(|is| is_vms(sources, &volume.id, is));
        volume.is_changing = is_changing(was, is.as_deref());
        volume.was_detached =
            context.nodes.detached_at(std::slice::from_ref(was)) >= Some(facts.now);
        volume.attachments.clear();
    }
    let is_of_attachments = |check| {
        matches!(
            check,
            Check::StrayAttachment | Check::MissingAttachment | Check::NodeVmDown
        )
    };
    let after = if unconfirmed().any(|it| is_of_attachments(it.check)) {
        sources
            .attachments
            .list("")
            .await?
            .into_iter()
            .map(Arc::new)
            .collect()
    } else {
        context.nodes.attachments.all()
    };
    let mut pairs = BTreeMap::<_, [Option<&NodeAttachment>; 2]>::new();
    for (side, attachments) in [&before.attachments, &after].into_iter().enumerate() {
        for attachment in attachments {
            pairs.entry(&attachment.metadata.uid).or_default()[side] = Some(attachment);
        }
    }
    for [was, is] in pairs.into_values() {
        let Some(either) = is.or(was) else { continue };
        let is_steady = was.map(state_of) == is.map(state_of);
        let state = if is_steady {
            state_of(either)
        } else {
            AttachmentState::Changed
        };
        if let Some(volume) = sources
            .id_behind(either)
            .and_then(|id| facts.volumes.get_mut(&id))
        {
            let node = either.node().to_owned();
            volume.attachments.push(Attachment { node, state });
        }
    }
    Ok(())
}

fn is_changing(was: &PersistentVolume, is: Option<&PersistentVolume>) -> bool {
    is.is_none_or(|is| {
        is.metadata.uid != was.metadata.uid
            || is.metadata.is_terminating()
            || (&is.spec, &is.status) != (&was.spec, &was.status)
    })
}

fn state_of(attachment: &NodeAttachment) -> AttachmentState {
    match (
        attachment.metadata.is_terminating(),
        attachment.is_attached(),
    ) {
        (true, _) => AttachmentState::Leaving,
        (false, true) => AttachmentState::Attached,
        (false, false) => AttachmentState::Waiting,
    }
}

fn is_vms(sources: &Sources, id: &VolumeId, pv: &Arc<PersistentVolume>) -> bool {
    let (claims, records) = (
        &sources.context.claims.cache,
        &sources.context.volume_infos.cache,
    );
    let claim = pv.claim_key().and_then(|key: Key| claims.get(&key));
    Protection::of(&records.find(id.as_str()), std::slice::from_ref(pv), claims) != Protection::None
        || claim.is_some_and(|claim| claim.used_by().next().is_some())
}

#[cfg(test)]
mod tests {
    use volwarden_shared::views::VolumePhase;

    use super::*;
    use crate::jobs::audit::scene::{minute, volume};

    #[test]
    fn a_pv_is_changing_if_it_is_on_its_way_out_or_says_something_new_of_its_volume() {
        let was = volume("v").pv;
        let after = |change: fn(&mut PersistentVolume)| {
            let mut is = (*was).clone();
            change(&mut is);
            is
        };
        let rewritten = after(|it| it.metadata.resource_version.push('1'));
        assert!(!is_changing(&was, Some(&rewritten)));
        let replaced = after(|it| it.metadata.uid.push('2'));
        let released = after(|it| it.status.phase = VolumePhase::Released);
        for is in [None, Some(&replaced), Some(&released)] {
            assert!(is_changing(&was, is), "{is:?}");
        }
        // Even one that was terminating before the pass began.
        let terminating = after(|it| it.metadata.deletion_timestamp = Some(minute(-5)));
        assert!(is_changing(&terminating, Some(&terminating)));
    }
}
