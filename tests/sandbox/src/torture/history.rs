//! Who did what, and when.

use std::fmt::{self, Display};

use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;

#[derive(Default)]
pub(super) struct History(Mutex<Record>);

#[derive(Default)]
struct Record {
    lines: Vec<String>,
    operations: usize,
    faults: usize,
    interventions: usize,
    blunders: usize,
    moves: usize,
    breaches: Vec<String>,
}

impl History {
    /// The time is the wall clock's, so that a line can be found in the logs.
    pub fn note(&self, who: &str, what: impl Display) {
        let time = Timestamp::now().strftime("%T%.3f");
        self.0.lock().lines.push(format!("{time} {who}: {what}"));
    }

    pub fn operation(&self, user: &str, what: impl Display) {
        self.note(user, what);
        self.0.lock().operations += 1;
    }

    pub fn fault(&self, what: impl Display) {
        self.note("fault", what);
        self.0.lock().faults += 1;
    }

    pub fn intervention(&self, what: impl Display) {
        self.note("administrator", what);
        self.0.lock().interventions += 1;
    }

    pub fn blunder(&self, what: impl Display) {
        self.note("administrator", what);
        self.0.lock().blunders += 1;
    }

    pub fn moved(&self, what: impl Display) {
        self.note("administrator", what);
        self.0.lock().moves += 1;
    }

    /// Harm that the simulator cannot tell from ordinary work.
    pub fn breach(&self, what: String) {
        self.note("breach", &what);
        self.0.lock().breaches.push(what);
    }

    pub fn breaches(&self) -> Vec<String> {
        self.0.lock().breaches.clone()
    }

    pub fn blunders(&self) -> usize {
        self.0.lock().blunders
    }

    pub fn moves(&self) -> usize {
        self.0.lock().moves
    }

    pub fn interventions(&self) -> usize {
        self.0.lock().interventions
    }

    pub fn operations(&self) -> usize {
        self.0.lock().operations
    }

    pub fn faults(&self) -> usize {
        self.0.lock().faults
    }
}

impl Display for History {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.lock().lines.join("\n"))
    }
}
