//! `kubectl volwarden status`: every volume, who holds it and what it waits for.

use std::{collections::BTreeMap, process::ExitCode, time::Duration};

use clap::builder::NonEmptyStringValueParser;
use itertools::{Itertools, chain};
use serde_json::json;
use volwarden_shared::{Key, views::bytes};

use crate::{
    Failure, Globals,
    output::{self, count, one_line},
    page::{self, Page},
    volumes::{Inventory, Machine, Volume, Watch},
};

const DOUBTS_SHOWN: usize = 5;
/// A step writes several objects, and is shown as one change.
const SETTLE: Duration = Duration::from_millis(100);

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// After the list, print each volume again when it changes
    #[arg(short, long)]
    watch: bool,

    /// The output format. With --watch, json prints one volume a line
    #[arg(short, long, value_enum, default_value_t)]
    output: Format,

    /// Only the volumes on this datastore, by its name in vCenter
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    datastore: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    #[default]
    Text,
    Json,
    /// With each volume's size, datastore, pods, nodes and snapshots, and their totals
    Wide,
}

/// The columns that not every table has.
#[derive(Clone, Copy, Debug, Default)]
struct Layout {
    namespaces: bool,
    wide: bool,
}

impl Args {
    fn choose(&self, mut volumes: Vec<Volume>) -> Vec<Volume> {
        volumes.retain(|volume| (self.datastore.as_ref()).is_none_or(|it| volume.datastore == *it));
        volumes
    }
}

pub(crate) async fn run(args: &Args, globals: &Globals) -> Result<ExitCode, Failure> {
    let client = globals.connect().await?;
    let namespace = globals.scope(&client);
    let inventory = match args.output {
        Format::Text => Inventory::with_audit(&client, namespace).await?,
        Format::Json | Format::Wide => Inventory::in_full(&client, namespace).await?,
    };
    let all = inventory.volumes();
    let unplaced = all.iter().filter(|it| it.datastore.is_empty()).count();
    let left_out = (args.datastore.is_some() && unplaced > 0).then(|| {
        let volumes = count(unplaced, "volume");
        format!("this leaves out {volumes} whose datastore is unknown")
    });
    let podless = (args.output == Format::Wide && inventory.pods.is_none())
        .then(|| "you may not list pods, so none is shown".to_owned());
    let volumes = args.choose(all);
    let suspended = volumes.iter().filter(|it| it.datastore_suspended);
    let suspended = (suspended.map(|it| one_line(&it.datastore)).unique())
        .map(|it| format!("provisioning is suspended on datastore {it}"));
    chain!(
        inventory.gaps(),
        left_out,
        podless,
        doubts(&volumes),
        suspended
    )
    .for_each(|it| output::warn(&it));
    let layout = Layout {
        namespaces: globals.all_namespaces,
        wide: args.output == Format::Wide,
    };
    if args.watch {
        return follow(&inventory.watch(&client).await, args, layout).await;
    }
    let on = args.datastore.as_ref();
    let on = on.map_or_else(String::new, |it| format!(" on datastore {}", one_line(it)));
    match (args.output, namespace) {
        (Format::Json, _) => output::print_json(&json!({"items": volumes}))?,
        (_, "") if volumes.is_empty() => eprintln!("No volumes found{on}."),
        _ if volumes.is_empty() => eprintln!("No volumes found{on} in {namespace} namespace."),
        (Format::Text, _) => table(&volumes, &[], layout).print()?,
        (Format::Wide, _) => {
            let mut page = table(&volumes, &[], layout);
            page.line(&[]);
            page.line(&[(page::PLAIN, &totals(&volumes))]);
            page.print()?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// What the audit could not say of these volumes, with what concerns most of them first.
fn doubts(volumes: &[Volume]) -> Vec<String> {
    let all = volumes.iter().flat_map(|it| &it.not_checked).counts();
    let more = all.len().saturating_sub(DOUBTS_SHOWN);
    let more =
        (more > 0).then(|| format!("and {more} more, which `kubectl volwarden audit` lists"));
    let all = all
        .into_iter()
        .sorted_by(|a, b| (b.1, a.0).cmp(&(a.1, b.0)));
    let told = all.map(|(why, number)| format!("of {}: {why}", count(number, "volume")));
    told.take(DOUBTS_SHOWN).chain(more).collect()
}

fn totals(volumes: &[Volume]) -> String {
    let sizes = volumes.iter().filter_map(|it| bytes(&json!(it.size)));
    let (known, mut size) = sizes.fold((0, 0.0), |(known, sum), size| (known + 1, sum + size));
    let mut unit = "";
    for larger in ["Ki", "Mi", "Gi", "Ti", "Pi"] {
        if size >= 1024.0 {
            (size, unit) = (size / 1024.0, larger);
        }
    }
    let size = format!("{size:.1}");
    let size = format!("{}{unit}", size.trim_end_matches(".0"));
    let datastores = volumes.iter().map(|it| &it.datastore);
    let datastores = datastores.filter(|it| !it.is_empty()).unique().count();
    let snapshots: Option<usize> = volumes.iter().map(|it| it.snapshots).sum();
    let parts = [
        Some(count(volumes.len(), "volume")),
        (known == volumes.len()).then_some(size),
        (datastores > 0).then(|| count(datastores, "datastore")),
        snapshots.map(|it| count(it, "snapshot")),
    ];
    format!("Total: {}.", parts.into_iter().flatten().join(", "))
}

async fn follow(watch: &Watch, args: &Args, layout: Layout) -> Result<ExitCode, Failure> {
    // A broken watch is retried for ever, and only its log says that the view is out of date.
    let log = tracing_subscriber::fmt().with_env_filter("volwarden_shared=warn");
    log.with_ansi(false)
        .with_writer(std::io::stderr)
        .try_init()?;

    let mut shown = Vec::new();
    loop {
        let current = args.choose(watch.current().volumes());
        let news = changes(&shown, &current);
        let mut page = Page::default();
        match args.output {
            _ if news.is_empty() => {}
            Format::Text | Format::Wide => page = table(&news, &shown, layout),
            Format::Json => {
                for volume in &news {
                    page.line(&[(page::PLAIN, &serde_json::to_string(volume)?)]);
                }
            }
        }
        if !page.print_if_read()? {
            return Ok(ExitCode::SUCCESS);
        }
        shown = current;
        watch.changed().await;
        tokio::time::sleep(SETTLE).await;
    }
}

/// The volumes that differ, with those that have gone as `Deleted`.
fn changes(old: &[Volume], new: &[Volume]) -> Vec<Volume> {
    let identity = |volume: &Volume| (volume.key(), volume.volume_id.clone());
    let mut old: BTreeMap<(Key, String), &Volume> =
        old.iter().map(|it| (identity(it), it)).collect();
    let changed: Vec<_> = new
        .iter()
        .filter(|it| old.remove(&identity(it)) != Some(it))
        .cloned()
        .collect();
    let gone = old.into_values().map(|volume| Volume {
        state: None,
        holders: Vec::new(),
        reason: "Deleted".to_owned(),
        message: String::new(),
        waits: Vec::new(),
        vms: Vec::new(),
        findings: Vec::new(),
        ..volume.clone()
    });
    gone.chain(changed).collect()
}

/// Below volumes that are already `shown`, it keeps to their columns and needs no heading.
fn table(volumes: &[Volume], shown: &[Volume], layout: Layout) -> Page {
    let heading = row(&Volume::default(), layout)
        .into_iter()
        .map(|(heading, _)| heading);
    let rows = volumes.iter().chain(shown);
    let rows = rows.map(|volume| {
        row(volume, layout)
            .into_iter()
            .map(|(_, cell)| cell)
            .collect_vec()
    });
    let text = output::columns(&heading.collect_vec(), rows);
    let styles = std::iter::once(page::PLAIN).chain(volumes.iter().map(Volume::style));
    let mut page = Page::default();
    for line in styles
        .zip(text.lines())
        .skip(usize::from(!shown.is_empty()))
    {
        page.line(&[line]);
    }
    page
}

/// Each cell with its heading.
fn row(volume: &Volume, layout: Layout) -> Vec<(&'static str, String)> {
    let Key { namespace, name } = volume.key();
    let waits = volume.waits.iter().map(|wait| volume.describe(wait));
    let lesser = (volume.findings.iter()).filter(|it| !it.is_error() && !it.dismissed);
    let lesser = lesser.map(|it| format!("{} ({})", it.check, it.standing()));
    let holders = volume.holders.iter().cloned();
    let state = volume.state.map(|state| state.to_string());
    let usual = [
        ("CLAIM", name),
        (
            "HOLDER",
            chain!(holders, volume.vms.iter().map(Machine::label)).join(","),
        ),
        ("STATE", state.unwrap_or_default()),
        ("STATUS", volume.reason.clone()),
    ];
    let snapshots = volume.snapshots.map(|it| it.to_string());
    let known = |text: &str| {
        if text.is_empty() {
            "<unknown>".to_owned()
        } else {
            one_line(text)
        }
    };
    let wide = [
        ("SIZE", known(&volume.size)),
        ("DATASTORE", known(&volume.datastore)),
        ("POD", volume.pods.join(",")),
        ("NODE", volume.nodes.join(",")),
        ("SNAPSHOTS", known(&snapshots.unwrap_or_default())),
    ];
    chain!(
        layout.namespaces.then_some(("NAMESPACE", namespace)),
        usual,
        layout.wide.then_some(wide).into_iter().flatten(),
        [("WAITING FOR", chain!(waits, lesser).join(" | "))],
    )
    .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::findings::tests::{audited, finding};
    use crate::volumes::tests::{attachment, inventory, on_a_node, record};

    #[test]
    fn a_wait_names_its_vm_unless_that_is_the_holder() {
        let web = attachment("web", true, None);
        let lost = inventory(
            Some(record("TRANSFERRING_TO_CSI", "db", "DiskLost")),
            &[web],
        );
        assert_eq!(
            table(
                &lost.volumes(),
                &[],
                Layout {
                    namespaces: true,
                    wide: false
                }
            )
            .plain(),
            "NAMESPACE   CLAIM   HOLDER   STATE                 STATUS     WAITING FOR\n\
             shop        data    db       TRANSFERRING_TO_CSI   DiskLost   \
             about DiskLost | VM web: waiting for the reconciler to answer"
        );
    }

    #[test]
    fn the_wide_table_says_where_a_volume_is_and_adds_up() {
        let full = finding("datastore-full", &json!({"datastore": "ds"}));
        let mut volumes = on_a_node(audited(&[full])).volumes();
        let wide = Layout {
            namespaces: false,
            wide: true,
        };
        let text = table(&volumes, &[], wide).plain();
        assert_eq!(
            text.split_whitespace().join(" "),
            "CLAIM HOLDER STATE STATUS SIZE DATASTORE POD NODE SNAPSHOTS WAITING FOR \
             data node/a CSI_MANAGED InCns 768Mi ds db-0 a 1 datastore-full (warning)"
        );
        volumes.push(volumes[0].clone());
        assert_eq!(
            totals(&volumes),
            "Total: 2 volumes, 1.5Gi, 1 datastore, 2 snapshots."
        );
        volumes.push(Volume::default());
        assert_eq!(totals(&volumes), "Total: 3 volumes, 1 datastore.");
    }

    #[test]
    fn a_watch_prints_only_news_under_the_same_columns() {
        let before = inventory(Some(record("VM_MANAGED", "db", "Attached")), &[]).volumes();
        assert_eq!(changes(&[], &before), before);
        assert_eq!(changes(&before, &before), []);
        assert_eq!(
            table(&changes(&before, &[]), &before, Layout::default()).plain(),
            "data    <none>   <none>       Deleted    <none>"
        );
    }
}
