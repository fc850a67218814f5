//! Sync's flags.

use std::{num::NonZeroUsize, time::Duration};

#[derive(Clone, Debug, clap::Args)]
#[group(id = "sync-job")]
pub struct Settings {
    /// Make CNS match the cluster's PVs, claims and pods.
    #[arg(id = "sync", long, default_value_t = true, action = clap::ArgAction::Set)]
    pub enabled: bool,
    /// The time between full passes.
    #[arg(id = "sync-interval", long, value_name = "DURATION", default_value = "30m", value_parser = interval)]
    pub interval: Duration,
    /// How many volumes are repaired at once on each vCenter.
    #[arg(id = "sync-concurrency", long, value_name = "N", default_value = "8")]
    pub concurrency: NonZeroUsize,
    /// What to do with a CNS volume that no PV names.
    #[arg(id = "sync-orphans", long, value_name = "POLICY")]
    #[arg(value_enum, default_value_t)]
    pub orphans: OrphanPolicy,
    /// How long an orphan must have been unchanged before it is removed unasked.
    #[arg(id = "sync-orphan-grace", long, value_name = "DURATION", default_value = "1h", value_parser = humantime::parse_duration)]
    pub orphan_grace: Duration,
    /// The most orphans that one pass removes unasked.
    #[arg(id = "sync-orphan-limit", long, value_name = "N", default_value = "10")]
    pub orphan_limit: NonZeroUsize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum OrphanPolicy {
    /// Give it an OrphanVolume, and remove it from CNS only on request.
    #[default]
    Report,
    /// Also remove it from CNS unasked, keeping its disk.
    Unregister,
}

fn interval(text: &str) -> Result<Duration, String> {
    match humantime::parse_duration(text) {
        Ok(interval) if interval >= Duration::from_secs(1) => Ok(interval),
        Ok(_) => Err("give at least 1s; to stop syncing, turn it off instead".to_owned()),
        Err(error) => Err(error.to_string()),
    }
}
