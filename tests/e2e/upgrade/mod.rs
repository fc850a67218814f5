//! An upgrade from an earlier commit's own programs and chart, which `.ci/upgrade-check` supplies.
//!
//! Each case is one story. It has the earlier release bring some objects into a state, waits for the upgrade, which all
//! the cases share, and sees the work through.

mod earlier;
mod frozen;
mod groups;
mod handover;
mod moves;
mod passes;
mod volumes;

use futures::{TryStreamExt, future::LocalBoxFuture, stream::FuturesUnordered};
use volwarden_sandbox::{Error, Options, RELEASE, RELEASE_NAMESPACE, Result, Sandbox, Suite};

use self::{
    earlier::{Earlier, Values},
    handover::Handover,
};
use crate::{
    admission::while_writing, neighbours::rest::then_nobody_writes, operations::uninstall,
};

/// Each parked call takes up one of the workers. The Lease is long so that a slow machine does not lose it.
const SET: &str = "ownership.enabled=true,ownership.namespaces=all,ownership.concurrency=32,\
    ownership.pollInterval=2s,ownership.settleTime=2s,groups.settleTime=2s,leaderElection.leaseSeconds=90";

/// A story's name, and the story.
type Case<'a> = (String, LocalBoxFuture<'a, Result>);

pub fn suites() -> Vec<Suite> {
    let (folder, plain) = (earlier::folder(), || Options::default().without_chart());
    let suite = |name, options| {
        Suite::new(name, options)
            .section("upgrade")
            .only_if(folder.is_some())
    };
    let has_agent = (folder.as_ref()).is_some_and(|it| it.join("bin/volwarden-agent").exists());
    vec![
        suite("upgrade_reusing", plain())
            .test_named("with_reused_values", |it| loses_nothing(it, Values::Reused)),
        suite("upgrade_from_a_file", plain()).test_named("with_the_same_values_file", |it| {
            loses_nothing(it, Values::SameFile)
        }),
        suite("upgrade_frozen", plain().loop_disks())
            .only_if(has_agent)
            .test(frozen::a_frozen_node_is_thawed_and_its_group_taken_again),
    ]
}

async fn loses_nothing(sandbox: Sandbox, values: Values) -> Result {
    let components = [sandbox.reconciler(), sandbox.webhook()];
    let earlier = Earlier::install(&sandbox, values, SET, &components).await?;
    let handover = Handover::new(&sandbox);
    let mut cases = volumes::cases(&handover);
    cases.extend(groups::cases(&handover));
    cases.extend(moves::cases(&handover));
    cases.extend(passes::cases(&handover).await?);
    let conducted = handover.conduct(cases.len(), while_writing(&sandbox, earlier.upgrade()));
    let stories = (0..).zip(cases).map(async |(number, (name, story))| {
        handover.turn(number).await?;
        let told = story.await;
        told.map_err(|error| Error::Failed(format!("{name}: {error}")))
    });
    // `try_join_all` would keep a failure back until the stories before it end, and those wait for the one that failed.
    let stories: FuturesUnordered<_> = stories.collect();
    tokio::try_join!(conducted, stories.try_collect::<()>())?;

    earlier.is_upgraded().await?;
    then_nobody_writes(sandbox.clone()).await?;
    sandbox.plugin("audit").run().await?;
    let test = sandbox.helm("test --logs").arg(RELEASE);
    test.arg("-n").arg(RELEASE_NAMESPACE).run().await?;
    // Its hook refuses while any disk may be out of CNS.
    uninstall(&sandbox).run().await.map(drop)
}
