//! VolumeFreezes. The spec and the status are compared as text, so that no odd field gets a write through unread.
//!
//! The chart's hook `volume-freeze` repeats who may write what, so that those writes never wait for the webhook.

use serde::Deserialize;
use serde_json::value::RawValue;

use super::Violation;
use crate::Rule;
use crate::caller::Program;
use crate::review::{Change, Write};

#[derive(Deserialize)]
pub(crate) struct Parts {
    spec: Option<Box<RawValue>>,
    status: Option<Box<RawValue>>,
}

impl Parts {
    fn spec(&self) -> &str {
        self.spec.as_deref().map_or("", RawValue::get)
    }

    fn status(&self) -> &str {
        self.status.as_deref().map_or("", RawValue::get)
    }

    fn node(&self) -> Option<String> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Spec {
            node_name: String,
        }
        let spec: Spec = serde_json::from_str(self.spec()).ok()?;
        Some(spec.node_name)
    }
}

pub(crate) fn validate(write: &Write<Parts>) -> Vec<Violation> {
    let program = write.program.as_ref();
    let spec = spec_writer(&write.change, program);
    let status = status_writer(&write.change, program);
    spec.into_iter().chain(status).collect()
}

fn spec_writer(change: &Change<Parts>, program: Option<&Program>) -> Option<Violation> {
    let (cause, remedy) = match change {
        _ if program == Some(&Program::Reconciler) => return None,
        Change::Create(_) => (
            "only Volwarden's reconciler creates a VolumeFreeze",
            "create a VolumeGroupSnapshot whose class has consistency: frozen",
        ),
        Change::Update { old, new } if old.spec() != new.spec() => (
            "only Volwarden's reconciler changes a VolumeFreeze",
            "to thaw its volumes now, delete it",
        ),
        Change::Update { .. } | Change::Delete(_) => return None,
    };
    Some(Rule::FreezeSpecWriter.broken("spec", cause, remedy))
}

fn status_writer(change: &Change<Parts>, program: Option<&Program>) -> Option<Violation> {
    let Change::Update { old, new } = change else {
        return None;
    };
    let node = old.node();
    let is_its_agent =
        matches!(program, Some(Program::Agent { node: own }) if Some(own) == node.as_ref());
    (old.status() != new.status() && !is_its_agent).then(|| {
        Rule::FreezeStatusWriter.broken(
            "status",
            format_args!(
                "only the agent on node {:?}, with its Pod's own token, reports on this VolumeFreeze",
                node.unwrap_or_default()
            ),
            "if that agent is gone for good, see that nothing is frozen there and delete the VolumeFreeze",
        )
    })
}
