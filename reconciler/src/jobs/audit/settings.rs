//! The audit's flags.

use std::time::Duration;

#[derive(Clone, Debug, clap::Args)]
#[group(id = "audit-job")]
pub struct Settings {
    /// Keep the inventory, and look for faults.
    #[arg(id = "audit", long, default_value_t = true, action = clap::ArgAction::Set)]
    pub enabled: bool,
    /// The longest time between passes.
    #[arg(id = "audit-interval", long, value_name = "DURATION", default_value = "30m", value_parser = humantime::parse_duration)]
    pub interval: Duration,
    /// How long after its first sight a finding that may be a passing state can be confirmed.
    #[arg(id = "audit-confirm-after", long, value_name = "DURATION", default_value = "10m", value_parser = humantime::parse_duration)]
    pub confirm_after: Duration,
}
