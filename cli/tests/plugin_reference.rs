//! Keeps the reference in docs/reference/plugin.md equal to the plugin's own help.
//! `UPDATE_GENERATED=1 cargo test --test plugin_reference` rewrites it.

use std::{env, fs};

use clap::{Arg, Command, CommandFactory};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/reference/plugin.md");
const MARK: &str = "<!-- Generated from here on, by cli/tests/plugin_reference.rs. -->\n";

#[test]
fn the_reference_is_the_help() {
    let mut root = kubectl_volwarden::Cli::command();
    root.build();
    let page = fs::read_to_string(PAGE).unwrap();
    let (written, _) = page.split_once(MARK).unwrap();
    let globals = root.get_arguments().filter(|arg| arg.is_global_set());
    let globals: Vec<_> = globals.map(usage).collect();
    let expected = format!(
        "{written}{MARK}\nEvery command takes `{}`.\n\n{}",
        globals.join(" "),
        commands(&root)
    );
    if env::var_os("UPDATE_GENERATED").is_some() {
        fs::write(PAGE, expected).unwrap();
    } else {
        assert!(
            page == expected,
            "docs/reference/plugin.md is out of date: run this test with UPDATE_GENERATED=1"
        );
    }
}

/// A list item for each command under `parent`, at any depth.
fn commands(parent: &Command) -> String {
    let item = |command: &Command| {
        let name = command.get_bin_name().unwrap_or_default();
        let name = name.trim_start_matches("kubectl volwarden ");
        let inherited = |arg: &Arg| {
            parent
                .get_arguments()
                .any(|its| its.is_global_set() && its.get_id() == arg.get_id())
        };
        let own = command
            .get_arguments()
            .filter(|arg| !inherited(arg) && !arg.is_hide_set() && arg.get_id() != "help");
        let words: Vec<_> = [name.to_owned()]
            .into_iter()
            .chain(own.map(usage))
            .collect();
        let about = command.get_about().unwrap_or_default();
        format!("- `{}`: {about}.\n{}", words.join(" "), commands(command))
    };
    let listed = parent
        .get_subcommands()
        .filter(|command| command.get_name() != "help");
    listed.map(item).collect()
}

fn usage(arg: &Arg) -> String {
    match arg.get_long() {
        Some(long) if arg.is_required_set() => format!("--{long}"),
        Some(long) => format!("[--{long}]"),
        None => arg.to_string(),
    }
}
