//! `kubectl volwarden groups`: every group snapshot, and what it is good for.

use std::{
    collections::{BTreeSet, HashMap},
    process::ExitCode,
};

use itertools::Itertools;
use jiff::Timestamp;
use kube::Client;
use serde::Serialize;
use serde_json::json;
use volwarden_shared::{
    ApiServer, Objects,
    api::Check,
    markers::group::{FROZEN_FOR, RESTORING, SCHEDULE},
    views::group::{Consistency, GroupContent, GroupSnapshot, Sources},
};

use crate::{
    Failure, Globals,
    findings::Audited,
    members::Member,
    output::{self, Format},
    release,
    rights::if_allowed,
};

pub(crate) const HELP: &str = "\
STALL is the longest that a node's file systems were frozen for the group. A group is Incomplete if \
one of its VolumeSnapshots is gone or not ready, or the audit has found that CNS lost one. It is Restoring until `restore --replace` has finished.";

pub(crate) const NOT_SERVED: &str = "this cluster has no VolumeGroupSnapshot kind; install external-snapshotter's CRDs, or check --context";

const CLAIMS_SHOWN: usize = 3;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// The output format
    #[arg(short, long, value_enum, default_value_t)]
    output: Format,
}

/// Its fields are the output of `-o json`.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    namespace: String,
    name: String,
    status: &'static str,
    message: String,
    claims: BTreeSet<String>,
    consistency: Option<String>,
    frozen_for: Option<String>,
    schedule: Option<String>,
    created_at: Option<Timestamp>,
}

pub(crate) async fn run(args: &Args, globals: &Globals) -> Result<ExitCode, Failure> {
    let client = globals.connect().await?;
    let (server, namespace) = (ApiServer::new(client.clone()), globals.scope(&client));
    let groups = server.objects::<GroupSnapshot>();
    groups.version().await?.ok_or(NOT_SERVED)?;
    let groups = groups.list(namespace).await?;
    let members = if_allowed(server.objects::<Member>().list(namespace).await)?;
    if members.is_none() {
        output::warn("you may not list VolumeSnapshots, so a group that has lost one looks Ready");
    }
    let members = members
        .map(|all| (all.into_iter()).into_group_map_by(|member| member.metadata.namespace.clone()));
    let losses = losses(&client, namespace).await?;
    let row = |group: &GroupSnapshot| {
        let nearby = (members.as_ref()).map(|all| all.get(&group.metadata.namespace));
        Row::of(group, nearby.map(|it| it.map_or(&[][..], Vec::as_slice)))
            .having_lost(losses.get(&group.metadata.uid))
    };
    let mut rows: Vec<_> = groups.iter().map(row).collect();
    rows.sort_by(|a, b| (&a.namespace, a.created_at).cmp(&(&b.namespace, b.created_at)));
    match (args.output, namespace) {
        (Format::Json, _) => output::print_json(&json!({"items": rows}))?,
        (Format::Text, "") if rows.is_empty() => eprintln!("No groups found."),
        (Format::Text, _) if rows.is_empty() => {
            eprintln!("No groups found in {namespace} namespace.");
        }
        (Format::Text, _) => output::print(&table(&rows, namespace.is_empty(), Timestamp::now()))?,
    }
    Ok(ExitCode::SUCCESS)
}

/// What CNS has lost of each group, by the group's UID. It warns where that cannot be known.
async fn losses(client: &Client, namespace: &str) -> Result<HashMap<String, String>, Failure> {
    const SO: &str = "a group whose snapshot CNS has lost may look Ready";
    let (audited, reconcilers) = (
        Audited::read(client).await?,
        release::reconcilers(client).await?,
    );
    if let Some(blind) = audited.blindness(reconcilers.as_deref(), Timestamp::now()) {
        output::warn(&format!("{blind}; {SO}"));
    } else if audited
        .unchecked()
        .any(|it| it.checks.contains(&Check::MissingSnapshot))
    {
        output::warn(&format!("the audit could not check every snapshot; {SO}"));
    }
    if audited.lost_snapshots().next().is_none() {
        return Ok(HashMap::new());
    }
    let is_here = |it: &GroupContent| namespace.is_empty() || it.spec.group.namespace == namespace;
    let contents = Objects::<GroupContent>::new(client.clone());
    let contents = if_allowed(contents.list_where("", is_here).await)?;
    if contents.is_none() {
        output::warn(&format!(
            "the audit has found a snapshot missing, and you may not list VolumeGroupSnapshotContents; {SO}"
        ));
    }
    let loss = |content: GroupContent| {
        let loss = audited.loss_among(&content.snapshot_handles().collect_vec())?;
        Some((content.spec.group.uid, loss))
    };
    Ok(contents.into_iter().flatten().filter_map(loss).collect())
}

impl Row {
    fn having_lost(mut self, loss: Option<&String>) -> Self {
        if let Some(loss) = loss {
            self.message.clone_from(loss);
            if self.status == "Ready" {
                self.status = "Incomplete";
            }
        }
        self
    }

    fn of(group: &GroupSnapshot, snapshots: Option<&[Member]>) -> Self {
        let meta = &group.metadata;
        let all = snapshots.unwrap_or_default().iter();
        let members: Vec<_> = all.filter(|member| member.belongs_to(group)).collect();
        let recorded = Sources::of(meta).ok().flatten().unwrap_or_default().0;
        let is_whole = members.len() >= recorded.len().max(1)
            && (members.iter()).all(|it| it.is_ready && !it.metadata.is_terminating());
        let status = match group.is_ready() {
            _ if meta.is_terminating() => "Deleting",
            _ if meta.annotation(RESTORING).is_some() => "Restoring",
            true if is_whole || snapshots.is_none() => "Ready",
            true => "Incomplete",
            false if group.error().is_some() => "Failing",
            false => "Pending",
        };
        let claims = (recorded.into_iter().map(|source| source.name))
            .chain(members.iter().map(|member| member.claim.clone()));
        Self {
            namespace: meta.namespace.clone(),
            name: meta.name.clone(),
            status,
            message: group.error().unwrap_or_default().to_owned(),
            claims: claims.filter(|name| !name.is_empty()).collect(),
            consistency: Consistency::of(meta).map(|it| it.to_string()),
            frozen_for: meta.annotation(FROZEN_FOR).map(str::to_owned),
            schedule: meta.label(SCHEDULE).map(str::to_owned),
            created_at: meta.creation_timestamp,
        }
    }

    fn cells(&self, now: Timestamp) -> [String; 7] {
        let more = match self.claims.len().saturating_sub(CLAIMS_SHOWN) {
            0 => String::new(),
            more => format!(" + {more} more"),
        };
        [
            self.name.clone(),
            self.status.to_owned(),
            self.claims.iter().take(CLAIMS_SHOWN).join(",") + &more,
            self.consistency.clone().unwrap_or_default(),
            self.frozen_for.clone().unwrap_or_default(),
            self.schedule.clone().unwrap_or_default(),
            (self.created_at).map_or_else(String::new, |at| output::age(at, now)),
        ]
    }
}

fn table(rows: &[Row], namespaces: bool, now: Timestamp) -> String {
    const HEADING: [&str; 8] = [
        "NAMESPACE",
        "NAME",
        "STATUS",
        "CLAIMS",
        "CONSISTENCY",
        "STALL",
        "SCHEDULE",
        "AGE",
    ];
    if !namespaces {
        let [_, heading @ ..] = HEADING;
        return output::table(heading, rows.iter().map(|row| row.cells(now)));
    }
    let with_namespace = |row: &Row| {
        let mut cells = std::iter::once(row.namespace.clone()).chain(row.cells(now));
        std::array::from_fn(|_| cells.next().unwrap_or_default())
    };
    output::table(HEADING, rows.iter().map(with_namespace))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value};
    use volwarden_shared::markers::group::{CONSISTENCY, SOURCES};

    use super::*;

    fn group(annotations: &Value, status: &Value) -> GroupSnapshot {
        let metadata = json!({
            "name": "nightly", "uid": "g", "annotations": annotations, "labels": {SCHEDULE: "daily"},
        });
        from_value(json!({"metadata": metadata, "status": status})).unwrap()
    }

    fn member(claim: &str, owner: &str) -> Member {
        Member::from(json!({
            "metadata": {"ownerReferences": [{"uid": owner}]},
            "spec": {"source": {"persistentVolumeClaimName": claim}},
            "status": {"readyToUse": true},
        }))
    }

    #[test]
    fn the_status_says_whether_a_group_can_be_restored() {
        let ready = json!({"readyToUse": true});
        let two = json!({SOURCES: r#"[{"name": "a"}, {"name": "b"}]"#});
        let members = [member("a", "g"), member("b", "an earlier group")];
        for (annotations, status, expected) in [
            (json!({}), ready.clone(), "Ready"),
            (json!({SOURCES: "not JSON"}), ready.clone(), "Ready"),
            (two, ready.clone(), "Incomplete"),
            (json!({RESTORING: "{}"}), ready, "Restoring"),
            (json!({}), json!({"error": {"message": "no"}}), "Failing"),
            (json!({}), json!({}), "Pending"),
        ] {
            let row = Row::of(&group(&annotations, &status), Some(&members));
            assert_eq!(row.status, expected, "{annotations}");
        }
    }

    #[test]
    fn a_row_names_the_first_few_claims() {
        let annotations = json!({CONSISTENCY: "frozen", FROZEN_FOR: "180ms"});
        let members = ["e", "d", "c", "b", "a"].map(|claim| member(claim, "g"));
        let row = Row::of(
            &group(&annotations, &json!({"readyToUse": true})),
            Some(&members),
        );
        assert_eq!(
            row.cells(Timestamp::UNIX_EPOCH).join("|"),
            "nightly|Ready|a,b,c + 2 more|frozen|180ms|daily|"
        );
    }
}
