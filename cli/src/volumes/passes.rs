//! What sync has found. It is the plugin's only evidence that CNS has a volume.

use std::{collections::HashMap, sync::Arc};

use volwarden_shared::api::{FullSync, Pass};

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

/// Why sync's silence about a volume proves nothing. `None` stands for objects that may not be listed.
pub(crate) fn sync_gaps(full_syncs: Option<&[Arc<FullSync>]>) -> Vec<String> {
    let gap = |object: &Arc<FullSync>| {
        let why = match &object.status.last_pass {
            None => "no sync pass has ended yet".to_owned(),
            Some(Pass { error: Some(_), .. }) => "the last sync pass failed".to_owned(),
            Some(pass) if pass.failed > pass.failures.len() => format!(
                "the last sync pass names only {} of its {} failures",
                pass.failures.len(),
                pass.failed
            ),
            Some(_) => return None,
        };
        Some(format!("{}: {why}", object.metadata.name))
    };
    match full_syncs {
        None => vec!["you may not list FullSyncs, so what sync has found is unknown".to_owned()],
        Some([]) => vec!["sync is off or has not started, so nothing has looked at CNS".to_owned()],
        Some(all) => all.iter().filter_map(gap).collect(),
    }
}
