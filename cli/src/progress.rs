//! What a command says while it waits.

use std::time::{Duration, Instant};

use crate::output::printable;

const BETWEEN_REPORTS: Duration = Duration::from_secs(3);
const FIRST_POLL: Duration = Duration::from_millis(100);
const LONGEST_POLL: Duration = Duration::from_secs(3);

/// Says nothing during a short wait, and never the same thing twice.
pub(crate) struct Progress {
    pub started: Instant,
    told_at: Instant,
    told: String,
}

impl Progress {
    pub fn start() -> Self {
        Self {
            started: Instant::now(),
            told_at: Instant::now(),
            told: String::new(),
        }
    }

    /// As in kubectl, a timeout of zero never runs out.
    pub fn has_outlasted(&self, timeout: Duration) -> bool {
        !timeout.is_zero() && self.started.elapsed() >= timeout
    }

    /// Between two looks. A long wait looks less often.
    pub async fn pause(&self) {
        tokio::time::sleep((self.started.elapsed() / 4).clamp(FIRST_POLL, LONGEST_POLL)).await;
    }

    pub fn tell(&mut self, report: &str) {
        if self.told != report && self.told_at.elapsed() >= BETWEEN_REPORTS {
            eprintln!("{}", printable(report));
            (self.told_at, self.told) = (Instant::now(), report.to_owned());
        }
    }
}

/// A heading, and under it as many of the lines as a person will read.
pub(crate) fn abridged(heading: &str, lines: &[String]) -> String {
    const SHOWN: usize = 20;
    let mut text = vec![heading.to_owned()];
    text.extend(lines.iter().take(SHOWN).map(|line| line.replace('\n', " ")));
    if lines.len() > SHOWN {
        text.push(format!("and {} more", lines.len() - SHOWN));
    }
    text.join("\n  ")
}
