//! The VolumeFreezes that a round has left behind. No round is using them, since it would be this one.

use volwarden_shared::api::{FreezePhase, FreezeStep, VolumeFreeze};
use volwarden_shared::markers::group as markers;
use volwarden_shared::views::group::GroupContent;

use super::record::Record;
use super::step::Step;
use crate::volume::Nodes;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Freeze {
    pub object: VolumeFreeze,
    /// Whether its node still has any of its disks.
    pub is_attached: bool,
}

impl Freeze {
    pub fn seen(object: VolumeFreeze, nodes: &Nodes) -> Self {
        let mut volumes = object.spec.request.volumes.iter();
        let is_attached = volumes.any(|it| nodes.has(&it.attachment, &it.attachment_uid));
        Self {
            object,
            is_attached,
        }
    }

    /// While this holds, the object is the only sign that writers may be stalled.
    pub fn awaits_thaw(&self) -> bool {
        self.is_attached && self.object.may_be_frozen()
    }
}

/// Comes before all else, and needs no vCenter. `content` is `None` if it is gone.
pub fn tidy(freezes: &[Freeze], content: Option<&GroupContent>) -> Option<Step> {
    let is_open = |it: &VolumeFreeze| {
        it.spec.step != FreezeStep::Release && it.status.phase != Some(FreezePhase::Released)
    };
    let those = |wanted: &dyn Fn(&Freeze) -> bool| {
        let those = freezes.iter().filter(|it| wanted(it));
        Some(those.map(|it| it.object.clone()).collect::<Vec<_>>()).filter(|all| !all.is_empty())
    };
    // They are the attempt's proof, or say why it failed.
    let are_needed = content.is_some_and(|it| {
        it.metadata.annotation(markers::BEING_CREATED).is_some() && !it.is_published()
    });
    let is_done =
        |it: &Freeze| !are_needed && !it.awaits_thaw() && !it.object.metadata.is_terminating();
    let thaw = those(&|it| is_open(&it.object)).map(Step::Thaw);
    thaw.or_else(|| those(&is_done).map(Step::Discard))
}
