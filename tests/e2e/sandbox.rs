//! The sandbox's own machinery, on which every other test's verdict rests.

use std::{fs, net::TcpListener, path::Path, process::Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;
use tokio::process::Command;
use volwarden_sandbox::{
    AtPath, Error, Options, RELEASE_NAMESPACE, Result, Sandbox, Suite, ensure, ensure_eq,
    eventually,
};

pub const CARGO_SANDBOX: &str = env!("CARGO_BIN_EXE_volwarden-sandbox");
pub const IDLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/e2e/neighbours/idle.sh");

pub fn suites() -> Vec<Suite> {
    let suite = Suite::new("sandbox", Options::default().bare())
        .test(other_pods_are_reported_running_and_can_be_deleted)
        .test(with_no_conda_one_line_says_what_to_install)
        .test(a_neighbour_that_cannot_run_safely_is_refused_with_the_remedy)
        .test(a_second_sandbox_runs_alongside_and_no_signal_leaves_a_process)
        .exclusive(a_killed_process_stays_down_until_started);
    vec![crate::logins::add_to(suite)]
}

async fn with_no_conda_one_line_says_what_to_install(sandbox: Sandbox) -> Result {
    let mut tools = Command::new(CARGO_SANDBOX);
    tools
        .arg("tools")
        .env("PATH", "")
        .env("XDG_CACHE_HOME", sandbox.dir().join("empty-cache"));
    let output = tools.output().await?;
    let message = String::from_utf8_lossy(&output.stderr);
    ensure!(
        !output.status.success()
            && message.lines().count() == 1
            && message.contains("install micromamba"),
        "it said: {message}"
    );
    Ok(())
}

async fn a_neighbour_that_cannot_run_safely_is_refused_with_the_remedy(sandbox: Sandbox) -> Result {
    // Where the tests themselves run with only loopback, it is the taken port that refuses the syncer.
    let _taken = TcpListener::bind("127.0.0.1:2113");
    let dir = sandbox.dir().join("refused");
    for (assignment, remedy) in [
        (format!("resizer={IDLE}"), "one of csi-driver, "),
        ("syncer=".to_owned(), "give the path of an executable"),
        (format!("csi-attacher={IDLE}"), "supply csi-driver too"),
        (format!("syncer={IDLE}"), "network namespace"),
    ] {
        let mut up = Command::new(CARGO_SANDBOX);
        up.args(["up", "--neighbour", &assignment, "--dir"])
            .arg(&dir);
        let output = up.output().await?;
        ensure!(
            !output.status.success() && String::from_utf8_lossy(&output.stderr).contains(remedy),
            "{assignment} gave {output:?}"
        );
    }
    ensure!(!dir.exists(), "a refused sandbox started");
    Ok(())
}

async fn a_second_sandbox_runs_alongside_and_no_signal_leaves_a_process(
    sandbox: Sandbox,
) -> Result {
    // The second round also shows that a killed sandbox's folder can be used again.
    let dir = sandbox.dir().join("a second one");
    let env = dir.join("env");
    for signal in [Signal::KILL, Signal::TERM] {
        fs::remove_file(&env).ok();
        let mut up = Command::new(CARGO_SANDBOX);
        up.args(["up", "--bare", "--dir"])
            .arg(&dir)
            .env("VOLWARDEN_CHART", sandbox.chart())
            .env("VOLWARDEN_BIN_DIR", sandbox.dir().join("bin"));
        let mut running = up
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .kill_on_drop(true)
            .spawn()?;
        eventually("the env file appears", || async {
            fs::metadata(&env).at(&env)
        })
        .await?;

        let script = r#". "$0" && kubectl get pods -A -o name && vcenter state"#;
        let used = Command::new("sh")
            .args(["-c", script])
            .arg(&env)
            .output()
            .await?;
        ensure!(
            used.status.success(),
            "the env file does not work: {used:?}"
        );
        let twice = up.stderr(Stdio::piped()).output().await?;
        ensure!(
            String::from_utf8_lossy(&twice.stderr).contains("a sandbox is running in"),
            "{twice:?}"
        );
        // The sandbox itself, four servers and four Pods.
        ensure_eq!(processes_in(&dir)?.len(), 9);

        let id = running.id().and_then(|id| Pid::from_raw(id.cast_signed()));
        kill_process(id.ok_or_else(|| Error::failed("it exited early"))?, signal)
            .map_err(Error::failed)?;
        ensure_eq!(running.wait().await?.success(), signal == Signal::TERM);
        eventually("its processes are gone", || async {
            ensure_eq!(processes_in(&dir)?, [""; 0]);
            Ok(())
        })
        .await?;
    }
    ensure!(!env.exists(), "a stopped sandbox still looks ready");
    sandbox.kubectl("get --raw /readyz").run().await.map(drop)
}

/// The command lines that mention a folder.
fn processes_in(dir: &Path) -> Result<Vec<String>> {
    let entries = fs::read_dir("/proc")?.flatten();
    let commands =
        entries.filter_map(|entry| fs::read_to_string(entry.path().join("cmdline")).ok());
    Ok(commands
        .filter(|command| command.contains(&*dir.to_string_lossy()))
        .collect())
}

async fn other_pods_are_reported_running_and_can_be_deleted(sandbox: Sandbox) -> Result {
    let namespace = sandbox.namespace("pods").await?;
    let spec = json!({"containers": [{"name": "database", "image": "postgres"}]});
    let pod =
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "database"}, "spec": spec});
    namespace
        .kubectl("apply -f -")
        .manifests(&[pod])
        .as_user("alice")
        .run()
        .await?;
    eventually("the Pod runs", || async {
        ensure_eq!(
            namespace.get("Pod", "database").await?["status"]["phase"],
            "Running"
        );
        Ok(())
    })
    .await?;
    namespace.delete("Pod", "database").await?;
    namespace.gone("Pod", "database").await
}

async fn a_killed_process_stays_down_until_started(sandbox: Sandbox) -> Result {
    let namespace = sandbox.in_namespace(RELEASE_NAMESPACE);
    let replica = &sandbox.reconciler().pods().await?[0];
    let restarts = replica.restarts();

    replica.kill().await?;
    eventually("the Pod shows how its container ended", || async {
        let pod = namespace.get("Pod", &replica.name).await?;
        ensure_eq!(
            pod["status"]["containerStatuses"][0]["state"]["terminated"]["exitCode"],
            137
        );
        Ok(())
    })
    .await?;
    ensure!(replica.metrics().await.is_err(), "a dead process answered");
    let logs = namespace.kubectl("logs").arg(&replica.name).run().await?;
    ensure_eq!(logs, replica.logs().await?);

    replica.start().await?;
    ensure_eq!(replica.restarts(), restarts + 1);
    replica.metrics().await.map(drop)
}
