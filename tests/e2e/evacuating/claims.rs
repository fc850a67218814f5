//! `move`, and what comes before either command's first write.

use std::process::Stdio;

use serde_json::{Value, json};
use tokio::{io::AsyncWriteExt, process::Command};
use volwarden_sandbox::{Error, Result, Sandbox, ensure, ensure_eq, fixtures, vcenter::Rule};

use super::scene::{exits, has_line, read_until};
use crate::{
    moving::scene::{RELOCATE, Scene},
    restoring::scene::{CLAIM, has_all, rule, tenant},
};

pub async fn claims_move_by_name_or_label_and_a_refusal_has_its_cause(sandbox: Sandbox) -> Result {
    let scene = Scene::new(&sandbox, "claims").await?;
    let (data, wal, other) = tokio::try_join!(
        scene.volume("data"),
        scene.volume("wal"),
        scene.volume("other")
    )?;
    let (ns, to) = (&scene.ns, &scene.to);
    // It names a volume that is not its own, and so stays unbound.
    ns.create(&fixtures::claim_of(ns.name(), "thief", &other.pv))
        .await?;
    let label = json!({"metadata": {"labels": {"app": "db"}}});
    for claim in ["data", "wal", "thief"] {
        ns.patch(CLAIM, claim, &label).await?;
    }
    let command = |line: &str| ns.plugin(&format!("move --yes {line}"));
    for (line, words) in [
        ("thief", "has no volume yet"),
        ("absent", "there is no claim"),
        ("-l app=none", "no claim with a vSphere volume matches"),
        ("-l ' '", "cannot be empty"),
    ] {
        let refused = exits(2, command(&format!("{line} --to {to}"))).await?;
        has_all(&refused.stderr, &[words])?;
    }

    let refused = exits(1, command("data --to nowhere")).await?;
    has_line(&refused.stdout, &["/data: DatastoreNotFound", "nowhere"])?;
    let moved = exits(0, command(&format!("--to {to} data"))).await?;
    has_line(&moved.stdout, &["/data", &scene.from, to, "Moved"])?;

    let both = exits(0, command(&format!("-l app=db --to {to} -o json"))).await?;
    has_line(&both.stderr, &["thief has no volume yet, and is left out"])?;
    let both: Value = serde_json::from_str(&both.stdout)?;
    let told = both["items"].as_array().into_iter().flatten();
    let told: Value = told
        .map(|it| json!([it["volumeID"], it["reason"]]))
        .collect();
    ensure_eq!(told, json!([[data.id, "AlreadyThere"], [wal.id, "Moved"]]));
    tokio::try_join!(scene.has_moved(&data), scene.has_moved(&wal))?;
    ensure_eq!(scene.moves_of(&other).await?.len(), 0);
    Ok(())
}

pub async fn a_terminal_is_asked_and_sees_one_line_redrawn(sandbox: Sandbox) -> Result {
    let scene = Scene::new(&sandbox, "terminal").await?;
    let volume = scene.volume("data").await?;
    let held = Rule::hold_task(RELOCATE).volume(&volume.id);
    let gate = scene.vcenter().inject(held).await?;

    let line = scene.ns.plugin(&format!("move data --to {}", scene.to));
    let mut command = Command::new("/usr/bin/script");
    let wired = line.command();
    let environment = wired.as_std().get_envs();
    command
        .args([
            "--quiet",
            "--return",
            "--command",
            &line.to_string(),
            "/dev/null",
        ])
        .env_clear()
        .envs(environment.filter_map(|(name, value)| Some((name, value?))))
        .env("TERM", "xterm")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped());
    let mut child = sandbox.spawn(&mut command)?;
    let streams = child.stdin.take().zip(child.stdout.take());
    let (mut keys, mut screen) = streams.ok_or_else(|| Error::failed("it has no pipes"))?;
    let mut shown = Vec::new();
    let mut until_shown = async |words| read_until(&mut screen, &mut shown, words).await;
    until_shown("Go ahead? [y/N]").await?;
    ensure_eq!(scene.moves_of(&volume).await?.len(), 0);
    keys.write_all(b"y\n").await?;
    until_shown("\r\x1b[K\x1b[?7l[").await?;
    until_shown("] 0 of 1 done, 1 moving: ").await?;
    gate.release().await?;
    until_shown("\r\x1b[KCLAIM").await?;
    ensure_eq!(child.wait().await?.code(), Some(0));
    scene.has_moved(&volume).await
}

pub async fn missing_rights_or_consent_change_nothing(sandbox: Sandbox) -> Result {
    let scene = Scene::new(&sandbox, "rights").await?;
    let volume = scene.volume("data").await?;
    let (ns, to) = (&scene.ns, &scene.to);
    let url = scene.vcenter().datastore(&scene.from).await?.url;
    let reads = rule(&["*"], &["get", "list"]);
    let mover = json!([reads, rule(&["volumemoves"], &["create", "delete"])]);
    let suspender = json!([reads, rule(&["datastores"], &["*"])]);
    let (tenant, mover, suspender) = tokio::try_join!(
        tenant(ns),
        ns.account("mover", json!([]), mover),
        ns.account("suspender", json!([]), suspender),
    )?;
    let (one, all) = (
        format!("move data --to {to}"),
        format!("evacuate {url} --to {to}"),
    );
    for (command, words) in [
        (
            tenant.plugin(&one).arg("--yes"),
            r#"resource "persistentvolumes""#,
        ),
        (
            suspender.plugin(&one).arg("--yes"),
            r#"create resource "volumemoves""#,
        ),
        (
            suspender.plugin(&all).arg("--yes"),
            r#"create resource "volumemoves""#,
        ),
        (mover.plugin(&all).arg("--yes"), r#"resource "datastores""#),
        (mover.plugin(&one), "pass --yes"),
        (sandbox.plugin(&all), "EVERY cluster on that vCenter"),
        (
            sandbox.plugin(&all).arg(&url),
            "names the datastore that is to be emptied",
        ),
    ] {
        has_all(
            &exits(2, command).await?.stderr,
            &["nothing was changed", words],
        )?;
    }
    ensure_eq!(scene.moves_of(&volume).await?.len(), 0);
    let requests = scene.requests().await?;
    ensure!(
        requests.iter().all(|it| it["suspendProvisioning"] != true),
        "{requests:?}"
    );

    exits(0, mover.plugin(&one).arg("--yes")).await?;
    scene.has_moved(&volume).await
}
