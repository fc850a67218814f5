//! `spec.suspendProvisioning` sets and clears this cluster's mark, and no other.

use serde_json::json;
use volwarden_sandbox::{
    Result, Sandbox, Suite, ensure, ensure_eq, eventually,
    vcenter::{Rule, SUSPENDED},
};
use volwarden_shared::api::{Datastore, Suspension};

use super::scene::Scene;
use crate::privileges::documented;

const DATASTORE: &str = "Datastore";
const OWN_MARK: &str = "volwarden.io/suspended-by/sandbox";

pub fn add_to(suite: Suite) -> Suite {
    suite
        .exclusive(a_missing_privilege_is_named_until_it_is_given)
        .exclusive(resuming_or_deleting_clears_only_its_own_mark)
}

impl Scene {
    /// Of the scene's source. The listing keeps the audit from removing the object.
    pub async fn suspend(&self, is_suspended: bool) -> Result {
        let url = self.vcenter().datastore(&self.from).await?.url;
        let manifest = json!({
            "apiVersion": "volwarden.io/v1alpha1",
            "kind": DATASTORE,
            "metadata": {"name": self.from},
            "spec": {"url": url, "suspendProvisioning": is_suspended, "listContents": 1},
        });
        self.ns.apply(&[manifest]).await
    }

    pub async fn suspension_shows(&self, is_wanted: impl Fn(&Suspension) -> bool) -> Result {
        eventually("the Datastore shows its suspension", || async {
            let object: Datastore =
                serde_json::from_value(self.ns.get(DATASTORE, &self.from).await?)?;
            let seen = object.status.suspension;
            ensure!(seen.as_ref().is_some_and(&is_wanted), "it is {seen:?}");
            Ok(())
        })
        .await
    }

    async fn marks(&self) -> Result<Vec<String>> {
        let mut attributes = self.vcenter().datastore(&self.from).await?.attributes;
        attributes.retain(|_, value| value == SUSPENDED);
        Ok(attributes.into_keys().collect())
    }

    pub async fn delete_datastore(&self) -> Result {
        self.ns.delete(DATASTORE, &self.from).await?;
        self.ns.gone(DATASTORE, &self.from).await
    }
}

/// It comes first, since the attribute is defined only once.
async fn a_missing_privilege_is_named_until_it_is_given(sandbox: Sandbox) -> Result {
    let scene = Scene::new(&sandbox, "unprivileged").await?;
    let tried = async {
        for missing in ["Global.ManageCustomFields", "Global.SetCustomField"] {
            let mut others = documented("moves");
            others.retain(|it| *it != missing);
            scene.vcenter().limit_privileges(Some(&others)).await?;
            scene.suspend(true).await?;
            scene
                .suspension_shows(|it| !it.marked && it.error.contains(missing))
                .await?;
        }
        scene
            .vcenter()
            .limit_privileges(Some(&documented("moves")))
            .await?;
        scene
            .suspension_shows(|it| it.marked && it.error.is_empty())
            .await
    };
    let tried = tried.await;
    scene.vcenter().limit_privileges(None).await?;
    tried?;
    scene.delete_datastore().await
}

async fn resuming_or_deleting_clears_only_its_own_mark(sandbox: Sandbox) -> Result {
    let scene = Scene::new(&sandbox, "suspended").await?;
    scene
        .vcenter()
        .set_attribute(&scene.from, "theirs", SUSPENDED)
        .await?;
    scene
        .vcenter()
        .inject(Rule::cut("SetField").after())
        .await?;
    for (is_suspended, marks) in [
        (true, &["theirs", OWN_MARK][..]),
        (false, &["theirs"]),
        (true, &["theirs", OWN_MARK]),
    ] {
        scene.suspend(is_suspended).await?;
        scene
            .suspension_shows(|it| it.marked == is_suspended && it.other_marks == ["theirs"])
            .await?;
        ensure_eq!(scene.marks().await?, marks);
    }
    scene.delete_datastore().await?;
    ensure_eq!(scene.marks().await?, ["theirs"]);
    Ok(())
}
