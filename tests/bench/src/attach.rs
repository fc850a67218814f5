//! Many claims added to one VM at once, against one unregister task and one reconfigure task.

use std::{collections::HashSet, time::Duration};

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};
use tokio::time::{Instant, timeout};
use volwarden_sandbox::{
    Error, Namespace, Result, Sandbox, Usage, ensure, ensure_eq, eventually, fixtures,
};
use volwarden_shared::{conditions, views::Attachment};

use super::{Effort, Figures, cluster, figures::number};

const REQUEST: Duration = Duration::from_millis(20);
const TASK: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_mins(10);

pub async fn measure(sandbox: &Sandbox, effort: Effort) -> Result<Figures> {
    // The first transfer on a vCenter waits for the probe, which no later one does.
    run(sandbox, 1, 1, Duration::ZERO).await?;
    let claims = effort.size_or(16);
    let one_vm = effort
        .median(async || run(sandbox, 1, claims, TASK).await)
        .await?;
    let vms = effort.size_or(100);
    let many = effort
        .median(async || run(sandbox, vms, 1, TASK).await)
        .await?;
    let ideal = 2.0 * TASK.as_secs_f64();
    Ok(one_vm
        .clone()
        .with("ideal_seconds", ideal)
        .with("time_vs_ideal", one_vm.get("seconds") / ideal)
        .with("many_vms", number(vms))
        .with("many_vms_seconds", many.get("seconds"))
        .with("many_vms_cpu_seconds", many.get("cpu_seconds"))
        .with("many_vms_vcenter_requests", many.get("vcenter_requests"))
        .at_most("time_vs_ideal", 1.5)
        .at_most("reconfigures", 1.0))
}

/// Adds `each` claims to each of `vms` running VMs.
async fn run(sandbox: &Sandbox, vms: usize, each: usize, task: Duration) -> Result<Figures> {
    let (vcenter, reconciler) = (sandbox.vcenter(), sandbox.reconciler());
    let ns = sandbox.namespace("bench").await?;
    let machines = (0..vms).map(|number| Machine::create(&ns, number, each));
    let machines: Vec<_> = stream::iter(machines).buffered(16).try_collect().await?;

    vcenter.delay(REQUEST, task).await?;
    let (started, before) = (vcenter.counts().await?, Usage::of(&reconciler).await?);
    let took = timeout(PATIENCE, attach(&ns, &machines, each)).await;
    let took = took.map_err(|_| Error::failed("the volumes were never all attached"))??;
    let (ended, after) = (vcenter.counts().await?, Usage::of(&reconciler).await?);
    for machine in &machines {
        machine.ensure_it_owns_its_disks(&ns).await?;
    }
    let reconfigures = ended.of("ReconfigVM_Task") - started.of("ReconfigVM_Task");
    Ok(Figures::default()
        .with("claims", number(vms * each))
        .with("seconds", took.as_secs_f64())
        .with("reconfigures", number(reconfigures))
        .with("vcenter_requests", number(ended.total - started.total))
        .with("cpu_seconds", after.cpu_seconds - before.cpu_seconds)
        .with("peak_rss_mib", after.peak_rss_mib))
}

/// The time from VM Operator's first write of an attachment to the last `VolumeAttached`, as one watch sees them.
async fn attach(ns: &Namespace, machines: &[Machine], each: usize) -> Result<Duration> {
    let mut attachments = cluster::changes::<Attachment>(ns).await;
    let timing = async {
        let (mut first_write, mut done) = (None, HashSet::new());
        while done.len() < machines.len()
            && let Some(attachment) = attachments.try_next().await?
        {
            if !attachment.spec.volumes.is_empty() {
                first_write.get_or_insert_with(Instant::now);
            }
            let statuses = attachment
                .status
                .volumes
                .iter()
                .map(|it| &it.persistent_volume_claim);
            if statuses
                .filter(|it| conditions::holds(&it.conditions, "VolumeAttached"))
                .count()
                == each
            {
                done.insert(attachment.metadata.name);
            }
        }
        Ok(first_write.map(|at| at.elapsed()).unwrap_or_default())
    };
    let adding = stream::iter(machines)
        .map(Ok)
        .try_for_each_concurrent(None, |vm| vm.add_claims(ns));
    tokio::try_join!(timing, adding).map(|(took, ())| took)
}

/// A running VM, and bound claims that it does not list yet.
struct Machine {
    name: String,
    instance_uuid: String,
    /// Each claim's name, with its volume's id. The disk holds that name as its token.
    claims: Vec<(String, String)>,
}

impl Machine {
    async fn create(ns: &Namespace, number: usize, claims: usize) -> Result<Self> {
        let name = format!("vm-{number}");
        ns.apply(&[fixtures::vm(ns.name(), &name, &[])]).await?;
        let mut bound = Vec::new();
        for claim in (0..claims).map(|index| format!("{name}-data-{index}")) {
            ns.apply(&[fixtures::claim(ns.name(), &claim)]).await?;
            let id = eventually("the claim is bound", || async {
                let pv =
                    text(&ns.get("PersistentVolumeClaim", &claim).await?["spec"]["volumeName"])?;
                text(&ns.get("PersistentVolume", &pv).await?["spec"]["csi"]["volumeHandle"])
            })
            .await?;
            ns.sandbox().vcenter().write_token(&id, &claim).await?;
            bound.push((claim, id));
        }
        let instance_uuid = eventually("the VM exists in vCenter", || async {
            text(&ns.get("VirtualMachine", &name).await?["status"]["instanceUUID"])
        })
        .await?;
        Ok(Self {
            name,
            instance_uuid,
            claims: bound,
        })
    }

    async fn add_claims(&self, ns: &Namespace) -> Result {
        let names: Vec<_> = self.claims.iter().map(|(name, _)| name.as_str()).collect();
        let patch = json!({"spec": {"volumes": fixtures::volumes(&names)}});
        ns.patch("VirtualMachine", &self.name, &patch)
            .await
            .map(drop)
    }

    async fn ensure_it_owns_its_disks(&self, ns: &Namespace) -> Result {
        let vcenter = ns.sandbox().vcenter();
        for (claim, id) in &self.claims {
            ensure!(
                !vcenter.disk(id).await?.in_cns,
                "{claim} was attached through CNS"
            );
            ensure_eq!(
                vcenter.read_token_in(&self.instance_uuid, id).await?.token,
                *claim
            );
        }
        Ok(())
    }
}

fn text(field: &Value) -> Result<String> {
    let text = field.as_str().map(str::to_owned);
    text.ok_or_else(|| Error::failed("the field is not set yet"))
}
