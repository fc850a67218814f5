//! Keeps the reference in docs/plugin.md equal to the plugin's own help.
//! `UPDATE_GENERATED=1 cargo test --test plugin_reference` rewrites it.

use std::{env, fs};

use clap::{Arg, Command, CommandFactory};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/plugin.md");
const MARK: &str = "<!-- What follows is generated from the plugin's help, by cli/tests/plugin_reference.rs. -->\n";

#[test]
fn the_reference_is_the_help() {
    let mut root = kubectl_volwarden::Cli::command();
    root.build();
    let page = fs::read_to_string(PAGE).unwrap();
    let (written, _) = page.split_once(MARK).unwrap();
    let globals = table(root.get_arguments().filter(|arg| arg.is_global_set()));
    let expected = format!(
        "{written}{MARK}\n### Every command\n{globals}{}",
        sections(&root)
    );
    if env::var_os("UPDATE_GENERATED").is_some() {
        fs::write(PAGE, expected).unwrap();
    } else {
        assert!(
            page == expected,
            "docs/plugin.md is out of date: run this test with UPDATE_GENERATED=1"
        );
    }
}

fn sections(parent: &Command) -> String {
    let section = |command: &Command| {
        let name = command.get_bin_name().unwrap_or_default();
        let about = command.get_about().unwrap_or_default();
        let inherited = |arg: &Arg| {
            parent
                .get_arguments()
                .any(|its| its.is_global_set() && its.get_id() == arg.get_id())
        };
        let own = command
            .get_arguments()
            .filter(|arg| !inherited(arg) && !arg.is_hide_set() && arg.get_id() != "help");
        let notes = command.get_after_help().map(|notes| {
            let notes = notes.to_string();
            match notes.split_once("\nExamples:\n") {
                Some((prose, examples)) => {
                    format!("\n{prose}\n```sh\n{}\n```\n", examples.replace("  ", ""))
                }
                None => format!("\n{notes}\n"),
            }
        });
        format!(
            "\n### `{name}`\n\n{about}.\n{}{}{}",
            table(own),
            notes.unwrap_or_default(),
            sections(command)
        )
    };
    let commands = parent
        .get_subcommands()
        .filter(|command| command.get_name() != "help");
    commands.map(section).collect()
}

fn table<'a>(args: impl Iterator<Item = &'a Arg>) -> String {
    let row = |arg: &Arg| {
        let short = arg
            .get_short()
            .map(|short| format!("`-{short}`, "))
            .unwrap_or_default();
        let (mut values, mut defaults) = (Vec::new(), Vec::new());
        if arg.get_action().takes_values() {
            values.extend(
                arg.get_possible_values()
                    .iter()
                    .map(|value| format!("`{}`", value.get_name())),
            );
            defaults.extend(
                arg.get_default_values()
                    .iter()
                    .map(|value| format!("`{}`", value.display())),
            );
        }
        let list = |label: &str, items: Vec<String>| match items.join(", ").as_str() {
            "" => String::new(),
            items => format!(" [{label}: {items}]"),
        };
        let help = arg
            .get_help()
            .unwrap_or_default()
            .to_string()
            .replace('|', "\\|");
        format!(
            "| {short}`{arg}` | {help}{}{} |\n",
            list("one of", values),
            list("default", defaults)
        )
    };
    format!(
        "\n| argument | |\n| --- | --- |\n{}",
        args.map(row).collect::<String>()
    )
}
