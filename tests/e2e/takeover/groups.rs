//! A group of two claims, at each step of an attempt.

use serde_json::{Value, json};
use volwarden_sandbox::{Error, Result, Sandbox, ensure, ensure_eq, eventually};

use super::{DATA, stored::Stored};
use crate::{
    groups::scene::{CONTENT, CREATE, GROUP, Group, Scene, text},
    ownership::guest::after_some_polls,
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum End {
    /// It is published with the snapshots that it had.
    Adopted,
    CutAgain,
    GivenUp,
}

/// The file's name, how many volumes have a snapshot of the first attempt, and what must become of the group.
pub type State = (&'static str, usize, End);

pub const STATES: [State; 4] = [
    ("group-cutting", 2, End::Adopted),
    ("group-published", 2, End::Adopted),
    ("group-rolling-back", 1, End::CutAgain),
    ("group-given-up", 0, End::GivenUp),
];

pub struct StoredGroup {
    scene: Scene,
    group: Group,
    end: End,
    /// The handles of the first attempt's snapshots.
    taken: Vec<String>,
}

impl StoredGroup {
    pub async fn new(sandbox: &Sandbox, (name, taken, end): State) -> Result<Self> {
        let scene = Scene::new(sandbox, 2).await?;
        // The deadline is far off, so only what is stored keeps a group that gave up from being cut.
        let group = scene.snapshot(json!({"consistency": "per-volume"})).await?;
        let uid = eventually("the group has its content", || async {
            let content = scene.read(CONTENT, &group.content).await?;
            ensure!(content.is_object(), "it has none");
            Ok(text(&content["metadata"]["uid"]).to_owned())
        })
        .await?;
        let mut snapshots = [String::new(), String::new()];
        for (volume, snapshot) in scene.volumes.iter().zip(&mut snapshots).take(taken) {
            scene.vcenter().write_token(volume, DATA).await?;
            let description = format!("groupsnapshot-{uid}-1-{volume}");
            *snapshot = (scene
                .vcenter()
                .snapshot_volume(volume, &description)
                .await?)
                .id;
        }
        let group_uid = scene.read(GROUP, &group.name).await?["metadata"]["uid"].take();
        let values = [
            ("groupUID", text(&group_uid)),
            ("volume0", &scene.volumes[0]),
            ("volume1", &scene.volumes[1]),
            ("snapshot0", &snapshots[0]),
            ("snapshot1", &snapshots[1]),
        ];
        Stored::read(&scene.ns, name, &values)
            .await?
            .store()
            .await?;
        Ok(Self {
            taken: scene.snapshots().await?,
            scene,
            group,
            end,
        })
    }

    pub async fn finishes(&self) -> Result {
        let finished = self.ends_and_is_deleted().await;
        finished.map_err(|error| Error::Failed(format!("{}: {error}", self.group.content)))
    }

    async fn ends_and_is_deleted(&self) -> Result {
        let (scene, group) = (&self.scene, &self.group);
        let attempt =
            |mut content: Value| content["metadata"]["labels"]["volwarden.io/attempt"].take();
        match self.end {
            End::Adopted => {
                ensure_eq!(attempt(scene.published(group).await?), "1");
                ensure_eq!(scene.snapshots().await?, self.taken);
                ensure_eq!(scene.restored_token("data-0").await?, DATA);
            }
            End::CutAgain => {
                ensure_eq!(attempt(scene.published(group).await?), "2");
                ensure!(
                    !scene.snapshots().await?.contains(&self.taken[0]),
                    "the first attempt's snapshot is published"
                );
                ensure_eq!(scene.restored_token("data-0").await?, DATA);
            }
            End::GivenUp => {
                after_some_polls(scene.ns.sandbox()).await?;
                let words = ["gave up after 5s", "the datastore is full"];
                scene.failed(group, &words).await?;
            }
        }
        scene.delete_leaving_nothing(group).await?;
        let cuts = usize::from(self.end == End::CutAgain);
        ensure_eq!(scene.calls(CREATE).await?, [cuts; 2]);
        Ok(())
    }
}
