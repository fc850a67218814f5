//! `kubectl volwarden doctor`: gathers [`facts`], changing nothing, and judges them with pure checks.

mod checks;
mod facts;
mod ownership;
#[cfg(test)]
mod tests;
mod trials;
mod vm_operator;
mod volumes;

use std::{process::ExitCode, time::Duration};

use serde::Serialize;
use serde_json::json;

use self::facts::Facts;
use crate::{
    Failure, Globals,
    output::{self, Format},
    page::{self, Page},
    progress::Progress,
};

const POLL: Duration = Duration::from_secs(1);
/// kube has no deadline of its own.
const LONGEST_LOOK: Duration = Duration::from_mins(2);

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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Verdict {
    Ok,
    Skipped,
    Warning,
    /// A failure that a reconciler which has only just started would also show, so it is given time.
    #[serde(rename = "failed")]
    Early,
    Failed,
}

#[derive(Clone, Debug, Serialize)]
struct Finding {
    check: &'static str,
    verdict: Verdict,
    message: String,
    /// Empty only where nothing is wrong.
    remedy: String,
}

/// A check's name, from which its findings are made.
#[derive(Clone, Copy)]
struct Check(&'static str);

impl Check {
    fn ok(self, message: impl Into<String>) -> Finding {
        self.found(Verdict::Ok, message, "")
    }

    fn skipped(self, why: impl Into<String>) -> Finding {
        self.found(Verdict::Skipped, why, "")
    }

    fn found(
        self,
        verdict: Verdict,
        message: impl Into<String>,
        remedy: impl Into<String>,
    ) -> Finding {
        Finding {
            check: self.0,
            verdict,
            message: message.into(),
            remedy: remedy.into(),
        }
    }
}

impl Finding {
    fn fails(&self) -> bool {
        matches!(self.verdict, Verdict::Early | Verdict::Failed)
    }
}

pub(crate) async fn run(args: &Args, globals: &Globals) -> Result<ExitCode, Failure> {
    let client = globals.connect().await?;
    let mut progress = Progress::start();
    let mut earlier = None;
    let findings = loop {
        let gathered = tokio::time::timeout(
            LONGEST_LOOK,
            Facts::gather(globals, &client, earlier.as_ref()),
        )
        .await;
        let facts = gathered
            .map_err(|_| "the API server did not answer in time; check the connection to it")??;
        let findings = checks::diagnose(facts.as_ref());
        match findings
            .iter()
            .find(|finding| finding.verdict == Verdict::Early)
        {
            Some(early) if !progress.has_outlasted(args.timeout) => {
                progress.tell(&format!("waiting: {}", early.message));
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
        verdict,
        message,
        remedy,
    } in findings
    {
        let badge = match verdict {
            Verdict::Ok => (page::GOOD, "ok  "),
            Verdict::Skipped => (page::PLAIN, "skip"),
            Verdict::Warning => (page::WAITING, "warn"),
            Verdict::Early | Verdict::Failed => (page::BAD, "FAIL"),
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
        .filter(|finding| finding.verdict == Verdict::Warning)
        .count();
    let (style, summary) = if failures == 0 {
        (page::GOOD, "Healthy")
    } else {
        (page::BAD, "Not healthy")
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
