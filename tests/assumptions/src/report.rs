//! What a run found, in words that name no host, user, datastore or VM.

use std::collections::BTreeSet;

use serde::Serialize;
use volwarden_vsphere::{About, Error, Fault, FaultKind, Unknown};

use crate::check::{Finding, Seen, Stop};
use crate::checks::{Check, UNCHECKED};
use crate::site::Site;

pub const FAILED: u8 = 1;
pub const INCOMPLETE: u8 = 2;

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Verdict {
    Holds,
    Safe,
    Fails,
    Skipped,
    Unknown,
}

impl Verdict {
    const ALL: [Self; 5] = [
        Self::Holds,
        Self::Safe,
        Self::Fails,
        Self::Skipped,
        Self::Unknown,
    ];

    fn word(self) -> &'static str {
        match self {
            Self::Holds => "holds",
            Self::Safe => "safe",
            Self::Fails => "FAILS",
            Self::Skipped => "skipped",
            Self::Unknown => "unknown",
        }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    name: &'static str,
    result: Verdict,
    detail: String,
    assumption: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    consequence: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    leave_off: Option<&'static str>,
}

impl Row {
    pub fn new(check: &Check, finding: &Finding) -> Self {
        let (result, detail) = match finding {
            Ok(Seen::Holds) => (Verdict::Holds, String::new()),
            Ok(Seen::Way(way)) => (Verdict::Safe, (*way).to_owned()),
            Err(Stop::Fails(instead)) => (Verdict::Fails, (*instead).to_owned()),
            Err(Stop::Refused(error)) => (Verdict::Fails, anonymous(error)),
            Err(Stop::Skipped(why)) => (Verdict::Skipped, (*why).to_owned()),
            Err(Stop::Blocked(why)) => (Verdict::Unknown, (*why).to_owned()),
            Err(Stop::Vcenter(error)) => (Verdict::Unknown, anonymous(error)),
            Err(Stop::Record(_)) => (Verdict::Unknown, "the record cannot be kept".to_owned()),
        };
        let risk = check.risk.filter(|_| result == Verdict::Fails);
        Self {
            name: check.name,
            result,
            detail,
            assumption: check.assumption,
            consequence: risk.map(|(_, consequence)| consequence),
            leave_off: risk.map(|(feature, _)| feature.name()),
        }
    }

    pub fn line(&self) -> String {
        let line = format!("{:<26}{:<9}{}", self.name, self.result.word(), self.detail);
        line.trim_end().to_owned()
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    volwarden: &'static str,
    vcenter_version: String,
    vcenter_build: String,
    datastore_types: Vec<String>,
    pub checks: Vec<Row>,
    not_checked: Vec<NotChecked>,
    pub interrupted: bool,
    /// How many scratch objects could not be removed.
    pub left_behind: usize,
}

#[derive(Serialize)]
struct NotChecked {
    name: &'static str,
    assumption: &'static str,
    reason: &'static str,
}

impl Report {
    pub fn new(about: &About, site: &Site) -> Self {
        let not_checked = UNCHECKED.iter().map(|it| NotChecked {
            name: it.name,
            assumption: it.assumption,
            reason: it.reason,
        });
        Self {
            volwarden: env!("CARGO_PKG_VERSION"),
            vcenter_version: about.version.clone(),
            vcenter_build: about.build.clone(),
            datastore_types: site.places().into_iter().map(|it| it.kind).collect(),
            checks: Vec::new(),
            not_checked: not_checked.collect(),
            interrupted: false,
            left_behind: 0,
        }
    }

    pub fn heading(&self) -> String {
        format!(
            "vCenter {} build {}, on {}\n\n{:<26}{:<9}DETAIL",
            self.vcenter_version,
            self.vcenter_build,
            self.datastore_types.join(" and "),
            "CHECK",
            "RESULT"
        )
    }

    pub fn summary(&self) -> String {
        let mut lines = vec![String::new(), "Not checked:".to_owned()];
        let not_checked = self.not_checked.iter();
        lines.extend(not_checked.map(|it| format!("{:<26}{}", it.name, it.reason)));
        let count = |verdict| format!("{}: {}", Verdict::word(verdict), self.count(verdict));
        lines.extend([
            String::new(),
            Verdict::ALL.map(count).join(", ").to_lowercase(),
        ]);

        let features: BTreeSet<_> = self.checks.iter().filter_map(|row| row.leave_off).collect();
        for feature in features {
            lines.push(format!("\nLeave off {feature}:"));
            let rows = self
                .checks
                .iter()
                .filter(|row| row.leave_off == Some(feature));
            lines.extend(
                rows.filter_map(|row| Some(format!("  {}: {}", row.name, row.consequence?))),
            );
        }
        lines.join("\n")
    }

    pub fn exit_code(&self) -> u8 {
        if self.count(Verdict::Fails) > 0 {
            FAILED
        } else if self.interrupted || self.left_behind > 0 || self.count(Verdict::Unknown) > 0 {
            INCOMPLETE
        } else {
            0
        }
    }

    fn count(&self, verdict: Verdict) -> usize {
        self.checks
            .iter()
            .filter(|row| row.result == verdict)
            .count()
    }
}

/// The method and the faults' types, without vCenter's messages.
fn anonymous(error: &Error) -> String {
    match error {
        Error::Refused(fault)
        | Error::Unknown(Unknown::Interrupted(fault) | Unknown::TaskUnnamed(fault)) => {
            let chain: Vec<_> = fault.chain().map(name_of).collect();
            format!(
                "{} failed with {}",
                fault.method,
                chain.join(", caused by ")
            )
        }
        Error::Unknown(
            Unknown::ReplyLost { method, .. }
            | Unknown::TaskVanished { method }
            | Unknown::TaskUnfinished { method, .. },
        ) => format!("the outcome of {method} is not known"),
        // The client's own words pass. It quotes or brackets any name among them.
        Error::Unknown(Unknown::Unusable(why))
            if why.chars().all(|c| c.is_ascii_alphabetic() || c == ' ') =>
        {
            error.to_string()
        }
        Error::Unknown(Unknown::Unusable(_)) => "vCenter's answer cannot be used".to_owned(),
        Error::NotSent(_) => "a request could not be sent".to_owned(),
    }
}

/// A refusal for want of a privilege names it too.
fn name_of(fault: &Fault) -> String {
    const GROUPS: [&str; 6] = [
        "Cns.",
        "Datastore.",
        "Resource.",
        "StorageProfile.",
        "System.",
        "VirtualMachine.",
    ];
    let words = (fault
        .message
        .split(|c: char| !c.is_alphanumeric() && c != '.'))
    .map(|word| word.trim_end_matches('.'));
    let privileges: BTreeSet<_> = words
        .filter(|word| GROUPS.iter().any(|group| word.starts_with(group)))
        .filter(|word| word.split('.').all(|it| it.starts_with(char::is_uppercase)))
        .collect();
    if fault.kind != FaultKind::NoPermission || privileges.is_empty() {
        return fault.name.clone();
    }
    format!("{} ({})", fault.name, Vec::from_iter(privileges).join(", "))
}
