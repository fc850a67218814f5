//! The tests that run the table.

use serde_json::{Value, json};
use volwarden_sandbox::{Result, Sandbox, ensure, ensure_eq, eventually};

use super::requests::{Reply, dry_run, plant, planted_table, write};
use super::table::{Case, Table, WhenDown};

/// Waits for one whole pass in which each case is as expected, so that no write is allowed only
/// because a cache had yet to fill.
async fn all_hold(
    sandbox: &Sandbox,
    cases: &[Case],
    is_expected: fn(&Case, &Reply) -> bool,
) -> Result {
    eventually("every case is as expected", || async {
        let mut surprises = Vec::new();
        for case in cases {
            let reply = dry_run(sandbox, case).await?;
            if !is_expected(case, &reply) {
                let Reply {
                    code,
                    warnings,
                    body,
                } = &reply;
                let (markers, message) = (&body["metadata"]["finalizers"], reply.message());
                surprises.push(format!(
                    "{}: {code} {message} {warnings:?} {markers}",
                    case.name
                ));
            }
        }
        ensure!(surprises.is_empty(), "{}", surprises.join("\n"));
        Ok(())
    })
    .await
}

fn begin_with(lines: &[&str], starts: &[String]) -> bool {
    lines.len() == starts.len()
        && lines
            .iter()
            .zip(starts)
            .all(|(line, start)| line.starts_with(&format!("{start}: ")))
}

fn has_verdict(case: &Case, reply: &Reply) -> bool {
    let (denied, warned) = case.expected();
    let warnings = reply.warnings.iter().map(String::as_str);
    let warnings: Vec<_> = warnings
        .filter(|warning| warning.starts_with(&case.rule))
        .collect();
    reply.was_refused_by_the_crd(case)
        || reply.passed() == denied.is_empty()
            && begin_with(&reply.denials(), &denied)
            && begin_with(&warnings, &warned)
            && case.results_in(&reply.body)
}

fn is_blocked_if_dangerous(case: &Case, reply: &Reply) -> bool {
    match case.when_down {
        WhenDown::Refused => reply.message().contains("failed calling webhook"),
        WhenDown::Passes => reply.got_past_admission(case),
    }
}

pub async fn every_case_has_its_verdict(sandbox: Sandbox) -> Result {
    let table = planted_table(&sandbox).await?;
    all_hold(&sandbox, &table.cases, has_verdict).await?;

    // A dry run is judged like any write, but only a real one shows that a denial keeps the data.
    let content = || async {
        sandbox
            .in_namespace("shop")
            .get("VolumeGroupSnapshotContent", "nightly")
            .await
    };
    let before = content().await?;
    for case in table.cases.iter().filter(|case| !case.denied.is_empty()) {
        let reply = write(&sandbox, case).await?;
        ensure!(has_verdict(case, &reply), "{}: {reply:?}", case.name);
    }
    ensure_eq!(content().await?, before);
    let denials = r#"volwarden_admission_verdicts_total{rule="group-selector",verdict="denied"}"#;
    ensure!(
        sandbox.webhook().metric(denials).await? >= 6.0,
        "the denials were not counted"
    );
    Ok(())
}

pub async fn every_stock_write_passes(sandbox: Sandbox) -> Result {
    let table = planted_table(&sandbox).await?;
    all_hold(&sandbox, &table.cases, has_verdict).await?;
    replay_stock_writes(&sandbox, &table).await
}

async fn replay_stock_writes(sandbox: &Sandbox, table: &Table) -> Result {
    for case in &table.stock_writes {
        let reply = write(sandbox, case).await?;
        // Admission comes first, so it has let through a create that finds its object there.
        let is_repeat = reply.body["reason"] == "AlreadyExists";
        ensure!(
            reply.got_past_admission(case) || is_repeat,
            "{}: {}",
            case.name,
            reply.message()
        );
    }
    sandbox
        .in_namespace("shop")
        .gone("VolumeGroupSnapshotContent", "stock")
        .await
}

pub async fn a_dead_webhook_blocks_only_the_dangerous_writes(sandbox: Sandbox) -> Result {
    let table = planted_table(&sandbox).await?;
    sandbox.webhook().kill().await?;
    all_hold(&sandbox, &table.cases, is_blocked_if_dangerous).await?;
    replay_stock_writes(&sandbox, &table).await
}

pub async fn observe_mode_only_warns_but_for_the_volume_info_writer(sandbox: Sandbox) -> Result {
    let mut cases = planted_table(&sandbox).await?.cases;
    // With no mutation to put it back, a dropped annotation would also earn a warning.
    cases.retain(|case| case.results.is_none() || case.target.is_none());
    for case in cases
        .iter_mut()
        .filter(|case| !case.rule.ends_with("-writer"))
    {
        case.warned.append(&mut case.denied);
        case.results = case
            .results
            .as_ref()
            .map(|_| case.object["metadata"].clone());
        case.when_down = WhenDown::Passes;
    }
    let drop_hold = json!({"metadata": {"annotations": {"delete.check.vmoperator.vmware.com/volwarden": null}}});
    let vm = cases
        .iter()
        .find(|case| case.target.as_deref() == Some("VirtualMachine/db"));
    let unheld = json!({
        "annotations": {"vmoperator.vmware.com/vm-owned-volumes": "true"},
        "finalizers": ["volwarden.io/vm-protection"],
    });
    cases.extend(vm.cloned().map(|vm| Case {
        patch: Some(drop_hold),
        results: Some(unheld),
        warned: Vec::new(),
        ..vm
    }));

    all_hold(&sandbox, &cases, has_verdict).await?;
    sandbox.webhook().kill().await?;
    all_hold(&sandbox, &cases, is_blocked_if_dangerous).await
}

pub async fn a_namespace_with_protected_objects_is_deleted(sandbox: Sandbox) -> Result {
    let table = planted_table(&sandbox).await?;
    let namespace = sandbox.namespace("doomed").await?;
    let names = ["db", "archive", "csi-volume-info-vol-archive"];
    let copies = table
        .world
        .iter()
        .filter(|object| names.iter().any(|name| object["metadata"]["name"] == *name));
    let copies: Vec<Value> = copies
        .cloned()
        .map(|mut object| {
            json_patch::merge(
                &mut object,
                &json!({"metadata": {"namespace": namespace.name(), "finalizers": null}}),
            );
            object
        })
        .collect();
    plant(&sandbox, &copies).await?;
    eventually("a user may not delete the retained claim", || async {
        let refusal = namespace
            .kubectl("delete pvc archive --dry-run=server")
            .refused()
            .await?;
        ensure!(refusal.contains("claim-held: "), "{refusal}");
        Ok(())
    })
    .await?;
    namespace.delete("Namespace", namespace.name()).await?;
    namespace.gone("Namespace", namespace.name()).await
}

pub async fn check_denies_what_the_cluster_denies(sandbox: Sandbox) -> Result {
    let table = Table::at("v1");
    let world = sandbox.dir().join("world.json");
    let items = [table.world, vec![Table::content_crd()]].concat();
    std::fs::write(
        &world,
        json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string(),
    )?;
    let mut denials: Vec<_> = table
        .cases
        .iter()
        .filter(|case| !case.denied.is_empty())
        .collect();
    denials.dedup_by_key(|case| &case.rule);
    ensure_eq!(denials.len(), 21);
    for case in denials {
        let check = sandbox
            .plugin("check -o json -f - --old")
            .arg(world.display());
        let output = check.manifests(&[case.objects().1]).output().await?;
        ensure!(
            output.code == 1,
            "{}: {}{}",
            case.name,
            output.stdout,
            output.stderr
        );
        let report: Value = serde_json::from_str(&output.stdout)?;
        let mut findings = report["objects"][0]["findings"]
            .as_array()
            .into_iter()
            .flatten();
        ensure!(
            findings.any(|finding| finding["rule"] == case.rule),
            "{}: {report}",
            case.name
        );
    }
    Ok(())
}
