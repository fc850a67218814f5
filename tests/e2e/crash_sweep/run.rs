//! One workflow in a namespace of its own.

use std::{fmt, time::Duration};

use serde_json::Value;
use tokio::time::timeout;
use volwarden_sandbox::{
    Moment, Result, Sandbox, ensure, ensure_eq, eventually,
    proxy::{Hold, Write, nth},
    tenant::{Action, Tenant},
    vcenter::{Call, Gate, Rule},
};

use super::{
    points::{self, Point, Target},
    workflows::{CLAIM, VM, Workflow},
};
use crate::ownership::guest::{ATTACHMENT, condition};

pub enum Trap {
    Kubernetes(Hold),
    VCenter(Gate),
}

impl Trap {
    async fn sprung(&mut self) -> Result {
        match self {
            Self::Kubernetes(hold) => hold.reached().await.map(drop),
            Self::VCenter(gate) => Ok(gate.fired().await?),
        }
    }

    /// Loses the parked write, or its reply.
    pub async fn lose(self) -> Result {
        match self {
            Self::Kubernetes(_) => Ok(()),
            Self::VCenter(gate) => Ok(gate.cut().await?),
        }
    }
}

pub struct Run {
    pub workflow: Workflow,
    tenant: Tenant,
    volume: String,
    pv: String,
    moref: String,
    /// The unregister that a cancelled attach waits for.
    unregister: Option<Gate>,
    /// The lengths of the proxy's log and of vCenter's when the workflow was set off.
    start: (usize, u64),
}

impl Run {
    /// Takes every step but the last.
    pub async fn prepare(sandbox: &Sandbox, workflow: Workflow) -> Result<Self> {
        let mut tenant = Tenant::new(sandbox, &format!("{workflow:?}").to_lowercase()).await?;
        for step in workflow.script().0 {
            tenant.must(&step).await?;
            tenant.settle().await?;
        }
        let moref = eventually("the VM exists in vCenter", || async {
            let vm = tenant.namespace().get("VirtualMachine", VM).await?;
            Ok(serde_json::from_value(vm["status"]["uniqueID"].clone())?)
        });
        let claim = tenant.namespace().get("PersistentVolumeClaim", CLAIM);
        let mut run = Self {
            workflow,
            pv: serde_json::from_value(claim.await?["spec"]["volumeName"].take())?,
            volume: tenant.volume_of(CLAIM)?.to_owned(),
            moref: moref.await?,
            tenant,
            unregister: None,
            start: (0, 0),
        };
        run.has_reported().await?;
        match workflow {
            Workflow::Cancel => run.begin_attach().await?,
            Workflow::Reregister => sandbox.vcenter().forget_volume(&run.volume).await?,
            _ => {}
        }
        Ok(run)
    }

    pub async fn undisturbed(sandbox: &Sandbox, workflow: Workflow) -> Result<Self> {
        let mut run = Self::prepare(sandbox, workflow).await?;
        run.go().await?;
        run.tenant.settle().await?;
        run.has_reported().await?;
        run.audit().await?;
        Ok(run)
    }

    /// The moments before and after each of its writes: those to Kubernetes, and those to vCenter.
    pub async fn points(&self) -> Result<[Vec<Point>; 2]> {
        let mut earlier = self.sandbox().proxy().writes();
        let mut writes = earlier.split_off(self.start.0);
        earlier.retain(self.is_ours());
        writes.retain(self.is_ours());
        Ok([
            points::in_kubernetes(&earlier, &writes),
            points::in_vcenter(&self.calls().await?, &self.volume),
        ])
    }

    /// Sets the workflow off, and gives the trap in which it is then parked, unless it ended first.
    ///
    /// A write that the comparison cannot see may follow the end, so a point that is always there gets `grace` more.
    pub async fn go_until(
        &mut self,
        point: &Point,
        reference: &Self,
        grace: Duration,
    ) -> Result<Option<Trap>> {
        let mut trap = self.set(point).await?;
        self.go().await?;
        let what = format!("{self} comes to be {point}, or at its end");
        tokio::select! {
            biased;
            Ok(()) = trap.sprung() => return Ok(Some(trap)),
            ended = eventually(&what, || self.ends_as(reference)) => ended?,
        }
        if point.always && matches!(timeout(grace, trap.sprung()).await, Ok(Ok(()))) {
            return Ok(Some(trap));
        }
        if let Trap::VCenter(gate) = trap {
            gate.release().await?;
        }
        Ok(None)
    }

    pub async fn ends_as(&self, reference: &Self) -> Result {
        ensure_eq!(self.tenant.unsettled().await?, [""; 0]);
        let (actual, expected) = (
            self.tenant.summary().await?,
            reference.tenant.summary().await?,
        );
        ensure!(actual == expected, "it is {actual}, not {expected}");
        Ok(())
    }

    pub async fn audit(&mut self) -> Result {
        self.tenant.audit().await?;
        ensure_eq!(self.tenant.lost_writes(), [""; 0]);
        Ok(())
    }

    /// The calls that moved the disk or changed the VM's snapshots or power, in order. Repeating the others is harmless.
    pub async fn effects(&self) -> Result<Vec<String>> {
        let harmless = |call: &Call| match call.method.as_str() {
            "CnsUpdateVolumeMetadata" | "CnsAcknowledgeUnregister" => true,
            "ReconfigVM_Task" => call.volumes.is_empty(),
            _ => false,
        };
        let calls = self.calls().await?.into_iter();
        let effective = calls.filter(|call| call.outcome == "ok" && !harmless(call));
        Ok(effective.map(|call| call.method).collect())
    }

    /// Waits for the attachment's last writes, which come after its user has what they asked for.
    async fn has_reported(&self) -> Result {
        eventually(
            "the attachment is up to date, or gone with its VM",
            || async {
                let ns = self.tenant.namespace();
                let attachment = ns.find(ATTACHMENT, VM).await?.unwrap_or_default();
                if ns.find("VirtualMachine", VM).await?.is_none() {
                    ensure_eq!(attachment, Value::Null);
                    return Ok(());
                }
                let (spec, status) = (&attachment["spec"], &attachment["status"]);
                ensure!(
                    attachment["metadata"]["finalizers"].is_array()
                        && condition(status, "Ready")["status"] == "True"
                        && status["volumes"][0]["name"] == spec["volumes"][0]["name"],
                    "it is {attachment}"
                );
                Ok(())
            },
        )
        .await
    }

    async fn begin_attach(&mut self) -> Result {
        let rule = Rule::hold("CnsUnregisterVolumeEx")
            .after()
            .volume(&self.volume);
        let gate = self.sandbox().vcenter().inject(rule).await?;
        let (vm, claim) = (VM.to_owned(), CLAIM.to_owned());
        self.tenant.must(&Action::Attach { vm, claim }).await?;
        gate.fired().await?;
        self.unregister = Some(gate);
        Ok(())
    }

    async fn go(&mut self) -> Result {
        let sandbox = self.sandbox();
        self.start = (
            sandbox.proxy().writes().len(),
            sandbox.vcenter().mark().await?,
        );
        self.tenant.must(&self.workflow.script().1).await?;
        if let Some(unregister) = self.unregister.take() {
            eventually("the attachment drops the volume", || async {
                let attachment = self
                    .tenant
                    .namespace()
                    .get("CnsNodeVMBatchAttachment", VM)
                    .await?;
                ensure!(attachment["spec"]["volumes"][0].is_null(), "it has not");
                Ok(())
            })
            .await?;
            unregister.release().await?;
        }
        Ok(())
    }

    async fn set(&self, point: &Point) -> Result<Trap> {
        Ok(match &point.target {
            Target::Kubernetes(name) => {
                let (is_ours, name) = (self.is_ours(), name.clone());
                let named = move |write: &Write| is_ours(write) && points::name(write) == name;
                let proxy = self.sandbox().proxy();
                Trap::Kubernetes(proxy.hold(point.moment, nth(point.skip as usize + 1, named)))
            }
            Target::VCenter { method, of_volume } => {
                let rule = Rule::hold(method).skip(point.skip);
                let rule = if *of_volume {
                    rule.volume(&self.volume)
                } else {
                    rule.vm(&self.moref)
                };
                let rule = match point.moment {
                    Moment::Before => rule,
                    Moment::After => rule.after(),
                };
                Trap::VCenter(self.sandbox().vcenter().inject(rule).await?)
            }
        })
    }

    /// The writes to the namespace, to the PV, and of the volume's running task. Events are left out: they come
    /// whenever they like, and nothing reads them back.
    fn is_ours(&self) -> impl Fn(&Write) -> bool + Send + use<> {
        let namespace = self.tenant.namespace().name().to_owned();
        let (pv, volume) = (self.pv.clone(), self.volume.clone());
        move |write| match write.resource.as_str() {
            "events" => false,
            "persistentvolumes" => write.name == pv,
            "configmaps" => write.body.to_string().contains(&volume),
            _ => write.namespace == namespace,
        }
    }

    async fn calls(&self) -> Result<Vec<Call>> {
        let mut calls = self.sandbox().vcenter().writes(self.start.1).await?;
        calls.retain(|call| call.names(&self.volume) || call.vm == self.moref);
        Ok(calls)
    }

    fn sandbox(&self) -> &Sandbox {
        self.tenant.namespace().sandbox()
    }
}

impl fmt::Display for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.tenant.namespace().name())
    }
}
