//! The snapshots that the cluster names, and those that CNS has.

use std::collections::{BTreeSet, HashSet};

use volwarden_shared::api::{Check, Finding, Subject};
use volwarden_shared::views::group::HandlePair;
use volwarden_shared::{ObjectError, markers};
use volwarden_vsphere::VolumeId;

use crate::jobs::audit::facts::{Facts, Promise, Snapshots};
use crate::jobs::audit::report::unchecked;
use crate::jobs::audit::sources::Sources;
use crate::volume::{Fact, slots};

/// How many volumes one pass asks for by id.
const MOST_CONFIRMED: usize = 100;

/// The cluster's side alone.
pub async fn contents(sources: &Sources) -> Result<Snapshots, ObjectError> {
    let (mut all, mut leaving) = (Snapshots::default(), HashSet::new());
    let mut name = |handle: &str, promise: Promise, is_ready: bool, is_leaving: bool| {
        all.named.insert(handle.to_owned());
        if is_leaving {
            leaving.insert(handle.to_owned());
        } else if is_ready {
            all.ready
                .entry(handle.to_owned())
                .or_default()
                .insert(promise);
        }
    };
    let mut being_cut = HashSet::new();
    for content in sources.snapshot_contents.list("").await? {
        being_cut.extend(content.volume_being_cut().map(str::to_owned));
        if let Some(handle) = content.snapshot_handle() {
            let promise = Promise::Snapshot(content.spec.snapshot.key());
            name(
                handle,
                promise,
                content.is_ready(),
                content.metadata.is_terminating(),
            );
        }
    }
    for content in sources
        .group_contents
        .list_where("", &|it| it.is_ours())
        .await?
    {
        if content
            .metadata
            .annotation(markers::group::BEING_CREATED)
            .is_some()
        {
            being_cut.extend(content.spec.source.volume_handles.iter().cloned());
        }
        for handle in content.snapshot_handles() {
            let promise = Promise::Group(content.spec.group.key());
            name(
                handle,
                promise,
                content.status.ready_to_use,
                content.metadata.is_terminating(),
            );
        }
    }
    all.ready.retain(|handle, _| !leaving.contains(handle));
    Ok(Snapshots { being_cut, ..all })
}

pub async fn read(
    sources: &Sources,
    findings: &[Finding],
    mut all: Snapshots,
    facts: &mut Facts,
) -> Result<(), ObjectError> {
    let vcenters = &sources.context.vcenters;
    let volume_of = |handle: &String| Some(VolumeId::from(HandlePair::split(handle)?.0));
    let promised: BTreeSet<_> = all.ready.keys().filter_map(volume_of).collect();
    let is_wanted = |id: &VolumeId| facts.volumes.contains_key(id) || promised.contains(id);
    let mut failures = Vec::new();
    for vcenter in vcenters.current().unwrap_or_default().iter() {
        match vcenter.client.all_snapshots(&is_wanted).await {
            Ok(listed) => all.listed.extend(listed),
            Err(error) => failures.push(format!(
                "cannot list the snapshots of vCenter {}: {}",
                vcenter.host,
                error.summary()
            )),
        }
    }
    let listed: HashSet<_> = all.listed.iter().map(slots::handle).collect();
    let reported = findings.iter().map(|it| &it.spec);
    let reported = reported
        .filter(|it| it.check == Check::UnknownSnapshot)
        .map(|it| &it.subject.snapshot);
    let expected = all.ready.keys().chain(reported);
    let unlisted = expected.filter(|handle| !listed.contains(*handle));
    let unlisted: BTreeSet<_> = unlisted.filter_map(volume_of).collect();
    let mut budget = 0..if failures.is_empty() {
        MOST_CONFIRMED
    } else {
        0
    };
    for id in unlisted {
        let is_cut_off = facts
            .volumes
            .get(&id)
            .is_some_and(|it| facts.is_cut_off(it));
        let answer = if is_cut_off || budget.next().is_none() {
            Fact::Unread
        } else {
            match vcenters.locate(&id).await {
                Ok(Some((vcenter, _))) => vcenter.reads.snapshots(&id).await.into(),
                Ok(None) => Fact::Known(None),
                Err(error) => Fact::Unknown(error.summary()),
            }
        };
        all.confirmed.insert(id, answer);
    }
    let after = contents(sources).await?;
    all.ready
        .retain(|handle, _| after.ready.contains_key(handle));
    all.named.extend(after.named);
    all.being_cut.extend(after.being_cut);
    let checks = [Check::MissingSnapshot, Check::UnknownSnapshot];
    facts.unchecked.extend(
        failures
            .iter()
            .map(|reason| unchecked(&checks, Subject::default(), reason)),
    );
    facts.snapshots = all;
    Ok(())
}
