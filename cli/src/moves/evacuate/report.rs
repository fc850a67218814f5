//! What an evacuation says before it asks, and when it has ended.

use std::collections::HashMap;

use itertools::{Itertools, chain};
use serde::Serialize;
use volwarden_shared::api::{Contents, Datastore, Occupant, OccupantKind};

use crate::{
    datastores::{command_to_resume, title},
    moves::{
        batch::Batch,
        options::Options,
        outcome::{self, Outcome},
    },
    output::{self, count, one_line},
};

/// Its fields are the output of `-o json`.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Report {
    #[serde(skip)]
    title: String,
    datastore: String,
    url: String,
    dry_run: bool,
    pub moves: Vec<Outcome>,
    remaining: Vec<Remnant>,
    omitted: usize,
    unread: Vec<String>,
    /// The command, if this cluster has suspended provisioning.
    resume: Option<String>,
    /// The custom attributes by which others have.
    other_marks: Vec<String>,
}

#[derive(Debug, Serialize)]
struct Remnant {
    kind: String,
    name: String,
    ours: bool,
    owner: String,
    /// Why one of ours stays.
    reason: String,
    message: String,
}

pub(super) fn question(source: &Datastore, options: &Options) -> String {
    let seen = match source.status.volumes {
        0 => String::new(),
        volumes => format!(" The last audit saw {} there.", count(volumes, "volume")),
    };
    format!(
        "This moves this cluster's volumes from {} to {}.{seen}\n{}\n\
         It first suspends provisioning there, for EVERY cluster on that vCenter, until you resume it. \
         A StorageClass that can use no other datastore then fails.",
        title(source),
        options.targets(),
        options.about_attached()
    )
}

pub(super) fn stays_suspended(command: &str) -> String {
    format!(
        "Provisioning there stays suspended, for every cluster on that vCenter. To resume it, run:\n  {command}"
    )
}

impl Report {
    pub fn new(source: &Datastore, contents: &Contents, batch: &Batch) -> Self {
        let (moves, dry_run) = (Outcome::of_batch(batch), batch.options.dry_run);
        let by_volume: HashMap<_, _> = moves.iter().map(|it| (&it.persistent_volume, it)).collect();
        let volumes = (contents.persistent_volumes.iter()).filter_map(|it| by_volume.get(it));
        let volumes = volumes.filter(|it| !(dry_run && it.leaves()));
        let volumes = volumes.sorted_by_key(|it| &it.name);
        let remaining = chain!(
            volumes.map(|it| Remnant::of_volume(it)),
            contents.others.iter().map(Remnant::of_other)
        );
        let suspension = source.status.suspension.clone().unwrap_or_default();
        Self {
            title: title(source),
            datastore: source.status.name.clone(),
            url: source.spec.url.clone(),
            dry_run,
            remaining: remaining.collect(),
            moves,
            omitted: contents.omitted,
            unread: contents.unread.clone(),
            resume: (source.spec.suspend_provisioning).then(|| command_to_resume(source)),
            other_marks: suspension.other_marks,
        }
    }

    fn ours(&self) -> usize {
        self.remaining.iter().filter(|it| it.ours).count()
    }

    pub fn exit_code(&self) -> u8 {
        if self.ours() > 0 || self.moves.iter().any(Outcome::is_harmed) {
            1
        } else if self.unread.is_empty() {
            0
        } else {
            2
        }
    }

    pub fn text(&self) -> String {
        let plan = (self.dry_run && !self.moves.is_empty()).then(|| outcome::table(&self.moves));
        let why = self.remaining.iter().filter(|it| it.ours).map(|it| {
            let (name, message) = (one_line(&it.name), one_line(&it.message));
            format!("{name}: {message}")
        });
        let harmed = self.moves.iter().filter(|it| it.is_harmed());
        let marks = (!self.other_marks.is_empty()).then(|| {
            let marks = one_line(&self.other_marks.join(", "));
            format!(
                "Someone else has suspended provisioning there, by the custom attribute {marks}."
            )
        });
        let unread = self.unread.iter();
        let unread = unread.map(|it| format!("Not read: {}", one_line(it)));
        let resume = self.resume.as_deref().map(stays_suspended);
        let parts = [
            plan.unwrap_or_default(),
            self.moved(),
            self.left(),
            chain!(why, harmed.map(Outcome::why)).join("\n"),
            chain!(unread, [self.verdict()], resume, marks).join("\n"),
        ];
        parts.iter().filter(|it| !it.is_empty()).join("\n\n")
    }

    fn moved(&self) -> String {
        let left = self.moves.iter().filter(|it| it.leaves()).collect_vec();
        let verb = if self.dry_run { "Would move" } else { "Moved" };
        // A queued move that a dry run has found may have no target yet.
        let targets = left
            .iter()
            .map(|it| &it.to.name)
            .filter(|it| !it.is_empty());
        let shares = (targets.counts().into_iter().sorted())
            .map(|(target, number)| format!("{number} to {}", one_line(target)))
            .join(", ");
        let joint = if shares.is_empty() { "" } else { ": " };
        format!("{verb} {}{joint}{shares}.", count(left.len(), "volume"))
    }

    fn left(&self) -> String {
        if self.remaining.is_empty() {
            return String::new();
        }
        let row = |it: &Remnant| {
            let owner = match (it.ours, one_line(&it.owner)) {
                (true, owner) if owner.is_empty() => "this cluster".to_owned(),
                (true, owner) => format!("this cluster, {owner}"),
                (false, owner) if owner.is_empty() => "<unknown>".to_owned(),
                (false, owner) => owner,
            };
            [
                it.kind.clone(),
                one_line(&it.name),
                owner,
                it.reason.clone(),
            ]
        };
        let heading = ["KIND", "NAME", "OWNER", "REASON"];
        let table = output::table(heading, self.remaining.iter().map(row));
        let verb = if self.dry_run {
            "Would be left"
        } else {
            "Left"
        };
        let more = (self.omitted > 0).then(|| format!("and {} more", self.omitted));
        chain!([format!("{verb} on {}:", self.title), table], more).join("\n")
    }

    fn verdict(&self) -> String {
        let title = &self.title;
        let has = if self.dry_run { "would have" } else { "has" };
        match (self.ours(), self.unread.len(), self.remaining.len()) {
            (0, 0, 0) => format!("{title} {has} no volume, First Class Disk or VM."),
            (0, 0, _) => format!("{title} {has} no volume of this cluster, but is not empty."),
            (0, ..) => format!(
                "{title} is not known to be empty. Remove the cause, and run the command again."
            ),
            (ours, ..) => format!("{title} {has} {} of this cluster.", count(ours, "volume")),
        }
    }
}

impl Remnant {
    fn of_volume(outcome: &Outcome) -> Self {
        let (reason, message) = if outcome.leaves() {
            let message = "its move succeeded, and it is listed here again; run the command again";
            ("StillListed".to_owned(), message.to_owned())
        } else {
            (outcome.reason.clone(), outcome.message.clone())
        };
        Self {
            kind: "PersistentVolume".to_owned(),
            name: outcome.persistent_volume.clone(),
            ours: true,
            owner: match outcome.claim.as_str() {
                "" => String::new(),
                claim => format!("claim {claim}"),
            },
            reason,
            message,
        }
    }

    fn of_other(occupant: &Occupant) -> Self {
        let ours = occupant.kind == OccupantKind::Orphan;
        let (reason, message) = if ours {
            let message = "only a volume with a PersistentVolume can move; give it one with `kubectl volwarden orphans`, or delete it in vCenter";
            ("NoPersistentVolume", message)
        } else {
            ("", "")
        };
        Self {
            kind: format!("{:?}", occupant.kind),
            name: occupant.name.clone(),
            ours,
            owner: occupant.owner.clone(),
            reason: reason.to_owned(),
            message: message.to_owned(),
        }
    }
}
