//! What sync has found. It is the plugin's only evidence that CNS has a volume.

use std::collections::HashMap;

use super::{Inventory, RECORD_MISSING, Wait};

impl Inventory {
    /// By volume id, or by path for an in-tree volume.
    pub(super) fn sync_failures(&self) -> HashMap<&str, Wait> {
        let full_syncs = self.full_syncs.iter().flatten();
        let passes = full_syncs.filter_map(|object| object.status.last_pass.as_ref());
        let failures = passes.clone().flat_map(|pass| &pass.failures);
        // The markers tell of a missing record as it is now.
        let failures = failures.filter(|failure| failure.reason != RECORD_MISSING);
        let waits = failures.map(|failure| {
            let message = format!("in the last sync pass: {}", failure.message);
            (
                failure.volume.as_str(),
                Wait::new("", &failure.reason, &message, true),
            )
        });
        let mut waits: HashMap<_, _> = waits.collect();

        let volumes = self.persistent_volumes.iter().flatten();
        let ids: HashMap<&str, &str> = volumes
            .filter_map(|pv| Some((pv.metadata.uid.as_str(), pv.volume_id()?)))
            .collect();
        let since = passes.map(|pass| pass.started_at).max();
        for event in self.events.iter().filter(|event| Some(event.at) > since) {
            match (ids.get(event.about.as_str()), event.reason.as_str()) {
                (Some(id), "DiskNotFound" | "StaleEntry") => {
                    let wait = Wait::new("", &event.reason, &event.message, true);
                    waits.entry(id).or_insert(wait);
                }
                (Some(id), "Registered" | "Adopted") => {
                    waits.remove(id);
                }
                _ => {}
            }
        }
        waits
    }
}
