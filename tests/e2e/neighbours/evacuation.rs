//! The driver beside us heeds a suspension, and attaches a volume that has moved.

use serde_json::json;
use volwarden_sandbox::{
    Neighbour, Result, Sandbox, ensure, ensure_eq, eventually,
    fixtures::{self, Manifest},
};

use super::jobs::run_on;
use crate::{groups::scene::text, ownership::guest::CLAIM};

/// The real driver learns of a new datastore only after five minutes, so this is one that it starts with.
const OLD: &str = "datastore2";

pub async fn the_driver_keeps_off_an_emptied_datastore_and_attaches_what_was_moved(
    sandbox: Sandbox,
) -> Result {
    let (ns, vcenter) = (sandbox.namespace("retiring").await?, sandbox.vcenter());
    let url = vcenter.datastore(OLD).await?.url;
    let is_real = sandbox.runs(Neighbour::CsiDriver);
    let place = if is_real {
        json!({"datastoreurl": url})
    } else {
        json!({"datastore": OLD})
    };
    let class = fixtures::storage_class(OLD, "ext4").with(json!({"parameters": place}));
    ns.create(&class).await?;
    let pinned =
        |name| fixtures::claim(ns.name(), name).with(json!({"spec": {"storageClassName": OLD}}));
    let place_of = async |claim| {
        let volume = vcenter.volume(&ns.volume_id(claim).await?).await?;
        Result::<String>::Ok(volume.datastore)
    };
    ns.create(&pinned("data")).await?;
    ensure_eq!(place_of("data").await?, OLD);

    // The audit is off here, so the datastore goes by its URL.
    let evacuate = sandbox.plugin("evacuate --yes -o json --to datastore1 --");
    let report = evacuate.arg(&url).json().await?;
    ensure_eq!(place_of("data").await?, "datastore1");
    run_on("node-1", &ns, "data").await?;

    ns.create(&pinned("late")).await?;
    ns.create(&fixtures::claim(ns.name(), "anywhere")).await?;
    ensure_eq!(place_of("anywhere").await?, "datastore1");
    eventually("the real driver has refused the pinned claim", || async {
        let events = ns.list("Event").await?;
        let mut its = events
            .iter()
            .filter(|it| it["involvedObject"]["name"] == "late");
        let is_refused = its.any(|it| it["reason"] == "ProvisioningFailed");
        ensure!(is_refused || !is_real, "it has not");
        Ok(())
    })
    .await?;
    ensure_eq!(ns.get(CLAIM, "late").await?["status"]["phase"], "Pending");

    let resume = text(&report["resume"]).trim_start_matches("kubectl ");
    sandbox.kubectl(resume).run().await?;
    ensure_eq!(place_of("late").await?, OLD);
    Ok(())
}
