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

/// Without the separator, kubectl reads several of these as one object.
pub(crate) fn print_yaml(manifest: &serde_json::Value) -> io::Result<()> {
    let yaml = serde_saphyr::to_string(manifest).map_err(io::Error::other)?;
    print(&format!("---\n{}", yaml.trim_end()))
}

/// Escapes control characters, and those that reorder a line, so that text from an object cannot
/// drive the terminal. The escape is also valid within a JSON string.
pub(crate) fn printable(text: &str) -> String {
    let reorders = |character| matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let escape = |character: char| match character {
        _ if character.is_control() && character != '\n' || reorders(character) => {
            format!("\\u{:04x}", u32::from(character))
        }
        _ => character.to_string(),
    };
    text.chars().map(escape).collect()
}

/// For text that may hold a name from vCenter. A line break is escaped too, since a space in its
/// place could make a command name something else.
pub(crate) fn one_line(text: &str) -> String {
    printable(text).replace('\n', "\\u000a")
}

/// Columns as kubectl prints them, with `<none>` for an empty cell.
pub(crate) fn table<const N: usize>(
    heading: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    columns(&heading, rows.into_iter().map(Vec::from))
}

/// A [`table`] whose columns are chosen at run time.
pub(crate) fn columns(heading: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let cell = |text: String| match text.as_str() {
        "" => "<none>".to_owned(),
        text => printable(text).replace('\n', " "),
    };
    let mut lines: Vec<Vec<_>> = vec![heading.iter().map(ToString::to_string).collect()];
    lines.extend(
        rows.into_iter()
            .map(|row| row.into_iter().map(cell).collect()),
    );
    let mut widths = vec![0; heading.len()];
    for line in &lines {
        for (width, cell) in widths.iter_mut().zip(line) {
            *width = cell.chars().count().max(*width);
        }
    }
    let lay_out = |line: &Vec<String>| {
        let cells = line.iter().zip(widths.iter().copied());
        let cells: Vec<_> = cells
            .map(|(cell, width)| format!("{cell:width$}"))
            .collect();
        cells.join("   ").trim_end().to_owned()
    };
    lines.iter().map(lay_out).collect::<Vec<_>>().join("\n")
}

/// Such as `1 disk` or `2 disks`.
pub(crate) fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Such as `90s` or `3d`: the largest unit of which at least two have passed.
pub(crate) fn age(since: jiff::Timestamp, now: jiff::Timestamp) -> String {
    let seconds = now.duration_since(since).as_secs().max(0);
    let mut units = [(86_400, 'd'), (3600, 'h'), (60, 'm')].into_iter();
    let (length, unit) = units
        .find(|(length, _)| seconds >= 2 * length)
        .unwrap_or((1, 's'));
    format!("{}{unit}", seconds / length)
}

/// On standard error, so that it stays out of what is piped.
pub(crate) fn warn(text: &str) {
    eprintln!("Warning: {}", printable(text));
}
