//! A claim goes to a VM and comes back; then it lives through snapshots, reverts and the VM's deletion.

use serde_json::json;

use super::Story;
use crate::{Namespace, Result, ensure_eq, fixtures, vcenter::VCenter};

const NAMESPACE: &str = "shop";

/// VM `db` and its claim `data`.
struct Shop<'a> {
    story: &'a Story,
    ns: Namespace,
    vcenter: &'a VCenter,
    volume: String,
}

pub async fn round_trip(story: &Story) -> Result {
    let ns = story.namespace(NAMESPACE).await?;
    story.say("A database gets a claim. Its disk starts in CNS, and holds \"monday\".");
    story
        .run(
            ns.kubectl("apply -f -")
                .manifests(&[fixtures::claim(NAMESPACE, "data")]),
        )
        .await?;
    let shop = Shop::open(story).await?;
    shop.vcenter.write_token(&shop.volume, "monday").await?;
    story.check(
        format!("CNS has volume {}", shop.volume),
        shop.vcenter.disk(&shop.volume).await?.in_cns,
    )?;

    story.say(
        "A VM asks for the claim. Volwarden first proves, on a scratch claim, that this vCenter gives a disk \
         its id back. Then it holds the VM's deletion and hands the disk over.",
    );
    shop.apply_vm(&["data"]).await?;
    shop.show_when("Attached").await?;
    let disk = shop.vcenter.disk(&shop.volume).await?;
    story.check("the disk has left CNS", !disk.in_cns)?;
    story.check(
        "it is a plain disk of the VM",
        disk.fcd_id.is_empty() && disk.attached_to.len() == 1,
    )?;
    story.check("the guest reads \"monday\"", disk.token == "monday")?;

    story.say("The guest writes \"tuesday\", and the claim is taken off the VM.");
    shop.vcenter.write_token(&shop.volume, "tuesday").await?;
    shop.apply_vm(&[]).await?;
    shop.check_back_with("tuesday").await
}

pub async fn lifecycle(story: &Story) -> Result {
    let shop = Shop::open(story).await?;
    story.say("The VM is snapshotted without the claim, and again with it. Then the guest writes \"a mistake\".");
    shop.snapshot("without").await?;
    shop.apply_vm(&["data"]).await?;
    shop.reach("Attached").await?;
    shop.snapshot("with").await?;
    shop.vcenter.write_token(&shop.volume, "a mistake").await?;

    story.say("A revert to the first snapshot drops the disk. The second still holds it, so it stays out of CNS.");
    shop.revert("without").await?;
    shop.show_when("Retained").await?;

    story.say("A revert to the second brings it back, and Volwarden adopts it again.");
    shop.revert("with").await?;
    shop.show_when("Attached").await?;
    story.check(
        "the mistake is undone",
        shop.vcenter.read_token(&shop.volume).await?.token == "tuesday",
    )?;

    story.say("The guest writes \"wednesday\", and the VM is deleted. vSphere would destroy its disks with it.");
    shop.vcenter.write_token(&shop.volume, "wednesday").await?;
    story
        .run(shop.ns.kubectl("delete vm db --timeout=120s"))
        .await?;
    shop.check_back_with("wednesday").await
}

impl<'a> Shop<'a> {
    async fn open(story: &'a Story) -> Result<Self> {
        let ns = story.namespace(NAMESPACE).await?;
        let volume = ns.volume_id("data").await?;
        Ok(Self {
            story,
            ns,
            vcenter: story.sandbox().vcenter(),
            volume,
        })
    }

    async fn apply_vm(&self, claims: &[&str]) -> Result {
        let vm = fixtures::vm(NAMESPACE, "db", claims);
        self.story
            .run(self.ns.kubectl("apply -f -").manifests(&[vm]))
            .await
            .map(drop)
    }

    async fn snapshot(&self, name: &str) -> Result {
        let snapshot = fixtures::vm_snapshot(NAMESPACE, name, "db");
        self.story
            .run(self.ns.kubectl("apply -f -").manifests(&[snapshot]))
            .await?;
        let wait = self
            .ns
            .kubectl("wait --for=condition=VirtualMachineSnapshotReady --timeout=120s vmsnapshot");
        self.story.run(wait.arg(name)).await.map(drop)
    }

    async fn revert(&self, snapshot: &str) -> Result {
        let patch = json!({"spec": {"currentSnapshotName": snapshot}});
        self.story
            .run(
                self.ns
                    .kubectl("patch vm db --type=merge")
                    .arg("-p")
                    .arg(patch),
            )
            .await
            .map(drop)
    }

    async fn reach(&self, reason: &str) -> Result {
        let name = format!("csi-volume-info-{}", self.volume);
        let reached = || async {
            ensure_eq!(
                self.ns.get("CsiVolumeInfo", &name).await?["status"]["conditions"][0]["reason"],
                reason
            );
            Ok(())
        };
        self.story
            .wait(&format!("the volume is {reason}"), reached)
            .await
    }

    async fn show_when(&self, reason: &str) -> Result {
        self.reach(reason).await?;
        self.story.run(self.ns.kubectl("get cvi")).await.map(drop)
    }

    async fn check_back_with(&self, token: &str) -> Result {
        self.show_when("InCns").await?;
        let disk = self.vcenter.disk(&self.volume).await?;
        self.story.check(
            format!("CNS has it under the same id, {}", self.volume),
            disk.in_cns && disk.fcd_id == self.volume,
        )?;
        self.story
            .check(format!("it holds {token:?}"), disk.token == token)
    }
}
