//! VolumeSnapshotContents that are members of a group.

use volwarden_shared::views::group::VolumeSnapshotContent;

use super::Violation;
use crate::Rule;
use crate::review::{Change, Write};

pub(crate) fn validate(write: &Write<VolumeSnapshotContent>) -> Vec<Violation> {
    let Change::Update { old, new } = &write.change else {
        return Vec::new();
    };
    let lost = old
        .group_handle()
        .filter(|was| new.group_handle() != Some(was));
    let broken = |was| {
        Rule::GroupIdentityImmutable.broken(
            "status.volumeGroupSnapshotHandle",
            format_args!("this snapshot belongs to group {was:?}, which alone may delete it"),
            "keep that value",
        )
    };
    lost.into_iter().map(broken).collect()
}
