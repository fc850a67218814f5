//! The audit finds a disk that would die with its VM, and a repair mends it.

use super::Story;
use crate::{Result, fixtures, vcenter::DiskFlag};

pub async fn tell(story: &Story) -> Result {
    let (sandbox, ns) = (story.sandbox(), story.namespace("clinic").await?);
    let claim = fixtures::claim(ns.name(), "records");
    story
        .run(ns.kubectl("apply -f -").manifests(&[claim]))
        .await?;
    let (vcenter, id) = (sandbox.vcenter(), ns.volume_id("records").await?);

    story.say("The disk loses the flag that lets it outlive a VM, as after a restore by a backup tool. Kubernetes sees nothing.");
    vcenter
        .set_disk_flag(&id, DiskFlag::KeepAfterDeleteVm, false)
        .await?;
    let report = story.run(sandbox.plugin("audit")).await?;
    let mut words = report.split([' ', ':']);
    let finding = words.find(|word| word.starts_with("dies-with-vm-"));
    story.check("the audit has found it", finding.is_some())?;
    story.run(sandbox.plugin("datastores")).await?;
    story.run(ns.plugin("status -o wide")).await?;

    story.say("Nothing is repaired unasked.");
    let finding = finding.unwrap_or_default();
    story
        .run(sandbox.plugin("repair --yes").arg(finding))
        .await?;
    let is_kept = vcenter.disk(&id).await?.keep_after_delete_vm;
    story.check("the disk will outlive any VM", is_kept)?;
    story
        .wait("the finding is gone", || ns.gone("Finding", finding))
        .await
}
