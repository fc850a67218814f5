//! Which jobs stop, and what that asks for. Pure.

use std::collections::BTreeSet;

use clap::ValueEnum;

/// The jobs that put finalizers or annotations on other people's objects.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Job {
    Ownership,
    Groups,
    Audit,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Plan {
    pub stopping: BTreeSet<Job>,
    pub needs_all_in_cns: bool,
    /// Until Helm gets to it, the webhook would put finalizers on new objects. But it also guards the VMs' holds, so
    /// it stays while they matter.
    pub ends_mutations: bool,
}

impl Plan {
    /// Where it is not known which jobs are `active`, disks may be out, but no marker is known to be ours.
    pub fn new(active: Option<&BTreeSet<Job>>, switched_off: &[Job]) -> Self {
        let uninstalling = switched_off.is_empty();
        let may_own = active.is_none_or(|jobs| jobs.contains(&Job::Ownership));
        let stops = |job: &&Job| uninstalling || switched_off.contains(job);
        let (stopping, staying): (BTreeSet<_>, _) = active.into_iter().flatten().partition(stops);
        Self {
            needs_all_in_cns: uninstalling || (may_own && switched_off.contains(&Job::Ownership)),
            ends_mutations: !staying.contains(&Job::Ownership)
                && stopping.iter().any(|job| *job != Job::Audit),
            stopping,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Job::{Audit, Groups, Ownership};
    use super::*;

    #[test]
    fn only_a_job_that_was_active_and_will_not_be_loses_its_markers() {
        /// Active, switched off, stopping, and whether all must be in CNS.
        type Case = (&'static [Job], &'static [Job], &'static [Job], bool);
        let cases: [Case; 8] = [
            (&[Ownership, Audit], &[Groups, Audit], &[Audit], false),
            (&[Audit], &[Ownership, Groups], &[], false),
            (&[Ownership, Groups], &[], &[Ownership, Groups], true),
            (&[], &[], &[], true),
            (&[Ownership, Groups], &[Ownership], &[Ownership], true),
            (&[Ownership, Groups], &[Groups], &[Groups], false),
            (&[Groups], &[Ownership], &[], false),
            (&[], &[Ownership, Groups], &[], false),
        ];
        for (active, switched_off, stopping, needs_all_in_cns) in cases {
            let plan = Plan::new(Some(&active.iter().copied().collect()), switched_off);
            let case = format!("{active:?} {switched_off:?}");
            assert!(plan.stopping.iter().eq(stopping), "{case}");
            assert_eq!(plan.needs_all_in_cns, needs_all_in_cns, "{case}");
        }
    }

    #[test]
    fn a_missing_deployment_is_no_evidence_that_ownership_was_off() {
        assert!(Plan::new(None, &[Ownership]).needs_all_in_cns);
        assert!(!Plan::new(None, &[Groups]).needs_all_in_cns);
    }

    #[test]
    fn the_holds_stay_guarded_while_ownership_stays_on() {
        let both = BTreeSet::from([Ownership, Groups]);
        assert!(!Plan::new(Some(&both), &[Groups]).ends_mutations);
        assert!(Plan::new(Some(&both), &[Ownership]).ends_mutations);
        let audited = BTreeSet::from([Groups, Audit]);
        assert!(!Plan::new(Some(&audited), &[Ownership, Audit]).ends_mutations);
    }
}
