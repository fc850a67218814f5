//! govmomi's own simulator, which lacks much of what a vCenter does.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;
use volwarden_sandbox::install_tools;

use crate::{CONFIG, REMOVED, Result, Run, checks, command};

#[tokio::test]
async fn it_runs_to_the_end_on_vcsim_and_says_what_that_lacks() -> Result {
    let (folder, datastores) = (TempDir::new()?, TempDir::new()?);
    let program = folder.path().join("vcsim");
    let mut go = Command::new(install_tools().await?.join("go"));
    go.args(["build", "-buildvcs=false", "-o"])
        .args([&program, Path::new("./vcsim")])
        .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../vcenter"))
        .envs([("CGO_ENABLED", "0"), ("GOTOOLCHAIN", "local")])
        .env_remove("GOROOT");
    Run::of(&mut go).await?.assert_ends(0, "");
    let mut vcsim = Command::new(program)
        .env_clear()
        .env("TMPDIR", datastores.path())
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .kill_on_drop(true)
        .spawn()?;
    let mut lines = BufReader::new(vcsim.stdout.take().unwrap()).lines();
    let port = lines.next_line().await?.unwrap();
    let config = format!(
        "[VirtualCenter \"127.0.0.1\"]\nport = {port}\nuser = user\npassword = pass\ninsecure-flag = true\n"
    );
    fs::write(folder.path().join(CONFIG), config)?;
    let before = files(datastores.path())?;

    let arguments = [
        "--datastore=LocalDS_0",
        "--second-datastore=LocalDS_1",
        "--yes",
        "--json",
    ];
    let run = Run::of(&mut command(folder.path(), &arguments)).await?;
    run.assert_ends(1, REMOVED);
    let results = run.results();
    assert_eq!(results.len(), checks().count());
    for (check, result) in [
        ("api-version", "holds: "),
        ("device-keeps-file", "holds: "),
        ("remove-keeps-disk", "holds: "),
        (
            "query-by-id",
            "fails: vCenter's answer cannot be used: cursor has no offset for the next page",
        ),
        ("change-version", "fails: a stale one is accepted"),
        ("query-pages", "fails: the cursor's limit is not kept to"),
        ("register-fcd-twice", "fails: it is registered anew"),
        (
            "unregister-keeps-file",
            "fails: CnsUnregisterVolume failed with MethodNotFound",
        ),
        ("fcd-device-id", "unknown: CnsAttachVolume added no device"),
    ] {
        assert_eq!(results[check], result, "{}", run.stderr);
    }
    assert_eq!(files(datastores.path())?, before);
    Ok(())
}

fn files(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.is_dir() {
            found.extend(files(&path)?);
        } else {
            found.push(path);
        }
    }
    found.sort();
    Ok(found)
}
