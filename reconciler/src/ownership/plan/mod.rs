//! Decides the next round of work for one VM. Pure: the same world gives the same plan.
//!
//! ```text
//! demand ─▶ rebuild ─────┐            ┌─▶ batch    one change to the VM
//!      ├──▶ in_cns ──────┼─ Verdict ──┼─▶ report   the attachment's status
//!      └──▶ out_of_cns ──┘            └─▶ marks    the hold and the finalizers
//!              └▶ files
//! ```

mod batch;
mod demand;
mod describe;
mod files;
mod held;
mod in_cns;
mod marks;
mod out_of_cns;
mod rebuild;
mod report;
mod resolve;
mod sighting;
#[cfg(test)]
mod tests;
mod unlisted;
mod verdict;

pub use in_cns::leaving_cns;
pub use marks::{claim_markers, holder_mark, record_markers};

use self::verdict::{Next, Verdict};
use super::{cause::Cause, step::Plan, world::World};

pub fn plan(world: &World) -> Plan {
    let mut verdicts: Vec<Verdict<'_>> = world
        .volumes
        .iter()
        .map(|volume| Verdict::of(world, volume))
        .collect();
    let change = batch::combine(world, &mut verdicts);
    for verdict in &mut verdicts {
        describe::conditions(world, verdict);
    }

    let mut plan = Plan {
        report: report::status(world, &verdicts),
        deferred: world.attachment.is_some() && world.site.is_err(),
        ..Plan::default()
    };
    for verdict in &verdicts {
        let id = verdict.volume.id.clone();
        match &verdict.next {
            Next::Look(look) => plan.looks.push((Some(id), *look)),
            Next::Do(step) => plan.steps.push((id, step.clone())),
            Next::Rest | Next::Ask(_) => {}
        }
        plan.waits.extend(
            verdict
                .cause
                .clone()
                .map(|cause| (verdict.volume.claim_name.clone(), cause)),
        );
    }
    plan.waits.extend(world.unusable_claims.iter().cloned());
    let unlisted = unlisted::claims(world).into_iter().flatten();
    plan.waits
        .extend(unlisted.map(|claim| (claim.to_owned(), Cause::UnlistedDisk)));
    // Waiting for the other volumes' steps lets their disks share one reconfigure.
    plan.change = change.filter(|_| plan.steps.is_empty());
    marks::add(world, &verdicts, &mut plan);
    plan
}
