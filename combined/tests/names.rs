//! The name that the file is started under picks the program.
#![cfg(test)]

use std::os::unix::process::CommandExt;
use std::process::{Command, Output};

fn version_as(name: &str) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_volwarden-combined"));
    command.arg0(name).arg("--version").output().unwrap()
}

#[test]
fn each_name_runs_its_own_program() {
    for name in [
        "volwarden-reconciler",
        "volwarden-agent",
        "kubectl-volwarden",
    ] {
        for path in [name.to_owned(), format!("/usr/local/bin/{name}")] {
            let said = String::from_utf8(version_as(&path).stdout).unwrap();
            assert_eq!(said, format!("{name} {}\n", env!("CARGO_PKG_VERSION")));
        }
    }
}

#[test]
fn any_other_name_is_refused_with_the_right_ones() {
    for name in ["volwarden-combined", "volwarden-webhook", ""] {
        let output = version_as(name);
        assert_eq!(output.status.code(), Some(2), "{name}");
        let said = String::from_utf8(output.stderr).unwrap();
        assert!(said.contains("a link named volwarden-reconciler"), "{said}");
    }
}
