//! The CPU and memory of Volwarden's own processes, from /proc.

use std::fs;

use crate::{AtPath, Component, Error, Result};

/// Linux reports CPU time in these, whatever the kernel's own tick is.
const TICKS_PER_SECOND: f64 = 100.0;
/// The least CPU time that can be told from none.
pub const ONE_TICK: f64 = 1.0 / TICKS_PER_SECOND;

#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    /// User and system time since the processes started, summed over the replicas.
    pub cpu_seconds: f64,
    /// The most that any one replica has had resident.
    pub peak_rss_mib: f64,
}

impl Usage {
    pub async fn of(component: &Component) -> Result<Self> {
        let mut total = Self::default();
        for replica in component.pods().await? {
            let not_running = || Error::Failed(format!("{} is not running", replica.name));
            let usage = Self::of_process(replica.process_id().ok_or_else(not_running)?)?;
            total.cpu_seconds += usage.cpu_seconds;
            total.peak_rss_mib = total.peak_rss_mib.max(usage.peak_rss_mib);
        }
        Ok(total)
    }

    pub fn of_process(id: u32) -> Result<Self> {
        let read = |file| {
            let path = format!("/proc/{id}/{file}");
            fs::read_to_string(&path).at(path)
        };
        Self::parse(&read("stat")?, &read("status")?)
            .ok_or_else(|| Error::Failed(format!("cannot make sense of /proc/{id}")))
    }

    fn parse(stat: &str, status: &str) -> Option<Self> {
        // The program's name may hold anything. utime and stime are the 12th and 13th fields after it.
        let (_, fields) = stat.rsplit_once(')')?;
        let ticks = fields.split_whitespace().skip(11).take(2);
        let ticks: f64 = ticks
            .map(|ticks| ticks.parse::<f64>().ok())
            .sum::<Option<_>>()?;
        let peak = status
            .lines()
            .find_map(|line| line.strip_prefix("VmHWM:"))?;
        let kibibytes: f64 = peak.split_whitespace().next()?.parse().ok()?;
        Some(Self {
            cpu_seconds: ticks / TICKS_PER_SECOND,
            peak_rss_mib: kibibytes / 1024.0,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_user_and_system_time_and_the_peak() {
        let stat = "7 (a b) c) S 1 7 7 0 -1 4194304 90 0 0 0 120 30 5 5 20 0";
        let usage = Usage::parse(stat, "VmPeak:\t 9999 kB\nVmHWM:\t 2560 kB\n").unwrap();
        assert_eq!(
            format!("{} {}", usage.cpu_seconds, usage.peak_rss_mib),
            "1.5 2.5"
        );
    }
}
