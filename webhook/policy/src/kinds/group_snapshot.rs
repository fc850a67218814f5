//! VolumeGroupSnapshots.

use volwarden_shared::views::group::GroupSnapshot;

use super::Violation;
use crate::Rule;
use crate::review::Write;

pub(crate) fn validate(write: &Write<GroupSnapshot>) -> Vec<Violation> {
    let was = write.change.before().and_then(GroupSnapshot::selector);
    match write
        .change
        .after()
        .and_then(GroupSnapshot::selector)
        .filter(|new| was != Some(new))
    {
        Some(selector) if !selector.match_expressions.is_empty() => {
            vec![Rule::GroupSelector.broken(
                "spec.source.selector.matchExpressions",
                "the snapshot controller ignores these, and would take claims that they exclude",
                "select the claims with matchLabels alone",
            )]
        }
        Some(selector) if selector.match_labels.is_empty() => vec![Rule::GroupSelector.broken(
            "spec.source.selector",
            "an empty selector takes every claim in the namespace",
            "label the claims and select them with matchLabels",
        )],
        _ => Vec::new(),
    }
}
