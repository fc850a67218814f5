//! What the checks conclude. A finding goes only if its check neither finds it nor passes it over (S5).

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use jiff::Timestamp;
use serde_json::json;
use volwarden_shared::api::{Check, Finding, Subject, Unchecked};
use volwarden_shared::sha256;
use volwarden_shared::views::Claim;
use volwarden_vsphere::VolumeId;

use super::facts::Volume;

/// Past this, one cause would bury the others, and the API server.
pub const MOST_FINDINGS_OF_A_CHECK: usize = 500;
const MOST_CLAIMS: usize = 20;

#[derive(Debug)]
pub struct Found {
    pub check: Check,
    pub subject: Subject,
    /// It must not change from pass to pass, since each change is a write.
    pub evidence: String,
    pub remedy: String,
    pub claims: Vec<Arc<Claim>>,
    pub certainty: Certainty,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Certainty {
    AtOnce,
    WhenSeenAgain,
    /// And not before then.
    WhenSeenAfter(Timestamp),
    /// An earlier pass saw it. That keeps a finding as it is, and confirms none.
    Remembered,
}

#[derive(Debug, Default)]
pub struct Report {
    /// By the Finding's name.
    pub found: BTreeMap<String, Found>,
    unchecked: Vec<Unchecked>,
    /// The names of the Findings that exist.
    stored: HashSet<String>,
    /// The volumes that have findings, since only those are worth noting in `passed_over`.
    open: HashSet<String>,
    /// Those of them that a VM outside the cluster was found to have.
    held_outside: HashSet<String>,
    passed_over: BTreeMap<(Check, String), String>,
    /// Of the Findings that exist or are to be created.
    counts: BTreeMap<Check, usize>,
    overflowing: BTreeSet<Check>,
}

impl Found {
    pub fn new(check: Check, subject: Subject, evidence: String, remedy: String) -> Self {
        Self {
            check,
            subject,
            evidence,
            remedy,
            claims: Vec::new(),
            certainty: Certainty::WhenSeenAgain,
        }
    }

    pub fn affecting<'a>(mut self, volumes: impl IntoIterator<Item = &'a Volume>) -> Self {
        let claims = volumes.into_iter().filter_map(|it| it.claim.clone());
        self.claims = claims.take(MOST_CLAIMS).collect();
        self
    }

    pub fn certain(self, certainty: Certainty) -> Self {
        Self { certainty, ..self }
    }
}

/// The same fault keeps its name, though its claim or its VM be renamed or its volume be moved.
pub fn name(check: Check, subject: &Subject) -> String {
    let Subject {
        volume_id,
        node,
        snapshot,
        ..
    } = subject;
    let place =
        (volume_id.is_empty() && node.is_empty()).then_some([&subject.vcenter, &subject.datastore]);
    let outsider = node.is_empty().then_some(&subject.vm);
    let identity = json!([volume_id, node, snapshot, place, outsider]).to_string();
    format!("{check}-{}", sha256(&identity, 12))
}

impl Report {
    pub fn new(findings: &[Finding], unchecked: Vec<Unchecked>) -> Self {
        let open = findings.iter().map(|it| it.spec.subject.volume_id.clone());
        let subjects = findings.iter().map(|it| &it.spec.subject);
        let held_outside = subjects.filter(|it| it.node.is_empty() && !it.vm.is_empty());
        let mut counts = BTreeMap::new();
        for finding in findings {
            *counts.entry(finding.spec.check).or_default() += 1;
        }
        Self {
            stored: findings.iter().map(|it| it.metadata.name.clone()).collect(),
            counts,
            open: open.collect(),
            held_outside: held_outside.map(|it| it.volume_id.clone()).collect(),
            unchecked,
            ..Self::default()
        }
    }

    /// A Finding that exists keeps its place, so that the limit neither clears one nor keeps one.
    pub fn add(&mut self, found: Found) {
        let name = name(found.check, &found.subject);
        if !self.stored.contains(&name) {
            let count = self.counts.entry(found.check).or_default();
            if *count >= MOST_FINDINGS_OF_A_CHECK {
                self.overflowing.insert(found.check);
                return;
            }
            *count += 1;
        }
        self.found.insert(name, found);
    }

    /// All that keeps the pass from being the whole story.
    pub fn unchecked(&self) -> impl Iterator<Item = Unchecked> {
        let reason = format!("only its first {MOST_FINDINGS_OF_A_CHECK} findings are listed");
        let overflowing = self.overflowing.iter();
        let overflowing =
            overflowing.map(move |check| unchecked(&[*check], Subject::default(), &reason));
        self.unchecked.iter().cloned().chain(overflowing)
    }

    /// Says that these checks could not read what they need.
    pub fn cannot(&mut self, checks: &[Check], subject: Subject, reason: &str) {
        self.unchecked.push(unchecked(checks, subject, reason));
    }

    /// The same for many volumes with one cause, in one entry. Each must also be passed over.
    pub fn cannot_each(&mut self, checks: &[Check], failures: &[(Subject, &str)]) {
        if let [(first, reason), others @ ..] = failures {
            let reason = match others.len() {
                0 => (*reason).to_owned(),
                more => format!("{reason} (and {more} more could not be read)"),
            };
            self.cannot(checks, first.clone(), &reason);
        }
    }

    /// Leaves a volume to a later pass, for a reason that is routine or is told elsewhere.
    pub fn pass_over(&mut self, check: Check, volume: &VolumeId, reason: &str) {
        if self.open.contains(volume.as_str()) {
            self.passed_over
                .insert((check, volume.to_string()), reason.to_owned());
        }
    }

    /// Whether an earlier pass found that, which only a reading of the disk itself can disprove.
    pub fn has_outside_holder(&self, volume: &VolumeId) -> bool {
        self.held_outside.contains(volume.as_str())
    }

    /// Why it is not known that a finding's cause has gone.
    pub fn doubt(&self, check: Check, subject: &Subject) -> Option<&str> {
        let covers = |it: &&Unchecked| it.checks.contains(&check) && it.subject.covers(subject);
        let unread = self.unchecked.iter().find(covers).map(|it| &it.reason);
        let passed_over = || self.passed_over.get(&(check, subject.volume_id.clone()));
        unread.or_else(passed_over).map(String::as_str)
    }
}

pub fn unchecked(checks: &[Check], subject: Subject, reason: &str) -> Unchecked {
    let (checks, reason) = (checks.to_vec(), reason.to_owned());
    Unchecked {
        checks,
        subject,
        reason,
    }
}
