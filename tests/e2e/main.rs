//! The end-to-end tests: real binaries, installed by Helm, in sandboxes.

mod admission;
mod agent;
mod audit;
mod bench;
mod cert_manager;
mod certificates;
mod console;
mod crash_sweep;
mod disks;
mod evacuating;
mod freezing;
mod groups;
mod image;
mod logins;
mod long_tasks;
mod monitoring;
mod moving;
mod neighbours;
mod operations;
mod ownership;
mod privileges;
mod recovery;
mod restoring;
mod sandbox;
mod schedules;
mod stand_ins;
mod switches;
mod sync;
mod takeover;
mod upgrade;
mod vcenters;
mod velero;
mod vm_operator;

use std::process::ExitCode;

use volwarden_sandbox::{Result, run_suites};

/// These suites take longest, and so start first: none should run alone at the end.
const LONGEST: [&str; 15] = [
    "freezing",
    "ownership",
    "evacuating",
    "moving",
    "ownership_unknowns",
    "audit_torture",
    "audit",
    "crash_sweep",
    "schedules",
    "operations_leaving",
    "sync",
    "groups",
    "operations",
    "console_evidence",
    "certificates",
];

fn main() -> Result<ExitCode> {
    let suites = [
        ownership::suites(),
        sync::suites(),
        admission::suites(),
        agent::suites(),
        audit::suites(),
        bench::suites(),
        cert_manager::suites(),
        certificates::suites(),
        console::suites(),
        crash_sweep::suites(),
        disks::suites(),
        evacuating::suites(),
        freezing::suites(),
        groups::suites(),
        image::suites(),
        moving::suites(),
        neighbours::suites(),
        operations::suites(),
        privileges::suites(),
        recovery::suites(),
        restoring::suites(),
        sandbox::suites(),
        schedules::suites(),
        stand_ins::suites(),
        upgrade::suites(),
        vcenters::suites(),
        velero::suites(),
    ];
    let mut suites: Vec<_> = suites.into_iter().flatten().collect();
    suites.sort_by_key(|suite| {
        let rank = LONGEST.iter().position(|name| *name == suite.name());
        rank.unwrap_or(LONGEST.len())
    });
    let mut plain = monitoring::tests();
    plain.extend(operations::links::tests());
    run_suites(suites, plain)
}
