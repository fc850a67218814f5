//! The results of `check`, for people and for programs.

use std::io;

use serde_json::{Value, json};
use volwarden_policy::{Edit, Finding, Verdict};

use super::manifests::Manifest;
use crate::output::{self, Format};

/// What admission makes of one object.
pub(super) struct Judgement<'a> {
    pub manifest: &'a Manifest,
    pub operation: &'static str,
    pub edits: Vec<Edit>,
    pub findings: Vec<Finding>,
}

/// `skipped` counts the objects that were not judged.
pub(super) fn print(judgements: &[Judgement], skipped: usize, format: Format) -> io::Result<()> {
    let count = |verdict| {
        judgements
            .iter()
            .filter(|judgement| judgement.has(verdict))
            .count()
    };
    let (checked, denied, warned) = (
        judgements.len(),
        count(Verdict::Denied),
        count(Verdict::Warned),
    );
    if format == Format::Json {
        let objects: Value = judgements.iter().map(Judgement::json).collect();
        return output::print_json(
            &json!({"checked": checked, "denied": denied, "warned": warned, "skipped": skipped, "objects": objects}),
        );
    }
    let objects = if checked == 1 { "object" } else { "objects" };
    let others = if skipped == 0 {
        String::new()
    } else {
        format!("; {skipped} more only served as the cluster")
    };
    let summary =
        format!("{checked} {objects} checked: {denied} denied, {warned} with warnings{others}");
    let lines: Vec<_> = judgements
        .iter()
        .flat_map(Judgement::lines)
        .chain([summary])
        .collect();
    output::print(&lines.join("\n"))
}

impl Judgement<'_> {
    pub(super) fn is_denied(&self) -> bool {
        self.has(Verdict::Denied)
    }

    fn has(&self, verdict: Verdict) -> bool {
        self.findings
            .iter()
            .any(|finding| finding.verdict == verdict)
    }

    /// None for an object that passes untouched.
    fn lines(&self) -> Vec<String> {
        let edits = self
            .edits
            .iter()
            .map(|edit| format!("  {:8}{edit}", format!("{}s", edit.verb())));
        let findings = self
            .findings
            .iter()
            .map(|finding| format!("  {}  {finding}", finding.verdict.name()));
        let mut lines: Vec<_> = edits.chain(findings).collect();
        if !lines.is_empty() {
            let (place, id) = (&self.manifest.place, &self.manifest.id);
            let object = format!("{} {}", id.kind, id.key);
            lines.insert(
                0,
                format!(
                    "{place}: {} {}",
                    self.operation.to_lowercase(),
                    object.escape_debug()
                ),
            );
        }
        lines
    }

    fn json(&self) -> Value {
        let (place, id) = (&self.manifest.place, &self.manifest.id);
        let findings = self.findings.iter().map(|finding| {
            json!({
                "rule": finding.rule.id(),
                "verdict": finding.verdict.name(),
                "field": finding.field,
                "message": finding.message,
            })
        });
        json!({
            "file": place.file,
            "line": place.line,
            "kind": id.kind,
            "namespace": id.key.namespace,
            "name": id.key.name,
            "operation": self.operation,
            "allowed": !self.is_denied(),
            "findings": findings.collect::<Value>(),
            "patch": self.edits,
        })
    }
}
