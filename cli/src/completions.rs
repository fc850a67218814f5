//! `kubectl volwarden completions`: scripts that complete commands and flags.

use std::process::ExitCode;

use clap::{Arg, Command};
use clap_complete::Shell;

use crate::{Failure, output};

pub(crate) const HELP: &str = "\
The script for kubectl completes `kubectl volwarden` in any shell that completes kubectl. Save it \
on PATH as an executable named kubectl_complete-volwarden. The others complete `kubectl-volwarden`.";

const PROGRAM: &str = "kubectl-volwarden";
const FOR_KUBECTL: &str = "#!/bin/sh\nexec kubectl-volwarden completions kubectl -- \"$@\"";
/// The last line of an answer to kubectl, which says whether the shell should offer files as well.
const OFFER_FILES: &str = ":0";
const NO_FILES: &str = ":4";

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// What the script is for
    target: Target,

    /// The words typed so far, from the script for kubectl
    #[arg(last = true, hide = true)]
    words: Vec<String>,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Target {
    Kubectl,
    Bash,
    Zsh,
    Fish,
    Powershell,
}

pub(crate) fn run(args: &Args, root: Command) -> Result<ExitCode, Failure> {
    let text = match (args.target, args.words.split_last()) {
        (Target::Kubectl, Some((partial, before))) => candidates(root, before, partial).join("\n"),
        (Target::Kubectl, None) => FOR_KUBECTL.to_owned(),
        (Target::Bash, _) => script(root, Shell::Bash),
        (Target::Zsh, _) => script(root, Shell::Zsh),
        (Target::Fish, _) => script(root, Shell::Fish),
        (Target::Powershell, _) => script(root, Shell::PowerShell),
    };
    output::print(&text)?;
    Ok(ExitCode::SUCCESS)
}

/// With its tabs as spaces, since our output escapes control characters.
fn script(mut root: Command, shell: Shell) -> String {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut root, PROGRAM, &mut script);
    String::from_utf8_lossy(&script).replace('\t', "    ")
}

fn candidates(mut root: Command, before: &[String], partial: &str) -> Vec<String> {
    root.build();
    let command = before.iter().fold(&root, |command, word| {
        command.find_subcommand(word).unwrap_or(command)
    });
    let flag = before
        .last()
        .and_then(|word| flag_with_value(command, word));
    let values = |arg: &Arg| {
        arg.get_possible_values()
            .into_iter()
            .map(|value| value.get_name().to_owned())
    };
    let mut words: Vec<String> = match flag {
        Some(flag) => values(flag).collect(),
        None if partial.starts_with('-') => command
            .get_arguments()
            .filter_map(|arg| Some(format!("--{}", arg.get_long()?)))
            .collect(),
        None => {
            let subcommands = command
                .get_subcommands()
                .map(|command| command.get_name().to_owned());
            subcommands
                .chain(command.get_positionals().flat_map(values))
                .collect()
        }
    };
    words.retain(|word| word.starts_with(partial));
    let wants_file = flag
        .and_then(Arg::get_value_names)
        .is_some_and(|names| names == ["FILE"]);
    words.push(if wants_file { OFFER_FILES } else { NO_FILES }.to_owned());
    words
}

fn flag_with_value<'a>(command: &'a Command, word: &str) -> Option<&'a Arg> {
    command.get_opts().find(|arg| {
        arg.get_long()
            .is_some_and(|long| word == format!("--{long}"))
            || arg
                .get_short()
                .is_some_and(|short| word == format!("-{short}"))
    })
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn kubectl_is_offered_commands_flags_and_values() {
        for (line, expected) in [
            ("res", "restore resolve resume :4"),
            ("status --w", "--watch :4"),
            ("-n shop drain --y", "--yes :4"),
            ("status -o ", "text json wide :4"),
            ("audit -o ", "text json :4"),
            ("rep", "repair :4"),
            ("orphans p", "pv :4"),
            ("completions b", "bash :4"),
            ("check -f ", ":0"),
            ("explain ", ":4"),
        ] {
            let mut words: Vec<String> = line.split(' ').map(str::to_owned).collect();
            let partial = words.pop().unwrap();
            let offered = candidates(crate::Cli::command(), &words, &partial);
            assert_eq!(offered.join(" "), expected, "{line}");
        }
    }
}
