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

/// Escapes control characters, so that text from an object cannot drive the terminal.
/// The escape is also valid within a JSON string.
pub(crate) fn printable(text: &str) -> String {
    let escape = |character: char| match character {
        _ if character.is_control() && character != '\n' => {
            format!("\\u{:04x}", u32::from(character))
        }
        _ => character.to_string(),
    };
    text.chars().map(escape).collect()
}

/// Columns as kubectl prints them, with `<none>` for an empty cell.
pub(crate) fn table<const N: usize>(
    heading: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let cell = |text: String| match text.as_str() {
        "" => "<none>".to_owned(),
        text => printable(text).replace('\n', " "),
    };
    let mut lines = vec![heading.map(str::to_owned)];
    lines.extend(rows.into_iter().map(|row| row.map(cell)));
    let widths: [usize; N] = std::array::from_fn(|column| {
        let cells = lines.iter().map(|line| line[column].chars().count());
        cells.max().unwrap_or_default()
    });
    let lay_out = |line: &[String; N]| {
        let cells = line.iter().zip(widths);
        let cells: Vec<_> = cells
            .map(|(cell, width)| format!("{cell:width$}"))
            .collect();
        cells.join("   ").trim_end().to_owned()
    };
    lines.iter().map(lay_out).collect::<Vec<_>>().join("\n")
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
