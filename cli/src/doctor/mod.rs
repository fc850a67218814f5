//! `kubectl volwarden doctor`: gathers [`facts`], changing nothing, and judges them with pure checks.

mod agents;
mod audit;
mod checks;
mod dry_runs;
mod facts;
mod finding;
mod freezing;
mod moves;
mod ownership;
#[cfg(test)]
mod tests;
mod velero;
mod views;
mod vm_operator;
mod volumes;

use std::{process::ExitCode, time::Duration};

use serde_json::json;

use self::audit::AUDIT;
use self::facts::Facts;
use self::finding::{Finding, Severity};
use crate::{
    Failure, Globals,
    output::{self, Format},
    page::{self, Page},
    progress::Progress,
};

const POLL: Duration = Duration::from_secs(1);
/// kube has no deadline of its own.
const GATHER_DEADLINE: Duration = Duration::from_mins(2);

pub(crate) const HELP: &str = "\
It changes nothing, and looks at the whole cluster whatever -n says. The exit code is 0 if no check \
fails, even with warnings; 1 if one does; and 2 if the cluster cannot be read.";

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// How long to wait for a reconciler that is still starting; 0 means for as long as it takes
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = humantime::parse_duration)]
    timeout: Duration,

    /// The output format
    #[arg(short, long, value_enum, default_value_t)]
    output: Format,
}

pub(crate) async fn run(args: &Args, globals: &Globals) -> Result<ExitCode, Failure> {
    let client = globals.connect().await?;
    let mut progress = Progress::start();
    let mut earlier = None;
    let findings = loop {
        let gathered = tokio::time::timeout(
            GATHER_DEADLINE,
            Facts::gather(globals, &client, earlier.as_ref()),
        )
        .await;
        let facts = gathered
            .map_err(|_| "the API server did not answer in time; check the connection to it")??;
        let findings = checks::diagnose(facts.as_ref());
        let early = findings.iter().find(|it| it.severity == Severity::Early);
        let first_audit = (facts.as_ref().is_some_and(Facts::awaits_first_audit))
            .then_some("no audit has ended yet");
        match early.map(|it| it.message.as_str()).or(first_audit) {
            Some(why) if !progress.has_outlasted(args.timeout) => {
                progress.tell(&format!("waiting: {why}"));
            }
            _ => break findings,
        }
        earlier = earlier.or(facts);
        tokio::time::sleep(POLL).await;
    };
    let healthy = !findings.iter().any(Finding::fails);
    match args.output {
        Format::Text => report(&findings).print()?,
        Format::Json => output::print_json(&json!({"healthy": healthy, "findings": findings}))?,
    }
    Ok(u8::from(!healthy).into())
}

fn report(findings: &[Finding]) -> Page {
    let width = findings
        .iter()
        .map(|finding| finding.check.len())
        .max()
        .unwrap_or_default();
    let mut page = Page::default();
    for Finding {
        check,
        severity,
        message,
        remedy,
        ..
    } in findings
    {
        let badge = match severity {
            Severity::Ok => (page::GOOD, "ok  "),
            Severity::Skipped => (page::PLAIN, "skip"),
            Severity::Warning => (page::WAITING, "warn"),
            Severity::Early | Severity::Failed => (page::BAD, "FAIL"),
        };
        page.line(&[
            badge,
            (page::PLAIN, &format!("  {check:width$}  {message}")),
        ]);
        if !remedy.is_empty() {
            page.line(&[
                (page::HEADING, &format!("      {:width$}  Remedy: ", "")),
                (page::PLAIN, remedy),
            ]);
        }
    }
    let failures = findings.iter().filter(|finding| finding.fails()).count();
    let warnings = findings
        .iter()
        .filter(|finding| finding.severity == Severity::Warning)
        .count();
    let is_unaudited = |it: &Finding| it.check == AUDIT.0 && it.severity == Severity::Skipped;
    let (style, summary) = if failures > 0 {
        (page::BAD, "Not healthy")
    } else if findings.iter().any(|finding| finding.is_doubt) {
        (page::WAITING, "Not known to be healthy")
    } else if findings.iter().any(is_unaudited) {
        (
            page::WAITING,
            "Healthy install, but the volumes are not audited",
        )
    } else {
        (page::GOOD, "Healthy")
    };
    page.line(&[]);
    page.line(&[
        (style, summary),
        (
            page::PLAIN,
            &format!(": {failures} failed, {warnings} warned."),
        ),
    ]);
    page
}
