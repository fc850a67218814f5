//! The handle pairs of a VolumeGroupSnapshotContent: right when published, and fixed afterwards.

use std::collections::BTreeSet;

use volwarden_shared::views::group::{GroupContent, HandlePair, HandlePairs};

use super::{Violation, annotation_field};
use crate::Rule;

pub(super) fn validate(old: Option<&GroupContent>, new: &GroupContent) -> Vec<Violation> {
    match old.filter(|old| !old.status.pairs.is_empty()) {
        Some(old) => kept(old, new),
        None if new.is_ours() => rightly_published(old, new),
        None => Vec::new(),
    }
}

fn list_field(content: &GroupContent) -> String {
    format!("status.{}", content.status.list_field.name())
}

/// What a newly written conversion annotation holds: the conversion webhook would store that as
/// the list, with no need of the right to write the status.
fn annotated(
    old: Option<&GroupContent>,
    new: &GroupContent,
) -> Option<serde_json::Result<HandlePairs>> {
    let text = new
        .metadata
        .annotation(HandlePairs::CONVERSION_ANNOTATION)?;
    let was = old.and_then(|old| old.metadata.annotation(HandlePairs::CONVERSION_ANNOTATION));
    (was != Some(text)).then(|| serde_json::from_str(text))
}

fn kept(old: &GroupContent, new: &GroupContent) -> Vec<Violation> {
    let is_same = |pairs: &HandlePairs| pairs.same_handles(&old.status.pairs);
    let by_status = (!is_same(&new.status.pairs)).then(|| list_field(old));
    let by_annotation = annotated(Some(old), new)
        .filter(|pairs| !pairs.as_ref().is_ok_and(is_same))
        .map(|_| annotation_field(HandlePairs::CONVERSION_ANNOTATION));
    let broken = |field| {
        Rule::GroupPairsImmutable.broken(
            field,
            "the handle pairs are published, and deletion and restore depend on them",
            "keep them as they are, and take a new group snapshot if you need others",
        )
    };
    by_status
        .into_iter()
        .chain(by_annotation)
        .map(broken)
        .collect()
}

fn rightly_published(old: Option<&GroupContent>, new: &GroupContent) -> Vec<Violation> {
    let mut found = faults(&list_field(new), &new.status.pairs, new);
    let field = || annotation_field(HandlePairs::CONVERSION_ANNOTATION);
    match annotated(old, new) {
        Some(Ok(pairs)) => found.extend(faults(&field(), &pairs, new)),
        Some(Err(_)) => {
            found.push(Rule::GroupPairsValid.broken(
                field(),
                "it is not a JSON list of handle pairs",
                "remove it",
            ));
        }
        None => {}
    }
    let becomes_ready = new.status.ready_to_use && old.is_some_and(|old| !old.status.ready_to_use);
    if becomes_ready && new.status.pairs.is_empty() && new.spec.source.preprovisioned.is_none() {
        let violation = Rule::GroupPairsValid.broken(
            "status.readyToUse",
            "a group that is ready with no handle pairs never gets its members",
            "publish the pairs in the same write",
        );
        found.push(violation.only_warning(true));
    }
    found
}

/// How a list differs from one pair for each of the content's sources. An empty list has no faults.
fn faults(field: &str, pairs: &HandlePairs, content: &GroupContent) -> Vec<Violation> {
    if pairs.is_empty() {
        return Vec::new();
    }
    let source = &content.spec.source;
    let sources: BTreeSet<_> = match &source.preprovisioned {
        Some(handles) => handles.snapshot_handles.iter().collect(),
        None => source.volume_handles.iter().collect(),
    };
    let mut unlisted = sources.clone();
    let mut found = Vec::new();
    for (index, pair) in pairs.0.iter().enumerate() {
        let HandlePair {
            volume_handle: volume,
            snapshot_handle: snapshot,
            ..
        } = pair;
        let mut fault = |cause: String, remedy| {
            found.push(Rule::GroupPairsValid.broken(format!("{field}[{index}]"), cause, remedy));
        };
        let handle = if source.preprovisioned.is_some() {
            snapshot
        } else {
            volume
        };
        if !sources.contains(handle) {
            fault(
                format!("{handle:?} is not in spec.source"),
                "remove the entry",
            );
        } else if !unlisted.remove(handle) {
            fault(format!("{handle:?} is listed twice"), "remove the entry");
        }
        if HandlePair::split(snapshot).is_none_or(|(of, _)| of != volume) {
            let cause = format!("{snapshot:?} is not a snapshot of volume {volume:?}");
            fault(cause, "write the handle as <volume id>+<snapshot id>");
        }
    }
    found.extend(unlisted.into_iter().map(|handle| {
        let cause = format!("{handle:?} of spec.source has no entry");
        Rule::GroupPairsValid.broken(field, cause, "publish the whole list in one write")
    }));
    found
}
