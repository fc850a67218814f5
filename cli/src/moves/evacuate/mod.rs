//! `kubectl volwarden evacuate`: suspends provisioning on a datastore, and moves our volumes off it.

mod report;
mod source;
#[cfg(test)]
mod tests;

use std::{
    collections::HashMap,
    process::ExitCode,
    time::{Duration, Instant},
};

use clap::builder::NonEmptyStringValueParser;
use jiff::Timestamp;
use serde_json::{Value, json};
use volwarden_shared::{
    ObjectError, Objects, Write,
    api::{Contents, Datastore, OccupantKind, VolumeMove},
};

use self::report::{Report, question, stays_suspended};
use super::{
    batch::{Batch, Goal},
    options::Options,
    outcome,
    session::{Session, Wait, label, unchanged, until_stopped},
};
use crate::{
    Failure, Globals, consent,
    datastores::{command_to_resume, title},
    output::{self, Format, count},
    views::is_live,
};

/// A volume that is being created looks like an orphan until it has its PersistentVolume.
const CREATES_END_WITHIN: Duration = Duration::from_secs(5);

pub(crate) const HELP: &str = "\
It suspends provisioning on the datastore, for every cluster on that vCenter, and leaves it suspended. \
It then moves this cluster's volumes, and lists all that remains. If you stop waiting, the moves go on, \
and the same command picks them up. The exit code is 1 if a volume of this cluster remains, even an \
orphan, or a move has harmed one; otherwise 2 if it could not look everywhere; and otherwise 0.";

#[derive(Debug, clap::Args)]
#[command(mut_arg("to", |to| to.num_args(1..)))]
pub(crate) struct Args {
    /// The datastore's name in vCenter, its URL, or its Datastore's name
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    datastore: String,

    #[command(flatten)]
    options: Options,
}

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("--to names the datastore that is to be emptied")]
    ToItself,
    #[error("someone has deleted Datastore {0}; run the command again")]
    Deleted(String),
    #[error("someone has resumed provisioning there")]
    Resumed,
}

struct Evacuation {
    session: Session,
    batch: Batch,
    /// As last seen.
    source: Datastore,
    /// Whether this run has made the Datastore.
    is_own: bool,
    /// Whether this run has asked for a suspension that it has not seen yet.
    awaits_mark: bool,
}

pub(crate) async fn run(args: &Args, globals: &Globals) -> Result<ExitCode, Failure> {
    let options = &args.options;
    if globals.namespace.is_some() {
        output::warn("an evacuation covers the whole cluster, whatever -n says");
    }
    let session = Session::open(globals, options).await?;
    let evacuation = Evacuation::prepare(session, args).await;
    let mut evacuation = evacuation.map_err(unchanged)?;
    if !options.dry_run {
        consent::announce(globals, &question(&evacuation.source, options))?;
        eprintln!("{}", evacuation.batch.what_goes_on());
    }
    let contents = until_stopped(options.timeout, evacuation.carry_out()).await;
    evacuation.close().await;
    let contents = contents.map_err(|cause| evacuation.unfinished(&cause))?;

    let report = Report::new(&evacuation.source, &contents, &evacuation.batch);
    outcome::warn(&report.moves);
    match options.output {
        Format::Json => output::print_json(&report)?,
        Format::Text => output::print(&report.text())?,
    }
    Ok(report.exit_code().into())
}

impl Evacuation {
    async fn prepare(session: Session, args: &Args) -> Result<Self, Failure> {
        let (options, source) = (&args.options, &args.datastore);
        let source = source::find(&session.client, source).await?;
        if options.to.iter().any(|it| source::is_called(&source, it)) {
            return Err(Error::ToItself.into());
        }
        let label = label(options, "evacuate", &source.spec.url);
        let this = Self {
            batch: Batch::new(label, options, Goal::Leave),
            is_own: source.metadata.name.is_empty(),
            awaits_mark: !options.dry_run && !source.spec.suspend_provisioning,
            session,
            source,
        };
        let spec = json!({"suspendProvisioning": !options.dry_run, "listContents": 1});
        let write = this.write(spec);
        this.session.rehearse(&this.batch, Some(write)).await?;
        this.session.moves().await?;
        Ok(this)
    }

    /// Gives the last listing.
    async fn carry_out(&mut self) -> Result<Contents, Failure> {
        if self.batch.options.dry_run {
            let contents = self.list().await?;
            self.add(&contents);
            self.session.follow(&mut self.batch).await?;
            return Ok(contents);
        }
        self.suspend().await?;
        let mut orphans = HashMap::new();
        loop {
            // Both come before the listing, which may miss a volume that is on its way.
            let arrivals = self.adopt().await?;
            let was_done = self.batch.is_done();
            let contents = self.list().await?;
            let others = contents.others.iter();
            let newest_orphan = (others.filter(|it| it.kind == OccupantKind::Orphan))
                .map(|it| *orphans.entry(it.name.clone()).or_insert_with(Instant::now))
                .max();
            let rest = newest_orphan.and_then(|it| CREATES_END_WITHIN.checked_sub(it.elapsed()));
            if self.add(&contents) || !was_done {
                self.session.follow(&mut self.batch).await?;
            } else if arrivals > 0 {
                self.await_arrivals().await?;
            } else if let Some(rest) = rest {
                let awaited = "Waiting to see whether an orphan is a new volume";
                self.session.meter.show(awaited);
                tokio::time::sleep(rest).await;
            } else {
                return Ok(contents);
            }
        }
    }

    fn add(&mut self, contents: &Contents) -> bool {
        let volumes = contents.persistent_volumes.iter();
        (self.batch).add(volumes.map(|it| (it.clone(), String::new())))
    }

    /// Takes up the moves that leave the datastore already, and counts those that go to it.
    async fn adopt(&mut self) -> Result<usize, Failure> {
        let mut wait = Wait::start();
        let all = self.moves(&mut wait).await?;
        let leaving = all.iter().filter(|it| {
            it.status.from.url == self.source.spec.url
                && is_live(it)
                && !it.metadata.is_terminating()
        });
        let leaving = leaving.map(|it| (it.spec.persistent_volume_name.clone(), String::new()));
        self.batch.add(leaving);
        self.batch.advance(&all)?;
        Ok(self.arrivals(&all))
    }

    fn arrivals(&self, all: &[VolumeMove]) -> usize {
        let arrives = |it: &&VolumeMove| it.is_moving() && it.status.to.url == self.source.spec.url;
        all.iter().filter(arrives).count()
    }

    async fn await_arrivals(&mut self) -> Result<(), Failure> {
        let mut wait = Wait::start();
        loop {
            let all = self.moves(&mut wait).await?;
            let awaited = match self.arrivals(&all) {
                0 => return Ok(()),
                moves => format!("Waiting for {} to this datastore", count(moves, "move")),
            };
            self.session.meter.show(&awaited);
            self.session.pause(&mut wait, true, &awaited).await?;
        }
    }

    async fn moves(&mut self, wait: &mut Wait) -> Result<Vec<VolumeMove>, Failure> {
        loop {
            let all = self.session.moves().await;
            if let Some(all) = self.session.tolerate(all)? {
                return Ok(all);
            }
            let awaited = "the moves cannot be read";
            self.session.pause(wait, false, awaited).await?;
        }
    }

    async fn suspend(&mut self) -> Result<(), Failure> {
        let (mut wait, mut is_asked) = (Wait::start(), false);
        loop {
            let change = (!is_asked).then(|| json!({"suspendProvisioning": true}));
            is_asked |= self.refresh(change).await?;
            let suspension = self.source.status.suspension.clone().unwrap_or_default();
            if is_asked && !self.source.spec.suspend_provisioning {
                return Err(Error::Resumed.into());
            } else if is_asked && suspension.marked {
                self.awaits_mark = false;
                return Ok(());
            } else if !suspension.error.is_empty() {
                let error = format!("Cannot suspend provisioning: {}", suspension.error);
                self.session.meter.say(&error);
            }
            let awaited = "Suspending provisioning";
            self.session.meter.show(awaited);
            self.session.pause(&mut wait, false, awaited).await?;
        }
    }

    /// Gives a listing that began after this call.
    async fn list(&mut self) -> Result<Contents, Failure> {
        let (mut wait, mut is_asked) = (Wait::start(), false);
        loop {
            // A number that no earlier request had, even if it was set back to 0 since.
            let next = self.source.spec.list_contents.saturating_add(1);
            let number = Timestamp::now().as_millisecond().max(next);
            let change = (!is_asked).then(|| json!({"listContents": number}));
            is_asked |= self.refresh(change).await?;
            // Another run may ask again, which does as well, or withdraw the request as it ends.
            let request = self.source.spec.list_contents;
            is_asked &= request != 0;
            let contents = self.source.status.contents.as_ref();
            if let Some(contents) = contents.filter(|it| is_asked && it.request == request) {
                return Ok(contents.clone());
            }
            let awaited = format!("Listing {}", title(&self.source));
            self.session.meter.show(&awaited);
            self.session.pause(&mut wait, false, &awaited).await?;
        }
    }

    /// Makes a change to the spec, if there is one, and reads the Datastore. False if it must be tried again.
    async fn refresh(&mut self, change: Option<Value>) -> Result<bool, Failure> {
        let read = self.change_and_read(change).await;
        match self.session.tolerate(read)? {
            Some(Some(source)) => self.source = source,
            Some(None) => return Err(Error::Deleted(self.source.metadata.name.clone()).into()),
            None => return Ok(false),
        }
        Ok(true)
    }

    async fn change_and_read(
        &mut self,
        change: Option<Value>,
    ) -> Result<Option<Datastore>, ObjectError> {
        if let Some(spec) = change {
            self.source.metadata = self.session.server.perform(&self.write(spec)).await?;
        }
        let source = self.datastores().get(&self.source.metadata.key()).await?;
        Ok(source.filter(|it| it.metadata.uid == self.source.metadata.uid))
    }

    fn datastores(&self) -> Objects<Datastore> {
        self.session.server.objects()
    }

    /// The audit deletes a Datastore that is not in use, so it is created with its first request.
    fn write(&self, mut spec: Value) -> Write {
        let meta = &self.source.metadata;
        if meta.name.is_empty() {
            spec["url"] = json!(self.source.spec.url);
            let object = json!({"metadata": {"generateName": "datastore-"}, "spec": spec});
            return Write::create::<Datastore>("", object);
        }
        let patch = json!({"metadata": {"uid": meta.uid}, "spec": spec});
        Write::patch::<Datastore>(&meta.key(), patch)
    }

    /// Leaves only a suspension that is in force. One that is not could take effect at any later time.
    async fn close(&mut self) {
        self.session.close(&self.batch).await;
        if self.source.metadata.name.is_empty() {
            return;
        }
        let mut spec = json!({"listContents": 0});
        if self.awaits_mark {
            spec["suspendProvisioning"] = json!(false);
        }
        let closed = async {
            if let Some(source) = self.change_and_read(Some(spec)).await? {
                self.source.spec = source.spec;
                if self.is_own && !self.source.spec.suspend_provisioning {
                    let deletion = Write {
                        version: None,
                        ..Write::delete::<Datastore>(&source.metadata)
                    };
                    self.session.server.perform(&deletion).await?;
                }
            }
            Ok::<_, ObjectError>(())
        };
        match closed.await {
            Err(error) if !error.is_stale() => output::warn(&format!(
                "the requests in the spec of Datastore {} could not be withdrawn: {error}",
                self.source.metadata.name
            )),
            _ => {}
        }
    }

    fn unfinished(&self, cause: &Failure) -> String {
        let mut lines = vec![format!("the evacuation has not finished: {cause}")];
        if !self.batch.options.dry_run && !self.batch.is_done() {
            lines.push(self.batch.what_goes_on());
        }
        if self.source.spec.suspend_provisioning {
            lines.push(stays_suspended(&command_to_resume(&self.source)));
        } else if self.awaits_mark {
            lines.push("Nothing was moved, and the request to suspend is withdrawn.".to_owned());
        }
        lines.join("\n")
    }
}
