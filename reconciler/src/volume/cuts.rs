//! Which group snapshots may have calls out for a volume.

use std::sync::Arc;

use volwarden_shared::Cache;
use volwarden_shared::views::group::GroupContent;
use volwarden_vsphere::VolumeId;

pub fn being_cut(contents: &Cache<GroupContent>, id: &VolumeId) -> Vec<Arc<GroupContent>> {
    let mut found = contents.find(id.as_str());
    // Others' index terms are users' text too.
    found.retain(|content| content.being_cut().contains(&id.0));
    found
}
