//! Structured logs on standard error.

use std::io::IsTerminal;

use tracing::level_filters::LevelFilter;
use tracing_subscriber::{Layer, filter::Targets, layer::SubscriberExt, util::SubscriberInitExt};

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Format {
    Json,
    Plain,
}

#[derive(Clone, Debug, clap::Args)]
#[group(id = "logging")]
pub struct Settings {
    /// How log lines are written.
    #[arg(long, value_enum, default_value = "plain")]
    log_format: Format,
    /// The least severe level to log: error, warn, info, debug or trace.
    #[arg(long, default_value = "info")]
    log_level: LevelFilter,
}

impl Settings {
    pub fn install(&self) {
        // At debug level, libraries log whole requests, and those can hold credentials.
        let targets = Targets::new()
            .with_default(self.log_level.min(LevelFilter::WARN))
            .with_target("volwarden", self.log_level);
        let layer = tracing_subscriber::fmt::layer().with_writer(std::io::stderr);
        let layer = match self.log_format {
            Format::Json => layer
                .json()
                .flatten_event(true)
                .with_span_list(false)
                .boxed(),
            Format::Plain => layer.with_ansi(std::io::stderr().is_terminal()).boxed(),
        };
        tracing_subscriber::registry()
            .with(layer.with_filter(targets))
            .init();
    }
}
