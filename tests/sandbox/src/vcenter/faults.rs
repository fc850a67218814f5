//! Faults and gates.
//!
//! To kill the product at an exact step: inject `Rule::hold(method)`, await [`Gate::fired`], kill
//! it, then [`Gate::cut`] the call, or [`Gate::release`] it so that it lands late.

use serde::Serialize;
use serde_json::json;

use super::{Result, RuleState, VCenter};

/// Any vim or CNS fault. A `&str` converts to the fault of that type.
#[derive(Clone, Debug, Serialize)]
pub struct Fault {
    #[serde(rename = "type")]
    kind: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    cause: Option<Box<Fault>>,
}

impl Fault {
    pub fn new(kind: &str, message: &str) -> Self {
        Self {
            kind: kind.to_owned(),
            message: message.to_owned(),
            cause: None,
        }
    }

    pub fn caused_by(self, cause: impl Into<Self>) -> Self {
        Self {
            cause: Some(Box::new(cause.into())),
            ..self
        }
    }
}

impl From<&str> for Fault {
    fn from(kind: &str) -> Self {
        Self::new(kind, "")
    }
}

/// What befalls the calls of one SOAP method. By default it fires once, before the call applies.
#[derive(Clone, Debug, Serialize)]
pub struct Rule {
    method: String,
    #[serde(rename = "do")]
    action: &'static str,
    when: &'static str,
    skip: u32,
    count: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    fault: Option<Fault>,
    #[serde(skip_serializing_if = "Option::is_none")]
    volume: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    vm: Option<String>,
}

impl Rule {
    /// As a method: any call that can change a disk, a VM or CNS.
    pub const ANY_WRITE: &str = "write";
    /// As a method: any call at all.
    pub const ANY_CALL: &str = "";

    /// HTTP 500 with the fault.
    pub fn soap_fault(method: &str, fault: impl Into<Fault>) -> Self {
        Self::new(method, "soap-fault", Some(fault.into()))
    }

    /// The task ends in `error`.
    pub fn task_error(method: &str, fault: impl Into<Fault>) -> Self {
        Self::new(method, "task-error", Some(fault.into()))
    }

    /// The task succeeds, with the fault in the volume's result.
    pub fn volume_fault(method: &str, fault: impl Into<Fault>) -> Self {
        Self::new(method, "volume-fault", Some(fault.into()))
    }

    /// HTTP 503.
    pub fn unavailable(method: &str) -> Self {
        Self::new(method, "http-503", None)
    }

    /// The connection is cut. With [`after`](Self::after), that is a lost reply.
    pub fn cut(method: &str) -> Self {
        Self::new(method, "drop", None)
    }

    /// The task is gone when it is first read.
    pub fn vanish(method: &str) -> Self {
        Self::new(method, "vanish", None)
    }

    /// The call is parked, or with [`after`](Self::after) its reply.
    pub fn hold(method: &str) -> Self {
        Self::new(method, "hold", None)
    }

    /// The reply is sent and the task stays `running`.
    pub fn hold_task(method: &str) -> Self {
        Self::new(method, "hold-task", None)
    }

    /// The task ends in `error` at once, and the call takes effect all the same when it is released.
    pub fn land_late(method: &str, fault: impl Into<Fault>) -> Self {
        Self::new(method, "land-late", Some(fault.into()))
    }

    fn new(method: &str, action: &'static str, fault: Option<Fault>) -> Self {
        let method = method.to_owned();
        Self {
            method,
            action,
            fault,
            when: "before",
            skip: 0,
            count: 1,
            volume: None,
            vm: None,
        }
    }

    /// The call takes effect first.
    pub fn after(self) -> Self {
        Self {
            when: "after",
            ..self
        }
    }

    pub fn volume(self, volume: &str) -> Self {
        Self {
            volume: Some(volume.to_owned()),
            ..self
        }
    }

    pub fn vm(self, vm: &str) -> Self {
        Self {
            vm: Some(vm.to_owned()),
            ..self
        }
    }

    /// Lets that many matching calls pass first.
    pub fn skip(self, skip: u32) -> Self {
        Self { skip, ..self }
    }

    pub fn times(self, count: u32) -> Self {
        Self {
            count: count.into(),
            ..self
        }
    }

    pub fn forever(self) -> Self {
        Self { count: -1, ..self }
    }
}

/// A rule that is in force, until it is released or cut.
#[derive(Debug)]
pub struct Gate {
    vcenter: VCenter,
    id: u64,
}

impl Gate {
    pub async fn state(&self) -> Result<RuleState> {
        self.vcenter.call("fault/get", json!({"id": self.id})).await
    }

    /// Waits until the rule has fired. A hold fires as it parks the call.
    pub async fn fired(&self) -> Result<()> {
        self.fired_times(1).await
    }

    pub async fn fired_times(&self, times: u32) -> Result<()> {
        let request = json!({"id": self.id, "fired": times, "timeoutMs": 120_000});
        self.vcenter.command("fault/wait", request).await
    }

    /// Removes the rule. Its parked calls go on, even if their caller has died.
    pub async fn release(self) -> Result<()> {
        self.vcenter
            .command("fault/release", json!({"id": self.id}))
            .await
    }

    /// Removes a [`Rule::hold_task`]. Its tasks end in this fault, and take no effect.
    pub async fn fail(self, fault: impl Into<Fault>) -> Result<()> {
        self.vcenter
            .command("fault/fail", json!({"id": self.id, "fault": fault.into()}))
            .await
    }

    /// Removes the rule, cuts its parked calls' connections and fails its parked tasks.
    pub async fn cut(self) -> Result<()> {
        self.vcenter
            .command("fault/drop", json!({"id": self.id}))
            .await
    }
}

impl VCenter {
    pub async fn inject(&self, rule: Rule) -> Result<Gate> {
        let RuleState { id, .. } = self.call("fault/add", rule).await?;
        Ok(Gate {
            vcenter: self.clone(),
            id,
        })
    }

    /// Releases every rule.
    pub async fn clear_faults(&self) -> Result<()> {
        self.command("fault/clear", json!({})).await
    }
}
