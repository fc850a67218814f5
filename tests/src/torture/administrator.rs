//! The person whom `DiskAmbiguous` calls for, when a revert has left a delta behind.

use std::time::Duration;

use tokio::time::sleep;

use super::history::History;
use crate::{Namespace, Result, stand_ins::json::Json, vcenter::Disk};

const BETWEEN_ROUNDS: Duration = Duration::from_secs(2);

/// Follows the runbook until dropped. A volume that is stuck for any other cause stays stuck.
pub(super) async fn attend(namespaces: &[Namespace], history: &History) -> Result {
    loop {
        for namespace in namespaces {
            // The API server may be down; the next round sees what this one missed.
            let records = namespace.list("CsiVolumeInfo").await.unwrap_or_default();
            for record in records {
                if record["status"]["conditions"].holds("DiskAmbiguous") {
                    clear_away(namespace, record["spec"]["volumeID"].text(), history).await?;
                }
            }
        }
        sleep(BETWEEN_ROUNDS).await;
    }
}

async fn clear_away(namespace: &Namespace, volume: &str, history: &History) -> Result {
    let vcenter = namespace.sandbox().vcenter();
    let Disk { files, .. } = vcenter.disk(volume).await?;
    let has_child = |path: &str| files.iter().any(|file| file.parent == path);
    for file in &files {
        if file.abandoned && !has_child(&file.path) {
            vcenter.delete_disk_file(volume, &file.path).await?;
            history.intervention(format!("moves away {} of {volume}", file.path));
        }
    }
    Ok(())
}
