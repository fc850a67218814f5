//! `kubectl volwarden status`: every volume, who holds it and what it waits for.

use std::{collections::BTreeMap, process::ExitCode, time::Duration};

use serde_json::json;
use volwarden_shared::Key;

use crate::{
    Failure, Globals,
    output::{self, Format},
    page::{self, Page},
    volumes::{Inventory, Volume, Watch},
};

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
}

pub(crate) async fn run(args: &Args, globals: &Globals) -> Result<ExitCode, Failure> {
    let client = globals.connect().await?;
    let inventory = Inventory::of_all(&client, globals.scope(&client)).await?;
    inventory.gaps().iter().for_each(|gap| output::warn(gap));
    if args.watch {
        return follow(
            &inventory.watch(&client).await,
            args.output,
            globals.all_namespaces,
        )
        .await;
    }
    let volumes = inventory.volumes();
    match (args.output, inventory.namespace.as_str()) {
        (Format::Json, _) => output::print_json(&json!({"items": volumes}))?,
        (Format::Text, "") if volumes.is_empty() => eprintln!("No volumes found."),
        (Format::Text, namespace) if volumes.is_empty() => {
            eprintln!("No volumes found in {namespace} namespace.");
        }
        (Format::Text, _) => table(&volumes, &[], globals.all_namespaces).print()?,
    }
    Ok(ExitCode::SUCCESS)
}

async fn follow(watch: &Watch, format: Format, namespaces: bool) -> Result<ExitCode, Failure> {
    // A broken watch is retried for ever, and only its log says that the view is out of date.
    let log = tracing_subscriber::fmt().with_env_filter("volwarden_shared=warn");
    log.with_ansi(false)
        .with_writer(std::io::stderr)
        .try_init()?;

    let mut shown = Vec::new();
    loop {
        let current = watch.current().volumes();
        let news = changes(&shown, &current);
        let mut page = Page::default();
        match format {
            Format::Text if news.is_empty() => {}
            Format::Text => page = table(&news, &shown, namespaces),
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
        ..volume.clone()
    });
    gone.chain(changed).collect()
}

/// Below volumes that are already `shown`, it keeps to their columns and needs no heading.
fn table(volumes: &[Volume], shown: &[Volume], namespaces: bool) -> Page {
    let heading = [
        "NAMESPACE",
        "CLAIM",
        "HOLDER",
        "STATE",
        "STATUS",
        "WAITING FOR",
    ];
    let rows = volumes.iter().chain(shown).map(row);
    let text = if namespaces {
        output::table(heading, rows)
    } else {
        let [_, heading @ ..] = heading;
        output::table(heading, rows.map(|[_, cells @ ..]| cells))
    };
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

fn row(volume: &Volume) -> [String; 6] {
    let Key { namespace, name } = volume.key();
    let waits: Vec<_> = volume
        .waits
        .iter()
        .map(|wait| volume.describe(wait))
        .collect();
    [
        namespace,
        name,
        volume.holders.join(","),
        volume
            .state
            .map(|state| state.to_string())
            .unwrap_or_default(),
        volume.reason.clone(),
        waits.join(" | "),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::volumes::tests::{attachment, inventory, record};

    #[test]
    fn a_wait_names_its_vm_unless_that_is_the_holder() {
        let web = attachment("web", true, None);
        let lost = inventory(
            Some(record("TRANSFERRING_TO_CSI", "db", "DiskLost")),
            &[web],
        );
        assert_eq!(
            table(&lost.volumes(), &[], true).plain(),
            "NAMESPACE   CLAIM   HOLDER   STATE                 STATUS     WAITING FOR\n\
             shop        data    db       TRANSFERRING_TO_CSI   DiskLost   \
             about DiskLost | VM web: waiting for the reconciler to answer"
        );
    }

    #[test]
    fn a_watch_prints_only_news_under_the_same_columns() {
        let before = inventory(Some(record("VM_MANAGED", "db", "Attached")), &[]).volumes();
        assert_eq!(changes(&[], &before), before);
        assert_eq!(changes(&before, &before), []);
        assert_eq!(
            table(&changes(&before, &[]), &before, false).plain(),
            "data    <none>   <none>       Deleted    <none>"
        );
    }
}
