//! Every version of the group API, with generated CRDs and with upstream's own.

use serde_json::json;
use volwarden_sandbox::{
    Result, Sandbox, Suite, ensure_eq, eventually,
    fixtures::{self, Manifest},
    stand_ins::crds::{GroupRelease, group_snapshots},
};

use super::{
    lifecycle::{a_preprovisioned_group_is_checked_bound_and_deleted, cut_between_writes},
    options,
    scene::{CREATE, Scene, text},
};

pub fn suites() -> Vec<Suite> {
    let upstream = |version: &'static str| {
        let suite = Suite::new(format!("groups_upstream_{version}"), options())
            .upstream_crds(&[&format!("snapshot/{version}")]);
        add_two_claims(suite, version)
    };
    vec![upstream("v1beta1"), upstream("v1alpha1")]
}

/// For a sandbox whose group CRDs no other test uses.
pub fn add_generated_crds(suite: Suite) -> Suite {
    suite
        .section("group_versions")
        .test(each_release_is_followed_without_a_restart)
}

/// For a sandbox with upstream's `snapshot/v1`.
pub fn add_upstream_v1(suite: Suite) -> Suite {
    add_two_claims(suite.section("groups_upstream_v1"), "v1")
        .test(a_preprovisioned_group_is_checked_bound_and_deleted)
}

fn add_two_claims(suite: Suite, version: &'static str) -> Suite {
    suite.test_named("two_claims_publish_two_pairs", move |sandbox| async move {
        two_claims_publish_two_pairs(&sandbox, version).await
    })
}

async fn two_claims_publish_two_pairs(sandbox: &Sandbox, version: &'static str) -> Result {
    let scene = Scene {
        version,
        ..Scene::new(sandbox, 2).await?
    };
    let (group, content) = cut_between_writes(&scene).await?;
    let field = match version {
        "v1alpha1" | "v1beta1" => "volumeSnapshotHandlePairList",
        _ => "volumeSnapshotInfoList",
    };
    ensure_eq!(content["status"][field].as_array().map(Vec::len), Some(2));
    ensure_eq!(
        content["status"]["creationTime"].is_number(),
        version == "v1alpha1"
    );
    scene.delete_leaving_nothing(&group).await
}

async fn each_release_is_followed_without_a_restart(sandbox: Sandbox) -> Result {
    for (release, version) in [
        (GroupRelease::V1Beta2, "v1beta2"),
        (GroupRelease::V1Beta1, "v1beta1"),
        (GroupRelease::V1Alpha1, "v1alpha1"),
    ] {
        install(&sandbox, release, version).await?;
        two_claims_publish_two_pairs(&sandbox, version).await?;
    }

    install(&sandbox, GroupRelease::WithoutPairs, "v1alpha1").await?;
    let scene = Scene {
        version: "v1alpha1",
        ..Scene::new(&sandbox, 1).await?
    };
    let group = scene.snapshot(json!({})).await?;
    scene
        .failed(&group, &["no field for handle pairs", "v8.2"])
        .await?;
    ensure_eq!(scene.calls(CREATE).await?, [0]);
    Ok(())
}

/// Replaces the group CRDs with those of a release whose newest version is `version`.
pub async fn install(sandbox: &Sandbox, release: GroupRelease, version: &str) -> Result {
    const CRD: &str = "CustomResourceDefinition";
    let cluster = sandbox.in_namespace("default");
    let crds = group_snapshots(release);
    for crd in &crds {
        let name = text(&crd["metadata"]["name"]);
        cluster.delete(CRD, name).await?;
        cluster.gone(CRD, name).await?;
    }
    cluster.apply(&crds).await?;
    // The class's CRD is the last of the three.
    let class = [fixtures::group_class("any").at_version(version)];
    eventually("the new CRDs are served", || cluster.apply(&class)).await
}
