//! What commands write to standard output.

use std::io::{self, ErrorKind, Write};

/// The value of `-o`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Format {
    #[default]
    Text,
    Json,
}

/// Prints `text` and a newline. A reader that has gone, such as `head`, is no failure.
pub(crate) fn print(text: &str) -> io::Result<()> {
    match writeln!(io::stdout(), "{}", printable(text)) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error),
        _ => Ok(()),
    }
}

pub(crate) fn print_json(value: &impl serde::Serialize) -> io::Result<()> {
    print(&serde_json::to_string_pretty(value)?)
}

/// Spells out control characters, so that text from an object cannot drive the terminal.
/// The spelling is also valid within a JSON string.
pub(crate) fn printable(text: &str) -> String {
    let spell = |character: char| match character {
        _ if character.is_control() && character != '\n' => {
            format!("\\u{:04x}", u32::from(character))
        }
        _ => character.to_string(),
    };
    text.chars().map(spell).collect()
}
