//! Kills the reconciler before and after each write of each workflow, and compares the end with an undisturbed run.
//!
//! It fails if a run misses a write that is always there, and lists the others that it skipped. By default it tries a
//! slice of the first sort: for each workflow, one write to Kubernetes and one to vCenter. `VOLWARDEN_SWEEP` is `all`
//! for every write, or a number that picks another slice. Group snapshots have their own sweep, in `groups`.

mod points;
mod run;
mod workflows;

use std::{env, time::Duration};

use fastrand::Rng;
use futures::future::try_join_all;
use volwarden_sandbox::{
    Error, Moment, Result, Sandbox, Suite, ensure, ensure_eq, eventually, tenant::Tenant,
    torture::Torture,
};

use self::{
    points::{Point, Target},
    run::Run,
    workflows::{CLAIM, Workflow},
};

/// How many runs one kill serves. Each parks one of the reconciler's workers.
const RUNS_AT_ONCE: usize = 13;
/// How long after a run's end its last write may come. Only a failing sweep waits it out.
const GRACE: Duration = Duration::from_secs(30);

/// An undisturbed run, and where to kill the reconciler in another like it.
type Trial<'a> = (&'a Run, Point);

pub fn suites() -> Vec<Suite> {
    // The audit's writes come when they will, and so make no points to kill at.
    let options = Torture::options().nodes(0).set("audit.enabled=false");
    vec![
        Suite::new("crash_sweep", options)
            .exclusive(a_kill_at_any_write_ends_as_no_kill_does)
            .exclusive(the_sweep_fails_on_a_missed_point_that_is_always_there)
            .exclusive(crate::long_tasks::a_long_task_is_sent_once_and_its_result_is_used)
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
            kinds.iter().flatten().any(|point| point.always),
            "{reference} writes nothing"
        );
        for mut points in kinds {
            if let Some(random) = &mut slice {
                points.retain(|point| point.always);
                points = random.choice(points).into_iter().collect();
            }
            trials.extend(points.into_iter().map(|point| (reference, point)));
        }
    }
    let skipped = sweep(&sandbox, &trials, GRACE).await?;
    let (kills, points) = (trials.len() - skipped.len(), trials.len());
    eprintln!("The crash sweep killed at {kills} of {points} points");
    for point in skipped {
        eprintln!("  skipped, as it comes only with some timing: {point}");
    }
    Ok(())
}

/// Gives the points that their runs did not reach, and fails if any of those is always there.
async fn sweep(sandbox: &Sandbox, trials: &[Trial<'_>], grace: Duration) -> Result<Vec<String>> {
    let (mut missed, mut skipped, mut tried) = (Vec::new(), Vec::new(), 0);
    for batch in trials.chunks(RUNS_AT_ONCE) {
        for (reference, point) in kill_at(sandbox, batch, grace).await? {
            let list = if point.always {
                &mut missed
            } else {
                &mut skipped
            };
            list.push(format!("{:?}, {point}", reference.workflow));
        }
        tried += batch.len();
        eprintln!(
            "The crash sweep has tried {tried} of {} points",
            trials.len()
        );
    }
    ensure!(
        missed.is_empty(),
        "the sweep missed points that are always there: {missed:#?}\nand skipped: {skipped:#?}"
    );
    Ok(skipped)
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

/// Parks a fresh run at each point, kills the reconciler once, and gives the trials that missed theirs.
async fn kill_at<'a>(
    sandbox: &Sandbox,
    trials: &'a [Trial<'a>],
    grace: Duration,
) -> Result<Vec<&'a Trial<'a>>> {
    let runs = trials
        .iter()
        .map(|(reference, _)| Run::prepare(sandbox, reference.workflow));
    let mut runs = try_join_all(runs).await?;
    let parking = runs
        .iter_mut()
        .zip(trials)
        .map(|(run, (reference, point))| run.go_until(point, reference, grace));
    let traps = try_join_all(parking).await?;
    let unreached = trials.iter().zip(&traps).filter(|(_, trap)| trap.is_none());
    let unreached: Vec<_> = unreached.map(|(trial, _)| trial).collect();
    if unreached.len() < trials.len() {
        sandbox.reconciler().kill().await?;
        for trap in traps.into_iter().flatten() {
            trap.lose().await?;
        }
        sandbox.reconciler().start().await?;
    }

    for (run, (reference, point)) in runs.iter_mut().zip(trials) {
        let what = format!("{run}, killed {point}, ends as {reference} did");
        eventually(&what, || run.ends_as(reference)).await?;
        run.audit().await?;
        let (actual, expected) = (run.effects().await?, reference.effects().await?);
        ensure!(
            actual == expected,
            "{what}, but by {actual:?} and not {expected:?}"
        );
    }
    sandbox.ensure_no_breach().await?;
    Ok(unreached)
}

async fn the_sweep_fails_on_a_missed_point_that_is_always_there(sandbox: Sandbox) -> Result {
    let (attach, relabel) = tokio::try_join!(
        Run::undisturbed(&sandbox, Workflow::Attach),
        Run::undisturbed(&sandbox, Workflow::Relabel)
    )?;
    let points = attach.points().await?.concat();
    let named = |name: &str| {
        let point = points.iter().find(|point| point.to_string() == name);
        point.ok_or_else(|| Error::Failed(format!("no point is {name}: {points:#?}")))
    };
    let intent = named("after PATCH csivolumeinfos status TRANSFERRING_TO_VM Unregister files=0")?;
    let call = named("before CnsUnregisterVolumeEx")?;
    ensure!(intent.always && call.always, "{intent:?} and {call:?}");

    // A change of labels gets to none of these.
    let task_id = Point {
        target: Target::Kubernetes("PATCH configmaps".to_owned()),
        skip: 0,
        moment: Moment::Before,
        always: false,
    };
    let trials = [&task_id, intent, call].map(|point| (&relabel, point.clone()));
    let skipped = sweep(&sandbox, &trials[..1], Duration::ZERO).await?;
    ensure_eq!(skipped, ["Relabel, before PATCH configmaps"]);
    let failure = sweep(&sandbox, &trials, Duration::ZERO).await.err();
    let failure = failure.map(|error| error.to_string()).unwrap_or_default();
    let (missed, _) = failure.split_once("and skipped").unwrap_or_default();
    ensure!(
        [intent, call, &task_id].map(|point| missed.contains(&point.to_string()))
            == [true, true, false],
        "the sweep said {failure:?}"
    );
    Ok(())
}

/// It shares a sandbox that has the audit on.
pub async fn a_short_torture_loses_nothing(sandbox: Sandbox) -> Result {
    let torture = Torture {
        seed: 1,
        minutes: Duration::from_secs(25),
        deltas: None,
        no_kills: false,
        no_blunders: false,
        audit: false,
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
