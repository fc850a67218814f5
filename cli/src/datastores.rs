//! `kubectl volwarden datastores`: the datastores that hold this cluster's volumes.

use std::process::ExitCode;

use itertools::{Itertools, chain};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::json;
use volwarden_shared::{
    Objects,
    api::{Check, Datastore, DatastoreStatus, Subject, VolumeMove},
};

use crate::{
    Failure, Globals, audit,
    findings::{Audited, Brief, describe_unchecked},
    output::{self, Format, one_line},
    release,
    rights::if_allowed,
    views::is_live,
};

pub(crate) const HELP: &str = "\
It shows what the last audit saw. OURS adds up the sizes of this cluster's volumes, of which thin \
disks take less. `status -A --datastore NAME` lists those volumes.";

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// The output format
    #[arg(short, long, value_enum, default_value_t)]
    output: Format,
}

/// Its fields are the output of `-o json`.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
struct Row<'a> {
    #[serde(flatten)]
    status: &'a DatastoreStatus,
    url: &'a str,
    findings: Vec<Brief>,
    /// Whether the last pass could not read it, so that its status is from an earlier one.
    unchecked: bool,
    suspended: bool,
    /// How many moves that have not ended leave it, and how many have chosen it.
    moves_out: usize,
    moves_in: usize,
}

/// Whether vCenter was last seen to have a mark on it, whoever set that.
pub(crate) fn is_suspended(datastore: &Datastore) -> bool {
    (datastore.status.suspension.as_ref()).is_some_and(|it| it.marked || !it.other_marks.is_empty())
}

/// What to call it. One that was created by its URL may have no name.
pub(crate) fn title(datastore: &Datastore) -> String {
    match datastore.status.name.as_str() {
        "" => one_line(&datastore.spec.url),
        name => one_line(name),
    }
}

pub(crate) fn command_to_resume(datastore: &Datastore) -> String {
    let patch = json!({"spec": {"suspendProvisioning": false}});
    let name = &datastore.metadata.name;
    format!("kubectl patch datastores.volwarden.io {name} --type merge -p '{patch}'")
}

pub(crate) async fn run(args: &Args, globals: &Globals) -> Result<ExitCode, Failure> {
    let client = globals.connect().await?;
    let datastores = Objects::<Datastore>::new(client.clone());
    datastores.version().await?.ok_or(audit::NOT_SERVED)?;
    let audited = Audited::read(&client).await?;
    let datastores = datastores.list("").await?;
    let moves = Objects::new(client.clone()).list_where("", is_live).await;
    let moves = if_allowed(moves)?.unwrap_or_default();
    let reconcilers = release::reconcilers(&client).await?;
    if let Some(blind) = audited.blindness(reconcilers.as_deref(), Timestamp::now()) {
        output::warn(&blind.to_string());
    }
    let unchecked = audited.unchecked();
    for it in unchecked.filter(|it| it.checks.contains(&Check::DatastoreUnreachable)) {
        let what = describe_unchecked(it);
        output::warn(&format!("the audit could not check {what}"));
    }
    let rows = datastores
        .iter()
        .map(|it| Row::of(it, &audited).with(&moves));
    let rows = rows.sorted_by_key(|row| (row.status.name.clone(), row.url));
    let rows = rows.collect_vec();
    match args.output {
        Format::Json => output::print_json(&json!({"items": rows}))?,
        Format::Text if rows.is_empty() => eprintln!("No datastores found."),
        Format::Text => output::print(&table(&rows))?,
    }
    Ok(ExitCode::SUCCESS)
}

impl<'a> Row<'a> {
    fn of(datastore: &'a Datastore, audited: &Audited) -> Self {
        let status = &datastore.status;
        let own = Subject {
            vcenter: status.vcenter.clone(),
            datastore: status.name.clone(),
            ..Subject::default()
        };
        let findings = audited.findings.iter().filter(|it| it.spec.subject == own);
        let mut unchecked = audited.unchecked();
        Self {
            status,
            url: &datastore.spec.url,
            findings: Brief::worst_first(findings.map(|it| &**it)),
            unchecked: unchecked.any(|it| {
                it.checks.contains(&Check::DatastoreUnreachable) && it.subject.covers(&own)
            }),
            suspended: is_suspended(datastore),
            moves_out: 0,
            moves_in: 0,
        }
    }

    fn with(self, moves: &[VolumeMove]) -> Self {
        let statuses = moves.iter().map(|it| &it.status);
        Self {
            moves_out: (statuses.clone().filter(|it| it.from.url == self.url)).count(),
            moves_in: statuses.filter(|it| it.to.url == self.url).count(),
            ..self
        }
    }

    fn cells(&self) -> [String; 9] {
        let status = self.status;
        let state = match status.maintenance_mode.as_str() {
            _ if self.unchecked || status.name.is_empty() => "Unchecked",
            _ if !status.accessible => "Inaccessible",
            "enteringMaintenance" => "EnteringMaintenance",
            "inMaintenance" => "InMaintenance",
            _ => "Accessible",
        };
        let moves = [("Out", self.moves_out), ("In", self.moves_in)].into_iter();
        let moves = moves.filter(|(_, number)| *number > 0);
        let mut words = chain!(
            [state.to_owned()],
            self.suspended.then(|| "Suspended".to_owned()),
            moves.map(|(way, number)| format!("Moving{way}({number})")),
        );
        let findings = self.findings.iter().filter(|it| !it.dismissed);
        [
            match status.name.as_str() {
                "" => self.url.to_owned(),
                name => name.to_owned(),
            },
            status.vcenter.clone(),
            status.kind.clone(),
            status.capacity.clone(),
            status.free.clone(),
            status.provisioned.clone(),
            status.volumes.to_string(),
            words.join(","),
            findings.map(|it| it.check).join(","),
        ]
    }
}

fn table(rows: &[Row]) -> String {
    let heading = [
        "NAME", "VCENTER", "TYPE", "CAPACITY", "FREE", "OURS", "VOLUMES", "STATUS", "FINDINGS",
    ];
    output::table(heading, rows.iter().map(Row::cells))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::findings::tests::{audited, could_not, finding};

    #[test]
    fn a_row_has_its_own_findings_and_says_when_it_was_not_read() {
        let status = json!({"name": "ds", "vcenter": "a", "accessible": true});
        let datastore: Datastore = serde_json::from_value(json!({"status": status})).unwrap();
        let full = |vcenter| {
            let subject = json!({"vcenter": vcenter, "datastore": "ds"});
            audited(&[finding("datastore-full", &subject)])
        };
        let silent = could_not("datastore-unreachable", &json!({"vcenter": "a"}));
        for (audited, expected) in [
            (full("a"), "Accessible|datastore-full"),
            (full("b"), "Accessible|"),
            (silent, "Unchecked|"),
        ] {
            let cells = Row::of(&datastore, &audited).cells();
            assert_eq!(cells[7..].join("|"), expected);
        }
    }
}
