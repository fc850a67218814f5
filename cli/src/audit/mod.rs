//! `kubectl volwarden audit`: asks for a pass, waits for it, and prints what it found.

mod report;

use std::{process::ExitCode, time::Duration};

use jiff::Timestamp;
use kube::Client;
use serde_json::json;
use tokio::time::sleep;
use volwarden_shared::{Key, ObjectError, Objects, api::Audit};

use self::report::Report;
use crate::{
    Failure, Globals,
    findings::{Audited, Blind},
    output::{self, Format},
    progress::Progress,
    release,
    rights::is_forbidden,
};

const POLL: Duration = Duration::from_millis(200);
/// How long to wait for a first pass without knowing that the audit is on.
const PATIENCE_IN_THE_DARK: Duration = Duration::from_secs(30);

pub(crate) const NOT_SERVED: &str = "this cluster lacks the audit's kinds; install or upgrade Volwarden's chart, or check --context";

pub(crate) const HELP: &str = "\
It changes nothing in vCenter. If you may not ask for a pass, it shows the last one. The exit code is \
1 if there is a confirmed error that is not dismissed; otherwise 2 if it could not look, or could not \
make a check that finds errors; and otherwise 0.";

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// How long to wait for the pass; 0 means for as long as it takes
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = humantime::parse_duration)]
    timeout: Duration,

    /// The output format
    #[arg(short, long, value_enum, default_value_t)]
    output: Format,
}

/// What came of asking for a pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Request {
    Answered,
    Forbidden,
    TimedOut,
}

pub(crate) async fn run(args: &Args, globals: &Globals) -> Result<ExitCode, Failure> {
    if globals.namespace.is_some() {
        output::warn("an audit covers the whole cluster, whatever -n says");
    }
    let client = globals.connect().await?;
    let audits = Objects::<Audit>::new(client.clone());
    audits.version().await?.ok_or(NOT_SERVED)?;
    let reconcilers = release::reconcilers(&client).await?;
    let request = match Blind::of_release(reconcilers.as_deref()) {
        None => Some(ask(&client, args.timeout, reconcilers.is_some()).await?),
        Some(_) => None,
    };
    let (audited, now) = (Audited::read(&client).await?, Timestamp::now());
    let blind = match request {
        // Its age would be judged by two clocks, and is known without them.
        Some(Request::Answered) if !audited.is_hidden && audited.pass.is_some() => None,
        Some(Request::TimedOut) if audited.pass.is_some() => Some(Blind::TimedOut),
        _ => audited.blindness(reconcilers.as_deref(), now),
    };
    if request == Some(Request::Forbidden) && audited.pass.is_some() {
        output::warn("you may not ask for a pass, so this is the last one");
    }
    let report = Report::new(&audited, blind, request == Some(Request::Answered));
    match args.output {
        Format::Text => report.page(now).print()?,
        Format::Json => output::print_json(&report)?,
    }
    Ok(report.exit_code().into())
}

/// Waits for a pass that began after this call. `is_on` is false if that is not known of the audit.
pub(crate) async fn ask(
    client: &Client,
    timeout: Duration,
    is_on: bool,
) -> Result<Request, ObjectError> {
    match wait(&Objects::new(client.clone()), timeout, is_on).await {
        Err(error) if is_forbidden(&error) => Ok(Request::Forbidden),
        request => request,
    }
}

async fn wait(
    audits: &Objects<Audit>,
    timeout: Duration,
    is_on: bool,
) -> Result<Request, ObjectError> {
    let (key, mut progress) = (Key::cluster(Audit::NAME), Progress::start());
    let mut asked: Option<Audit> = None;
    loop {
        if let Some(audit) = audits.get(&key).await? {
            let answered = audit.status.last_pass.as_ref().map_or(0, |it| it.request);
            // A request is lost if the object is deleted or replaced.
            let standing = asked.as_ref().filter(|it| {
                it.metadata.uid == audit.metadata.uid && it.spec.request <= audit.spec.request
            });
            match standing.map(|it| it.spec.request) {
                Some(request) if answered >= request => return Ok(Request::Answered),
                Some(_) => progress.tell("waiting for the pass to end"),
                None => {
                    let patch = json!({
                        "metadata": {"resourceVersion": audit.metadata.resource_version},
                        "spec": {"request": audit.spec.request.max(answered).saturating_add(1)},
                    });
                    asked = match audits.patch(&key, &patch).await {
                        Err(error) if error.is_stale() => None,
                        patched => Some(patched?),
                    };
                }
            }
        } else if !is_on && progress.has_outlasted(PATIENCE_IN_THE_DARK) {
            return Ok(Request::TimedOut);
        } else {
            progress.tell("waiting for the reconciler's first pass");
        }
        if progress.has_outlasted(timeout) {
            return Ok(Request::TimedOut);
        }
        sleep(POLL).await;
    }
}
