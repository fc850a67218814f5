//! The flags that `move` and `evacuate` share.

use std::time::Duration;

use clap::builder::NonEmptyStringValueParser;
use itertools::Itertools;

use crate::output::{Format, one_line};

#[derive(Clone, Debug, Default, clap::Args)]
pub(super) struct Options {
    /// A target's name in vCenter, or its URL. Of several, each volume takes the one with the most space left
    #[arg(long, required = true, value_name = "DATASTORE", value_parser = NonEmptyStringValueParser::new())]
    pub to: Vec<String>,

    /// Also move volumes that a node has. No volume can be attached to that node or leave it meanwhile
    #[arg(long)]
    pub attached: bool,

    /// Have the reconciler make every check, and move nothing
    #[arg(long)]
    pub dry_run: bool,

    /// How long to wait; 0 means for as long as it takes
    #[arg(long, value_name = "DURATION", default_value = "0", value_parser = humantime::parse_duration)]
    pub timeout: Duration,

    /// The output format
    #[arg(short, long, value_enum, default_value_t)]
    pub output: Format,
}

impl Options {
    /// Such as `a or b`.
    pub fn targets(&self) -> String {
        self.to.iter().unique().map(|it| one_line(it)).join(" or ")
    }

    pub fn about_attached(&self) -> &'static str {
        if self.attached {
            "While an attached volume moves, no volume can be attached to its node or leave it."
        } else {
            "Without --attached, a volume that a node has stays where it is."
        }
    }
}
