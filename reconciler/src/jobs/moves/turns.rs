//! Whose turn it is. The queue is ours and not vCenter's, so that a move that waits can be cancelled.

use std::num::NonZeroUsize;
use std::sync::Arc;

use itertools::Itertools;
use volwarden_shared::api::{MoveAttachment, MoveReason, VolumeMove};

/// vCenter would queue a third.
const PER_HOST: usize = 2;

/// The queued moves that may start now.
pub fn due(all: &[Arc<VolumeMove>], concurrency: NonZeroUsize) -> Vec<&VolumeMove> {
    deal(all.iter().map(Arc::as_ref), None, concurrency)
}

/// Whether a move may start now. If it is not queued, because something held it up, it has kept no other waiting (S8).
pub fn is_due(own: &VolumeMove, others: &[Arc<VolumeMove>], concurrency: NonZeroUsize) -> bool {
    let dealt = deal(others.iter().map(Arc::as_ref), Some(own), concurrency);
    dealt.iter().any(|it| it.metadata.name == own.metadata.name)
}

fn deal<'a>(
    moves: impl Iterator<Item = &'a VolumeMove> + Clone,
    joining: Option<&'a VolumeMove>,
    concurrency: NonZeroUsize,
) -> Vec<&'a VolumeMove> {
    let is_queued = |it: &&VolumeMove| {
        it.status.reason == Some(MoveReason::Queued) && !it.metadata.is_terminating()
    };
    let oldest_first = (moves.clone().filter(is_queued).chain(joining))
        .sorted_by_key(|it| (it.metadata.creation_timestamp, &it.metadata.name));
    let (mut copying, lagging): (Vec<_>, Vec<_>) =
        (moves.filter(|it| it.is_moving())).partition(|it| it.is_copying());
    let begun = copying.len();
    for next in oldest_first {
        let is_held = (lagging.iter()).any(|it| it.status.volume_id == next.status.volume_id);
        if !is_held && has_room(next, &copying, concurrency) {
            copying.push(next);
        }
    }
    copying.split_off(begun)
}

fn has_room(next: &VolumeMove, copying: &[&VolumeMove], concurrency: NonZeroUsize) -> bool {
    let next = &next.status;
    let beside = || {
        let all = copying.iter().map(|it| &it.status);
        all.filter(|it| it.vcenter == next.vcenter)
    };
    let sharing = |part: fn(&MoveAttachment) -> &String| {
        let pairs = beside().filter_map(|it| it.attachment.as_ref().zip(next.attachment.as_ref()));
        pairs.filter(|(its, own)| part(its) == part(own)).count()
    };
    beside().count() < concurrency.get()
        && beside().all(|it| it.volume_id != next.volume_id)
        && sharing(|it| &it.node) == 0
        && sharing(|it| &it.host) < PER_HOST
}

#[cfg(test)]
mod tests {
    use super::MoveReason::{Copying, Queued, VolumeBusy, WaitingForCns};
    use super::*;
    use crate::jobs::moves::scene::{attached, volume_move};

    fn names(all: Vec<VolumeMove>, concurrency: usize) -> String {
        let all: Vec<_> = all.into_iter().map(Arc::new).collect();
        let due = due(&all, concurrency.try_into().unwrap());
        due.iter().map(|it| &it.metadata.name).join(" ")
    }

    #[test]
    fn only_a_copy_takes_a_slot() {
        let reasons = [Copying, WaitingForCns, VolumeBusy, Queued, Queued];
        let all = || {
            std::iter::zip(["a", "b", "c", "d", "e"], reasons)
                .map(|(name, it)| volume_move(name, it))
        };
        assert_eq!(names(all().collect(), 2), "d");
        assert_eq!(names(all().collect(), 1), "");
    }

    #[test]
    fn a_vm_has_one_move_and_a_host_two_and_neither_holds_up_the_rest() {
        let on = |name, node, host| attached(volume_move(name, Queued), node, host);
        let all = vec![
            on("a", "n1", "h1"),
            on("b", "n1", "h1"),
            on("c", "n2", "h1"),
            on("d", "n3", "h1"),
            on("e", "n4", "h2"),
            volume_move("f", Queued),
        ];
        assert_eq!(names(all, 8), "a c e f");
    }

    #[test]
    fn a_volume_has_one_move_at_a_time() {
        for (first, due) in [(Queued, "a"), (Copying, ""), (WaitingForCns, "")] {
            let mut second = volume_move("b", Queued);
            second.status.volume_id = "a".into();
            assert_eq!(names(vec![volume_move("a", first), second], 8), due);
        }
    }
}
