//! The sandbox's loop disks, on which the verdict of every test of a freeze rests. These need root.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Stdio,
};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tokio::process::{Child, Command};
use volwarden_sandbox::{
    AtPath, Disk, Error, Namespace, Options, PATIENCE, Result, Sandbox, Sequence, Suite, Writer,
    ensure, ensure_eq, eventually,
    fixtures::{self, Manifest},
};

use crate::sandbox::CARGO_SANDBOX;

const CLAIM: &str = "PersistentVolumeClaim";
const CLAIMS: [&str; 3] = ["ext4", "xfs", "raw"];

pub fn suites() -> Vec<Suite> {
    let options = Options::default().nodes(2).loop_disks().without_chart();
    let suite = Suite::new("disks", options)
        .test(a_snapshot_has_what_the_disk_had_when_it_was_cut)
        .test(a_busy_mount_holds_the_detach_and_the_data_moves_to_the_next_node)
        .test(a_disk_that_is_detached_frozen_is_released)
        .test(without_root_the_reason_is_given)
        .test(a_sandbox_that_is_killed_while_frozen_leaves_nothing);
    vec![suite]
}

/// The claim's name says what it is to be.
fn of_its_kind(claim: Value) -> Value {
    match claim["metadata"]["name"].as_str().unwrap_or_default() {
        name if name.ends_with("xfs") => claim.with(json!({"spec": {"storageClassName": "xfs"}})),
        name if name.ends_with("raw") => claim.with(json!({"spec": {"volumeMode": "Block"}})),
        _ => claim,
    }
}

async fn with_new_claims(sandbox: &Sandbox, claims: &[&str]) -> Result<(Namespace, Vec<Disk>)> {
    let ns = sandbox.namespace("disks").await?;
    ns.apply(&[fixtures::storage_class("xfs", "xfs")]).await?;
    for claim in claims {
        ns.create(&of_its_kind(fixtures::claim(ns.name(), claim)))
            .await?;
    }
    let disks = run_pod(&ns, "first", "node-1", claims).await?;
    Ok((ns, disks))
}

async fn run_pod(ns: &Namespace, name: &str, node: &str, claims: &[&str]) -> Result<Vec<Disk>> {
    let pinned = json!({"spec": {"nodeSelector": {"kubernetes.io/hostname": node}}});
    ns.create(&fixtures::pod(ns.name(), name, claims).with(pinned))
        .await?;
    futures::future::try_join_all(claims.iter().map(|claim| ns.disk(claim))).await
}

async fn released(disk: &Disk) -> Result {
    eventually("the loop device is released", || async {
        ensure!(!disk.has_device(), "{} is not", disk.device().display());
        Ok(())
    })
    .await
}

async fn a_snapshot_has_what_the_disk_had_when_it_was_cut(sandbox: Sandbox) -> Result {
    let (ns, disks) = with_new_claims(&sandbox, &CLAIMS).await?;
    let kinds = ns.with_claims(
        &CLAIMS,
        "unprivileged sh -c 'id -u; touch xfs/a; stat -fc %T ext4 xfs'",
    );
    ensure_eq!(kinds.run().await?, "65534\next2/ext3\nxfs\n");

    let writer = Writer::start(&ns, &CLAIMS).await?;
    let (mut bounds, mut cuts) = (Vec::new(), Vec::new());
    for claim in CLAIMS {
        let (volume, before) = (ns.volume_id(claim).await?, writer.progress()?);
        let request = json!({"volume": volume});
        let cut: Value = sandbox.vcenter().call("volume/snapshot", request).await?;
        bounds.push(before..=writer.progress()? + 1);
        cuts.push((volume, cut["id"].as_str().unwrap_or_default().to_owned()));
        writer.advances().await?;
    }
    writer.stop().await?;

    let copies = CLAIMS.map(|claim| format!("copy-{claim}"));
    for ((copy, claim), (volume, snapshot)) in copies.iter().zip(CLAIMS).zip(&cuts) {
        let request = json!({"name": copy, "fromSnapshot": format!("{volume}+{snapshot}")});
        let restored: Value = sandbox.vcenter().call("volume/create", request).await?;
        let name = format!("{}-{copy}", ns.name());
        let pv = fixtures::pv(&name, restored["id"].as_str().unwrap_or_default());
        let kind = match claim {
            "raw" => json!({"spec": {"volumeMode": "Block"}}),
            _ => json!({"spec": {"csi": {"fsType": claim}}}),
        };
        let mode = json!({"spec": {"volumeMode": kind["spec"]["volumeMode"]}});
        ns.apply(&[
            pv.with(kind),
            fixtures::claim_of(ns.name(), copy, &name).with(mode),
        ])
        .await?;
    }
    // On the same node, where a second XFS with the same UUID needs `nouuid`.
    run_pod(
        &ns,
        "copy",
        "node-1",
        &copies.each_ref().map(String::as_str),
    )
    .await?;
    let Sequence(numbers) = Sequence::read(&ns, &copies).await?;
    ensure_eq!(numbers.len(), disks.len());
    ensure!(
        numbers
            .iter()
            .zip(&bounds)
            .all(|(number, bounds)| bounds.contains(number)),
        "the copies have {numbers:?}, and were cut within {bounds:?}"
    );
    Ok(())
}

async fn a_busy_mount_holds_the_detach_and_the_data_moves_to_the_next_node(
    sandbox: Sandbox,
) -> Result {
    let (ns, disks) = with_new_claims(&sandbox, &["ext4"]).await?;
    let (disk, volume) = (&disks[0], ns.volume_id("ext4").await?);
    let staged = r#"[ "$1" = "$2/$(printf %s "$3" | sha256sum | cut -c-64)/globalmount" ] &&
        [ "$(mountpoint -d "$1")" = "$(mountpoint -x "$4")" ]"#;
    let node = sandbox.node("node-1");
    let plugin =
        node.host_path("/var/lib/kubelet/plugins/kubernetes.io/csi/csi.vsphere.vmware.com");
    let uuid = sandbox.vcenter().volume(&volume).await?.disk_uuid;
    let link = format!(
        "/dev/disk/by-id/wwn-0x{}",
        uuid.replace('-', "").to_lowercase()
    );
    let check = sandbox.on_machine("sh -c").arg(staged).arg("sh");
    let check = check
        .arg(disk.staging_path().display())
        .arg(plugin.display())
        .arg(&volume);
    check.arg(node.host_path(&link).display()).run().await?;

    fs::write(disk.path().join("note"), "kept")?;
    let open = fs::File::open(sandbox.reach(disk.staging_path()))?;
    ns.delete("Pod", "first").await?;
    let log = sandbox.dir().join("logs/stand-ins.log");
    eventually("the kubelet finds the mount busy", || async {
        let busy = format!("{}: target is busy", disk.staging_path().display());
        ensure!(fs::read_to_string(&log)?.contains(&busy), "it has not");
        Ok(())
    })
    .await?;
    let in_use = ns.get("Node", "node-1").await?["status"]["volumesInUse"].to_string();
    ensure!(in_use.contains(&volume), "the Node uses {in_use}");
    ensure_eq!(
        sandbox.vcenter().volume(&volume).await?.attached_to.len(),
        1
    );

    drop(open);
    let moved = run_pod(&ns, "second", "node-2", &["ext4"]).await?.remove(0);
    ensure_eq!(moved.node(), "node-2");
    ensure_eq!(fs::read_to_string(moved.path().join("note"))?, "kept");
    eventually("the first node no longer sees the disk", || async {
        ensure!(!sandbox.reach(disk.link()).is_symlink(), "it does");
        Ok(())
    })
    .await?;

    let image = sandbox.reach(ns.claims_dir()?.join("../../images").join(disk.uuid()));
    ensure!(image.exists(), "there is no {}", image.display());
    ns.delete("Pod", "second").await?;
    ns.delete(CLAIM, "ext4").await?;
    released(&moved).await?;
    eventually("the image is deleted", || async {
        ensure!(!image.exists(), "it is not");
        Ok(())
    })
    .await
}

async fn a_disk_that_is_detached_frozen_is_released(sandbox: Sandbox) -> Result {
    let (ns, disks) = with_new_claims(&sandbox, &["ext4", "xfs"]).await?;
    for disk in &disks {
        ensure!(!disk.is_frozen().await?, "a new disk is frozen");
        disk.freeze().await?;
        ensure!(disk.is_frozen().await?, "a freeze does not show");
        disk.thaw().await?;
        ensure!(!disk.is_frozen().await?, "a thaw does not show");
        disk.freeze().await?;
    }
    ns.delete("Pod", "first").await?;
    released(&disks[0]).await?;
    released(&disks[1]).await
}

async fn without_root_the_reason_is_given(sandbox: Sandbox) -> Result {
    let unprivileged = sandbox.on_machine("unprivileged");
    let up = unprivileged.clone().arg(CARGO_SANDBOX).arg("up");
    let refusal = up.arg("--disks=loop").refused().await?;
    ensure_eq!(refusal, "error: loop disks need root\n");

    let tests = unprivileged.arg(std::env::current_exe()?.display());
    let report = tests.arg("disks::without_root").run().await?;
    ensure!(
        report.contains("loop disks need root") && report.contains("0 passed; 0 failed; 1 ignored"),
        "the tests said: {report}"
    );
    Ok(())
}

/// A sandbox of the test's own, used as a script would.
struct Second {
    process: Child,
    env: PathBuf,
}

impl Second {
    async fn start(first: &Sandbox) -> Result<Self> {
        let dir = first.dir().join("a second one");
        let mut up = Command::new(CARGO_SANDBOX);
        up.args(["up", "--bare", "--no-chart", "--disks=loop", "--dir"])
            .arg(&dir)
            .env("VOLWARDEN_CHART", first.chart())
            .env("VOLWARDEN_BIN_DIR", first.dir().join("bin"));
        let process = first.spawn(up.stdout(Stdio::null()))?;
        let env = dir.join("env");
        eventually("the env file appears", || async {
            fs::metadata(&env).at(&env)
        })
        .await?;
        Ok(Self { process, env })
    }

    fn shell(&self, script: &str) -> Command {
        let mut shell = Command::new("sh");
        shell
            .args(["-ec", &format!(". \"$0\"; {script}")])
            .arg(&self.env);
        shell.kill_on_drop(true);
        shell
    }

    /// Repeats the script until it succeeds.
    async fn run(&self, script: &str) -> Result<String> {
        eventually(script, || async {
            let output = self.shell(script).output().await?;
            ensure!(output.status.success(), "{output:?}");
            Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
        })
        .await
    }
}

async fn a_sandbox_that_is_killed_while_frozen_leaves_nothing(sandbox: Sandbox) -> Result {
    let (_, neighbours) = with_new_claims(&sandbox, &["ext4"]).await?;
    neighbours[0].freeze().await?;

    let second = Second::start(&sandbox).await?;
    let items = [
        fixtures::storage_class("xfs", "xfs"),
        fixtures::claim("default", "ext4"),
        of_its_kind(fixtures::claim("default", "xfs")),
        fixtures::pod("default", "db", &["ext4", "xfs"]),
    ];
    let list = json!({"apiVersion": "v1", "kind": "List", "items": items});
    second
        .run(&format!("echo '{list}' | kubectl apply -f -"))
        .await?;
    let root = second
        .run("with-claims default ext4 xfs -- realpath ../..")
        .await?;
    let devices = format!(
        "on-machine sh -c 'for image in {root}/store {root}/images/*; do losetup -nO NAME -j $image; done'"
    );
    let devices = second.run(&devices).await?;
    let disks: Vec<_> = devices
        .split_whitespace()
        .map(LoopDevice::at)
        .collect::<Result<_>>()?;
    ensure_eq!(disks.len(), 3);

    // One has a writer that waits for the thaw. The other has no mount left to thaw it by.
    let freeze =
        "fsfreeze -f ext4 && fsfreeze -f xfs && umount --all-targets $(findmnt -no SOURCE xfs)";
    second
        .run(&format!("with-claims default ext4 xfs -- sh -c '{freeze}'"))
        .await?;
    let mut writer = second
        .shell("exec with-claims default ext4 -- mkdir ext4/new")
        .spawn()?;
    let stat = format!("/proc/{}/stat", writer.id().unwrap_or_default());
    eventually("the writer waits", || async {
        let stat = fs::read_to_string(&stat)?;
        ensure!(stat.contains("(mkdir) D"), "it is {stat}");
        Ok(())
    })
    .await?;

    let id = second
        .process
        .id()
        .and_then(|id| Pid::from_raw(id.cast_signed()));
    kill_process(
        id.ok_or_else(|| Error::failed("it exited early"))?,
        Signal::KILL,
    )
    .map_err(Error::failed)?;
    tokio::time::timeout(PATIENCE, writer.wait())
        .await
        .map_err(|_| Error::failed("the writer still waits"))??;
    eventually("nothing of it is left", || async {
        for disk in &disks {
            ensure!(disk.is_released(), "{} is left", disk.folder.display());
        }
        ensure!(!Path::new(&root).exists(), "{root} is left");
        Ok(())
    })
    .await?;
    ensure!(
        neighbours[0].is_frozen().await?,
        "it thawed another sandbox's disk"
    );
    neighbours[0].thaw().await
}

/// One use of a loop device, whose name others take as soon as it is free.
struct LoopDevice {
    folder: PathBuf,
    sequence: String,
}

impl LoopDevice {
    fn at(device: &str) -> Result<Self> {
        let folder = PathBuf::from(device.replace("/dev/", "/sys/block/"));
        let sequence = fs::read_to_string(folder.join("diskseq")).at(&folder)?;
        Ok(Self { folder, sequence })
    }

    /// The kernel gives a device a new sequence number when its image changes.
    fn is_released(&self) -> bool {
        fs::read_to_string(self.folder.join("diskseq")).is_ok_and(|now| now != self.sequence)
    }
}
