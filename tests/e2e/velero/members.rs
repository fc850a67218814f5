//! The two writes with which the real snapshot controller spoils a backup, whenever it wins the race.

use serde_json::{Value, json};
use volwarden_sandbox::{Result, Sandbox, ensure_eq, eventually};

use super::stand_in::{SNAPSHOT, Velero};
use crate::groups::scene::{GROUP, Scene};

pub async fn a_member_is_shown_only_when_ready_and_never_put_back(sandbox: Sandbox) -> Result {
    let scene = Scene::new(&sandbox, 1).await?;
    scene.class(json!({})).await?;
    let group = Velero::new(&scene)?.ask().await?;
    scene.published(&group).await?;
    let group = scene.read(GROUP, &group.name).await?;
    let (name, uid) = (&group["metadata"]["name"], &group["metadata"]["uid"]);
    let owner = json!({"apiVersion": group["apiVersion"], "kind": GROUP, "name": name, "uid": uid});
    let adoption = json!({"metadata": {"ownerReferences": [owner]}});

    // With no content, the controller's stand-in leaves this one to the test.
    let member = json!({
        "apiVersion": "snapshot.storage.k8s.io/v1",
        "kind": SNAPSHOT,
        "metadata": {"name": "member", "ownerReferences": [owner]},
        "spec": {"source": {"persistentVolumeClaimName": "data-0"}},
    });
    scene.ns.create(&member).await?;
    let would_leave = async |flags: &str, patch: &Value, field: &str, expected: &Value| {
        let line =
            format!("patch vs member --type=merge --dry-run=server -o json {flags} -p '{patch}'");
        eventually("the write has its effect", || async {
            let patched = scene.ns.kubectl(&line).json().await?;
            ensure_eq!(patched.pointer(field).unwrap_or(&Value::Null), expected);
            Ok(())
        })
        .await
    };
    for (is_ready, shown) in [(false, &Value::Null), (true, name)] {
        let status = json!({"status": {"volumeGroupSnapshotName": name, "readyToUse": is_ready}});
        let field = "/status/volumeGroupSnapshotName";
        would_leave("--subresource=status", &status, field, shown).await?;
    }

    let taken =
        json!({"metadata": {"ownerReferences": null, "labels": {"velero.io/backup-name": "b"}}});
    scene.ns.patch(SNAPSHOT, "member", &taken).await?;
    would_leave("", &adoption, "/metadata/ownerReferences/0", &Value::Null).await
}
