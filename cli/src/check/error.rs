//! Why `check` cannot read its input, and where.

use std::fmt::{self, Display};
use std::path::Path;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("{place}: {cause}")]
    Unreadable { place: Place, cause: String },
    #[error("-f holds no objects; a folder's files must end in .yaml, .yml or .json")]
    NoObjects,
    #[error("standard input can be read only once; give - to either -f or --old")]
    InputTwice,
    #[error("cannot write the report: {0}")]
    Output(#[from] std::io::Error),
}

#[derive(Clone, Debug)]
pub(crate) struct Place {
    pub file: String,
    pub line: Option<u64>,
}

impl Place {
    pub(super) fn error(&self, cause: impl Display) -> Error {
        Error::Unreadable {
            place: self.clone(),
            cause: cause.to_string(),
        }
    }

    pub(super) fn of(path: &Path) -> Self {
        let file = if is_stdin(path) {
            "<stdin>".to_owned()
        } else {
            path.display().to_string()
        };
        Self { file, line: None }
    }

    pub(super) fn at(&self, line: u64) -> Self {
        Self {
            file: self.file.clone(),
            line: Some(line),
        }
    }
}

impl Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.file)?;
        self.line.map_or(Ok(()), |line| write!(f, ":{line}"))
    }
}

pub(super) fn is_stdin(path: &Path) -> bool {
    path == Path::new("-")
}
