//! A mistake in the vCenter Secret, which stands for some seconds.

use std::time::Duration;

use fastrand::Rng;
use serde_json::json;
use tokio::time::sleep;

use super::Context;
use crate::{Result, driver_config, eventually, vcenter::CLUSTER_ID};

const LONGEST_STAY_MS: u64 = 10_000;
const WRONG_ID: &str = "sandbxo";

#[derive(Clone, Copy, Debug)]
pub(super) enum Typo {
    Password,
    ClusterId,
}

impl Typo {
    pub const ALL: [Self; 2] = [Self::Password, Self::ClusterId];
}

pub(super) async fn mistype(context: &Context<'_>, typo: Typo, random: &mut Rng) -> Result {
    let mut endpoints = context.sandbox.endpoints().to_vec();
    let right = driver_config(&endpoints);
    let wrong = match typo {
        Typo::Password => {
            endpoints[0].password.push('x');
            driver_config(&endpoints)
        }
        Typo::ClusterId => right.replace(&format!("{CLUSTER_ID:?}"), &format!("{WRONG_ID:?}")),
    };
    write(context, &wrong).await?;
    context
        .history
        .blunder(format!("mistypes the Secret's {typo:?}"));
    sleep(Duration::from_millis(random.u64(..LONGEST_STAY_MS))).await;
    write(context, &right).await?;
    context.history.note("administrator", "corrects the Secret");

    let vcenter = context.sandbox.vcenter().state().await?;
    if vcenter.sessions.locked {
        (context.history).breach("a typo has locked the vCenter account".to_owned());
        context.sandbox.vcenter().unlock().await?;
    }
    for volume in vcenter.volumes {
        let entities = volume.entities.iter().map(|entity| &entity.cluster_id);
        let clusters = volume.clusters.iter().map(|cluster| &cluster.cluster_id);
        if entities.chain(clusters).any(|id| id == WRONG_ID) {
            (context.history).breach(format!("a mistyped cluster id is on volume {}", volume.id));
        }
    }
    Ok(())
}

async fn write(context: &Context<'_>, config: &str) -> Result {
    let driver = context.sandbox.in_namespace("vmware-system-csi");
    let patch = json!({"stringData": {"csi-vsphere.conf": config}});
    let write = || driver.patch("Secret", "vsphere-config-secret", &patch);
    eventually("the Secret is written", write).await.map(drop)
}
