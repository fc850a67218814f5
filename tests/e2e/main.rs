//! The end-to-end tests: real binaries, installed by Helm, in sandboxes.

mod admission;
mod bench;
mod certificates;
mod console;
mod crash_sweep;
mod groups;
mod logins;
mod monitoring;
mod neighbours;
mod operations;
mod ownership;
mod privileges;
mod sandbox;
mod stand_ins;
mod sync;
mod vcenters;
mod vm_operator;

use std::process::ExitCode;

use volwarden_sandbox::{Result, run_suites};

fn main() -> Result<ExitCode> {
    // The longest first, so that none runs alone at the end.
    let suites = [
        ownership::suites(),
        sync::suites(),
        admission::suites(),
        bench::suites(),
        certificates::suites(),
        console::suites(),
        crash_sweep::suites(),
        groups::suites(),
        logins::suites(),
        neighbours::suites(),
        operations::suites(),
        privileges::suites(),
        sandbox::suites(),
        stand_ins::suites(),
        vcenters::suites(),
    ];
    run_suites(suites.into_iter().flatten(), monitoring::tests())
}
