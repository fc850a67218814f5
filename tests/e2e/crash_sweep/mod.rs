//! Kills the reconciler before and after each write of each workflow, and compares the end with an undisturbed run.
//!
//! By default it tries a slice: for each workflow, one write to Kubernetes and one to vCenter. `VOLWARDEN_SWEEP` is
//! `all` for every write, or a number that picks another slice. Group snapshots have their own sweep, in `groups`.

mod run;
mod workflows;

use std::{env, time::Duration};

use fastrand::Rng;
use futures::future::try_join_all;
use volwarden_sandbox::{
    Error, Result, Sandbox, Suite, ensure, ensure_eq, eventually, tenant::Tenant, torture::Torture,
};

use self::{
    run::{Point, Run},
    workflows::{CLAIM, Workflow},
};

/// How many runs one kill serves. Each parks one of the reconciler's workers.
const RUNS_AT_ONCE: usize = 13;

pub fn suites() -> Vec<Suite> {
    vec![
        Suite::new("crash_sweep", Torture::options())
            .exclusive(a_kill_at_any_write_ends_as_no_kill_does)
            .exclusive(a_short_torture_loses_nothing)
            .exclusive(a_tenant_notices_a_lost_write_and_a_volume_that_is_not_where_it_should_be),
    ]
}

async fn a_kill_at_any_write_ends_as_no_kill_does(sandbox: Sandbox) -> Result {
    let mut slice = slice()?;
    let references =
        try_join_all(Workflow::ALL.map(|workflow| Run::undisturbed(&sandbox, workflow))).await?;
    let mut trials = Vec::new();
    for reference in &references {
        let kinds = reference.points().await?;
        ensure!(
            kinds.iter().any(|points| !points.is_empty()),
            "{reference} writes nothing"
        );
        for points in kinds {
            let chosen = match &mut slice {
                Some(random) => random.choice(points).into_iter().collect(),
                None => points,
            };
            trials.extend(chosen.into_iter().map(|point| (reference, point)));
        }
    }
    let mut kills = 0;
    for batch in trials.chunks(RUNS_AT_ONCE) {
        kills += kill_at(&sandbox, batch).await?;
        eprintln!(
            "The crash sweep has killed at {kills} of {} points",
            trials.len()
        );
    }
    // The number of status writes varies a little with timing, so a run may end before its last point.
    ensure!(kills * 4 >= trials.len() * 3, "too few points were reached");
    Ok(())
}

/// What picks the slice, or `None` for every point.
fn slice() -> Result<Option<Rng>> {
    match env::var("VOLWARDEN_SWEEP").as_deref().unwrap_or("1") {
        "all" => Ok(None),
        seed => match seed.parse() {
            Ok(seed) => Ok(Some(Rng::with_seed(seed))),
            Err(_) => Err(Error::Failed(format!(
                "VOLWARDEN_SWEEP is `all` or a number, not {seed:?}"
            ))),
        },
    }
}

/// Parks a fresh run at each point, kills the reconciler once, and gives the number of points that were reached.
async fn kill_at(sandbox: &Sandbox, trials: &[(&Run, Point)]) -> Result<usize> {
    let runs = trials
        .iter()
        .map(|(reference, _)| Run::prepare(sandbox, reference.workflow));
    let mut runs = try_join_all(runs).await?;
    let parking = runs
        .iter_mut()
        .zip(trials)
        .map(|(run, (reference, point))| run.go_until(point, reference));
    let traps: Vec<_> = try_join_all(parking).await?.into_iter().flatten().collect();
    let kills = traps.len();
    sandbox.reconciler().kill().await?;
    for trap in traps {
        trap.lose().await?;
    }
    sandbox.reconciler().start().await?;

    for (run, (reference, point)) in runs.iter_mut().zip(trials) {
        let what = format!("{run}, killed {point:?}, ends as {reference} did");
        eventually(&what, || run.ends_as(reference)).await?;
        run.audit().await?;
        let (actual, expected) = (run.effects().await?, reference.effects().await?);
        ensure!(
            actual == expected,
            "{what}, but by {actual:?} and not {expected:?}"
        );
    }
    sandbox.ensure_no_breach().await?;
    Ok(kills)
}

async fn a_short_torture_loses_nothing(sandbox: Sandbox) -> Result {
    let torture = Torture {
        seed: 1,
        minutes: Duration::from_secs(25),
        deltas: None,
        no_kills: false,
        no_blunders: false,
        json: false,
    };
    let report = torture.run(&sandbox).await?;
    let counts = [report.operations, report.faults, report.blunders];
    ensure!(!counts.contains(&0), "something never happened: {report:?}");
    Ok(())
}

/// The sweep and the torture prove nothing unless their checks can fail.
async fn a_tenant_notices_a_lost_write_and_a_volume_that_is_not_where_it_should_be(
    sandbox: Sandbox,
) -> Result {
    let mut tenant = Tenant::new(&sandbox, "checks").await?;
    let (steps, detach) = Workflow::Detach.script();
    for step in &steps {
        tenant.must(step).await?;
        tenant.settle().await?;
    }
    sandbox.reconciler().kill().await?;
    tenant.must(&detach).await?;
    let problems = tenant.unsettled().await?;
    ensure!(
        matches!(&problems[..], [only] if only.contains("it is still on web")),
        "{problems:?}"
    );

    let volume = tenant.volume_of(CLAIM)?;
    sandbox.vcenter().write_token(volume, "another's").await?;
    tenant.audit().await?;
    ensure_eq!(tenant.lost_writes().len(), 1);
    Ok(())
}
