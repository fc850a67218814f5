//! The alerts and the dashboard, as the chart renders them. The tests that need `promtool` are
//! reported as ignored while it is not on PATH.

mod promql;
pub mod scraped;

use std::{fs, path::Path, process::Command};

use libtest_mimic::Trial;
use serde_json::{Value, json};
use volwarden_sandbox::{Error, Result, ensure, ensure_eq, install_tools};

const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../charts/volwarden");
const CASES: &str = include_str!("alerts.test.yaml");
const RUNBOOK: &str = include_str!("../../../docs/reference/runbook.md");

pub fn tests() -> Vec<Trial> {
    let no_promtool = Command::new("promtool").arg("--version").output().is_err();
    let trial = |name: &str, test: fn() -> Result| {
        Trial::test(format!("monitoring::{name}"), move || Ok(test()?))
    };
    vec![
        trial("alerts_fire_when_they_should_and_only_then", alerts_fire)
            .with_ignored_flag(no_promtool),
        trial("the_dashboards_queries_parse", queries_parse).with_ignored_flag(no_promtool),
        trial("alerts_runbook_entries_and_cases_match", all_are_covered),
        trial("an_alert_can_be_left_out_but_not_misspelt", disabling),
    ]
}

fn alerts_fire() -> Result {
    let folder = tempfile::tempdir()?;
    fs::write(
        folder.path().join("rules.json"),
        rule_file("runbookUrl=https://example.com/runbook")?.to_string(),
    )?;
    fs::write(folder.path().join("cases.yaml"), CASES)?;
    promtool(folder.path(), &["check", "rules", "rules.json"])?;
    promtool(folder.path(), &["test", "rules", "cases.yaml"])
}

fn queries_parse() -> Result {
    let map = render("dashboard", "monitoring.dashboard.enabled=true")?;
    let dashboard: Value = serde_json::from_str(text(&map["data"]["volwarden.json"]))?;
    let targets = items(&dashboard["panels"]).flat_map(|panel| items(&panel["targets"]));
    let rules = targets.enumerate().map(|(index, target)| {
        json!({"record": format!("query{index}"), "expr": text(&target["expr"]).replace("$__rate_interval", "5m")})
    });
    let rules: Vec<_> = rules.collect();
    ensure!(!rules.is_empty(), "the dashboard has no queries");
    let folder = tempfile::tempdir()?;
    fs::write(
        folder.path().join("queries.json"),
        json!({"groups": [{"name": "all", "rules": rules}]}).to_string(),
    )?;
    promtool(folder.path(), &["check", "rules", "queries.json"])
}

fn all_are_covered() -> Result {
    let file = rule_file("enabled=true")?;
    let mut links: Vec<_> = alerts(&file)
        .map(|alert| text(&alert["annotations"]["runbook_url"]))
        .collect();
    let headings = RUNBOOK
        .lines()
        .filter_map(|line| line.strip_prefix("### Volwarden"));
    let mut entries: Vec<_> = headings
        .map(|name| format!("docs/reference/runbook.md#volwarden{}", name.to_lowercase()))
        .collect();
    links.sort_unstable();
    entries.sort_unstable();
    ensure_eq!(links, entries);
    for name in alerts(&file).map(|alert| text(&alert["alert"])) {
        ensure!(
            CASES.contains(&format!("alertname=\"{name}\"")),
            "no case makes {name} fire"
        );
    }
    Ok(())
}

fn disabling() -> Result {
    let (all, fewer) = (
        rule_file("enabled=true")?,
        rule_file("disabled={VolwardenNoLeader}")?,
    );
    let left_out = alerts(&all).filter(|alert| !alerts(&fewer).any(|kept| kept == *alert));
    ensure_eq!(
        left_out
            .map(|alert| text(&alert["alert"]))
            .collect::<Vec<_>>(),
        ["VolwardenNoLeader"]
    );
    let refusal = rule_file("disabled={NoLeader}")
        .err()
        .map(|error| error.to_string())
        .unwrap_or_default();
    ensure!(refusal.contains("no such alert: NoLeader"), "{refusal}");
    Ok(())
}

/// The PrometheusRule's spec, with one more of its values set.
fn rule_file(value: &str) -> Result<Value> {
    let values =
        format!("monitoring.prometheusRule.enabled=true,monitoring.prometheusRule.{value}");
    Ok(render("alerts", &values)?["spec"].take())
}

fn render(template: &str, values: &str) -> Result<Value> {
    let tools = tokio::runtime::Runtime::new()?.block_on(install_tools())?;
    let template = format!("templates/{template}.yaml");
    let arguments = ["template", CHART, "--show-only", &template, "--set", values];
    let manifest = run(Command::new(tools.join("helm")).env_clear().args(arguments))?;
    serde_saphyr::from_str(&manifest).map_err(Error::failed)
}

fn promtool(folder: &Path, arguments: &[&str]) -> Result {
    run(Command::new("promtool").current_dir(folder).args(arguments)).map(drop)
}

fn run(command: &mut Command) -> Result<String> {
    let output = command.output()?;
    let [stdout, stderr] =
        [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    ensure!(output.status.success(), "{stdout}{stderr}");
    Ok(stdout.into_owned())
}

fn alerts(file: &Value) -> impl Iterator<Item = &Value> {
    items(&file["groups"]).flat_map(|group| items(&group["rules"]))
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
