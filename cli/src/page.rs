//! Text with colour, which only a terminal gets to see.

use std::io::{self, ErrorKind, Write};

use anstyle::{AnsiColor, Style};

use crate::output::printable;

pub(crate) const PLAIN: Style = Style::new();
pub(crate) const HEADING: Style = Style::new().bold();
pub(crate) const GOOD: Style = AnsiColor::Green.on_default();
pub(crate) const WAITING: Style = AnsiColor::Yellow.on_default();
pub(crate) const BAD: Style = AnsiColor::Red.on_default();

/// Every piece is made printable on its way in, so the only escapes and line breaks are our own.
#[derive(Default)]
pub(crate) struct Page(Vec<String>);

impl Page {
    pub fn line(&mut self, pieces: &[(Style, &str)]) {
        let painted = pieces.iter().map(|(style, text)| {
            format!("{style}{}{style:#}", printable(&text.replace('\n', " ")))
        });
        self.0.push(painted.collect::<Vec<_>>().concat());
    }

    /// A reader that has gone, such as `head`, is no failure.
    pub fn print(&self) -> io::Result<()> {
        self.print_if_read().map(drop)
    }

    /// Returns whether anyone is still reading.
    pub fn print_if_read(&self) -> io::Result<bool> {
        let mut stdout = anstream::stdout().lock();
        match self
            .0
            .iter()
            .try_for_each(|line| writeln!(stdout, "{line}"))
        {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
            written => written.map(|()| true),
        }
    }

    #[cfg(test)]
    pub fn plain(&self) -> String {
        anstream::adapter::strip_str(&self.0.join("\n")).to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_from_an_object_can_neither_drive_the_terminal_nor_forge_a_line() {
        let mut page = Page::default();
        page.line(&[(BAD, "snap\u{1b}[2J\nok")]);
        assert_eq!(page.0, ["\u{1b}[31msnap\\u001b[2J ok\u{1b}[0m"]);
    }
}
