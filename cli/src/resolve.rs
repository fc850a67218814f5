//! `kubectl volwarden resolve`: gives the reconciler a person's answer to a stuck volume.
//!
//! The answer is an annotation on the volume's record. The reconciler checks it, and either removes it
//! or says why it cannot be used. An answer that is not taken is withdrawn, so that it cannot apply
//! later, when nobody is looking.

use std::{process::ExitCode, time::Duration};

use serde_json::json;
use volwarden_shared::{
    Key, ObjectError, Objects,
    api::CsiVolumeInfo,
    conditions::Condition,
    markers::volume_info::{ABANDON, RESOLVE},
    views::Claim,
};

use crate::{
    Failure, Globals, consent, names, output, progress::Progress, rights::if_allowed,
    volumes::NotInstalled,
};

const POLL: Duration = Duration::from_millis(250);

pub(crate) const HELP: &str = "\
It needs a privileged user. The reconciler refuses a file that is the parent of another, and never \
deletes one. The exit code is 0 once the volume has settled; 1 if the answer was refused, or the \
volume is stuck again; and 2 if it could not be given or the wait ran out.";

#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("answer").required(true))]
pub(crate) struct Args {
    /// The PersistentVolumeClaim's name
    #[arg(value_parser = names::claim)]
    claim: String,

    /// The file with the disk's newest writes, as '[datastore] folder/disk.vmdk'
    #[arg(long, group = "answer", value_name = "PATH", value_parser = datastore_path)]
    file: Option<String>,

    /// Give the disk up, and release its claim and its VM
    #[arg(long, group = "answer")]
    abandon: bool,

    /// How long to wait; 0 means for as long as it takes
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = humantime::parse_duration)]
    timeout: Duration,
}

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(transparent)]
    Kubernetes(#[from] ObjectError),
    #[error("claim {0} has no disk that is out of CNS, so there is nothing to resolve")]
    NotOut(Key),
    #[error(
        "claim {0} is marked as out of CNS, but has no record to take an answer; the reconciler makes one, so try again, or run `kubectl volwarden doctor`"
    )]
    Unrecorded(Key),
    #[error("claim {0} is not stuck, so there is nothing to resolve: {1}")]
    NotStuck(Key, String),
    #[error(
        "the volume changed before the answer was taken; look again with `kubectl volwarden explain`"
    )]
    Changed,
    #[error(
        "the reconciler did not take the answer in time, so it was withdrawn; run `kubectl volwarden doctor`: {0}"
    )]
    Unheard(String),
    #[error("the answer was taken, but the volume did not settle in time: {0}")]
    Unsettled(String),
}

#[derive(Debug, PartialEq, Eq)]
enum Outcome {
    Unheard(String),
    Refused(String),
    Working(String),
    StuckAgain(String),
    Settled(String),
}

/// The reconciler judges the rest. This keeps a local path, or the word `abandon`, from reaching it.
fn datastore_path(text: &str) -> Result<String, &'static str> {
    let path = text.trim();
    let plausible =
        path.starts_with('[') && path.contains(']') && path.to_lowercase().contains(".vmdk");
    plausible
        .then(|| path.to_owned())
        .ok_or("write it as vCenter does, in quotes: '[datastore] folder/disk.vmdk'")
}

pub(crate) async fn run(args: &Args, globals: &Globals) -> Result<ExitCode, Failure> {
    let client = globals.connect().await?;
    let claim = globals.key(&client, &args.claim)?;
    let records = Objects::<CsiVolumeInfo>::new(client.clone());
    let claims = Objects::<Claim>::new(client);
    records.version().await?.ok_or(NotInstalled)?;
    let record = match choose(records.list(&claim.namespace).await?, &claim) {
        Err(Error::NotOut(_)) if is_protected(&claims, &claim).await? => {
            Err(Error::Unrecorded(claim.clone()))
        }
        chosen => chosen,
    }?;
    let Condition {
        reason, message, ..
    } = ready(&record);
    let effect = match &args.file {
        Some(file) => format!("{file} will be this volume's disk. Writes that are only in its other files are left behind."),
        None => "The disk will be given up. No file is deleted, but nothing protects the files, or holds back the claim and its VM, any longer.".to_owned(),
    };
    consent::ask(
        globals,
        &format!("Claim {claim} is {reason}: {message}\n{effect}"),
    )?;

    let answer = args.file.as_deref().unwrap_or(ABANDON);
    let request = Request {
        records,
        claims,
        record,
        answer,
        timeout: args.timeout,
    };
    request.give().await?;
    let (code, report) = request.follow().await?;
    output::print(&format!("Claim {claim}: {report}"))?;
    Ok(code)
}

async fn is_protected(claims: &Objects<Claim>, key: &Key) -> Result<bool, ObjectError> {
    let claim = if_allowed(claims.get(key).await)?.flatten();
    Ok(claim.is_some_and(|claim| claim.is_protected()))
}

fn choose(records: Vec<CsiVolumeInfo>, claim: &Key) -> Result<CsiVolumeInfo, Error> {
    let out = records
        .into_iter()
        .filter(|record| record.spec.pvc_name == claim.name && record.is_out_of_cns());
    match out.max_by_key(is_stuck) {
        Some(record) if is_stuck(&record) => Ok(record),
        Some(record) if record.is_blank() => Err(Error::Unrecorded(claim.clone())),
        Some(record) => Err(Error::NotStuck(claim.clone(), ready(&record).message)),
        None => Err(Error::NotOut(claim.clone())),
    }
}

struct Request<'a> {
    records: Objects<CsiVolumeInfo>,
    claims: Objects<Claim>,
    /// As the person saw it.
    record: CsiVolumeInfo,
    answer: &'a str,
    timeout: Duration,
}

impl Request<'_> {
    /// Compares and swaps, so that it answers only the question that the person saw.
    async fn give(&self) -> Result<(), Error> {
        let progress = Progress::start();
        loop {
            let now = self.read().await?;
            let now = now
                .filter(|now| ready(now).reason == ready(&self.record).reason)
                .ok_or(Error::Changed)?;
            // An earlier refusal of the same answer must clear first, or it would pass for the new one.
            let fresh = refusal(&now, self.answer).is_none();
            if let Some(patch) = now
                .metadata
                .patch()
                .annotation(RESOLVE, fresh.then_some(self.answer))
                .if_needed()
            {
                match self.records.mark(&patch).await {
                    Err(error) if error.is_stale() => continue,
                    marked => marked?,
                };
            }
            if fresh {
                return Ok(());
            }
            if progress.has_outlasted(self.timeout) {
                return Err(Error::Unheard(ready(&now).message));
            }
            tokio::time::sleep(POLL).await;
        }
    }

    async fn follow(&self) -> Result<(ExitCode, String), Error> {
        let mut progress = Progress::start();
        loop {
            tokio::time::sleep(POLL).await;
            let late = progress.has_outlasted(self.timeout);
            let record = self.read().await?;
            let claim = Key::new(&self.record.metadata.namespace, &self.record.spec.pvc_name);
            // Someone may have forced the record away, and the answer with it.
            if record.is_none() && is_protected(&self.claims, &claim).await? {
                return Err(Error::Changed);
            }
            match outcome(record.as_ref(), self.answer) {
                Outcome::Settled(how) => {
                    return Ok((ExitCode::SUCCESS, format!("resolved: {how}")));
                }
                Outcome::StuckAgain(why) => {
                    return Ok((
                        ExitCode::FAILURE,
                        format!("the answer was taken, but the volume is stuck again: {why}"),
                    ));
                }
                Outcome::Refused(why) => {
                    self.withdraw().await?;
                    return Ok((ExitCode::FAILURE, why));
                }
                Outcome::Unheard(message) if late => {
                    self.withdraw().await?;
                    return Err(Error::Unheard(message));
                }
                Outcome::Working(message) if late => return Err(Error::Unsettled(message)),
                Outcome::Unheard(message) => progress.tell(&format!(
                    "waiting for the reconciler to take the answer: {message}"
                )),
                Outcome::Working(message) => {
                    progress.tell(&format!("the answer was taken: {message}"));
                }
            }
        }
    }

    async fn withdraw(&self) -> Result<(), ObjectError> {
        let meta = &self.record.metadata;
        let patch = json!({"metadata": {"uid": meta.uid, "annotations": {RESOLVE: null}}});
        self.records.patch(&meta.key(), &patch).await.map(drop)
    }

    async fn read(&self) -> Result<Option<CsiVolumeInfo>, ObjectError> {
        let found = self.records.get(&self.record.metadata.key()).await?;
        Ok(found.filter(|found| found.metadata.uid == self.record.metadata.uid))
    }
}

fn outcome(record: Option<&CsiVolumeInfo>, answer: &str) -> Outcome {
    let Some(record) = record else {
        return Outcome::Settled("the volume was released, and its record is gone".to_owned());
    };
    let ready = ready(record);
    match record.metadata.annotation(RESOLVE) {
        Some(_) => {
            refusal(record, answer).map_or(Outcome::Unheard(ready.message), Outcome::Refused)
        }
        None if is_stuck(record) => Outcome::StuckAgain(ready.message),
        None if ready.holds() || !record.is_out_of_cns() => Outcome::Settled(ready.message),
        None => Outcome::Working(ready.message),
    }
}

fn refusal(record: &CsiVolumeInfo, answer: &str) -> Option<String> {
    let opening = format!("the answer {answer:?} cannot be used");
    Some(ready(record).message).filter(|message| message.starts_with(&opening))
}

fn is_stuck(record: &CsiVolumeInfo) -> bool {
    CsiVolumeInfo::STUCK.contains(&ready(record).reason.as_str())
}

fn ready(record: &CsiVolumeInfo) -> Condition {
    record.ready().cloned().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::volumes::tests::record;

    #[test]
    fn the_record_tells_what_became_of_the_answer() {
        let after = |state, reason, standing: bool, message: &str| {
            let mut record = (*record(state, "db", reason)).clone();
            message.clone_into(&mut record.status.conditions[0].message);
            record
                .metadata
                .annotations
                .extend(standing.then(|| (RESOLVE.to_owned(), ABANDON.to_owned())));
            outcome(Some(&record), ABANDON)
        };
        let (out, refused) = (
            "TRANSFERRING_TO_CSI",
            r#"the answer "abandon" cannot be used, because"#,
        );
        let of_another = r#"the answer "[ds] a.vmdk" cannot be used, because"#;
        assert_eq!(
            after(out, "DiskLost", true, refused),
            Outcome::Refused(refused.into())
        );
        assert_eq!(
            after(out, "DiskLost", true, of_another),
            Outcome::Unheard(of_another.into())
        );
        assert_eq!(
            after(out, "Detaching", false, "m"),
            Outcome::Working("m".into())
        );
        assert_eq!(
            after(out, "NeedsConsolidation", false, "m"),
            Outcome::StuckAgain("m".into())
        );
        assert_eq!(
            after("VM_MANAGED", "Attached", false, "m"),
            Outcome::Settled("m".into())
        );
        assert_eq!(
            after("CSI_MANAGED", "Abandoned", false, "m"),
            Outcome::Settled("m".into())
        );
    }

    #[test]
    fn a_file_can_never_be_read_as_giving_up() {
        for bad in [ABANDON, "", "./disk.vmdk", "[ds] folder"] {
            assert!(datastore_path(bad).is_err(), "{bad}");
        }
        assert_eq!(
            datastore_path(" [ds] a b.vmdk\n").as_deref(),
            Ok("[ds] a b.vmdk")
        );
    }
}
