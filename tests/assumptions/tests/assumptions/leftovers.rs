//! A run that is cut short, or is not allowed to finish.

use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::{Child, ChildStderr};
use volwarden_sandbox::vcenter::{Gate, NewVolume, Placement, Rule};
use volwarden_sandbox::{ensure, eventually};

use crate::manual::privileges;
use crate::{EVERYTHING, REMOVED, Result, Run, World, checks};

/// A run that vCenter holds at a call.
struct Held {
    child: Child,
    stderr: BufReader<ChildStderr>,
    gate: Gate,
}

impl Held {
    async fn at(world: &World, rule: Rule, only: &[&str]) -> Result<Self> {
        let gate = world.vcenter.inject(rule).await?;
        let mut command = world.command(&EVERYTHING);
        command.args(["--yes", "--json"]);
        command.args(only.iter().flat_map(|check| ["--only", check]));
        let mut child = command
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()?;
        let stderr = BufReader::new(child.stderr.take().unwrap());
        gate.fired().await?;
        Ok(Self {
            child,
            stderr,
            gate,
        })
    }

    /// Returns once the run has answered with these words.
    async fn signal(&mut self, signal: Signal, answer: &str) -> Result {
        let pid = Pid::from_raw(self.child.id().unwrap().try_into()?).unwrap();
        kill_process(pid, signal)?;
        let mut line = String::new();
        while !line.contains(answer) {
            line.clear();
            assert!(
                self.stderr.read_line(&mut line).await? > 0,
                "it never said {answer:?}"
            );
        }
        Ok(())
    }

    async fn finish(mut self) -> Result<Run> {
        self.gate.release().await?;
        let mut stderr = String::new();
        let (output, read) = tokio::join!(
            self.child.wait_with_output(),
            self.stderr.read_to_string(&mut stderr)
        );
        read?;
        Ok(Run {
            stderr,
            ..output?.into()
        })
    }

    async fn kill(mut self) -> Result<Gate> {
        self.child.kill().await?;
        Ok(self.gate)
    }
}

#[tokio::test]
async fn a_signal_ends_the_run_and_leaves_nothing() -> Result {
    let world = World::start().await?;
    for (signal, method, check) in [
        (Signal::INT, "CreateVM_Task", "revert-delta"),
        (Signal::TERM, "CnsCreateVolume", "return-twice"),
        (Signal::HUP, "PowerOnVM_Task", "file-uuid"),
    ] {
        let mut held = Held::at(&world, Rule::hold_task(method), &[check, "move-lag"]).await?;
        held.signal(signal, "Stopping").await?;
        let run = held.finish().await?;
        run.assert_ends(2, REMOVED);
        assert_eq!(run.report()["interrupted"], true);
        assert_eq!(run.results().into_keys().collect::<Vec<_>>(), [check]);
        world.assert_untouched(method).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_second_signal_leaves_a_record_for_the_next_run() -> Result {
    let world = World::start().await?;
    let mut held = Held::at(&world, Rule::hold("PowerOnVM_Task"), &["file-uuid"]).await?;
    let rival = world.run(&["--clean"]).await?;
    rival.assert_ends(2, "another run is using the record");
    held.signal(Signal::INT, "Stopping").await?;
    held.signal(Signal::INT, "run this again with --clean")
        .await?;
    assert_eq!(held.child.wait().await?.code(), Some(2));
    held.gate.cut().await?;

    let elsewhere = World::start().await?;
    let record = world.folder.path().join(crate::RECORD);
    let mistaken = ["--clean", "--record", record.to_str().unwrap()];
    (elsewhere.run(&mistaken).await?).assert_ends(2, "on another vCenter");

    let next = world
        .run(&["--datastore=datastore1", "--only=api-version"])
        .await?;
    next.assert_ends(0, "An earlier run did not finish");
    world.assert_untouched("the next run").await
}

#[tokio::test]
async fn what_a_killed_run_made_is_found_though_it_never_saw_the_reply() -> Result {
    let world = World::start().await?;
    // Ids and UUIDs that the record cannot know.
    let harder =
        serde_json::json!({"keepId": false, "moveChangesUuid": true, "revertLeavesDelta": true});
    (world.vcenter.call::<serde_json::Value>("switches", harder)).await?;
    for (method, skip, check) in [
        ("CreateVM_Task", 0, "vm-found"),
        ("CreateVirtualDisk_Task", 0, "file-uuid"),
        ("CreateSnapshot_Task", 0, "file-uuid"),
        ("RevertToSnapshot_Task", 0, "revert-delta"),
        ("RelocateVM_Task", 0, "vm-move-uuid"),
        ("CnsCreateVolume", 0, "query-by-id"),
        ("CnsCreateVolume", 1, "return-keeps-id"),
        ("CnsUnregisterVolumeEx", 0, "return-keeps-id"),
        ("CnsDeleteVolume", 0, "remove-keeps-disk"),
        ("CnsCreateSnapshots", 0, "snapshot-query"),
        ("CnsRelocateVolume", 0, "move-attached"),
        ("Destroy_Task", 0, "fcd-outlives-vm"),
    ] {
        let held = Held::at(&world, Rule::hold(method).after().skip(skip), &[check]).await?;
        held.kill().await?.cut().await?;
        assert_ne!(world.contents().await?, world.bystanders, "at {method}");
        world.run(&["--clean"]).await?.assert_ends(0, REMOVED);
        world.assert_untouched(method).await?;
    }
    Ok(())
}

#[tokio::test]
async fn what_vcenter_may_still_make_stays_in_the_record() -> Result {
    let world = World::start().await?;
    for (method, check) in [
        ("CreateVM_Task", "vm-found"),
        ("CnsCreateVolume", "query-by-id"),
    ] {
        let gate = (Held::at(&world, Rule::hold_task(method), &[check]).await?)
            .kill()
            .await?;
        (world.run(&["--clean"]).await?).assert_ends(2, "may still make it");
        gate.release().await?;
        eventually("the task has ended", || async {
            let calls = world.vcenter.writes(0).await?;
            ensure!(calls.iter().all(|it| it.outcome != "running"), "it runs");
            Ok(())
        })
        .await?;
        world.run(&["--clean"]).await?.assert_ends(0, REMOVED);
        world.assert_untouched(method).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_scratch_vm_that_has_someone_elses_disk_is_left_alone() -> Result {
    let world = World::start().await?;
    let held = Held::at(&world, Rule::hold("PowerOnVM_Task"), &["device-hot-remove"]).await?;
    let vm = world.contents().await?.vms.pop().unwrap();
    let theirs = world
        .vcenter
        .create_volume(NewVolume::named("pv", "theirs"))
        .await?;
    (world
        .vcenter
        .attach(&vm.moref, &theirs.id, Placement::default()))
    .await?;

    let run = held.finish().await?;
    run.assert_ends(
        2,
        &format!(
            "VM {}: it has a disk that this program did not make",
            vm.name
        ),
    );
    assert_eq!(world.vcenter.writes_to(&theirs.id).await?, []);
    assert_eq!(world.vcenter.vm(&vm.moref).await?.disks.len(), 2);

    world.vcenter.detach(&vm.moref, &theirs.id).await?;
    world.run(&["--clean"]).await?.assert_ends(0, REMOVED);
    world.vcenter.delete_volume(&theirs.id).await?;
    world.assert_untouched("the disk was taken off").await
}

#[tokio::test]
async fn an_expired_session_does_not_stop_the_removal() -> Result {
    let world = World::start().await?;
    let held = Held::at(&world, Rule::hold_task("PowerOnVM_Task"), &["file-uuid"]).await?;
    world.vcenter.expire_sessions().await?;
    held.finish().await?.assert_ends(0, REMOVED);
    world.assert_untouched("the sessions expired").await
}

/// A whole run by a user who lacks these, which must fail no assumption.
async fn run_without(world: &World, missing: &[&str]) -> Result<Run> {
    let all = privileges()?;
    let held = all.iter().map(String::as_str);
    let held: Vec<_> = held.filter(|it| !missing.contains(it)).collect();
    world.vcenter.limit_privileges(Some(&held)).await?;
    let run = world.run(&EVERYTHING).await?;
    world.vcenter.limit_privileges(None).await?;
    assert_eq!(run.with_result("fails"), [""; 0], "without {missing:?}");
    assert_eq!(run.results().len(), checks().count());
    Ok(run)
}

#[tokio::test]
async fn a_missing_privilege_is_named_and_fails_no_assumption() -> Result {
    let world = World::start().await?;
    for missing in [
        &["Datastore.FileManagement"][..],
        &["VirtualMachine.Inventory.Create"],
        &[
            "VirtualMachine.Config.RemoveDisk",
            "VirtualMachine.State.RemoveSnapshot",
        ],
    ] {
        let run = run_without(&world, missing).await?;
        run.assert_ends(2, REMOVED);
        for privilege in missing {
            let named = format!("NoPermission ({privilege})");
            assert!(run.stdout.contains(&named), "{}", run.stdout);
        }
        world.assert_untouched(missing[0]).await?;
    }
    Ok(())
}

#[tokio::test]
async fn what_the_user_may_not_remove_is_named_and_does_not_pile_up() -> Result {
    let world = World::start().await?;
    // Without the second, a volume's snapshots cannot be listed, and so the volume cannot be deleted.
    let run = run_without(
        &world,
        &["VirtualMachine.Inventory.Delete", "Cns.Searchable"],
    )
    .await?;
    let (now, before) = (world.contents().await?, &world.bystanders);
    let [vm] = &now.vms[before.vms.len()..] else {
        panic!("the VMs are {:?}", now.vms);
    };
    run.assert_ends(
        2,
        &format!("VM {}: Destroy_Task failed with NoPermission", vm.name),
    );
    let volumes = &now.volumes[before.volumes.len()..];
    assert!((1..=6).contains(&volumes.len()), "{volumes:?}");
    for volume in volumes {
        run.assert_ends(2, &format!("disk {} ({}", volume.name, volume.id));
    }
    assert_eq!(now.disks.len() - before.disks.len(), volumes.len());
    assert_eq!(run.report()["leftBehind"], 1 + volumes.len());

    world.run(&["--clean"]).await?.assert_ends(0, REMOVED);
    world.assert_untouched("the privileges were given").await
}
