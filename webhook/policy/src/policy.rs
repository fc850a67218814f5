//! Sends a review to its kind's rules, and turns their violations into verdicts.

use std::fmt;

use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::value::RawValue;
use volwarden_shared::api::{CsiVolumeInfo, GroupSnapshotSchedule, VolumeFreeze};
use volwarden_shared::views::group::{
    GroupClass, GroupContent, GroupSnapshot, VolumeSnapshot, VolumeSnapshotContent,
};
use volwarden_shared::views::{Attachment, Claim, PersistentVolume, Vm, VmSnapshot};
use volwarden_shared::{Kind, Mode, View};

use crate::caller::{Accounts, Caller};
use crate::kinds::{
    Violation, attachment, claim, claim_markers, group_class, group_content, group_member,
    group_snapshot, persistent_volume,
    pod::{self, Pod},
    schedule, velero_member, vm, vm_markers, vm_snapshot, volume_freeze, volume_info,
    volume_snapshot,
};
use crate::review::{Change, Write};
use crate::rule::{self, Action};
use crate::{Cluster, Edit, Jobs, Review, ReviewError, Rule};

/// The settings of the rules, which the webhook and `check` take as the same flags.
#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Policy")]
pub struct Policy {
    /// In observe mode, rules only warn and nothing is mutated.
    #[arg(long, value_enum, default_value = "enforce")]
    mode: Mode,

    /// Sets one rule to enforce, warn or off. Repeatable. Every rule is enforced by default.
    #[arg(long = "rule", value_name = "RULE=ACTION", value_parser = rule::parse_setting)]
    rules: Vec<(Rule, Action)>,

    #[command(flatten)]
    accounts: Accounts,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Verdict {
    Denied,
    Warned,
}

impl Verdict {
    pub fn name(self) -> &'static str {
        match self {
            Self::Denied => "denied",
            Self::Warned => "warned",
        }
    }
}

/// A broken rule. It displays as `rule: field: cause; remedy`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    pub verdict: Verdict,
    pub rule: Rule,
    pub field: String,
    /// The cause and the remedy.
    pub message: String,
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}: {}", self.rule, self.field, self.message)
    }
}

impl Policy {
    /// The kinds that have a rule or a mutation.
    pub const KINDS: [Kind; 14] = [
        Vm::KIND,
        VmSnapshot::KIND,
        Attachment::KIND,
        CsiVolumeInfo::KIND,
        Claim::KIND,
        PersistentVolume::KIND,
        Pod::KIND,
        VolumeSnapshot::KIND,
        VolumeSnapshotContent::KIND,
        GroupSnapshot::KIND,
        GroupClass::KIND,
        GroupContent::KIND,
        GroupSnapshotSchedule::KIND,
        VolumeFreeze::KIND,
    ];

    /// Whether the edits of [`mutate`](Self::mutate) are only to be reported.
    pub fn only_observes(&self) -> bool {
        self.mode == Mode::Observe
    }

    /// The markers to add to the review's object or take off it, in order.
    pub fn mutate(
        &self,
        review: &Review,
        cluster: &Cluster,
        jobs: Jobs,
    ) -> Result<Vec<Edit>, ReviewError> {
        match review {
            _ if review.is::<Vm>() => {
                self.run(review, |write| vm_markers::mutate(write, cluster, jobs))
            }
            _ if review.is::<Claim>() => {
                self.run(review, |write| claim_markers::mutate(write, jobs))
            }
            _ if review.is::<PersistentVolume>() && jobs.ownership => {
                self.run(review, persistent_volume::mutate)
            }
            _ if review.is::<Attachment>() && jobs.ownership => {
                self.on_create(review, attachment::mutate)
            }
            _ if review.is::<VmSnapshot>() && jobs.ownership => {
                self.on_create(review, |snapshot| vm_snapshot::mutate(snapshot, cluster))
            }
            _ if review.is::<GroupContent>() && jobs.groups => {
                self.on_create(review, group_content::mutate)
            }
            _ if review.is::<VolumeSnapshot>() && jobs.groups => self.run(review, |write| {
                Vec::from_iter(velero_member::mutate(&write, cluster))
            }),
            _ => self.run(review, |_: Write<IgnoredAny>| Vec::new()),
        }
    }

    /// Every rule that the review's write breaks.
    pub fn validate(
        &self,
        review: &Review,
        cluster: &Cluster,
    ) -> Result<Vec<Finding>, ReviewError> {
        let violations = match review {
            _ if review.is::<Vm>() => self.judge(review, cluster, vm::validate),
            _ if review.is::<VmSnapshot>() => self.judge(review, cluster, vm_snapshot::validate),
            _ if review.is::<Attachment>() => self.judge(review, cluster, attachment::validate),
            _ if review.is::<CsiVolumeInfo>() => {
                self.run(review, |write| volume_info::validate(&write))
            }
            _ if review.is::<Claim>() => self.judge(review, cluster, claim::validate),
            _ if review.is::<PersistentVolume>() => self.run(review, |write| {
                Vec::from_iter(persistent_volume::validate(&write, cluster))
            }),
            _ if review.is::<Pod>() => self.judge(review, cluster, pod::validate),
            _ if review.is::<VolumeSnapshot>() => {
                self.judge(review, cluster, volume_snapshot::validate)
            }
            _ if review.is::<VolumeSnapshotContent>() => {
                self.run(review, |write| group_member::validate(&write))
            }
            _ if review.is::<GroupSnapshot>() => {
                self.run(review, |write| group_snapshot::validate(&write))
            }
            _ if review.is::<GroupClass>() => self.judge(review, cluster, group_class::validate),
            _ if review.is::<GroupContent>() => self.judge_content(review, cluster),
            _ if review.is::<GroupSnapshotSchedule>() => {
                self.judge(review, cluster, schedule::validate)
            }
            // Nobody is exempt: the reconciler may no more write a status than anyone else.
            _ if review.is::<VolumeFreeze>() => {
                (review.read(&self.accounts)).map(|write| volume_freeze::validate(&write))
            }
            _ => self.run(review, |_: Write<IgnoredAny>| Vec::new()),
        };
        let violations = match violations {
            Err(ReviewError::TooLarge { .. }) if self.may_pass_unread(review)? => Vec::new(),
            violations => violations?,
        };
        Ok(violations
            .into_iter()
            .filter_map(|violation| self.finding(violation))
            .collect())
    }

    /// An object that grew too large unseen must still have a way down, and no Pod is ever refused.
    fn may_pass_unread(&self, review: &Review) -> Result<bool, ReviewError> {
        let write = review.read::<Box<RawValue>>(&self.accounts)?;
        let length = |object: Option<&Box<RawValue>>| object.map_or(0, |raw| raw.get().len());
        let shrinks = length(write.change.after()) < length(write.change.before());
        // A shorter status could be one that has lost its handle pairs.
        Ok(shrinks && !write.is_status || review.is::<Pod>())
    }

    fn run<V: DeserializeOwned, T>(
        &self,
        review: &Review,
        decide: impl FnOnce(Write<V>) -> Vec<T>,
    ) -> Result<Vec<T>, ReviewError> {
        match review.read(&self.accounts) {
            Ok(write) if write.caller != Caller::Exempt => Ok(decide(write)),
            Err(error) if review.read::<IgnoredAny>(&self.accounts)?.caller != Caller::Exempt => {
                Err(error)
            }
            _ => Ok(Vec::new()),
        }
    }

    fn on_create<V: DeserializeOwned>(
        &self,
        review: &Review,
        mutate: impl FnOnce(&V) -> Option<Edit>,
    ) -> Result<Vec<Edit>, ReviewError> {
        self.run(review, |write| match write.change {
            Change::Create(new) => mutate(&new).into_iter().collect(),
            _ => Vec::new(),
        })
    }

    fn judge<V: DeserializeOwned>(
        &self,
        review: &Review,
        cluster: &Cluster,
        rules: fn(&Write<V>, &Cluster) -> Vec<Violation>,
    ) -> Result<Vec<Violation>, ReviewError> {
        self.run(review, |write| rules(&write, cluster))
    }

    /// A status that cannot be read could hide a change to the pairs, so it does not pass unjudged.
    fn judge_content(
        &self,
        review: &Review,
        cluster: &Cluster,
    ) -> Result<Vec<Violation>, ReviewError> {
        match self.judge(review, cluster, group_content::validate) {
            Err(ReviewError::Unreadable { cause, .. })
                if review.read::<IgnoredAny>(&self.accounts)?.is_status =>
            {
                self.run(review, |_: Write<IgnoredAny>| {
                    vec![group_content::unreadable_status(&cause)]
                })
            }
            judged => judged,
        }
    }

    fn finding(&self, violation: Violation) -> Option<Finding> {
        let Violation {
            rule,
            field,
            message,
            only_warns,
        } = violation;
        let setting = self.rules.iter().rfind(|(set, _)| *set == rule);
        let verdict = match setting.map_or(Action::Enforce, |(_, action)| *action) {
            _ if rule.is_always_enforced() => Verdict::Denied,
            Action::Off => return None,
            Action::Enforce if !only_warns && !self.only_observes() => Verdict::Denied,
            Action::Enforce | Action::Warn => Verdict::Warned,
        };
        Some(Finding {
            verdict,
            rule,
            field,
            message,
        })
    }
}
