//! A group of two claims, and a person who restores it.

use std::ops::Deref;

use futures::future::try_join_all;
use serde_json::{Value, json};
use volwarden_sandbox::{
    Account, Invocation, Namespace, Result, Sandbox, ensure, ensure_eq, eventually, fixtures,
};

use crate::groups::scene::{GROUP, Scene, text};

pub const CLAIM: &str = "PersistentVolumeClaim";
pub const PV: &str = "PersistentVolume";
pub const CLAIMS: [&str; 2] = ["data-0", "data-1"];
pub const REPLACE: &str = "restore nightly --replace --yes";
pub const RESTORING: &str = "volwarden.io/restoring";
/// The mark, two volumes, two deletions, two claims, and the mark's removal.
pub const WRITES: usize = 8;

/// The claims held `monday` when the group `nightly` was taken, and now hold `tuesday`.
pub struct Backup {
    scene: Scene,
    /// May do anything.
    pub admin: Account,
}

impl Deref for Backup {
    type Target = Scene;

    fn deref(&self) -> &Scene {
        &self.scene
    }
}

pub fn rule(resources: &[&str], verbs: &[&str]) -> Value {
    json!({"apiGroups": ["*"], "resources": resources, "verbs": verbs})
}

pub async fn administrator(ns: &Namespace, name: &str) -> Result<Account> {
    let all = json!([rule(&["*"], &["*"])]);
    ns.account(name, json!([]), all).await
}

/// May do anything in the namespace, and nothing outside it.
pub async fn tenant(ns: &Namespace) -> Result<Account> {
    let all = json!([rule(&["*"], &["*"])]);
    ns.account("tenant", all, json!([])).await
}

pub fn has_all(said: &str, words: &[&str]) -> Result {
    let missing = words.iter().find(|word| !said.contains(**word));
    ensure!(missing.is_none(), "{missing:?} is not in:\n{said}");
    Ok(())
}

/// Two replicas of `db`, each with a claim `data-db-N` that is labelled `app=db`.
pub fn stateful_set() -> Value {
    let labels = json!({"app": "db"});
    let claim = fixtures::claim("", "data")["spec"].take();
    json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": "db"}, "spec": {
        "replicas": 2,
        "podManagementPolicy": "Parallel",
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": {
            "terminationGracePeriodSeconds": 0,
            "containers": [{"name": "app", "image": "app", "volumeMounts": [{"name": "data", "mountPath": "/data"}]}],
        }},
        "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": claim}],
    }})
}

impl Backup {
    pub async fn new(sandbox: &Sandbox) -> Result<Self> {
        Self::of(Scene::new(sandbox, CLAIMS.len()).await?).await
    }

    pub async fn of(scene: Scene) -> Result<Self> {
        let admin = administrator(&scene.ns, "admin").await?;
        let backup = Self { scene, admin };
        backup.write("monday").await?;
        let group = backup.snapshot(json!({})).await?;
        backup.published(&group).await?;
        backup.members().await?;
        backup.write("tuesday").await?;
        Ok(backup)
    }

    /// Has each claim hold its name and this word, and gives their volume ids.
    pub async fn write(&self, word: &str) -> Result<Vec<String>> {
        let volumes = try_join_all(CLAIMS.map(|claim| self.ns.volume_id(claim))).await?;
        for (claim, volume) in CLAIMS.iter().zip(&volumes) {
            (self
                .vcenter()
                .write_token(volume, &format!("{claim} {word}")))
            .await?;
        }
        Ok(volumes)
    }

    /// The claims with this after their names hold the word.
    pub async fn claims_hold(&self, suffix: &str, word: &str) -> Result {
        for claim in CLAIMS {
            let volume = self.ns.volume_id(&format!("{claim}{suffix}")).await?;
            let token = self.vcenter().read_token(&volume).await?.token;
            ensure_eq!(token, format!("{claim} {word}"));
        }
        Ok(())
    }

    /// These volumes still hold the word, and their PVs cannot be reclaimed. Gives the PVs' names.
    pub async fn kept(&self, volumes: &[String], word: &str) -> Result<Vec<String>> {
        let mut names = Vec::new();
        for (claim, volume) in CLAIMS.iter().zip(volumes) {
            let token = self.vcenter().read_token(volume).await?.token;
            ensure_eq!(token, format!("{claim} {word}"));
            let name = self.vcenter().volume(volume).await?.name;
            let pv = self.ns.get(PV, &name).await?;
            ensure_eq!(pv["spec"]["persistentVolumeReclaimPolicy"], "Retain");
            names.push(name);
        }
        Ok(names)
    }

    pub async fn is_marked(&self, group: &str) -> Result<bool> {
        let group = self.ns.get(GROUP, group).await?;
        Ok(group["metadata"]["annotations"][RESTORING].is_string())
    }

    pub async fn delete_claims(&self) -> Result {
        try_join_all(CLAIMS.map(|claim| self.ns.delete(CLAIM, claim))).await?;
        try_join_all(CLAIMS.map(|claim| self.ns.gone(CLAIM, claim))).await?;
        Ok(())
    }

    /// Makes the group like one that the last release took.
    pub async fn forget_sources(&self) -> Result {
        let annotations = json!({"volwarden.io/sources": null, "volwarden.io/consistency": null});
        let patch = json!({"metadata": {"annotations": annotations}});
        self.ns.patch(GROUP, "nightly", &patch).await.map(drop)
    }

    /// The administrator's command is refused with these words, and has written nothing.
    pub async fn refuses(&self, line: &str, words: &[&str]) -> Result {
        refused(&self.admin, &self.admin.plugin(line), words).await
    }

    pub async fn pv_of(&self, claim: &str) -> Result<String> {
        let claim = self.ns.get(CLAIM, claim).await?;
        Ok(text(&claim["spec"]["volumeName"]).to_owned())
    }
}

pub async fn refused(account: &Account, command: &Invocation, words: &[&str]) -> Result {
    let before = account.writes().len();
    let output = command.output().await?;
    has_all(&output.stderr, words)?;
    has_all(&output.stderr, &["nothing was changed"])?;
    ensure_eq!((output.code, account.writes().len()), (2, before));
    Ok(())
}

/// Waits until the namespace has this many Pods, all running.
pub async fn pods_run(ns: &Namespace, count: usize) -> Result {
    eventually(&format!("{count} Pods run"), || async {
        let pods = ns.list("Pod").await?;
        let phases: Vec<_> = pods.iter().map(|it| text(&it["status"]["phase"])).collect();
        ensure_eq!(phases, vec!["Running"; count]);
        Ok(())
    })
    .await
}
