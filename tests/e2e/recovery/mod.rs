//! `kubectl volwarden orphans recover`, in the cluster that lost the PVs and in one that replaces it.

mod rebuilding;
mod same_cluster;
mod skips;

use serde_json::{Value, json};
use volwarden_sandbox::{
    Invocation, Namespace, Options, Result, Suite, ensure_eq, eventually, fixtures,
};
use volwarden_shared::markers::persistent_volume::{CLAIM_LABELS, VOLUME_MODE};

pub fn suites() -> Vec<Suite> {
    let suite = Suite::new("recovery", cluster())
        .test(same_cluster::a_volume_that_the_syncer_unregistered_comes_back_as_it_was)
        .test(same_cluster::an_interrupted_recovery_is_finished_by_the_same_command)
        .test(same_cluster::a_claim_that_lost_its_pv_is_bound_again)
        .test(skips::each_skip_has_its_reason_and_holds_up_no_other_volume);
    let rebuilt = Suite::new("recovery_rebuilt", cluster())
        .test(rebuilding::one_command_brings_back_a_lost_clusters_volumes);
    vec![suite, rebuilt]
}

/// An ordinary one, with only the CSI driver.
fn cluster() -> Options {
    let options = Options::default().bare().audit();
    options
        .set("reconciler.replicas=1")
        .set("webhook.replicas=1")
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// A claim with its PV.
#[derive(Debug)]
struct Bound {
    id: String,
    claim: Value,
    pv: Value,
}

impl Bound {
    async fn read(ns: &Namespace, name: &str) -> Result<Self> {
        let id = ns.volume_id(name).await?;
        let claim = ns.get("PersistentVolumeClaim", name).await?;
        let pv = (ns.get("PersistentVolume", text(&claim["spec"]["volumeName"]))).await?;
        Ok(Self { id, claim, pv })
    }

    /// Waits until the inventory has marked the PV, and sync has told CNS.
    async fn provision(ns: &Namespace, claim: &Value, pv_labels: Value) -> Result<Self> {
        ns.create(claim).await?;
        let name = text(&claim["metadata"]["name"]);
        let (new, vcenter) = (Self::read(ns, name).await?, ns.sandbox().vcenter());
        let labels = json!({"metadata": {"labels": pv_labels}});
        ns.patch("PersistentVolume", new.pv_name(), &labels).await?;
        if !new.id.starts_with("file:") {
            vcenter.write_token(&new.id, &new.contents()).await?;
        }
        eventually("CNS has the volume's mode and labels", || async {
            let bound = Self::read(ns, name).await?;
            let is_noted = bound.pv["metadata"]["annotations"][CLAIM_LABELS].is_string();
            ensure_eq!(is_noted, claim["metadata"]["labels"].is_object());
            let entities = vcenter.volume(&bound.id).await?.entities;
            let pv = entities.iter().find(|it| it.name == bound.pv_name());
            let in_cns = json!(pv.map(|it| &it.labels));
            ensure_eq!(in_cns[VOLUME_MODE], bound.pv["spec"]["volumeMode"]);
            ensure_eq!(in_cns["a-tier"], pv_labels["a-tier"]);
            Ok(bound)
        })
        .await
    }

    fn pv_name(&self) -> &str {
        text(&self.pv["metadata"]["name"])
    }

    fn namespace(&self) -> &str {
        text(&self.claim["metadata"]["namespace"])
    }

    fn name(&self) -> &str {
        text(&self.claim["metadata"]["name"])
    }

    fn contents(&self) -> String {
        format!("the rows of {}/{}", self.namespace(), self.name())
    }

    /// What must be the same after any recovery.
    fn identity(&self) -> Value {
        let (claim, pv) = (&self.claim, &self.pv);
        json!({
            "id": self.id,
            "name": self.pv_name(),
            "tier": pv["metadata"]["labels"]["a-tier"],
            "claimLabels": claim["metadata"]["labels"],
            "modes": [pv["spec"]["volumeMode"], claim["spec"]["volumeMode"], pv["spec"]["accessModes"]],
            "size": pv["spec"]["capacity"],
        })
    }
}

fn labelled_claim(ns: &Namespace, name: &str) -> Value {
    let mut claim = fixtures::claim(ns.name(), name);
    claim["metadata"]["labels"] = json!({"app": "db", "example.com/part": name});
    claim
}

/// Runs a recovery that exits with `code`, and gives each volume's reason or else result, by its id.
async fn results(command: Invocation, code: i32) -> Result<Value> {
    let output = command.arg("--yes").arg("-o=json").output().await?;
    assert_eq!(output.code, code, "{output:#?}");
    let report: Value = serde_json::from_str(&output.stdout)?;
    let items = report["items"].as_array().into_iter().flatten();
    let result = |item: &Value| {
        let word = item.get("reason").unwrap_or(&item["result"]);
        (text(&item["volumeID"]).to_owned(), word.clone())
    };
    Ok(Value::Object(items.map(result).collect()))
}
