//! A move that is copying, off a suspended datastore. If the earlier release has no moves, both begin afterwards.

use futures::FutureExt;
use tokio::sync::OnceCell;
use volwarden_sandbox::Result;
use volwarden_shared::api::MoveReason;

use super::{
    Case,
    handover::{Fate, Handover},
};
use crate::moving::scene::{RELOCATE, Scene};

pub fn cases(upgrade: &Handover) -> Vec<Case<'_>> {
    vec![("a move".into(), moving(upgrade).boxed_local())]
}

async fn moving(upgrade: &Handover) -> Result {
    let scene = Scene::new(&upgrade.sandbox, "moving").await?;
    let (volume, asked) = (scene.volume("data").await?, OnceCell::new());
    let ask = || {
        asked.get_or_try_init(async || {
            scene.suspend(true).await?;
            scene.suspension_shows(|it| it.marked).await?;
            scene.ask(&volume).await
        })
    };
    if upgrade.has("volumemoves").await? {
        let fate = Fate::TaskRuns;
        let rule = fate.of(RELOCATE).volume(&volume.id);
        upgrade
            .interrupts(fate, rule, ask().map(|it| it.map(drop)))
            .await?;
    } else {
        upgrade.passes().await?;
    }

    ask().await?.reaches(MoveReason::Moved).await?;
    scene.has_moved(&volume).await?;
    scene.suspension_shows(|it| it.marked).await?;
    scene.delete_datastore().await
}
