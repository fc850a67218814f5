//! What `audit` prints, and its exit code.

use itertools::Itertools;
use jiff::Timestamp;
use serde::Serialize;
use volwarden_shared::api::AuditPass;

use crate::{
    findings::{Audited, Blind, Brief, describe, describe_unchecked},
    output::{age, count, one_line},
    page::{self, HEADING, PLAIN, Page},
};

/// A finding lists no more claims than this.
const MOST_CLAIMS: usize = 20;

/// Its fields are the output of `-o json`.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Report<'a> {
    findings: Vec<Brief>,
    not_checked: Vec<String>,
    last_pass: Option<&'a AuditPass>,
    /// Whether this command asked for that pass.
    fresh: bool,
    #[serde(skip)]
    may_hide_an_error: bool,
}

impl<'a> Report<'a> {
    pub fn new(audited: &'a Audited, blind: Option<Blind>, fresh: bool) -> Self {
        let may_hide_an_error = blind.is_some() || audited.may_hide_an_error();
        let blind = blind.map(|it| format!("{it}; {}", it.remedy()));
        let unchecked = audited.unchecked().map(describe_unchecked);
        Self {
            findings: audited.worst_first(),
            not_checked: itertools::chain!(blind, unchecked, audited.omissions()).collect(),
            last_pass: audited.pass.as_ref(),
            fresh,
            may_hide_an_error,
        }
    }

    pub fn exit_code(&self) -> u8 {
        if self.findings.iter().any(Brief::is_confirmed_error) {
            1
        } else if self.may_hide_an_error {
            2
        } else {
            0
        }
    }

    pub fn page(&self, now: Timestamp) -> Page {
        let mut page = Page::default();
        for finding in &self.findings {
            tell(&mut page, finding);
            page.line(&[]);
        }
        if !self.not_checked.is_empty() {
            page.line(&[(HEADING, "Could not check")]);
            for line in &self.not_checked {
                page.line(&[(PLAIN, "  "), (PLAIN, line)]);
            }
            page.line(&[]);
        }
        if let Some(pass) = self.last_pass {
            let when = if self.fresh {
                "just now".to_owned()
            } else {
                format!("{} ago", age(pass.finished_at, now))
            };
            let line = format!(
                "Audited {}, {} and {}, {when}.",
                count(pass.volumes, "volume"),
                count(pass.nodes, "node"),
                count(pass.datastores, "datastore"),
            );
            page.line(&[(PLAIN, &line)]);
        }
        let (style, verdict) = self.verdict();
        page.line(&[(style, &verdict)]);
        page
    }

    fn verdict(&self) -> (anstyle::Style, String) {
        let standings = self.findings.iter().map(Brief::standing).dedup_with_count();
        let found = standings.map(|(n, it)| format!("{n} {it}")).join("; ");
        let verdict = match (self.findings.first(), self.not_checked.is_empty()) {
            (None, true) => return (page::GOOD, "All clear.".to_owned()),
            (None, false) => "No finding, but not everything was checked.".to_owned(),
            (Some(_), true) => format!("Found: {found}."),
            (Some(_), false) => format!("Found: {found}. Not everything was checked."),
        };
        let worst = self.findings.first();
        (worst.map_or(page::WAITING, Brief::style), verdict)
    }
}

fn tell(page: &mut Page, finding: &Brief) {
    let (status, subject) = (&finding.status, &finding.subject);
    page.line(&[
        (finding.style(), &format!("[{}] ", finding.standing())),
        (HEADING, &finding.name),
        (PLAIN, &format!(": {}", describe(subject))),
    ]);
    let mut claims = (status.claims.iter().filter(|it| **it != subject.claim)).join(", ");
    if status.claims.len() >= MOST_CLAIMS {
        claims.push_str(", and perhaps more");
    }
    let repair = status.repair.as_ref();
    let repair = repair.map(|it| format!("{:?}: {}", it.state, it.message));
    for (label, text) in [
        ("Evidence:", &status.evidence),
        ("Affects:", &claims),
        ("Not seen again:", &status.unchecked),
        ("Last repair:", &repair.unwrap_or_default()),
        ("Remedy:", &status.remedy),
    ] {
        if !text.is_empty() {
            page.line(&[(PLAIN, &format!("  {label:9} {}", one_line(text)))]);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use serde_json::json;

    use super::*;
    use crate::findings::tests::{audited, could_not, dismissed, finding, unconfirmed};

    fn printed(audited: &Audited, blind: Option<Blind>) -> (u8, String) {
        let report = Report::new(audited, blind, true);
        let text = report.page(Timestamp::UNIX_EPOCH).plain();
        (report.exit_code(), text)
    }

    #[test]
    fn only_a_whole_pass_with_no_finding_is_all_clear() {
        let error = || finding("missing-disk", &json!({}));
        let mut unread = audited(&[]);
        unread.pass.as_mut().unwrap().unread_disks = 7;
        let mut both = could_not("missing-disk", &json!({}));
        both.findings.push(error());
        let mut cut_short = could_not("size-mismatch", &json!({}));
        let list = &mut cut_short.pass.as_mut().unwrap().unchecked;
        list.resize(100, list[0].clone());
        let node = json!({"node": "a"});
        for (audited, blind, code, words) in [
            (audited(&[]), None, 0, "All clear."),
            (audited(&[error()]), None, 1, "Found: 1 error."),
            (audited(&[error()]), Some(Blind::Unattended), 1, "start it"),
            (both, None, 1, "Not everything was checked"),
            (audited(&[unconfirmed(error())]), None, 0, "unconfirmed"),
            (audited(&[dismissed(error())]), None, 0, "dismissed"),
            (unread, None, 0, "has not read 7 disks yet"),
            (could_not("disk-uuid-off", &node), None, 0, "node a, for"),
            (could_not("node-vm-down", &node), None, 2, "no answer"),
            (cut_short, None, 2, "only the first 100"),
            (Audited::default(), Some(Blind::Off), 2, "audit.enabled"),
        ] {
            let (actual, text) = printed(&audited, blind);
            assert!(actual == code && text.contains(words), "{actual}: {text}");
            assert_eq!(text.contains("All clear"), words == "All clear.", "{text}");
        }
    }

    #[test]
    fn the_worst_comes_first_and_names_stay_text() {
        let mut full = finding("datastore-full", &json!({"datastore": "a\n\u{9b}\u{202e}"}));
        Arc::make_mut(&mut full).status.claims = vec!["shop/data".to_owned()];
        let claim = json!({"claim": "shop/data"});
        let all = audited(&[
            dismissed(finding("missing-disk", &claim)),
            full,
            unconfirmed(finding("missing-snapshot", &claim)),
            finding("node-vm-down", &claim),
        ]);
        let expected = r"[error] node-vm-down-1: claim shop/data
  Evidence: saw node-vm-down
  Remedy:   mend node-vm-down

[error, unconfirmed] missing-snapshot-1: claim shop/data
  Evidence: saw missing-snapshot
  Remedy:   mend missing-snapshot

[warning] datastore-full-1: datastore a\u000a\u009b\u202e
  Evidence: saw datastore-full
  Affects:  shop/data
  Remedy:   mend datastore-full

[error, dismissed] missing-disk-1: claim shop/data
  Evidence: saw missing-disk
  Remedy:   mend missing-disk

Audited 0 volumes, 0 nodes and 0 datastores, just now.
Found: 1 error; 1 error, unconfirmed; 1 warning; 1 error, dismissed.";
        assert_eq!(printed(&all, None).1, expected);
    }
}
