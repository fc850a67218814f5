//! Moves for the unit tests.

use jiff::Timestamp;
use volwarden_shared::api::{MoveAttachment, MoveReason, Place, VolumeMove};

pub const GIB: u64 = 1 << 30;

pub fn place(name: &str) -> Place {
    let (name, url) = (name.to_owned(), format!("ds:///{name}/"));
    Place { name, url }
}

/// Of a volume of 10 GiB whose id is the move's name, from `old` to `new`.
pub fn volume_move(name: &str, reason: MoveReason) -> VolumeMove {
    let mut it = VolumeMove::default();
    (it.metadata.name, it.status.volume_id) = (name.into(), name.into());
    (it.status.phase, it.status.reason) = (Some(reason.phase()), Some(reason));
    (it.status.from, it.status.to) = (place("old"), place("new"));
    it.status.bytes = 10 * GIB;
    it.status.copied_at = (reason == MoveReason::WaitingForCns).then_some(Timestamp::UNIX_EPOCH);
    it
}

pub fn attached(mut it: VolumeMove, node: &str, host: &str) -> VolumeMove {
    it.status.attachment = Some(MoveAttachment {
        node: node.into(),
        host: host.into(),
        other_volumes: Vec::new(),
    });
    it
}
