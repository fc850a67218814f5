//! What the audit has found, and why its silence may prove nothing.

use std::{sync::Arc, time::Duration};

use itertools::Itertools;
use jiff::Timestamp;
use kube::Client;
use serde::Serialize;
use volwarden_shared::{
    Key, ObjectError, Objects,
    api::{Audit, AuditPass, Check, Finding, FindingStatus, Severity, Subject, Unchecked},
};

use crate::{
    output::{age, count, one_line},
    page,
    release::Component,
    rights::if_allowed,
};

/// The chart's default, for a user who may not read the reconciler's flags.
const USUAL_INTERVAL: Duration = Duration::from_mins(30);
const LONGEST_PASS: Duration = Duration::from_mins(5);
/// A pass lists no more than this of what it could not check.
const MOST_UNCHECKED: usize = 100;

#[derive(Clone, Debug, Default)]
pub(crate) struct Audited {
    pub findings: Vec<Arc<Finding>>,
    pub pass: Option<AuditPass>,
    /// Whether the user may not read the one or the other.
    pub is_hidden: bool,
}

/// Why the findings, or their lack, do not tell of the present.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Blind {
    #[error("the audit is off, so nothing has looked at the disks, the nodes or the datastores")]
    Off,
    #[error("you may not read Findings or the Audit, so what the audit has found is unknown")]
    Hidden,
    #[error("no reconciler is running, so the audit is not either")]
    Unattended,
    #[error("no audit has ended yet")]
    NoPass,
    #[error("the last audit ended {0} ago, and the next is overdue")]
    Stale(String),
    #[error("the audit that was asked for did not end in time")]
    TimedOut,
}

impl Blind {
    /// `None` stands for Deployments that may not be listed.
    pub fn of_release(reconcilers: Option<&[Component]>) -> Option<Self> {
        match reconcilers? {
            all @ [_, ..] if !all.iter().any(|it| it.is_on("audit")) => Some(Self::Off),
            all if all.iter().all(|it| it.ready == 0) => Some(Self::Unattended),
            _ => None,
        }
    }

    pub fn remedy(&self) -> &'static str {
        match self {
            Self::Off => "set the chart value audit.enabled=true",
            Self::Hidden => "ask for the `view` role in the whole cluster",
            Self::Unattended => "start it; `kubectl volwarden doctor` says why it is not running",
            Self::NoPass | Self::Stale(_) | Self::TimedOut => {
                "watch `kubectl get audits`, and if no pass ends, read the reconciler's log"
            }
        }
    }
}

impl Audited {
    pub async fn read(client: &Client) -> Result<Self, ObjectError> {
        // A pass writes its findings first, so in this order they are never older than it.
        let audits = Objects::<Audit>::new(client.clone());
        let audit = if_allowed(audits.get(&Key::cluster(Audit::NAME)).await)?;
        let findings = if_allowed(Objects::new(client.clone()).list("").await)?;
        Ok(Self {
            is_hidden: audit.is_none() || findings.is_none(),
            findings: findings.into_iter().flatten().map(Arc::new).collect(),
            pass: audit.flatten().and_then(|it| it.status.last_pass),
        })
    }

    pub fn blindness(&self, reconcilers: Option<&[Component]>, now: Timestamp) -> Option<Blind> {
        let of_pass = || {
            let Some(pass) = &self.pass else {
                return Some(Blind::NoPass);
            };
            let flags = reconcilers.into_iter().flatten();
            let interval = (flags.flat_map(|it| it.values("audit-interval")))
                .find_map(|text| humantime::parse_duration(text).ok())
                .unwrap_or(USUAL_INTERVAL);
            let allowed = interval.saturating_mul(2).saturating_add(LONGEST_PASS);
            let passed = Duration::try_from(now.duration_since(pass.finished_at));
            (passed.unwrap_or_default() > allowed).then(|| Blind::Stale(age(pass.finished_at, now)))
        };
        Blind::of_release(reconcilers)
            .or(self.is_hidden.then_some(Blind::Hidden))
            .or_else(of_pass)
    }

    pub fn worst_first(&self) -> Vec<Brief> {
        Brief::worst_first(self.findings.iter().map(AsRef::as_ref))
    }

    pub fn unchecked(&self) -> impl Iterator<Item = &Unchecked> {
        self.pass.iter().flat_map(|pass| &pass.unchecked)
    }

    fn is_cut_short(&self) -> bool {
        self.unchecked().count() >= MOST_UNCHECKED
    }

    /// Whether something that the pass could not check may hide an error.
    pub fn may_hide_an_error(&self) -> bool {
        let mut checks = self.unchecked().flat_map(|it| &it.checks);
        self.is_cut_short() || checks.any(|check| check.severity() == Severity::Error)
    }

    /// What the pass left out without saying of which volumes.
    pub fn omissions(&self) -> Vec<String> {
        let unread = self.pass.as_ref().map_or(0, |pass| pass.unread_disks);
        let unread = (unread > 0).then(|| {
            let disks = count(unread, "disk");
            format!("the audit has not read {disks} yet, and goes on by itself")
        });
        let cut_short = self.is_cut_short().then(|| {
            format!(
                "the audit lists only the first {MOST_UNCHECKED} things that it could not check"
            )
        });
        unread.into_iter().chain(cut_short).collect()
    }

    /// Confirmed or not, and dismissed or not: none of that brings a snapshot back.
    pub fn lost_snapshots(&self) -> impl Iterator<Item = &Finding> {
        let all = self.findings.iter().map(AsRef::as_ref);
        all.filter(|it: &&Finding| it.spec.check == Check::MissingSnapshot)
    }

    /// Says which of these snapshots CNS has lost, if any.
    pub fn loss_among(&self, handles: &[&String]) -> Option<String> {
        let is_among = |it: &&Finding| handles.contains(&&it.spec.subject.snapshot);
        let lost = self.lost_snapshots().find(is_among)?;
        let (handle, name) = (one_line(&lost.spec.subject.snapshot), &lost.metadata.name);
        Some(format!("CNS no longer has {handle} (finding {name})"))
    }
}

/// A finding as commands show it. Its fields are the output of `-o json`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub(crate) struct Brief {
    pub name: String,
    pub check: Check,
    pub subject: Subject,
    pub dismissed: bool,
    #[serde(flatten)]
    pub status: FindingStatus,
}

impl Brief {
    pub fn worst_first<'a>(findings: impl IntoIterator<Item = &'a Finding>) -> Vec<Self> {
        let all = findings
            .into_iter()
            .unique_by(|it| it.metadata.name.clone());
        let all = all.map(|it| Self {
            name: it.metadata.name.clone(),
            check: it.spec.check,
            subject: it.spec.subject.clone(),
            dismissed: it.spec.dismissed,
            // One that was replaced by hand has no status until the next pass.
            status: FindingStatus {
                severity: it.spec.check.severity(),
                ..it.status.clone()
            },
        });
        let rank = |it: &Self| {
            let worst = (it.dismissed, it.status.severity, !it.status.confirmed);
            (worst, it.check, it.subject.claim.clone(), it.name.clone())
        };
        all.sorted_by_cached_key(rank).collect()
    }

    /// Whether it is an error that nobody has dismissed, confirmed or not.
    pub fn is_error(&self) -> bool {
        self.status.severity == Severity::Error && !self.dismissed
    }

    pub fn is_confirmed_error(&self) -> bool {
        self.is_error() && self.status.confirmed
    }

    /// The check's name in the manner of a status, and of the claim's event.
    pub fn reason(&self) -> String {
        format!("{:?}", self.check)
    }

    /// Such as `error, unconfirmed`.
    pub fn standing(&self) -> String {
        let marks = [
            (true, self.status.severity.into()),
            (!self.status.confirmed, "unconfirmed"),
            (self.dismissed, "dismissed"),
        ];
        let marks = marks.into_iter().filter(|(applies, _)| *applies);
        marks.map(|(_, mark): (_, &str)| mark).join(", ")
    }

    pub fn style(&self) -> anstyle::Style {
        match self.status.severity {
            _ if self.is_confirmed_error() => page::BAD,
            Severity::Error | Severity::Warning if !self.dismissed => page::WAITING,
            _ => page::PLAIN,
        }
    }
}

/// By the name that a person knows it by.
pub(crate) fn describe(subject: &Subject) -> String {
    let names = [
        ("claim", &subject.claim),
        ("PV", &subject.persistent_volume),
        ("volume", &subject.volume_id),
        ("node", &subject.node),
        ("datastore", &subject.datastore),
        ("vCenter", &subject.vcenter),
    ];
    match names.into_iter().find(|(_, name)| !name.is_empty()) {
        Some((kind, name)) => format!("{kind} {}", one_line(name)),
        None => "the cluster".to_owned(),
    }
}

/// Such as `node a, for node-vm-down: its VM is disconnected`.
pub(crate) fn describe_unchecked(it: &Unchecked) -> String {
    let (subject, reason) = (describe(&it.subject), one_line(&it.reason));
    if it.is_total() {
        format!("{subject}: {reason}")
    } else {
        format!("{subject}, for {}: {reason}", it.checks.iter().join(", "))
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::volumes::tests::parse;

    /// A confirmed one, whose name is its check's with `-1`.
    pub(crate) fn finding(check: &str, subject: &Value) -> Arc<Finding> {
        parse(json!({
            "metadata": {"name": format!("{check}-1")},
            "spec": {"check": check, "subject": subject},
            "status": {"confirmed": true, "evidence": format!("saw {check}"), "remedy": format!("mend {check}")},
        }))
    }

    pub(crate) fn unconfirmed(mut finding: Arc<Finding>) -> Arc<Finding> {
        Arc::make_mut(&mut finding).status.confirmed = false;
        finding
    }

    pub(crate) fn dismissed(mut finding: Arc<Finding>) -> Arc<Finding> {
        Arc::make_mut(&mut finding).spec.dismissed = true;
        finding
    }

    /// With a pass that ended at the epoch.
    pub(crate) fn audited(findings: &[Arc<Finding>]) -> Audited {
        Audited {
            findings: findings.to_vec(),
            pass: Some(AuditPass::default()),
            is_hidden: false,
        }
    }

    pub(crate) fn could_not(check: &str, subject: &Value) -> Audited {
        let unchecked = json!([{"checks": [check], "subject": subject, "reason": "no answer"}]);
        Audited {
            pass: serde_json::from_value(json!({"unchecked": unchecked})).unwrap(),
            ..Audited::default()
        }
    }

    #[test]
    fn each_reason_to_doubt_the_findings_is_named() {
        let reconciler = |ready, arguments: &str| Component {
            ready,
            arguments: arguments.split(' ').map(str::to_owned).collect(),
            ..Component::default()
        };
        let after = |minutes: i64, audited: &Audited, reconcilers: Option<&[Component]>| {
            audited.blindness(reconcilers, Timestamp::from_second(minutes * 60).unwrap())
        };
        let (seen, never) = (audited(&[]), Audited::default());
        let hidden = Audited {
            is_hidden: true,
            ..audited(&[])
        };
        let daily = [reconciler(1, "--audit=true --audit-interval=24h")];
        let (off, stopped) = (
            reconciler(1, "--audit=false"),
            reconciler(0, "--audit=true"),
        );
        for (blindness, expected) in [
            (after(60, &seen, None), None),
            (after(-600, &seen, None), None),
            (after(600, &seen, Some(&daily)), None),
            (after(600, &seen, None), Some(Blind::Stale("10h".into()))),
            (after(0, &never, Some(&daily)), Some(Blind::NoPass)),
            (after(0, &hidden, None), Some(Blind::Hidden)),
            (after(0, &seen, Some(&[off])), Some(Blind::Off)),
            (after(0, &seen, Some(&[stopped])), Some(Blind::Unattended)),
            (after(0, &seen, Some(&[])), Some(Blind::Unattended)),
        ] {
            assert_eq!(blindness, expected);
        }
    }
}
