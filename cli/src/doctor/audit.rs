//! The check of what the audit has found, and of whether it could look.

use itertools::Itertools;

use super::{
    facts::Facts,
    finding::{
        Check, Finding,
        Severity::{Failed, Warning},
    },
};
use crate::{
    findings::{Blind, Brief, describe, describe_unchecked},
    output::{age, count, one_line},
};

pub(super) const AUDIT: Check = Check("audit");
const ERRORS_LISTED: usize = 10;
const SEE_ALL: &str = "`kubectl volwarden audit` gives each with its remedy";

pub(super) fn diagnose(facts: &Facts) -> Vec<Finding> {
    let audited = &facts.audited;
    let blind = audited.blindness(Some(std::slice::from_ref(&facts.reconciler)), facts.now);
    if blind == Some(Blind::Off) {
        return vec![AUDIT.skipped(Blind::Off.to_string())];
    }
    let doubts = blind.map(|it| AUDIT.found(Warning, it.to_string(), it.remedy()));
    let mut doubts = Vec::from_iter(doubts);
    doubts.extend(audited.unchecked().next().map(|first| {
        let things = count(audited.unchecked().count(), "thing");
        let first = describe_unchecked(first);
        let message = format!("it could not check {things}, such as {first}");
        AUDIT.found(Warning, message, "`kubectl volwarden audit` lists them")
    }));
    let omissions = audited.omissions().into_iter();
    doubts.extend(omissions.map(|it| AUDIT.found(Warning, it, "look again after the next pass")));

    let all = audited.worst_first();
    let (errors, rest): (Vec<_>, Vec<_>) = all.iter().partition(|it| it.is_confirmed_error());
    let failures = errors.iter().take(ERRORS_LISTED);
    let failures = failures.map(|it| AUDIT.found(Failed, told(it), one_line(&it.status.remedy)));
    let mut findings = failures.collect_vec();
    if errors.len() > ERRORS_LISTED {
        let message = format!("{} more errors", errors.len() - ERRORS_LISTED);
        findings.push(AUDIT.found(Failed, message, SEE_ALL));
    }
    let rest = rest.into_iter().filter(|it| !it.dismissed);
    for (more, first) in rest.dedup_by_with_count(|a, b| a.standing() == b.standing()) {
        let (more, standing) = (count(more, "finding"), first.standing());
        let message = format!("{more} ({standing}), such as {}", told(first));
        findings.push(Finding {
            is_doubt: first.is_error(),
            ..AUDIT.found(Warning, message, SEE_ALL)
        });
    }
    findings.extend(doubts.into_iter().map(|it| Finding {
        is_doubt: true,
        ..it
    }));
    if let Some(pass) = audited.pass.as_ref().filter(|_| findings.is_empty()) {
        let (volumes, ago) = (
            count(pass.volumes, "volume"),
            age(pass.finished_at, facts.now),
        );
        let found = match all.len() {
            0 => "no finding".to_owned(),
            dismissed => format!("only {}", count(dismissed, "dismissed finding")),
        };
        findings.push(AUDIT.ok(format!("{volumes} audited {ago} ago, with {found}")));
    }
    findings
}

fn told(finding: &Brief) -> String {
    let (subject, evidence) = (describe(&finding.subject), &finding.status.evidence);
    format!("{}, of {subject}: {}", finding.name, one_line(evidence))
}
