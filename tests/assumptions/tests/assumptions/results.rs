//! What a run reports.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};
use volwarden_conformance::UNCHECKED;
use volwarden_sandbox::vcenter::{Fault, Rule, Switch};

use crate::{EVERYTHING, REMOVED, Result, Run, World, checks};

#[tokio::test]
async fn it_passes_on_each_release_and_kind_of_datastore() -> Result {
    let lacks_two_phases = [
        "unregister-repeated",
        "unregister-two-phase",
        "unregister-uuid",
    ];
    for (profile, datastore, skipped) in [
        ("9.2", "datastore1", Some(vec!["unknown-method"])),
        ("9.1", "vsanDatastore", Some(lacks_two_phases.to_vec())),
        (
            "9.2",
            "vvol 1+1",
            Some(vec!["revert-delta", "unknown-method"]),
        ),
        ("8.0", "datastore1", None),
    ] {
        let world = World::with_profile(profile).await?;
        world.vcenter.create_datastore("vvol 1+1", "VVOL").await?;
        let mut arguments = EVERYTHING;
        arguments[1] = datastore;
        let run = world.run(&arguments).await?;
        run.assert_ends(0, REMOVED);
        assert_eq!(run.results().len(), checks().count());
        if let Some(mut skipped) = skipped {
            skipped.insert(0, "removed-delta");
            assert_eq!(run.with_result("skipped"), skipped, "on {profile}");
        }
        assert_eq!(world.vcenter.sessions().await?.open, 0);
        world.assert_untouched(profile).await?;
    }
    Ok(())
}

/// The release, and any other switch that must be on, for a switch to matter.
fn setting(switch: &str) -> (&'static str, Option<&'static str>) {
    match switch {
        "methodNotFound" => ("9.1", None),
        "nativeShowsParent" => ("9.2", Some("nativeSnapshots")),
        "mergeRemovedDelta" => ("9.2", Some("removeHeldDisk")),
        _ => ("9.2", None),
    }
}

#[tokio::test]
async fn a_switch_changes_exactly_the_checks_that_claim_it() -> Result {
    let switches = World::start().await?.vcenter.state().await?.switches;
    let claimed = checks().flat_map(|(_, switches)| switches);
    let unseen: BTreeSet<_> = UNCHECKED.iter().flat_map(|it| it.switches).collect();
    let claimed: BTreeSet<_> = claimed.collect();
    assert!(claimed.is_disjoint(&unseen));
    assert_eq!(
        claimed.union(&unseen).map(|it| **it).collect::<Vec<_>>(),
        switches.keys().collect::<Vec<_>>(),
        "each switch needs a check, or a reason why it has none"
    );

    let turning = |switch: &str| {
        let (profile, other) = setting(switch);
        let before: Vec<_> = other.map(str::to_owned).into_iter().collect();
        let after = [before.clone(), vec![switch.to_owned()]].concat();
        [(profile, before), (profile, after)]
    };
    let settings: BTreeSet<_> = switches.keys().flat_map(|it| turning(it)).collect();
    let runs = stream::iter(settings).map(async |(profile, turned)| {
        let results = results_with(profile, &turned).await?;
        Result::<_>::Ok(((profile, turned), results))
    });
    let runs: BTreeMap<_, _> = runs.buffer_unordered(8).try_collect().await?;

    for switch in switches.keys() {
        let [before, after] = turning(switch).map(|setting| &runs[&setting]);
        let changed = before.keys().filter(|name| before[*name] != after[*name]);
        let claiming = checks().filter(|(_, it)| it.contains(&switch.as_str()));
        assert_eq!(
            changed.map(String::as_str).collect::<BTreeSet<_>>(),
            claiming.map(|(name, _)| name).collect(),
            "with {switch} turned: {after:#?}"
        );
    }
    Ok(())
}

async fn results_with(profile: &str, turned: &[String]) -> Result<BTreeMap<String, String>> {
    let world = World::with_profile(profile).await?;
    let defaults = world.vcenter.state().await?.switches;
    for switch in turned {
        let change = json!({switch: !defaults[switch]});
        world.vcenter.call::<Value>("switches", change).await?;
    }
    let run = world.run(&EVERYTHING).await?;
    let is_unsafe =
        |it: &String| ["keepId", "keepIdOnCreate", "ignoreChangeVersion"].contains(&&**it);
    run.assert_ends(turned.iter().any(is_unsafe).into(), REMOVED);
    assert_eq!(run.with_result("unknown"), [""; 0], "with {turned:?}");
    world.assert_untouched(&turned.join(" and ")).await?;
    Ok(run.results())
}

#[tokio::test]
async fn a_failure_names_the_feature_to_leave_off() -> Result {
    let world = World::start().await?;
    world.vcenter.switch(Switch::KeepId, false).await?;
    let only = ["--datastore=datastore1", "--only=return-keeps-id", "--yes"];
    let table = Run::of(&mut world.command(&only)).await?;
    table.assert_ends(1, REMOVED);
    let advice = "Leave off VM-owned volumes (`ownership.enabled=false`):\n  return-keeps-id: The probe fails";
    for text in ["FAILS    the volume got another id", advice] {
        assert!(table.stdout.contains(text), "{}", table.stdout);
    }
    let report = world.run(&only[..2]).await?.report();
    let feature = "VM-owned volumes (`ownership.enabled=false`)";
    assert_eq!(report["checks"][0]["leaveOff"], feature);
    Ok(())
}

#[tokio::test]
async fn the_report_names_no_host_or_credential_though_vcenter_does() -> Result {
    let world = World::start().await?;
    let served = &world.simulator.endpoint;
    let private = [
        &*served.host,
        &served.user,
        "VSPHERE.LOCAL",
        "esx1",
        "datastore1",
        "dc1",
    ];
    let fault = || Fault::new("CnsFault", &private.join(" "));
    for rule in [
        Rule::volume_fault("CnsCreateSnapshots", fault().caused_by(fault())),
        Rule::task_error("CreateVM_Task", fault()),
    ] {
        world.vcenter.inject(rule.forever()).await?;
    }
    let only = [
        "--datastore=datastore1",
        "--only=snapshot-query",
        "--only=vm-found",
        "--yes",
    ];
    for form in [&[][..], &["--json"]] {
        let run = Run::of(world.command(&only).args(form)).await?;
        run.assert_ends(1, &private.join(" "));
        let said = "CnsCreateSnapshots failed with CnsFault, caused by CnsFault";
        assert!(run.stdout.contains(said), "{}", run.stdout);
        for name in private {
            assert!(!run.stdout.contains(name), "{name} is in {}", run.stdout);
        }
        assert!(!(run.stdout + &run.stderr).contains(&served.password));
    }
    world.assert_untouched("faults").await
}

#[tokio::test]
async fn nothing_is_made_without_consent_or_with_a_wrong_name() -> Result {
    let world = World::start().await?;
    let unanswered = Run::of(&mut world.command(&EVERYTHING)).await?;
    unanswered.assert_ends(
        2,
        "This will create, and remove again, on datastore1 and datastore2",
    );
    unanswered.assert_ends(2, "nothing was changed");
    for (wrong, error) in [
        (
            "--second-datastore=nope",
            "vCenter shows no datastore \"nope\"",
        ),
        ("--second-datastore=datastore1", "the same as the first"),
        ("--storage-policy=nope", "no storage policy named \"nope\""),
        ("--vcenter=nope", "say which vCenter with --vcenter"),
        ("--record=csi-vsphere.conf", "not a record of a run"),
    ] {
        let run = world.run(&["--datastore=datastore1", wrong]).await?;
        run.assert_ends(2, error);
    }
    world.vcenter.set_password("another").await?;
    let refused = world.run(&EVERYTHING).await?;
    refused.assert_ends(2, "refused the user name or password");
    assert_eq!(world.vcenter.sessions().await?.failed_logins, 1);
    assert_eq!(world.vcenter.counts().await?.writes, 0);
    world.assert_untouched("refusals").await
}
