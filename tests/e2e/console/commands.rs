//! The commands that show and steer volumes.

use std::{fs, os::unix::fs::PermissionsExt, process::Stdio};

use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    process::Command,
    sync::Mutex,
};
use volwarden_sandbox::{
    Error, Invocation, Namespace, Output, Result, Sandbox, ensure, ensure_eq, eventually, fixtures,
};

use super::says;
use crate::ownership::guest::{CLAIM, Disk, Guest, OWNS, VM, attached, text};

pub async fn status_and_explain_cover_every_kind_of_volume(sandbox: Sandbox) -> Result {
    let (owner, disk) = attached(&sandbox, "status").await?;
    let ns = &owner.ns;
    let (plain, through_cns, waiting, _) = tokio::try_join!(
        Guest::opted_out(ns, "web"),
        Disk::create(ns, "logs"),
        Disk::create(ns, "snapped"),
        Disk::create(ns, "spare"),
    )?;
    plain.attach(&through_cns).await?;
    sandbox
        .vcenter()
        .snapshot_volume(&waiting.id, "a backup")
        .await?;
    owner.list(&["data", "snapped"]).await?;
    owner.refused("snapped", "HasSnapshots").await?;

    let table = eventually("the volumes have settled", || async {
        let table = ns.plugin("status").run().await?;
        let rows = table.lines().map(|line| {
            line.split_whitespace()
                .take(4)
                .collect::<Vec<_>>()
                .join(" ")
        });
        let expected = [
            "CLAIM HOLDER STATE STATUS",
            "data db VM_MANAGED Attached",
            "logs web CSI_MANAGED AttachedThroughCns",
            "snapped <none> CSI_MANAGED HasSnapshots",
            "spare <none> CSI_MANAGED InCns",
        ];
        ensure_eq!(rows.collect::<Vec<_>>(), expected);
        Ok(table)
    });
    let table = table.await?;
    says(&table, &["VM db: the volume has snapshots of its own"])?;
    ensure!(!table.contains('\u{1b}'), "a pipe got colour");
    says(
        &on_a_terminal(ns, "status", "").await?,
        &["\u{1b}[31msnapped"],
    )?;
    let all = sandbox.plugin("status -A -o json").json().await?;
    let mut items = all["items"].as_array().into_iter().flatten();
    ensure!(
        items.any(|item| item["volumeID"] == disk.id && item["holders"] == json!(["db"])),
        "{all}"
    );

    let path = sandbox.vcenter().disk(&disk.id).await?.path;
    eventually("explain has the history", || async {
        says(
            &ns.plugin("explain pvc/data").run().await?,
            &[&path, "VM db", "Attaching", "Next"],
        )
    })
    .await?;
    says(
        &ns.plugin("explain logs").run().await?,
        &["because the VM does not own its volumes"],
    )?;
    let story = ns.plugin("explain snapped -o json").json().await?;
    ensure_eq!(story["volume"]["waits"][0]["blocked"], true);
    ns.create(&fixtures::claim_of(ns.name(), "unbound", "no-such-pv"))
        .await?;
    says(
        &ns.plugin("explain unbound").refused().await?,
        &["has no volume yet"],
    )?;
    says(
        &ns.plugin("explain typo").refused().await?,
        &["there is no claim"],
    )?;

    let tenant = as_account(ns, "cluster-admin", "tenant", "status")
        .await?
        .output()
        .await?;
    says(&tenant.stderr, &["may not list PersistentVolumes"])?;
    says(
        &tenant.stdout,
        &["Attached", "AttachedThroughCns", "HasSnapshots"],
    )?;
    owner.list(&["data"]).await
}

pub async fn a_watch_follows_a_volume_until_it_is_deleted(sandbox: Sandbox) -> Result {
    let ns = sandbox.namespace("watch").await?;
    let (guest, disk) = tokio::try_join!(Guest::create(&ns, "db"), Disk::create(&ns, "data"))?;
    let mut watch = isolated(&sandbox, "kubectl-volwarden");
    let mut watch = watch
        .args(["status", "--watch", "-o", "json", "-n", ns.name()])
        .spawn()?;
    let lines = Mutex::new(
        BufReader::new(
            watch
                .stdout
                .take()
                .ok_or_else(|| Error::failed("it is not piped"))?,
        )
        .lines(),
    );
    let shows = async |reason: &str| {
        eventually(&format!("the watch shows {reason}"), || async {
            let line = lines.lock().await.next_line().await?.unwrap_or_default();
            ensure_eq!(serde_json::from_str::<Value>(&line)?["reason"], reason);
            Ok(())
        })
        .await
    };
    shows("InCns").await?;
    guest.attach(&disk).await?;
    shows("Attached").await?;
    guest.list(&[]).await?;
    shows("InCns").await?;
    ns.delete(CLAIM, "data").await?;
    shows("Deleted").await
}

pub async fn a_pause_is_asked_about_and_holds_until_resumed(sandbox: Sandbox) -> Result {
    let (guest, disk) = attached(&sandbox, "pause").await?;
    let ns = &guest.ns;
    says(
        &ns.plugin("pause db").stdin("y\n").refused().await?,
        &["no terminal", "--yes"],
    )?;
    says(
        &on_a_terminal(ns, "pause db", "\n").await?,
        &["[y/N]", "nothing was changed"],
    )?;
    says(&ns.plugin("resume db").run().await?, &["is not paused"])?;
    says(
        &ns.plugin("pause typo --yes").refused().await?,
        &["there is no VirtualMachine"],
    )?;

    says(
        &on_a_terminal(ns, "pause db", "y\n").await?,
        &["/db paused"],
    )?;
    guest.list(&[]).await?;
    disk.reaches(&["Paused"]).await?;
    says(
        &ns.plugin("explain data").run().await?,
        &["kubectl volwarden resume db"],
    )?;
    ns.plugin("resume db --yes").run().await?;
    disk.is_back_with("first").await
}

pub async fn a_drain_says_what_it_waits_for_and_keeps_the_data(sandbox: Sandbox) -> Result {
    let (guest, disk) = attached(&sandbox, "drain").await?;
    let ns = &guest.ns;
    let bystander = Guest::create(ns, "other").await?;
    let owns = async |vm: &Guest| {
        Result::<String>::Ok(text(
            &ns.get(VM, &vm.name).await?["metadata"]["annotations"][OWNS],
        ))
    };
    guest.snapshot("monday").await?;
    guest.write(&disk, "second").await?;

    says(
        &ns.plugin("drain").refused().await?,
        &["/db", "/other", "--yes"],
    )?;
    says(
        &ns.plugin("drain typo --yes").refused().await?,
        &["there is no VirtualMachine"],
    )?;
    says(
        &sandbox.plugin("drain db -A --yes").refused().await?,
        &["cannot go with -A"],
    )?;
    says(
        &sandbox.plugin("drain -n '' --yes").refused().await?,
        &["invalid value"],
    )?;
    let tenant = as_account(ns, "cluster-admin", "tenant", "drain db --yes").await?;
    says(&tenant.refused().await?, &["vm-ownership-immutable"])?;
    ensure_eq!(owns(&guest).await?, "true");

    let waits_for = async |phrase: &str| {
        eventually("the drain names its obstacle", || async {
            says(
                &ns.plugin("drain db --yes --timeout 1ms").refused().await?,
                &["(VM db)", phrase],
            )
        })
        .await
    };
    waits_for("\"monday\"").await?;
    ns.delete("VirtualMachineSnapshot", "monday").await?;
    waits_for("powered off").await?;
    guest.power_off().await?;
    ns.plugin("drain db").run().await?;

    // No waiting here: whoever drained may uninstall at once.
    ensure_eq!(guest.read(&disk).await?, "second");
    ensure!(
        sandbox.vcenter().disk(&disk.id).await?.in_cns,
        "it is not in CNS"
    );
    ensure_eq!(owns(&bystander).await?, "true");
    ns.plugin("drain --yes").run().await?;
    ensure_eq!(owns(&bystander).await?, "false");
    says(&ns.plugin("drain").run().await?, &["Nothing to drain"])
}

pub async fn a_drain_waits_for_a_disk_whose_detach_is_blocked(sandbox: Sandbox) -> Result {
    let (guest, disk) = attached(&sandbox, "drain-blocked").await?;
    guest.snapshot("monday").await?;
    guest.list(&[]).await?;
    disk.reaches(&["DetachBlocked"]).await?;

    let ns = &guest.ns;
    says(
        &ns.plugin("drain db --yes --timeout 1ms").refused().await?,
        &["data (VM db)", "delete \"monday\""],
    )?;
    ns.delete("VirtualMachineSnapshot", "monday").await?;
    ns.plugin("drain db").run().await?;
    disk.is_back_with("first").await
}

pub async fn resolve_withdraws_a_bad_file_and_follows_a_good_one(sandbox: Sandbox) -> Result {
    let (guest, disk) = attached(&sandbox, "resolve").await?;
    let choose = |file: &str| {
        guest
            .ns
            .plugin("resolve data --yes")
            .arg("--file")
            .arg(file)
    };
    let base = sandbox.vcenter().disk(&disk.id).await?.path;
    says(&choose(&base).refused().await?, &["is not stuck"])?;

    let files = sandbox.vcenter().add_stray_delta(&disk.id).await?.files;
    let delta = files
        .iter()
        .find(|file| file.parent == base)
        .ok_or_else(|| Error::failed("there is no stray delta"))?;
    guest.list(&[]).await?;
    disk.reaches(&["DiskAmbiguous"]).await?;
    for _ in 0..2 {
        let Output { code, stdout, .. } = choose(&base).output().await?;
        says(&stdout, &["it is the parent of"])?;
        ensure_eq!((code, standing_answer(&disk).await?), (1, Value::Null));
    }
    says(
        &choose(&delta.path).run().await?,
        &["resolved: CNS has the volume"],
    )?;
    disk.is_in_cns_with("first").await
}

pub async fn a_lost_disk_is_given_up_only_by_a_privileged_user(sandbox: Sandbox) -> Result {
    let disk = lost(&sandbox, "abandon").await?;
    let ns = &disk.ns;
    let doctor = sandbox.plugin("doctor").output().await?;
    says(
        &doctor.stdout,
        &[&format!("{}/data is DiskLost", ns.name()), "Not healthy"],
    )?;
    says(
        &ns.plugin("resolve data --abandon").refused().await?,
        &["will be given up", "--yes"],
    )?;
    let tenant = as_account(
        ns,
        "cluster-admin",
        "tenant",
        "resolve data --abandon --yes",
    )
    .await?;
    says(&tenant.refused().await?, &["volume-info-writer"])?;
    ensure_eq!(standing_answer(&disk).await?, Value::Null);
    says(
        &ns.plugin("resolve data --abandon --yes").run().await?,
        &["gave the disk up"],
    )
}

pub async fn an_answer_that_nobody_takes_is_withdrawn(sandbox: Sandbox) -> Result {
    let disk = lost(&sandbox, "unheard").await?;
    let abandon = || disk.ns.plugin("resolve data --abandon --yes");
    sandbox.reconciler().stop().await?;
    says(
        &abandon().arg("--timeout=1ms").refused().await?,
        &["withdrawn"],
    )?;
    ensure_eq!(standing_answer(&disk).await?, Value::Null);
    sandbox.reconciler().start().await?;
    abandon().run().await.map(drop)
}

pub async fn kubectl_completes_the_plugin(sandbox: Sandbox) -> Result {
    let script = sandbox.dir().join("bin/kubectl_complete-volwarden");
    fs::write(&script, sandbox.plugin("completions kubectl").run().await?)?;
    fs::set_permissions(&script, fs::Permissions::from_mode(0o755))?;
    // Another test's fork can hold the script open for a moment, and it cannot run until then.
    eventually("kubectl offers the flag", || async {
        says(
            &sandbox
                .kubectl("__complete volwarden resolve --ab")
                .run()
                .await?,
            &["--abandon\n"],
        )
    })
    .await
}

async fn lost(sandbox: &Sandbox, namespace: &str) -> Result<Disk> {
    let (guest, disk) = attached(sandbox, namespace).await?;
    sandbox.vcenter().destroy_vm(&guest.uuid).await?;
    disk.reaches(&["DiskLost"]).await?;
    guest.ns.delete(VM, "db").await?;
    Ok(disk)
}

async fn standing_answer(disk: &Disk) -> Result<Value> {
    Ok(disk.record().await?["metadata"]["annotations"]["volwarden.io/resolve"].take())
}

/// The command as someone who has this role within the namespace, and is not privileged.
pub async fn as_account(ns: &Namespace, role: &str, user: &str, line: &str) -> Result<Invocation> {
    let sandbox = ns.sandbox();
    ns.kubectl(&format!(
        "create rolebinding {user} --clusterrole {role} --user {user}"
    ))
    .run()
    .await?;
    eventually("the binding is in force", || async {
        ns.kubectl(&format!("auth can-i list csivolumeinfos --as {user}"))
            .run()
            .await
    })
    .await?;
    let mut config = sandbox.kubectl("config view --raw -o json").json().await?;
    config["users"][0]["user"]["as"] = json!(user);
    let path = sandbox.dir().join(format!("{}-{user}.json", ns.name()));
    fs::write(&path, config.to_string())?;
    Ok(ns.plugin(line).arg("--kubeconfig").arg(path.display()))
}

/// All that a terminal shows when the plugin runs on it and `typed` is entered. util-linux's `script` supplies it.
async fn on_a_terminal(ns: &Namespace, line: &str, typed: &str) -> Result<String> {
    let command = format!("kubectl volwarden {line} -n {}", ns.name());
    let mut script = isolated(ns.sandbox(), "/usr/bin/script");
    script
        .args(["--quiet", "--command", &command, "/dev/null"])
        .env("TERM", "xterm");
    let mut script = script.stdin(Stdio::piped()).spawn()?;
    let mut keyboard = script
        .stdin
        .take()
        .ok_or_else(|| Error::failed("it is not piped"))?;
    keyboard.write_all(typed.as_bytes()).await?;
    Ok(String::from_utf8_lossy(&script.wait_with_output().await?.stdout).into_owned())
}

fn isolated(sandbox: &Sandbox, program: &str) -> Command {
    let bin = sandbox.dir().join("bin");
    let mut command = Command::new(bin.join(program));
    command
        .env_clear()
        .env("PATH", bin)
        .env("KUBECONFIG", sandbox.dir().join("kubeconfig"));
    command.stdout(Stdio::piped()).kill_on_drop(true);
    command
}
