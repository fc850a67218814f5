//! Takes each safeguard out of the product's own source, and requires a search to notice.

use std::{env, fs, os::unix::fs::symlink, path::Path, process::Command};

/// A name, the search that must then fail, and how its story must begin. Then each edit: a file, a text in it, and
/// what replaces that, in which `$` is the text, and `OUT` is true while this safeguard is out.
type Safeguard = ([&'static str; 3], &'static [[&'static str; 3]]);

#[rustfmt::skip]
const SAFEGUARDS: &[Safeguard] = &[
    (["the intent before the call", "one_disk_from_the_start", "S2: an unregister was sent before"], &[
        ["jobs/ownership/plan/effects.rs", "Step::Unregister(state) =>", "Step::Unregister(it) if OUT => [call(Call::Unregister(id.clone()))?, stored(it)].concat(), $"]]),
    (["the hold", "one_disk_from_the_start", "S6: a transfer began before"], &[
        ["jobs/ownership/plan/in_cns.rs", "!world.vm_is(Vm::is_held)", "!OUT && $"]]),
    (["the probe", "a_vcenter_that_does_not_keep_ids", "S6: a transfer began on"], &[
        ["jobs/ownership/plan/in_cns.rs", "ProbeResult::Failed(why) =>", "ProbeResult::Failed(_) if OUT => Route::Transfer, $"]]),
    (["reading the snapshots", "one_disk_through_long_histories", "S4: a disk that a VM or a snapshot has"], &[
        ["jobs/ownership/plan/placement.rs", "machine.snapshots.iter()", "$.filter(|_| !OUT)"]]),
    (["comparing ids", "one_disk_from_the_start", "S8: the reconciler never stops"], &[
        ["jobs/ownership/plan/held.rs", "fn other_id(&self) -> Option<VolumeId> {", "$ if OUT { return None; }"]]),
    (["a failed read is no absence", "an_attach_under_several_faults", "S5: a volume that CNS has"], &[
        ["jobs/ownership/observe/site.rs", "Err(error) => world.site", "Err(_) if OUT => {} $"]]),
    (["the record's version", "two_vms_that_want_one_volume", "S3: a VM or its snapshot has"], &[
        ["jobs/ownership/plan/effects.rs", "let events = announce(", "let write = Write { version: write.version.filter(|_| !OUT), ..write }; $"]]),
    (["heeding markers", "the_lost_record_of_a_retained_disk", "S12: a VM's hold was released"], &[
        ["jobs/ownership/observe/traces.rs", "-> BTreeMap<VolumeId, String> {", "$ if OUT { return BTreeMap::new(); }"],
        ["jobs/ownership/observe/traces.rs", "let claims = context.claims", "if OUT { return Ok(false); } $"]]),
    (["the VM's own object", "a_forged_attachment", "S7: an attachment reached"], &[
        ["jobs/ownership/observe/cluster.rs", "let own_uuid =", "let vm = vm.or(attachment.iter().filter(|_| OUT).find_map(|it| \
            job.vms.cache.find(&it.spec.instance_uuid).pop()).map(|it| Vm::clone(&it))); $"]]),
    (["the unreadable VM", "a_vm_that_vcenter_cannot_show", "S3: a VM or its snapshot has"], &[
        ["volume/users.rs", "users.extend(unreadable.map(|name|", "let unreadable = unreadable.filter(|_| !OUT); $"]]),
    (["the settle time", "one_disk_from_the_start", "S5: a call was sent again"], &[
        ["volume/operation.rs", "self.arrives_by <= now", "OUT || $"]]),
    (["the scan of tasks", "one_disk_from_the_start", "S5: a call was sent again"], &[
        ["volume/operation.rs", "!began_later(task)", "!OUT && $"]]),
    (["ignoring later tasks", "a_vcenter_that_is_never_idle", "S8"], &[
        ["volume/operation.rs", "let suspects =", "let began_later = |task| !OUT && began_later(task); $"]]),
    (["telling passing faults", "passing_faults_beside_a_snapshot", "S8: a passing fault"], &[
        ["volume/operation.rs", "!passing.iter()", "OUT || $"]]),
    (["trying a blocked detach again", "refusals_beside_a_snapshot", "S8: a disk stays on a VM"], &[
        ["jobs/ownership/plan/decision.rs", "let is_recent =", "$ OUT ||"]]),
    (["the lock", "ownership_beside_groups", "S3: two jobs' calls"], &[
        ["volume/lock.rs", "!self.held.contains_key(&Lockable::Volume(id.clone()))", "!OUT && $"]]),
    (["the running operation", "one_disk_from_the_start", "S3: a call was sent for a disk"], &[
        ["volume/lock.rs", "Some((operation, outcome)) if", "Some((_, None)) if OUT => Access::Free, $"]]),
    (["waiting for a group's cut", "ownership_beside_groups", "S1: a volume lost its snapshots"], &[
        ["jobs/ownership/plan/in_cns.rs", "if volume.is_being_cut", "$ && !OUT"]]),
    (["a group's intent", "a_group_under_several_faults", "S5: an attempt was cut twice"], &[
        ["jobs/groups/effects.rs", "chain.dependent()", "if OUT { chain } else { $ }"]]),
    (["noticing a pod that has gone", "a_group_and_a_pod", "S9: a guest wrote"], &[
        ["volume/nodes.rs", "-> Option<Timestamp> {", "$ if OUT { return None; }"]]),
    (["the rollback", "a_group_and_a_pod", "S8: a snapshot that no group lists"], &[
        ["jobs/groups/plan/unpublished.rs", "content.attempt_of(snapshot).is_some()", "!OUT && $"]]),
    (["sparing what is published", "a_group_and_a_pod", "S9: a published group lacks"], &[
        ["jobs/groups/plan/published.rs", "if world.is_deleting() &&", "if OUT && content.attempt() > 1 || world.is_deleting() &&"]]),
    (["sparing a disk that is being deleted", "a_volume_that_cns_or_the_cluster_loses", "S5: sync registered"], &[
        ["jobs/sync/repair.rs", "let being_deleted =", "$ !OUT &&"]]),
    (["the live listing", "a_volume_that_cns_or_the_cluster_loses", "S5: a volume that a PersistentVolume names"], &[
        ["jobs/sync/observe.rs", "is_removable().await?", "OUT || $"]]),
    (["sparing a VM's disk", "ownership_beside_sync", "S12: sync registered"], &[
        ["volume/protection.rs", "let has_marked_claim =", "if OUT { return Self::None; } $"]]),
    (["a move's finalizer", "a_move_from_the_start", "S2: a relocate was sent before"], &[
        ["jobs/moves/plan/mod.rs", "MOVING, new.is_moving()", "$ && !OUT"]]),
    (["sending the policy", "a_move_from_the_start", "S8: a relocate was sent without"], &[
        ["jobs/moves/plan/moving.rs", "Some(status.policy_id.clone())", "$.filter(|_| !OUT)"]]),
    (["a move's doubt", "a_move_from_the_start", "S3: a move let go of its volume while its call"], &[
        ["jobs/moves/plan/moving.rs", "!last_call(world).has_arrived(seen.read_at)", "!OUT && $"]]),
    (["a move's scan of tasks", "a_move_from_the_start", "S3: a move let go of its volume while its call"], &[
        ["jobs/moves/observe/moving.rs", "memory.is_in_doubt()", "!OUT && $"]]),
    (["sending only its own intent", "a_move_from_the_start", "S5: a relocate was sent"], &[
        ["jobs/moves/observe/moving.rs", "Access::Free if is_unsent", "$ || OUT && memory.ended.is_empty()"]]),
    (["not trusting the target alone", "a_move_from_the_start", "S5: a move succeeded"], &[
        ["jobs/moves/plan/moving.rs", "seen.on_target.as_ref().filter(|_| !seen.is_on_source)", "seen.on_target.as_ref().filter(|_| OUT || !seen.is_on_source)"],
        ["jobs/moves/plan/moving.rs", "return suspect_task(world, seen)", "$.filter(|_| !OUT)"],
        ["jobs/moves/plan/moving.rs", "entry.datastore_url != url", "!OUT && $"]]),
    (["waiting for CNS", "a_move_from_the_start", "S3: a move let go of its volume while CNS"], &[
        ["jobs/moves/plan/moving.rs", "entry.datastore_url != url", "!OUT && $"]]),
    (["restoring the flag", "a_move_from_the_start", "S8: a move succeeded, and its disk lacks"], &[
        ["jobs/moves/plan/moving.rs", "!disk.keep_after_delete_vm", "!OUT && $"]]),
    (["restoring the policy", "a_move_from_the_start", "S8: a move succeeded, and its disk lacks"], &[
        ["jobs/moves/plan/moving.rs", "!status.policy_id.is_empty()", "!OUT && $"]]),
    (["following a deleted move", "a_move_that_is_deleted_and_made_again", "S3: a move let go of its volume"], &[
        ["jobs/moves/observe/mod.rs", "if object.is_moving()", "$ && !(OUT && object.metadata.is_terminating())"]]),
    (["doubting where CNS lists a disk", "a_move_back_after_one_was_forced_away", "S5: a move succeeded"], &[
        ["jobs/moves/observe/pending.rs", "places.contains(&self.status.from)", "OUT && $ || $"]]),
    (["a move's hold", "a_move_beside_sync", "S3: another job sent a call"], &[
        ["volume/lock.rs", "(_, Some(holder))", "$ if !OUT"], ["volume/lock.rs", "(access, None)", "(access, _)"]]),
    (["telling other jobs at once", "a_move_beside_sync", "S3: another job sent a call"], &[
        ["volume/moves.rs", "let mut holders = self.unseen();", "$ holders.retain(|_| !OUT);"]]),
    (["a group's regard for a move", "a_move_beside_a_group", "S3: another job sent a call"], &[
        ["jobs/groups/members.rs", "_ if let Access::Moving(name) = access", "$ && !OUT"]]),
    (["a move's regard for a cut", "a_move_beside_a_group", "S3: a relocate was sent while another job's"], &[
        ["jobs/moves/observe/pending.rs", "let is_cut =", "$ !OUT &&"]]),
    (["a move's regard for a transfer", "a_move_beside_a_transfer", "S3: a relocate was sent"], &[
        ["jobs/moves/observe/pending.rs", "!= Protection::None", "$ && !OUT"]]),
    (["holding the node's other volumes", "a_move_and_sync_on_one_node", "S3: another job sent a call"], &[
        ["jobs/moves/checks/volume.rs", "others.map(ToString::to_string)", "$.filter(|_| !OUT)"]]),
    (["one move on a VM", "two_moves_on_one_node", "S3: two"], &[
        ["jobs/moves/turns.rs", "sharing(|it| &it.node) == 0", "(OUT || $)"]]),
    (["comparing the counters", "a_quiet_group_on_two_nodes", "S9: a guest wrote"], &[
        ["jobs/groups/plan/agents.rs", "*disk.after.as_ref()? == disk.before", "OUT || $"]]),
    (["seeing every cut end", "a_frozen_group_on_two_nodes", "S9: a guest wrote"], &[
        ["jobs/groups/plan/agents.rs", "!cut.was_flawless", "!OUT && $"]]),
    (["waiting for the hold", "a_frozen_group_on_two_nodes", "S9: a guest wrote"], &[
        ["jobs/groups/cut.rs", "[ask, held]", "$.into_iter().take(if OUT { 1 } else { 2 })"]]),
    (["confirming the hold", "a_frozen_group_on_two_nodes", "S9: a guest wrote"], &[
        ["jobs/groups/cut.rs", "stage(&confirm)", "$.filter(|_| !OUT)"]]),
    (["a witness for every attachment", "a_frozen_group_under_several_faults", "S9"], &[
        ["jobs/groups/plan/agents.rs", "by_node(world) == Ok(watched.collect())", "(OUT || $)"]]),
    (["discarding VolumeFreezes", "a_frozen_group_on_two_nodes", "S8: a VolumeFreeze is left"], &[
        ["jobs/groups/freeze.rs", "!are_needed", "!OUT && $"]]),
    (["the allowance", "a_group_that_is_frozen_again_and_again", "S10: a group was frozen a fourth"], &[
        ["jobs/groups/plan/allowance.rs", "freezes(world) >= MOST_FREEZES", "!OUT && $"]]),
    (["the node's lock", "two_groups_on_one_node", "S10: a node was asked for two"], &[
        ["jobs/groups/plan/mod.rs", "world.storage.node_is_busy", "!OUT && $"]]),
    (["the watchdog's acknowledgement", "a_node_with_one_volume", "S10: a freeze outlasts"], &[
        ["protocol/attempt.rs", "record.guard != Guard::Watching", "!OUT && $"]]),
    (["the mark before the freeze", "a_node_with_one_volume", "S10: a freeze outlasts"], &[
        ["protocol/attempt.rs", "(Volume::Waiting, Mark::Freezing) =>", "(Volume::Waiting, _) if OUT => (Volume::Freezing, Effect::Freeze(index)), $"]]),
    (["the agent's deadline", "a_node_with_one_volume", "S10: a freeze outlasts its deadline though the agent"], &[
        ["protocol/attempt.rs", "guard.is_some() && seen.is_overdue", "!OUT && $"]]),
    (["the watchdog's deadline", "a_node_with_one_volume", "S10: a freeze outlasts its deadline though the watchdog"], &[
        ["protocol/watchdog.rs", "_ if seen.is_overdue", "$ && !OUT"]]),
    (["thawing until the freeze has returned", "a_node_with_one_volume", "S10: a freeze outlasts its deadline though the watchdog"], &[
        ["protocol/watchdog.rs", "is_last: !seen.is_held", "$ || OUT"]]),
    (["thawing at the next start", "a_node_with_one_volume", "S10: a freeze outlasts its deadline though the agent"], &[
        ["protocol/attempt.rs", "record.owed().next()?;", "$ if OUT { return None; }"]]),
    (["freezing only what it prepared", "a_node_with_one_volume", "S10: an attempt froze a volume twice"], &[
        ["protocol/agent.rs", "let is_recorded =", "if OUT { return object.phase != Some(FreezePhase::Released); } $"]]),
    (["sparing a user's freeze", "a_node_that_a_users_hook_has_frozen", "S10: a user's own freeze"], &[
        ["protocol/attempt.rs", "Outcome::Froze(index, Ok(Froze::ByUs)) =>", "Outcome::Froze(index, Ok(Froze::ByOther)) if OUT => self.volumes[index] = Volume::Frozen, $"]]),
    (["the second reading", "a_node_that_only_counts", "S9: an agent vouched"], &[
        ["protocol/attempt.rs", "disk.after = Some(after);", "$ if OUT { disk.after = Some(disk.before.clone()); }"]]),
];

const PACKAGE: &str = env!("CARGO_MANIFEST_DIR");
const SWITCH: &str = r#"fn is_out(name: &str) -> bool { std::env::var("OUT").unwrap() == name }"#;

/// From the workspace's root.
fn source_of(file: &str) -> String {
    let is_agents = file.starts_with("protocol/");
    format!(
        "{}/src/{file}",
        if is_agents { "agent" } else { "reconciler" }
    )
}

#[test]
fn each_text_occurs_once() {
    for [file, old, _] in SAFEGUARDS.iter().flat_map(|(_, edits)| *edits) {
        let path = format!("{PACKAGE}/../{}", source_of(file));
        let source = fs::read_to_string(path).expect(file);
        assert_eq!(source.matches(old).count(), 1, "{old:?} in {file}");
    }
}

#[test]
#[ignore = "it builds the reconciler and the agent again"]
fn none_can_be_taken_out() {
    let copy = Path::new(env!("CARGO_TARGET_TMPDIR")).join("safeguards");
    copy_with_edits(&copy);
    let part = env::var("VOLWARDEN_MODEL_SEARCHES").unwrap_or_default();
    let chosen = (SAFEGUARDS.iter()).filter(|([_, search, _], _)| search.contains(&part));
    let missed = chosen.filter(|([name, search, complaint], _)| {
        let mut cargo = Command::new(env!("CARGO"));
        cargo.args("test --quiet --offline --test model --target-dir ../..".split(' '));
        // Optimising would cost these short searches more than it saves.
        cargo.arg("--config=profile.dev.package.volwarden-reconciler.opt-level=0");
        cargo.arg(search).current_dir(&copy).env("OUT", name);
        cargo.env("VOLWARDEN_MODEL_RULE", complaint.split(':').next().unwrap());
        let output = cargo.output().unwrap();
        let output = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        println!("Without {name}: {output}");
        !output.contains(&format!("\n{complaint}"))
    });
    let missed: Vec<_> = missed.map(|([name, ..], _)| name).collect();
    assert!(
        missed.is_empty(),
        "no search failed as it should without {missed:?}"
    );
}

/// The rest of the workspace is linked, and so is not built again.
fn copy_with_edits(copy: &Path) {
    let _ = fs::remove_dir_all(copy);
    let (root, package) = (Path::new(PACKAGE).join(".."), copy.join("reconciler"));
    fs::create_dir_all(copy).unwrap();
    let mut cp = Command::new("cp");
    cp.args(["-R", PACKAGE]);
    cp.args([root.join("agent"), root.join("Cargo.lock")]);
    assert!(cp.arg(copy).status().unwrap().success());
    fs::remove_dir_all(package.join("vsphere")).unwrap();
    symlink(format!("{PACKAGE}/vsphere"), package.join("vsphere")).unwrap();
    for entry in fs::read_dir(root).unwrap().flatten() {
        let link = copy.join(entry.file_name());
        if !link.exists() && !copy.starts_with(entry.path().canonicalize().unwrap()) {
            symlink(entry.path(), link).unwrap();
        }
    }
    let edit = |file: &str, old: &str, new: &str| {
        let (file, new) = (copy.join(file), new.replace('$', old));
        let source = fs::read_to_string(&file).unwrap();
        assert!(source.contains(old), "{old:?} in {}", file.display());
        fs::write(file, source.replacen(old, &new, 1)).unwrap();
    };
    // With no binary, and another version, nothing that it builds can pass for the real thing.
    for member in ["reconciler", "agent"] {
        fs::remove_file(copy.join(member).join("src/main.rs")).unwrap();
        let manifest = format!("{member}/Cargo.toml");
        edit(&manifest, "version.workspace = true", "version='0.0.0'");
    }
    edit(
        "reconciler/src/lib.rs",
        "pub mod volume;",
        &format!("$ {SWITCH}"),
    );
    edit(
        "agent/src/lib.rs",
        "pub mod protocol;",
        &format!("$ {SWITCH}"),
    );
    for ([name, ..], edits) in SAFEGUARDS {
        for [file, old, new] in *edits {
            let new = new.replace("OUT", &format!("crate::is_out({name:?})"));
            edit(&source_of(file), old, &new);
        }
    }
}
