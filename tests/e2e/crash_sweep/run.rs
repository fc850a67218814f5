//! One workflow in a namespace of its own.

use std::fmt;

use volwarden_sandbox::{
    Moment, Result, Sandbox, ensure, ensure_eq, eventually,
    proxy::{Hold, Write, nth},
    tenant::{Action, Tenant},
    vcenter::{Call, Gate, Rule},
};

use super::workflows::{CLAIM, VM, Workflow};

/// Where the reconciler is killed.
#[derive(Clone, Debug)]
pub enum Point {
    /// At its nth write to the namespace, counted from 1.
    Kubernetes(usize, Moment),
    /// At a write to vCenter about the volume, or else the VM, after `skip` like it.
    VCenter {
        method: String,
        of_volume: bool,
        skip: u32,
        moment: Moment,
    },
}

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
        let mut run = Self {
            workflow,
            volume: tenant.volume_of(CLAIM)?.to_owned(),
            moref: moref.await?,
            tenant,
            unregister: None,
            start: (0, 0),
        };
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
        run.audit().await?;
        Ok(run)
    }

    /// The moments before and after each of its writes: those to Kubernetes, and those to vCenter.
    pub async fn points(&self) -> Result<[Vec<Point>; 2]> {
        let writes = self
            .sandbox()
            .proxy()
            .writes()
            .into_iter()
            .skip(self.start.0);
        let writes = writes.filter(self.is_ours()).count();
        let calls = self.calls().await?;
        let [mut kubernetes, mut vcenter] = [Vec::new(), Vec::new()];
        for moment in [Moment::Before, Moment::After] {
            kubernetes.extend((1..=writes).map(|number| Point::Kubernetes(number, moment)));
            for (position, call) in calls.iter().enumerate() {
                let of_volume = call.names(&self.volume);
                let alike = |earlier: &&Call| {
                    earlier.method == call.method && (!of_volume || earlier.names(&self.volume))
                };
                vcenter.push(Point::VCenter {
                    method: call.method.clone(),
                    of_volume,
                    skip: calls[..position].iter().filter(alike).map(|_| 1).sum(),
                    moment,
                });
            }
        }
        Ok([kubernetes, vcenter])
    }

    /// Sets the workflow off, and gives the trap in which it is then parked, unless it ended first.
    pub async fn go_until(&mut self, point: &Point, reference: &Self) -> Result<Option<Trap>> {
        let mut trap = self.set(point).await?;
        self.go().await?;
        let what = format!("{self} reaches {point:?}, or its end");
        tokio::select! {
            biased;
            Ok(()) = trap.sprung() => return Ok(Some(trap)),
            ended = eventually(&what, || self.ends_as(reference)) => ended?,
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
        Ok(match point {
            Point::Kubernetes(number, moment) => Trap::Kubernetes(
                self.sandbox()
                    .proxy()
                    .hold(*moment, nth(*number, self.is_ours())),
            ),
            Point::VCenter {
                method,
                of_volume,
                skip,
                moment,
            } => {
                let rule = Rule::hold(method).skip(*skip);
                let rule = if *of_volume {
                    rule.volume(&self.volume)
                } else {
                    rule.vm(&self.moref)
                };
                let rule = if *moment == Moment::After {
                    rule.after()
                } else {
                    rule
                };
                Trap::VCenter(self.sandbox().vcenter().inject(rule).await?)
            }
        })
    }

    /// Events are left out: nothing reads them back.
    fn is_ours(&self) -> impl FnMut(&Write) -> bool + Send + use<> {
        let namespace = self.tenant.namespace().name().to_owned();
        move |write| write.namespace == namespace && write.resource != "events"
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
