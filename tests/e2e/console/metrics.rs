//! The alerts, the dashboard and the manual, against what the processes really export.

use std::collections::BTreeSet;

use serde_json::json;
use volwarden_sandbox::{Result, Sandbox, ensure, eventually, fixtures};

use crate::ownership::guest::{CLAIM, attached};

const ALERTS: &str = include_str!("../../../charts/volwarden/files/alerts.yaml");
const DASHBOARD: &str = include_str!("../../../charts/volwarden/files/dashboard.json");
const MANUAL: &str = include_str!("../../../docs/reference/metrics.md");

pub async fn what_is_queried_is_exported_and_what_is_exported_is_documented(
    sandbox: Sandbox,
) -> Result {
    // Two counters appear only with their first count: a change to CNS, and a group that fails.
    let (guest, _) = attached(&sandbox, "metrics").await?;
    let ns = &guest.ns;
    let labelled = json!({"metadata": {"labels": {"app": "db"}}});
    ns.create(&fixtures::claim(ns.name(), "spare")).await?;
    ns.volume_id("spare").await?;
    for claim in ["data", "spare"] {
        ns.patch(CLAIM, claim, &labelled).await?;
    }
    let group = fixtures::group(ns.name(), "nightly", ns.name(), "db");
    ns.apply(&[fixtures::group_class(ns.name()), group]).await?;

    let scrape = eventually("every queried series is exported", || async {
        let mut scrape = String::new();
        for pod in [
            sandbox.reconciler().pods().await?,
            sandbox.webhook().pods().await?,
            vec![sandbox.node("sandbox").agent().await?],
        ]
        .concat()
        {
            scrape += &pod.metrics().await?;
        }
        for (name, matcher) in selectors(ALERTS).chain(selectors(DASHBOARD)) {
            // A counter has a series only for the values that have occurred.
            let label = match matcher.split_once('"') {
                Some((label, _)) if name.ends_with("_total") => label,
                _ => matcher,
            };
            let mut samples = scrape
                .lines()
                .filter(|line| line.split(['{', ' ']).next() == Some(name));
            ensure!(
                samples.any(|line| line.contains(label)),
                "there is no {name}{{{label}}}"
            );
        }
        Ok(scrape)
    });
    let scrape = scrape.await?;
    ns.delete("VolumeGroupSnapshot", "nightly").await?;

    let families = scrape
        .lines()
        .filter_map(|line| line.strip_prefix("# TYPE ")?.split_once(' '));
    let exported = families
        .map(|(name, kind)| format!("{name}{}", if kind == "counter" { "_total" } else { "" }));
    let exported: BTreeSet<String> = exported.collect();
    let documented: BTreeSet<String> = selectors(MANUAL).map(|(name, _)| name.to_owned()).collect();
    let differing: Vec<_> = exported.symmetric_difference(&documented).collect();
    ensure!(
        differing.is_empty(),
        "docs/reference/metrics.md and the code disagree on {differing:?}"
    );
    Ok(())
}

/// Each metric that the text names, with what stands in its braces.
fn selectors(text: &str) -> impl Iterator<Item = (&str, &str)> {
    text.match_indices("volwarden_").map(|(start, _)| {
        let rest = &text[start..];
        let (name, rest) = rest.split_at(
            rest.find(|c: char| !c.is_ascii_lowercase() && c != '_')
                .unwrap_or(rest.len()),
        );
        let matcher = rest
            .strip_prefix('{')
            .and_then(|rest| rest.split('}').next());
        (name, matcher.unwrap_or_default())
    })
}
