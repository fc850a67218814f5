//! What a volume's move says of it, and whether its datastore is being emptied.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;
use volwarden_shared::api::{MoveReason, VolumeMove};

use super::{Inventory, MOVE_PENDING, MOVING, Volume, Wait};
use crate::{
    datastores::is_suspended,
    output::one_line,
    views::{is_live, targets},
};

pub(super) struct Moves<'a> {
    by_volume: HashMap<&'a str, &'a VolumeMove>,
    suspended: HashSet<&'a str>,
}

impl<'a> Moves<'a> {
    pub fn of(inventory: &'a Inventory) -> Self {
        let live = inventory.moves.iter().flatten();
        let live = live.filter(|it| is_live(it));
        let datastores = inventory.datastores.iter().flatten();
        Self {
            // Of several moves of one volume, the last here is kept.
            by_volume: (live.sorted_by_key(|it| it.is_moving()))
                .map(|it| (it.spec.persistent_volume_name.as_str(), &**it))
                .collect(),
            suspended: (datastores.filter(|it| is_suspended(it)))
                .map(|it| it.status.name.as_str())
                .filter(|name| !name.is_empty())
                .collect(),
        }
    }

    pub fn note(&self, volume: &mut Volume) {
        volume.datastore_suspended = self.suspended.contains(volume.datastore.as_str());
        let found = self.by_volume.get(volume.persistent_volume.as_str());
        volume.waits.extend(found.map(|it| wait(it)));
    }
}

fn wait(it: &VolumeMove) -> Wait {
    let status = &it.status;
    let to = match status.to.name.as_str() {
        "" => targets(it).join(" or "),
        name => name.to_owned(),
    };
    let how = match (status.reason, status.progress) {
        (None, _) => "waiting for the reconciler".to_owned(),
        (Some(MoveReason::Copying), Some(percent)) => format!("{percent}% copied"),
        (Some(reason), _) => format!("{reason}: {}", status.message),
    };
    let blocked = status.reason == Some(MoveReason::Retrying);
    let reason = if it.is_moving() { MOVING } else { MOVE_PENDING };
    let message = one_line(&format!("its move to {to}: {how}"));
    Wait::new("", reason, &message, blocked)
}
