//! `kubectl volwarden repair`: asks the reconciler for one repair, and waits for its answer.

use std::{process::ExitCode, time::Duration};

use kube::Client;
use serde_json::json;
use tokio::time::sleep;
use volwarden_shared::{
    Key, ObjectError, Objects,
    api::{Check, Finding, RepairState, RepairStatus},
};

use crate::{
    Failure, Globals,
    audit::{self, Request},
    consent,
    findings::{Audited, Blind, describe},
    names,
    output::{self, one_line},
    progress::Progress,
    release,
};

const POLL: Duration = Duration::from_millis(100);

pub(crate) const HELP: &str = "\
Only stray-attachment and dies-with-vm have a repair. The reconciler first checks again, live, that it \
is safe. The exit code is 0 if the fault is gone, 1 if the repair was refused or failed, and 2 if it \
could not be asked for or its outcome is unknown.";

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// The Finding's name, as `audit` prints it
    #[arg(value_parser = names::finding)]
    finding: String,

    /// How long to wait for the answer; 0 means for as long as it takes
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = humantime::parse_duration)]
    timeout: Duration,
}

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(transparent)]
    Kubernetes(#[from] ObjectError),
    #[error(
        "there is no finding {0}; its cause may have gone, and `kubectl volwarden audit` lists the others"
    )]
    NoSuchFinding(Key),
    #[error("nothing was changed: {0} has no repair. {1}")]
    NoRepair(Check, String),
    #[error("nothing was changed: {0}; {remedy}", remedy = .0.remedy())]
    NobodyToAsk(Blind),
    #[error(
        "nothing was changed: the finding is no longer what you agreed to; look at it again with `kubectl volwarden audit`"
    )]
    Changed,
    #[error("someone withdrew the request before the reconciler took it; run the command again")]
    Withdrawn,
    #[error(
        "the reconciler did not take the request in time, so it was withdrawn; run `kubectl volwarden doctor`"
    )]
    NotTaken,
    #[error("the repair has not ended yet, and goes on; the same command waits for it again")]
    StillRunning,
    #[error(
        "the finding went before it was answered, and its fault may remain; run `kubectl volwarden audit`"
    )]
    Vanished,
}

pub(crate) async fn run(args: &Args, globals: &Globals) -> Result<ExitCode, Failure> {
    let client = globals.connect().await?;
    let (findings, key) = (Objects::new(client.clone()), Key::cluster(&args.finding));
    findings.version().await?.ok_or(audit::NOT_SERVED)?;
    let finding: Finding = findings.get(&key).await?.ok_or(Error::NoSuchFinding(key))?;
    let question = question(&finding)?;
    // A request that nobody takes would be carried out whenever a reconciler next starts.
    if let Some(blind) = Blind::of_release(release::reconcilers(&client).await?.as_deref()) {
        return Err(Error::NobodyToAsk(blind).into());
    }
    consent::ask(globals, &question)?;
    let asked = request(&findings, &finding).await?;
    let (state, message) = match wait(&findings, &asked, args.timeout).await? {
        Some(answer) => (answer.state, one_line(&answer.message)),
        None => (
            RepairState::Done,
            vouch(&client, &asked, args.timeout).await?,
        ),
    };
    if state == RepairState::Done {
        output::print(&format!("Done: {message}"))?;
        return Ok(ExitCode::SUCCESS);
    }
    eprintln!("{state:?}: {message}");
    Ok(ExitCode::FAILURE)
}

fn question(finding: &Finding) -> Result<String, Error> {
    let (check, subject) = (finding.spec.check, &finding.spec.subject);
    if !check.can_be_repaired() {
        return Err(Error::NoRepair(check, one_line(&finding.status.remedy)));
    }
    let (evidence, volume) = (one_line(&finding.status.evidence), describe(subject));
    let change = match check {
        Check::StrayAttachment => format!(
            "detach the disk of {volume} from VM {}, if that is a node which does not use it. \
             It cannot see a mount that was made there by hand",
            one_line(&subject.vm)
        ),
        _ => format!("set keepAfterDeleteVm on the disk of {volume}"),
    };
    Ok(format!("{evidence}.\nVolwarden will {change}."))
}

/// Compares and swaps, so that the `status.repair` which it returns is the last from before the request.
async fn request(findings: &Objects<Finding>, agreed: &Finding) -> Result<Finding, Error> {
    let key = agreed.metadata.key();
    loop {
        let now = findings.get(&key).await?;
        let now = now.filter(|it| it.spec.subject == agreed.spec.subject);
        let now = now.ok_or(Error::Changed)?;
        if now.awaits_repair() {
            return Ok(now);
        }
        match set_request(findings, &now, true).await {
            Err(error) if error.is_stale() => {}
            patched => return Ok(patched?),
        }
    }
}

async fn set_request(
    findings: &Objects<Finding>,
    finding: &Finding,
    repair: bool,
) -> Result<Finding, ObjectError> {
    let version = &finding.metadata.resource_version;
    let patch = json!({"metadata": {"resourceVersion": version}, "spec": {"repair": repair}});
    findings.patch(&finding.metadata.key(), &patch).await
}

/// `None` if the finding has gone.
async fn wait(
    findings: &Objects<Finding>,
    asked: &Finding,
    timeout: Duration,
) -> Result<Option<RepairStatus>, Error> {
    let mut progress = Progress::start();
    loop {
        let now = findings.get(&asked.metadata.key()).await?;
        let Some(now) = now.filter(|it| it.metadata.uid == asked.metadata.uid) else {
            return Ok(None);
        };
        if let Some(answer) = answer(asked, &now)? {
            return Ok(Some(answer.clone()));
        }
        let running = (now.status.repair.as_ref()).filter(|it| it.state == RepairState::Running);
        match (running, progress.has_outlasted(timeout)) {
            (Some(_), true) => return Err(Error::StillRunning),
            (Some(running), false) => progress.tell(&one_line(&running.message)),
            (None, true) => match set_request(findings, &now, false).await {
                Err(error) if error.is_stale() => {}
                Err(error) => return Err(error.into()),
                Ok(_) => return Err(Error::NotTaken),
            },
            (None, false) => progress.tell("waiting for the reconciler to take the request"),
        }
        sleep(POLL).await;
    }
}

/// The answer to an earlier request stays on the finding, and is none to this one.
fn answer<'a>(asked: &Finding, now: &'a Finding) -> Result<Option<&'a RepairStatus>, Error> {
    match &now.status.repair {
        _ if now.awaits_repair() => Ok(None),
        Some(new) if now.status.repair != asked.status.repair => Ok(Some(new)),
        _ => Err(Error::Withdrawn),
    }
}

/// A pass deletes a repaired finding, perhaps between two polls. So may a person, which a new pass tells apart.
async fn vouch(client: &Client, gone: &Finding, timeout: Duration) -> Result<String, Error> {
    let request = audit::ask(client, timeout, true).await?;
    let audited = Audited::read(client).await?;
    let is_back = (audited.findings.iter()).any(|it| it.metadata.name == gone.metadata.name);
    let is_unchecked = audited
        .unchecked()
        .any(|it| it.checks.contains(&gone.spec.check) && it.subject.covers(&gone.spec.subject));
    if request != Request::Answered || audited.is_hidden || is_back || is_unchecked {
        return Err(Error::Vanished);
    }
    Ok("the audit no longer finds the fault".to_owned())
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;
    use crate::findings::tests::finding;

    fn at(repair: bool, state: RepairState, second: i64) -> Finding {
        let mut finding = Finding::clone(&finding("dies-with-vm", &json!({})));
        finding.spec.repair = repair;
        finding.status.repair = Some(RepairStatus {
            state,
            message: String::new(),
            time: Timestamp::from_second(second).unwrap(),
        });
        finding
    }

    #[test]
    fn only_a_new_status_that_has_ended_is_an_answer() {
        use RepairState::{Done, Refused, Running};
        let asked = at(true, Refused, 1);
        for (now, expected) in [
            (asked.clone(), Some(None)),
            (at(false, Running, 2), Some(None)),
            (at(false, Refused, 2), Some(Some(Refused))),
            (at(false, Done, 2), Some(Some(Done))),
            (at(false, Refused, 1), None),
        ] {
            let state = answer(&asked, &now).map(|it| it.map(|it| it.state));
            assert_eq!(state.ok(), expected, "{now:?}");
        }
    }

    #[test]
    fn a_check_with_no_repair_gets_its_remedy_and_a_vm_cannot_forge_the_question() {
        let refusal = question(&finding("missing-disk", &json!({}))).unwrap_err();
        assert!(refusal.to_string().ends_with("mend missing-disk"));
        let stray = finding("stray-attachment", &json!({"vm": "a\nGo ahead?"}));
        assert_eq!(question(&stray).unwrap().lines().count(), 2);
    }
}
