//! What a check says.

use serde::Serialize;

pub(super) const REPAIR: &str =
    "run `helm upgrade` with the same values, which puts back what is missing";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Severity {
    Ok,
    Skipped,
    Warning,
    /// A failure that a reconciler which has only just started would also show, so it is given time.
    #[serde(rename = "failed")]
    Early,
    Failed,
}

#[derive(Clone, Debug, Serialize)]
pub(super) struct Finding {
    pub check: &'static str,
    #[serde(rename = "verdict")]
    pub severity: Severity,
    pub message: String,
    /// Empty only where nothing is wrong.
    pub remedy: String,
    /// Whether it leaves open that a disk is lost or out of a pod's reach.
    #[serde(skip)]
    pub is_doubt: bool,
}

/// A check's name, from which its findings are made.
#[derive(Clone, Copy)]
pub(super) struct Check(pub &'static str);

impl Check {
    pub fn ok(self, message: impl Into<String>) -> Finding {
        self.found(Severity::Ok, message, "")
    }

    pub fn skipped(self, why: impl Into<String>) -> Finding {
        self.found(Severity::Skipped, why, "")
    }

    pub fn found(
        self,
        severity: Severity,
        message: impl Into<String>,
        remedy: impl Into<String>,
    ) -> Finding {
        Finding {
            check: self.0,
            severity,
            message: message.into(),
            remedy: remedy.into(),
            is_doubt: false,
        }
    }
}

impl Finding {
    pub fn fails(&self) -> bool {
        matches!(self.severity, Severity::Early | Severity::Failed)
    }
}
