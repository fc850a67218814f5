//! What each vCenter's CNS says of the cluster's volumes, and the state of their datastores.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::TryStreamExt;
use volwarden_shared::api::{Check, Subject};
use volwarden_shared::markers::persistent_volume::DATASTORE;
use volwarden_vsphere::{self as vsphere, ClusterFlavor, VolumeKind};

use crate::jobs::audit::facts::{Datastore, Entry, Facts};
use crate::jobs::audit::report::unchecked;
use crate::vcenters::Vcenter;
use crate::volume::{DiskUsers, Fact};

/// As many as CNS takes in one query.
pub const IDS_PER_QUERY: usize = 1000;

pub async fn read(vcenters: &[Vcenter], users: &DiskUsers, facts: &mut Facts) {
    let mut urls = vec![BTreeSet::new(); vcenters.len()];
    let mut failures = BTreeMap::new();
    for (vcenter, urls) in vcenters.iter().zip(&mut urls) {
        if let Err(error) = list(vcenter, users, urls, facts).await {
            failures.insert(&vcenter.host, error);
        }
    }
    for (vcenter, mut urls) in vcenters.iter().zip(urls) {
        if !failures.contains_key(&vcenter.host) {
            let read = async {
                confirm_unlisted(vcenter, users, &mut urls, facts).await?;
                datastores(vcenter, urls, facts).await
            };
            failures.extend(read.await.err().map(|error| (&vcenter.host, error)));
        }
    }
    conclude(facts, failures.is_empty());
    for (host, error) in failures {
        // With one vCenter, even a finding that names none is its.
        let vcenter = if vcenters.len() > 1 {
            host.clone()
        } else {
            String::new()
        };
        let subject = Subject {
            vcenter,
            ..Subject::default()
        };
        let reason = format!("cannot read vCenter {host}: {}", error.summary());
        facts
            .unchecked
            .push(unchecked(Check::ALL, subject, &reason));
    }
}

/// Only if every vCenter was read to the end does CNS lack a volume that none has shown (S5).
fn conclude(facts: &mut Facts, is_complete: bool) {
    for volume in facts.volumes.values_mut() {
        let url = volume.entry().map(|it| &it.datastore_url);
        match url.map(|url| facts.datastores.contains_key(url)) {
            None if is_complete => volume.entry = Fact::Known(None),
            // Without its datastore's state, one outage would pass for a fault of each volume.
            Some(false) if !is_complete => volume.entry = Fact::Unread,
            _ => {}
        }
    }
}

type Urls = BTreeSet<Arc<str>>;

async fn list(
    vcenter: &Vcenter,
    users: &DiskUsers,
    urls: &mut Urls,
    facts: &mut Facts,
) -> vsphere::Result<()> {
    let mut pages = vcenter
        .client
        .cluster_volumes_with_health(&vcenter.cluster.id);
    while let Some(page) = pages.try_next().await? {
        note(vcenter, users, page, urls, facts);
    }
    Ok(())
}

/// Pages can skip a volume, and CNS may have one under another cluster's id.
async fn confirm_unlisted(
    vcenter: &Vcenter,
    users: &DiskUsers,
    urls: &mut Urls,
    facts: &mut Facts,
) -> vsphere::Result<()> {
    let unlisted = facts
        .volumes
        .values()
        .filter(|it| it.entry.known().is_none());
    let ids: Vec<_> = unlisted.map(|it| it.id.clone()).collect();
    for ids in ids.chunks(IDS_PER_QUERY) {
        note(
            vcenter,
            users,
            vcenter.client.volumes(ids).await?,
            urls,
            facts,
        );
    }
    Ok(())
}

fn note(
    vcenter: &Vcenter,
    users: &DiskUsers,
    page: Vec<vsphere::Volume>,
    urls: &mut Urls,
    facts: &mut Facts,
) {
    for listed in page {
        let Some(volume) = facts.volumes.get_mut(&listed.id) else {
            continue;
        };
        let url = urls.get(listed.datastore_url.as_str()).cloned();
        let url = url.unwrap_or_else(|| listed.datastore_url.as_str().into());
        urls.insert(url.clone());
        let is_shared = users.other_cluster(&listed, &vcenter.cluster.id).is_some();
        volume.entry = Fact::Known(Some(Entry {
            datastore_url: url,
            is_file: listed.kind == VolumeKind::File,
            is_shared_with_another_cluster: is_shared,
            capacity_bytes: listed.capacity_bytes,
            path: listed.path.map(|path| path.to_string()),
            policy_id: listed.policy_id,
            ill_health: listed
                .health
                .filter(|it| matches!(it.as_str(), "red" | "yellow")),
            noncompliance: listed
                .compliance
                .filter(|it| matches!(it.as_str(), "nonCompliant" | "outOfDate")),
        }));
    }
}

async fn datastores(vcenter: &Vcenter, mut urls: Urls, facts: &mut Facts) -> vsphere::Result<()> {
    let all = vcenter.client.datastore_names().await?;
    let trimmed = |url: &str| url.trim_end_matches('/').to_owned();
    let names: BTreeMap<_, _> = all.iter().map(|(url, name)| (trimmed(url), name)).collect();
    // A volume that CNS has lost, or given to a VM, is still where it was last seen.
    let unplaced = facts
        .volumes
        .values()
        .filter(|it| it.entry().is_none_or(|it| it.datastore_url.is_empty()));
    let last_seen: BTreeSet<_> = unplaced
        .filter_map(|it| it.pv.metadata.annotation(DATASTORE))
        .collect();
    let known: BTreeSet<_> = urls.iter().map(|url| trimmed(url)).collect();
    let more = all
        .iter()
        .filter(|(url, name)| last_seen.contains(name.as_str()) && !known.contains(&trimmed(url)));
    urls.extend(more.map(|(url, _)| Arc::from(url.as_str())));
    urls.remove("");
    let (shown, gone): (Vec<_>, Vec<_>) = urls
        .into_iter()
        .partition(|url| names.contains_key(&trimmed(url)));
    let asked: Vec<_> = shown.iter().map(|url| &**url).collect();
    let states = vcenter.client.datastore_states(&asked).await?;
    let shown = shown
        .into_iter()
        .zip(states.into_iter().map(|it| Fact::from(it.map(Some))));
    for (url, state) in shown.chain(gone.into_iter().map(|url| (url, Fact::Known(None)))) {
        let last_name = || {
            let mut volumes = facts.volumes_on(&url);
            let name = volumes.find_map(|it| it.pv.metadata.annotation(DATASTORE));
            name.unwrap_or(&url).to_owned()
        };
        let datastore = Datastore {
            vcenter: vcenter.host.clone(),
            name: names
                .get(&trimmed(&url))
                .map_or_else(last_name, |name| (*name).clone()),
            is_supervisors: vcenter.cluster.flavor == ClusterFlavor::Workload,
            state,
        };
        facts.datastores.insert(url, datastore);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::jobs::audit::scene::healthy;

    #[test]
    fn a_half_read_vcenter_shows_neither_an_absence_nor_a_volume_without_its_datastore() {
        type Change = fn(&mut Facts);
        const UNLISTED: Change = |it| it.volume().entry = Fact::Unread;
        const NO_DATASTORE: Change = |it| it.datastores.clear();
        // Whether CNS has the volume, if that is known.
        let cases: [(Change, bool, Option<bool>); 5] = [
            (UNLISTED, true, Some(false)),
            (UNLISTED, false, None),
            (NO_DATASTORE, true, Some(true)),
            (NO_DATASTORE, false, None),
            (|_| {}, false, Some(true)),
        ];
        for (place, (change, is_complete, expected)) in cases.into_iter().enumerate() {
            let mut facts = healthy();
            change(&mut facts);
            conclude(&mut facts, is_complete);
            let is_in_cns = facts.volume().entry.known().map(Option::is_some);
            assert_eq!(is_in_cns, expected, "case {place}");
        }
    }
}
