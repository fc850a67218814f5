//! What admission says to someone who has forgotten a volume's snapshots.

use serde_json::json;
use volwarden_sandbox::{Invocation, Result, Sandbox, ensure, eventually};

use crate::groups::scene::{GROUP, Scene, text};

async fn passes_with(command: Invocation, words: &[&str]) -> Result {
    let command = command.arg("--dry-run=server").as_user("alice");
    eventually("the write passes with a warning", || async {
        let output = command.output().await?;
        let is_said = |word: &&str| output.stderr.contains(word);
        ensure!(output.code == 0 && words.iter().all(is_said), "{output:?}");
        Ok(())
    })
    .await
}

pub async fn growing_a_claim_or_deleting_its_pv_names_the_groups(sandbox: Sandbox) -> Result {
    let scene = Scene::new(&sandbox, 2).await?;
    let group = scene.snapshot(json!({})).await?;
    scene.published(&group).await?;
    let label = json!({"metadata": {"labels": {"volwarden.io/schedule": "ledger"}}});
    scene.ns.patch(GROUP, &group.name, &label).await?;
    let named = r#"VolumeGroupSnapshot "nightly" of schedule "ledger"; "#;

    let grow = json!({"spec": {"resources": {"requests": {"storage": "2Gi"}}}});
    let grow = scene.ns.kubectl(&format!("patch pvc data-0 -p '{grow}'"));
    passes_with(grow, &["Warning: claim-has-snapshots: ", named]).await?;

    let claim = scene.ns.get("PersistentVolumeClaim", "data-1").await?;
    let delete = sandbox
        .kubectl("delete pv")
        .arg(text(&claim["spec"]["volumeName"]));
    passes_with(delete, &["Warning: volume-has-groups: ", named]).await?;
    scene.delete_leaving_nothing(&group).await
}
