//! Every container of the chart, run by runc from the image that `.ci/image-check` has put in `VOLWARDEN_IMAGE`.

use std::{
    env, fs,
    net::Ipv4Addr,
    path::{Path, PathBuf},
};

use serde_json::json;
use tokio::net::UdpSocket;
use volwarden_sandbox::{
    Endpoint, Error, Options, Replica, Result, Sandbox, Suite, Writer, driver_config, ensure,
    ensure_eq, eventually, vcenter::Gate,
};

use crate::{
    freezing::scene::{
        Format::{Ext4, Xfs},
        NODE_1, Workload,
    },
    groups::scene::Group,
    operations::uninstall,
    vcenters::{condition, write_file},
};

pub fn suites() -> Vec<Suite> {
    let Some(image) = env::var_os("VOLWARDEN_IMAGE").map(PathBuf::from) else {
        return Vec::new();
    };
    let options = Options::default()
        .image(&image)
        .loop_disks()
        .agent()
        .audit()
        .set("reconciler.replicas=1")
        .set("webhook.replicas=1");
    vec![
        Suite::new("image", options)
            .exclusive(each_process_is_confined_as_the_chart_says)
            .exclusive(the_doctors_pod_passes)
            .exclusive(the_agent_freezes_and_thaws)
            .exclusive(the_watchdog_thaws_when_the_agent_dies)
            .exclusive_named(
                "vcenter_is_found_by_dns_and_trusted_by_the_images_authorities",
                move |sandbox| dns_and_authorities(sandbox, image.join("rootfs")),
            )
            .exclusive(the_hooks_switch_a_job_off_and_uninstall),
    ]
}

/// Without this, the others could pass in containers that deny nothing.
async fn each_process_is_confined_as_the_chart_says(sandbox: Sandbox) -> Result {
    const NONE: &str = "0000000000000000";
    const SYS_ADMIN_AND_DAC_READ_SEARCH: &str = "0000000000200004";
    for (component, user, capabilities) in [
        (sandbox.webhook(), 65532, NONE),
        (sandbox.reconciler(), 65532, NONE),
        (sandbox.agents(), 0, SYS_ADMIN_AND_DAC_READ_SEARCH),
    ] {
        for replica in component.pods().await? {
            let process = first_process(&replica)?;
            let status = fs::read_to_string(process.join("status"))?;
            for line in [
                format!("Uid:\t{user}\t"),
                format!("CapEff:\t{capabilities}"),
                format!("CapBnd:\t{capabilities}"),
                "NoNewPrivs:\t1".to_owned(),
                "Seccomp:\t2".to_owned(),
            ] {
                ensure!(status.contains(&line), "{line:?} is not in:\n{status}");
            }
            let written = fs::write(process.join("root/written"), "");
            ensure_eq!(
                written.map_err(|error| error.kind()),
                Err(std::io::ErrorKind::ReadOnlyFilesystem)
            );
        }
    }
    Ok(())
}

/// The folder in `/proc` of runc's child.
fn first_process(replica: &Replica) -> Result<PathBuf> {
    let parent = format!("PPid:\t{}\n", replica.process_id().unwrap_or_default());
    let is_child = |folder: &PathBuf| {
        fs::read_to_string(folder.join("status")).is_ok_and(|status| status.contains(&parent))
    };
    let mut processes = fs::read_dir("/proc")?.flatten().map(|entry| entry.path());
    let missing = || Error::Failed(format!("{} has no process", replica.name));
    processes.find(is_child).ok_or_else(missing)
}

async fn the_doctors_pod_passes(sandbox: Sandbox) -> Result {
    let test = sandbox.helm("test volwarden --namespace volwarden-system --logs");
    let report = test.run().await?;
    ensure!(report.contains("ready on 1 node(s)"), "{report}");
    Ok(())
}

/// The volumes are mounted after the containers have started, as on any node.
async fn freeze(sandbox: &Sandbox) -> Result<(Workload, Writer, Group, Gate)> {
    let workload = Workload::new(sandbox, &[(NODE_1, Ext4), (NODE_1, Xfs)]).await?;
    let writer = workload.writer().await?;
    let gate = workload.hold_cut(1).await?;
    let class = json!({"consistency": "frozen", "freezeTimeout": "5m"});
    let group = workload.snapshot(class).await?;
    workload.cut_up_to(&gate).await?;
    for claim in &workload.claims {
        ensure!(workload.is_frozen(claim).await?, "{claim} is not frozen");
    }
    Ok((workload, writer, group, gate))
}

async fn the_agent_freezes_and_thaws(sandbox: Sandbox) -> Result {
    let (workload, writer, group, gate) = freeze(&sandbox).await?;
    gate.release().await?;
    workload.published_as(&group, "frozen").await?;
    writer.advances().await?;
    workload.delete_leaking_nothing(&group).await
}

async fn the_watchdog_thaws_when_the_agent_dies(sandbox: Sandbox) -> Result {
    let (workload, writer, group, gate) = freeze(&sandbox).await?;
    let agent = sandbox.node(NODE_1).agent().await?;
    agent.kill().await?;
    writer.advances().await?;
    gate.release().await?;
    agent.start().await?;
    workload.delete_leaking_nothing(&group).await
}

/// A static C library cannot load name services, and `scratch` has no authorities of its own.
async fn dns_and_authorities(sandbox: Sandbox, root: PathBuf) -> Result {
    let address = sandbox.reconciler().pods().await?[0].ip;
    let server = UdpSocket::bind((address, 53)).await?;
    fs::write(
        root.join("etc/resolv.conf"),
        format!("nameserver {address}\n"),
    )?;
    tokio::select! {
        failed = resolve_all_to_loopback(&server) => failed,
        connected = connect_by_name(&sandbox, &root) => connected,
    }
}

async fn connect_by_name(sandbox: &Sandbox, root: &Path) -> Result {
    // The one name in the simulator's certificate. The container has no `/etc/hosts` that would know it.
    let named = Endpoint {
        host: "localhost".to_owned(),
        thumbprint_sha256: String::new(),
        ..sandbox.endpoints()[0].clone()
    };
    write_file(sandbox, &driver_config(std::slice::from_ref(&named))).await?;
    condition(sandbox, &named.host, "Connected", "Untrusted").await?;

    let bundle = root.join("etc/ssl/certs/ca-certificates.crt");
    let public = fs::read_to_string(&bundle)?;
    fs::write(&bundle, public + &fs::read_to_string(&named.ca_file)?)?;
    sandbox.reconciler().restart().await?;
    condition(sandbox, &named.host, "Connected", "Connected").await?;

    write_file(sandbox, &driver_config(sandbox.endpoints())).await
}

/// Ends only on an error.
async fn resolve_all_to_loopback(server: &UdpSocket) -> Result {
    const IPV4_QUESTION: [u8; 4] = [0, 1, 0, 1];
    // The question's name, type and class, no time to live, and four bytes.
    const RECORD: [u8; 12] = [0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 0, 0, 4];
    let mut query = [0; 512];
    loop {
        let (length, asker) = server.recv_from(&mut query).await?;
        let mut reply = query[..length].to_vec();
        reply[2..4].copy_from_slice(&[0x81, 0x80]);
        if reply.ends_with(&IPV4_QUESTION) {
            reply[7] = 1;
            reply.extend(RECORD.into_iter().chain(Ipv4Addr::LOCALHOST.octets()));
        }
        server.send_to(&reply, asker).await?;
    }
}

async fn the_hooks_switch_a_job_off_and_uninstall(sandbox: Sandbox) -> Result {
    let hook_ran = async |hook: &str| {
        eventually(&format!("the {hook} hook has run"), || async {
            let events =
                sandbox.kubectl("get events -n volwarden-system --field-selector reason=Completed");
            let completed = events.run().await?;
            ensure!(
                completed.contains(&format!("job/volwarden-{hook}")),
                "{completed}"
            );
            Ok(())
        })
        .await
    };
    sandbox.upgrade(&["audit.enabled=false"]).await?;
    hook_ran("switch").await?;
    uninstall(&sandbox).run().await?;
    hook_ran("leave").await
}
