//! The four checks of a target: place, reach, policy and space. vCenter promises none of them.

use bytesize::ByteSize;
use itertools::Itertools;
use volwarden_shared::api::{MoveReason as Reason, Place, VolumeMove};
use volwarden_shared::markers::moves::BATCH;
use volwarden_vsphere::{DatastoreState, MoRef};

use crate::jobs::moves::verdict::Verdict;
use crate::jobs::moves::world::{Prospect, Target};

/// A twentieth of a target stays free, since a full datastore stops every VM on it.
const HEADROOM: u64 = 20;
/// How many nodes or hosts a message names.
const NAMED: usize = 5;

/// The target that passes with the most space left, and the warnings that go with it.
pub fn choose(own: &VolumeMove, prospect: &Prospect) -> Result<(Place, Vec<String>), Verdict> {
    let judge = |target| Ok((check(own, prospect, target)?, target));
    let (passed, refused): (Vec<_>, Vec<Verdict>) =
        prospect.targets.iter().map(judge).partition_result();
    if let Some((_, best)) = passed.into_iter().rev().max_by_key(|(left, _)| *left) {
        return Ok((best.place.clone(), warnings(prospect, best)));
    }
    let reason = (refused.first()).map_or(Reason::DatastoreNotFound, |it| it.reason);
    let messages = refused.iter().map(|it| &it.message).join(". And ");
    Err(Verdict::new(reason, messages))
}

/// Gives the bytes that would be left.
fn check(own: &VolumeMove, prospect: &Prospect, target: &Target) -> Result<u64, Verdict> {
    let checked = place(own, &prospect.source, target)
        .and_then(|()| reach(own, prospect, &target.state))
        .and_then(|()| policy(target))
        .and_then(|()| space(own, prospect, target));
    checked.map_err(|(reason, problem)| {
        Verdict::new(
            reason,
            format!("datastore {:?} {problem}", target.place.name),
        )
    })
}

/// Its text follows the datastore's name.
type Checked<T> = Result<T, (Reason, String)>;

fn place(own: &VolumeMove, source: &DatastoreState, target: &Target) -> Checked<()> {
    let (state, from) = (&target.state, &own.status.from.name);
    let mut source_hosts = source.mounts.iter().filter(|it| it.accessible);
    Err(if state.maintenance_mode != "normal" {
        let problem = "is in maintenance mode, or entering it; take it out, or choose another";
        (Reason::InMaintenance, problem.to_owned())
    } else if state.space.is_none() {
        let problem = "is not accessible; bring it back, or choose another";
        (Reason::Unreachable, problem.to_owned())
    } else if let Some(mark) = target.marks.first() {
        let problem =
            format!("is suspended by its custom attribute {mark:?}; resume it, or choose another");
        (Reason::ProvisioningSuspended, problem)
    } else if state.datacenter != source.datacenter {
        let problem = format!("is in another datacenter than {from:?}; choose one in the same");
        (Reason::WrongPlace, problem)
    } else if !source_hosts.any(|it| can_write(state, &it.host)) {
        let problem = format!("shares no host with {from:?}; mount both on one host");
        (Reason::WrongPlace, problem)
    } else if own.status.attachment.is_some() && state.kind.eq_ignore_ascii_case("vvol") {
        let problem = "holds vVols, where an attached volume cannot go; stop its pod first";
        (Reason::WrongPlace, problem.to_owned())
    } else {
        return Ok(());
    })
}

fn reach(own: &VolumeMove, prospect: &Prospect, target: &DatastoreState) -> Checked<()> {
    let cut_off = prospect.nodes.iter().filter(|it| {
        it.vcenter != own.status.vcenter
            || !it.host.as_ref().is_some_and(|host| can_write(target, host))
    });
    match some_of(cut_off.map(|it| it.node.clone())) {
        None => Ok(()),
        Some(nodes) => Err((
            Reason::Unreachable,
            format!(
                "cannot be written from node {nodes}, where the pod may run; \
                 mount it on those nodes' hosts, or choose another"
            ),
        )),
    }
}

fn policy(target: &Target) -> Checked<()> {
    if target.objections.is_empty() {
        return Ok(());
    }
    let objections = target.objections.iter().take(NAMED).join("; ");
    let problem =
        format!("does not meet the volume's storage policy ({objections}); choose another");
    Err((Reason::PolicyNotMet, problem))
}

fn space(own: &VolumeMove, prospect: &Prospect, target: &Target) -> Checked<u64> {
    let space = target.state.space.unwrap_or_default();
    let is_uncounted = |other: &VolumeMove| match other.status.reason {
        Some(Reason::WouldMove) => {
            let batch = own.metadata.label(BATCH).filter(|_| own.spec.dry_run);
            batch.is_some() && other.metadata.label(BATCH) == batch
        }
        _ => other.is_copying() || other.status.copied_at >= Some(prospect.measured_at),
    };
    let incoming = prospect.other_moves.iter().filter(|it| {
        it.status.to.url == target.place.url
            && it.status.volume_id != own.status.volume_id
            && is_uncounted(it)
    });
    let incoming = incoming.fold(0_u64, |sum, it| sum.saturating_add(it.status.bytes));
    let (own, headroom) = (own.status.bytes, space.capacity_bytes / HEADROOM);
    let needed = own.saturating_add(incoming).saturating_add(headroom);
    space.free_bytes.checked_sub(needed).ok_or_else(|| {
        let [free, own, incoming, headroom] = [space.free_bytes, own, incoming, headroom].map(ByteSize);
        let problem = format!(
            "has {free} free, but the volume needs {own}, other moves {incoming}, and {headroom} must stay free; \
             make room, or choose another"
        );
        (Reason::NoSpace, problem)
    })
}

fn warnings(prospect: &Prospect, target: &Target) -> Vec<String> {
    if prospect.nodes.is_empty() {
        return vec!["no node can use the volume now, so no node's reach was checked".to_owned()];
    }
    let cut_off = (prospect.hosts.iter()).filter(|(host, _)| !can_write(&target.state, host));
    let warn = |hosts| {
        let name = &target.place.name;
        format!("host {hosts} cannot write to datastore {name:?}, and DRS may put a node there")
    };
    Vec::from_iter(some_of(cut_off.map(|(_, name)| format!("{name:?}"))).map(warn))
}

fn can_write(datastore: &DatastoreState, host: &MoRef) -> bool {
    (datastore.mounts.iter()).any(|it| it.host == *host && it.accessible && it.writable)
}

fn some_of(names: impl Iterator<Item = String>) -> Option<String> {
    let names = names.sorted().collect_vec();
    let shown = names.iter().take(NAMED).join(", ");
    match names.len() {
        0 => None,
        1..=NAMED => Some(shown),
        all => Some(format!("{shown} and {} more", all - NAMED)),
    }
}
