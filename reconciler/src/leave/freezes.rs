//! Seeing every node thaw, while its agent is still there to do it and to say so (S10).

use std::collections::BTreeSet;
use std::time::Duration;

use kube::Client;
use serde_json::json;
use tokio::time::{Instant, sleep};
use tracing::info;
use volwarden_shared::api::{FreezeStep, VolumeFreeze};
use volwarden_shared::views::NodeAttachment;
use volwarden_shared::{ApiServer, Write};

use super::error::{Error, Refusal};

/// A working agent thaws at once when it is asked, so this need not cover a `freezeTimeout`.
const PATIENCE: Duration = Duration::from_secs(15);
const POLL_PERIOD: Duration = Duration::from_millis(250);

/// Removes every VolumeFreeze, once none may be frozen. The reconciler must have stopped, so that no freeze begins.
pub async fn end(client: &Client) -> Result<(), Error> {
    let server = ApiServer::new(client.clone());
    let deadline = Instant::now() + PATIENCE;
    loop {
        let freezes = server.objects::<VolumeFreeze>().list("").await?;
        if freezes.is_empty() {
            return Ok(());
        }
        let attachments = server.objects::<NodeAttachment>().list("").await?;
        let attached = attachments.iter().map(|it| it.metadata.uid.as_str());
        let unthawed = unthawed(&freezes, &attached.collect());
        if unthawed.is_empty() {
            info!("removing the VolumeFreezes");
            return perform(&server, freezes.iter().map(deletion)).await;
        }
        perform(&server, unthawed.iter().filter_map(release)).await?;
        if Instant::now() >= deadline {
            return Err(Refusal::Frozen(unthawed).into());
        }
        sleep(POLL_PERIOD).await;
    }
}

/// A node that has lost all the disks, perhaps with its agent, has nothing left to thaw.
fn unthawed(freezes: &[VolumeFreeze], attached: &BTreeSet<&str>) -> Vec<VolumeFreeze> {
    let has_a_disk = |freeze: &VolumeFreeze| {
        let mut volumes = freeze.spec.request.volumes.iter();
        volumes.any(|volume| attached.contains(volume.attachment_uid.as_str()))
    };
    let open = freezes.iter().filter(|freeze| freeze.may_be_frozen());
    open.filter(|freeze| has_a_disk(freeze)).cloned().collect()
}

fn release(freeze: &VolumeFreeze) -> Option<Write> {
    let patch = json!({"spec": {"step": FreezeStep::Release}});
    (freeze.spec.step != FreezeStep::Release)
        .then(|| Write::patch::<VolumeFreeze>(&freeze.metadata.key(), patch))
}

/// Whatever the agent has reported since it was read.
fn deletion(freeze: &VolumeFreeze) -> Write {
    Write {
        version: None,
        ..Write::delete::<VolumeFreeze>(&freeze.metadata)
    }
}

async fn perform(server: &ApiServer, writes: impl Iterator<Item = Write>) -> Result<(), Error> {
    for write in writes {
        match server.perform(&write).await {
            Err(error) if !error.is_stale() => return Err(error.into()),
            _ => {}
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use volwarden_shared::api::FreezePhase::{Held, Prepared, Released};
    use volwarden_shared::api::FreezeStep::{Hold, Prepare, Release};
    use volwarden_shared::api::FreezeVolume;

    use super::*;

    #[test]
    fn only_a_node_that_may_be_frozen_and_still_has_a_disk_is_waited_for() {
        for (step, phase, attachment, is_awaited) in [
            (Prepare, Prepared, "there", false),
            (Hold, Prepared, "there", true),
            (Hold, Held, "there", true),
            (Release, Held, "there", true),
            (Release, Held, "gone", false),
            (Hold, Released, "there", false),
        ] {
            let mut freeze = VolumeFreeze::default();
            (freeze.spec.step, freeze.status.phase) = (step, Some(phase));
            freeze.spec.request.freeze = true;
            freeze.spec.request.volumes = vec![FreezeVolume {
                attachment_uid: attachment.to_owned(),
                ..FreezeVolume::default()
            }];
            let awaited = unthawed(&[freeze], &BTreeSet::from(["there"]));
            let case = format!("{step:?} {phase:?} {attachment}");
            assert_eq!(!awaited.is_empty(), is_awaited, "{case}");
        }
    }
}
