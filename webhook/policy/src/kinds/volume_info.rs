//! CsiVolumeInfos. Only the writer matters, so the objects are never parsed.

use serde_json::value::RawValue;

use super::Violation;
use crate::Rule;
use crate::caller::Caller;
use crate::review::{Change, Write};

pub(crate) fn validate(write: &Write<Box<RawValue>>) -> Vec<Violation> {
    let field = match &write.change {
        _ if write.caller == Caller::Privileged => return Vec::new(),
        Change::Update { old, new } if old.get() == new.get() => return Vec::new(),
        Change::Update { .. } if write.is_status => "status",
        _ => "(the whole object)",
    };
    vec![Rule::VolumeInfoWriter.broken(
        field,
        "only Volwarden's reconciler writes a CsiVolumeInfo",
        "change the VM's volumes instead, or ask a privileged user to run kubectl volwarden resolve",
    )]
}
