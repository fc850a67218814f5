//! Names each write of a workflow by what it is, and says whether every run makes it.

use std::fmt;

use serde_json::Value;
use volwarden_sandbox::{Moment, proxy::Write, vcenter::Call};

use crate::ownership::guest::{condition, text};

const RECORDS: &str = "csivolumeinfos";
const ATTACHMENTS: &str = "cnsnodevmbatchattachments";
const METADATA: &str = "CnsUpdateVolumeMetadata";

/// Where the reconciler is killed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Point {
    pub target: Target,
    /// How many writes of the same name come first.
    pub skip: u32,
    pub moment: Moment,
    /// False if timing decides whether a run gets there.
    pub always: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    /// A write, by its [`name`].
    Kubernetes(String),
    /// A call about the volume, or else the VM.
    VCenter { method: String, of_volume: bool },
}

/// The points around the writes that follow `earlier`.
///
/// A write is always there if it is the first to make its change. A repeat is not: it follows a conflict or a lagging
/// cache, or only rewords a condition.
pub fn in_kubernetes(earlier: &[Write], writes: &[Write]) -> Vec<Point> {
    let names: Vec<_> = writes.iter().map(name).collect();
    let mut points = Vec::new();
    for (position, (write, name)) in writes.iter().zip(&names).enumerate() {
        let alike = names[..position].iter().filter(|other| *other == name);
        let skip = alike.map(|_| 1).sum();
        let always = skip == 0 && !repeats(write, earlier) && !is_incidental(write, writes);
        let target = Target::Kubernetes(name.clone());
        points.extend(Point::around(&target, skip, always));
    }
    points
}

/// The points around these calls. The sync job's updates depend on what else it has seen by then, unless a workflow
/// has no other call.
pub fn in_vcenter(calls: &[Call], volume: &str) -> Vec<Point> {
    let only_updates = calls.iter().all(|call| call.method == METADATA);
    let mut points = Vec::new();
    for (position, call) in calls.iter().enumerate() {
        let of_volume = call.names(volume);
        let alike =
            |other: &&Call| other.method == call.method && (!of_volume || other.names(volume));
        let skip = calls[..position].iter().filter(alike).map(|_| 1).sum();
        let always = call.method != METADATA || (only_updates && skip == 0);
        let method = call.method.clone();
        points.extend(Point::around(
            &Target::VCenter { method, of_volume },
            skip,
            always,
        ));
    }
    points
}

/// The kind, the subresource and the content, less all that differs from one run to the next.
pub fn name(write: &Write) -> String {
    let content = match (write.resource.as_str(), write.subresource.as_str()) {
        (RECORDS, "status") => phase(status(write)),
        (ATTACHMENTS, "status") => entry(status(write)),
        _ => markers(&write.body["metadata"]),
    };
    let words = [&write.method, &write.resource, &write.subresource];
    let words = words.into_iter().cloned().chain(content);
    let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
    words.join(" ")
}

/// Whether the write says what the last one before the workflow said.
fn repeats(write: &Write, earlier: &[Write]) -> bool {
    let last = earlier.iter().rfind(|other| {
        (&other.resource, &other.subresource) == (&write.resource, &write.subresource)
    });
    last.is_some_and(|last| match write.subresource.as_str() {
        "status" => name(last) == name(write),
        _ => last.body == write.body,
    })
}

/// Whether it takes a slow step to see the write: a task's id, or an attachment's report on the way to its last.
/// The report that announces an attach through CNS must come before that call.
fn is_incidental(write: &Write, all: &[Write]) -> bool {
    match (write.resource.as_str(), write.subresource.as_str()) {
        ("configmaps", _) => true,
        (ATTACHMENTS, "status") => {
            let last = all.iter().rfind(|other| other.resource == ATTACHMENTS);
            let announces = entry(status(write))[..2] == ["attaching", "CnsAttach"];
            !announces && last.map(name) != Some(name(write))
        }
        _ => false,
    }
}

/// Of a merge patch, or of a JSON patch that replaces it.
fn status(write: &Write) -> &Value {
    let mut operations = write.body.as_array().into_iter().flatten();
    match operations.find(|operation| operation["path"] == "/status") {
        Some(operation) => &operation["value"],
        None => &write.body["status"],
    }
}

fn phase(status: &Value) -> Vec<String> {
    let files = status["diskChain"].as_array().map_or(0, Vec::len);
    let retained = status["retainedBy"].is_object().then_some("retained");
    vec![
        text(&status["ownershipState"]),
        retained.unwrap_or_default().to_owned(),
        text(&status["pendingCall"]["call"]),
        format!("files={files}"),
    ]
}

/// A workflow's VM has one claim at most.
fn entry(status: &Value) -> Vec<String> {
    let entry = &status["volumes"][0];
    let claim = &entry["persistentVolumeClaim"];
    let state = match text(&entry["name"]) {
        name if name.is_empty() => "empty",
        name if name.ends_with(":detaching") => "detaching",
        _ if condition(claim, "VolumeAttached")["status"] == "True" => "attached",
        _ => "attaching",
    };
    vec![
        state.to_owned(),
        text(&condition(claim, "AttachMethod")["reason"]),
        format!("ready={}", text(&condition(status, "Ready")["status"])),
    ]
}

/// The labels and annotations that are set or removed, and those finalizers of ours that stay.
fn markers(metadata: &Value) -> Vec<String> {
    let maps = ["labels", "annotations"].map(|field| metadata[field].as_object());
    let mut words = Vec::new();
    for (key, value) in maps.into_iter().flatten().flatten() {
        let sign = if value.is_null() { '-' } else { '+' };
        // One marker's key ends in the VM's instance UUID.
        let key = key.split_inclusive("usedby-vm").next().unwrap_or(key);
        words.push(match value.as_str() {
            Some(owner) if key.ends_with("/volume-ownership") => format!("{sign}{key}={owner}"),
            _ => format!("{sign}{key}"),
        });
    }
    if let Some(finalizers) = metadata["finalizers"].as_array() {
        let prefixes = ["volwarden.io", "cns.vmware.com", "csi.vsphere.vmware.com"];
        let mut ours: Vec<_> = finalizers.iter().map(text).collect();
        ours.retain(|finalizer| prefixes.iter().any(|prefix| finalizer.starts_with(prefix)));
        words.push(format!("finalizers=[{}]", ours.join(",")));
    }
    words
}

impl Point {
    fn around(target: &Target, skip: u32, always: bool) -> [Self; 2] {
        [Moment::Before, Moment::After].map(|moment| Self {
            target: target.clone(),
            skip,
            moment,
            always,
        })
    }
}

impl fmt::Display for Point {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Target::Kubernetes(name) | Target::VCenter { method: name, .. }) = &self.target;
        let moment = match self.moment {
            Moment::Before => "before",
            Moment::After => "after",
        };
        write!(f, "{moment} {name}")?;
        if self.skip > 0 {
            write!(f, " (number {})", self.skip + 1)?;
        }
        Ok(())
    }
}
