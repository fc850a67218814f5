//! Reads `csi-vsphere.conf` into settings that know their line.
//!
//! The driver's parser, gcfg, has git's grammar with fewer escapes. What git would read differently is refused here,
//! so that one file never means two things. No message quotes the file, since any line may hold a password.

use std::rc::Rc;

use gix_config::parse::{EventRef, Events};

use super::error::{ConfigError, Origin};

pub const MAX_FILE_BYTES: usize = 256 << 10;
const MAX_HOST_BYTES: usize = 253;
const QUOTING: &str = r#"put the value in double quotes, and inside them write \\ for a backslash and \" for a quote"#;

/// One `key = value`, with the section and key in lower case.
pub(super) struct Entry {
    pub section: Rc<str>,
    pub subsection: Option<Rc<str>>,
    pub key: String,
    /// `None` for a key with no `=`.
    pub value: Option<String>,
    pub origin: Origin,
    /// A `#` or `;` touches the value, so it may have been meant as part of it.
    pub cut_by_comment: bool,
}

#[derive(Default)]
pub(super) struct File {
    /// From the `[VirtualCenter "host"]` headers, since such a section may be empty.
    pub hosts: Vec<(String, Origin)>,
    pub entries: Vec<Entry>,
}

pub(super) fn parse(file: &[u8]) -> Result<File, ConfigError> {
    if file.len() > MAX_FILE_BYTES {
        let problem =
            "the vCenter configuration is larger than 256 KiB; check that it is the right file";
        return Err(ConfigError::Invalid(problem.to_owned()));
    }
    let file = str::from_utf8(file).map_err(|error| {
        let lines = file[..error.valid_up_to()].split(|byte| *byte == b'\n');
        Origin::Line(lines.count()).error("this is not UTF-8 text; save the file as UTF-8")
    })?;
    let events = Events::from_str(file).map_err(|error| unreadable(file, error.line_number()))?;
    let mut reader = Reader {
        line: 1,
        ..Reader::default()
    };
    events.iter().try_for_each(|event| reader.read(&event))?;
    Ok(reader.file)
}

#[derive(Default)]
struct Reader {
    line: usize,
    section: Option<(Rc<str>, Option<Rc<str>>)>,
    key: String,
    /// The value so far, as written. `None` until an `=` is seen.
    raw: Option<String>,
    after_bare_value: bool,
    file: File,
}

impl Reader {
    fn read(&mut self, event: &EventRef<'_>) -> Result<(), ConfigError> {
        let after_bare_value = std::mem::take(&mut self.after_bare_value);
        match event {
            EventRef::Newline(breaks) => self.line += breaks.to_string().matches('\n').count(),
            EventRef::SectionHeader {
                name,
                separator,
                subsection_name,
                ..
            } => {
                if separator.is_some_and(|separator| separator == ".") {
                    return Err(bad_header(self.line));
                }
                let subsection = subsection_name.map(ToString::to_string);
                self.start_section(&name.to_string().to_lowercase(), subsection.as_deref())?;
            }
            EventRef::SectionValueName(key) => self.key = key.to_string().to_lowercase(),
            EventRef::KeyValueSeparator => self.raw = Some(String::new()),
            EventRef::ValueNotDone(part) => self.extend(&part.to_string()),
            EventRef::Value(part) | EventRef::ValueDone(part) => {
                self.extend(&part.to_string());
                self.finish_entry()?;
            }
            EventRef::Comment { .. } => {
                if let Some(entry) = self.file.entries.last_mut().filter(|_| after_bare_value) {
                    entry.cut_by_comment = true;
                }
            }
            EventRef::Whitespace(_) => {}
        }
        Ok(())
    }

    fn start_section(&mut self, name: &str, subsection: Option<&str>) -> Result<(), ConfigError> {
        if name == "virtualcenter" {
            let host = subsection.filter(|host| (1..=MAX_HOST_BYTES).contains(&host.len()));
            let host = host.ok_or_else(|| bad_header(self.line))?.to_owned();
            self.file.hosts.push((host, Origin::Line(self.line)));
        }
        self.section = Some((name.into(), subsection.map(Rc::from)));
        Ok(())
    }

    fn extend(&mut self, part: &str) {
        if let Some(raw) = &mut self.raw {
            raw.push_str(part);
        }
    }

    fn finish_entry(&mut self) -> Result<(), ConfigError> {
        let origin = Origin::Line(self.line);
        let Some((section, subsection)) = self.section.clone() else {
            return Err(origin.error(
                "this line is above the first section; move it under one, or start it with #",
            ));
        };
        let raw = self.raw.take();
        if raw.as_deref().is_some_and(has_foreign_escape) {
            let problem = format!("the driver does not accept this backslash; {QUOTING}");
            return Err(origin.error(problem));
        }
        self.after_bare_value = raw.as_deref().is_some_and(|raw| !raw.ends_with('"'));
        let value = raw.map(|raw| gix_config::value::normalize(raw.as_str()).to_string());

        self.file.entries.push(Entry {
            section,
            subsection,
            key: std::mem::take(&mut self.key),
            value,
            origin,
            cut_by_comment: false,
        });
        Ok(())
    }
}

/// Git would turn the `\t` of an unquoted `CORP\tom` into a tab.
fn has_foreign_escape(raw: &str) -> bool {
    let mut quoted = false;
    let mut characters = raw.chars();
    while let Some(character) = characters.next() {
        match character {
            '"' => quoted = !quoted,
            '\\' => match characters.next() {
                Some('"') => {}
                Some('\\' | 'n' | 't') if quoted => {}
                _ => return true,
            },
            _ => {}
        }
    }
    false
}

fn unreadable(file: &str, line: usize) -> ConfigError {
    let text = file.lines().nth(line.saturating_sub(1));
    let text = text.unwrap_or_default().trim();
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || c == '-';
    let is_name = |key: &str| key.trim_end().chars().all(is_allowed);
    let problem = match text.split_once('=') {
        _ if text.trim_end().contains('\r') => "lines end in a lone carriage return; save the file with Unix or Windows line ends".to_owned(),
        _ if text.starts_with('[') => return bad_header(line),
        Some((key, value)) if is_name(key) && value.contains(['\\', '"']) => {
            format!("the value has a stray backslash or an unclosed quote; {QUOTING}")
        }
        _ => "write `key = value`, with only letters, digits and hyphens in the key, and plain spaces around it".to_owned(),
    };
    Origin::Line(line).error(problem)
}

fn bad_header(line: usize) -> ConfigError {
    Origin::Line(line).error(
        r#"write a section's header as [Global] or [VirtualCenter "host"], with straight quotes"#,
    )
}
