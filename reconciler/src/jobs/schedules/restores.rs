//! Which groups are being restored.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use volwarden_shared::api::GroupSnapshotSchedule;
use volwarden_shared::markers::group as markers;
use volwarden_shared::views::Claim;
use volwarden_shared::views::group::{GroupSnapshot, Sources, VolumeSnapshot};
use volwarden_shared::{Key, Kind, Meta, ObjectError, View, or_default, view};

use super::world::Member;
use crate::cluster::{Cluster, Live};

/// Whether `restore --replace` is putting back claims that the schedule takes. A run would see only some of them.
pub fn holds(
    group: &GroupSnapshot,
    schedule: &GroupSnapshotSchedule,
    members: Option<&BTreeMap<String, Member>>,
) -> bool {
    let (meta, wanted) = (&group.metadata, &schedule.spec.selector.match_labels);
    if meta.annotation(markers::RESTORING).is_none() {
        return false;
    }
    let is_member = |name: &str| members.is_some_and(|all| all.values().any(|it| it.claim == name));
    let Sources(sources) = Sources::of(meta).ok().flatten().unwrap_or_default();
    meta.label(markers::SCHEDULE) == Some(&schedule.label_value())
        || schedule.status.runs.iter().any(|run| run.uid == meta.uid)
        || group
            .selector()
            .is_some_and(|it| it.match_labels == *wanted)
        || sources.iter().any(|source| {
            is_member(&source.name)
                || (wanted.iter()).all(|(name, value)| source.labels.get(name) == Some(value))
        })
}

pub struct Restores {
    claims: Live<NewClaim>,
    members: Live<GroupMember>,
}

impl Restores {
    pub fn new(cluster: &impl Cluster) -> Self {
        let (claims, members) = (cluster.live(), cluster.live());
        Self { claims, members }
    }

    /// The names of the groups that an unbound claim is restored from, live.
    pub async fn sources(&self, namespace: &str) -> Result<BTreeSet<String>, ObjectError> {
        let is_pending = |claim: &NewClaim| claim.status.phase != "Bound";
        let (mut groups, claims) = (
            BTreeSet::new(),
            self.claims.list_where(namespace, &is_pending).await?,
        );
        let named = claims.iter().map(|claim| &claim.spec);
        let named = named.flat_map(|it| it.data_source.iter().chain(&it.data_source_ref));
        let named = named.filter(|source| source.kind == VolumeSnapshot::KIND.name);
        for name in named
            .map(|source| source.name.clone())
            .collect::<BTreeSet<_>>()
        {
            if let Some(member) = self.members.get(&Key::new(namespace, name)).await? {
                let owners = member.metadata.owner_references.into_iter();
                let owners = owners.filter(|owner| owner.kind == GroupSnapshot::KIND.name);
                groups.extend(owners.map(|owner| owner.name));
                groups.extend(member.status.volume_group_snapshot_name);
            }
        }
        Ok(groups)
    }
}

/// A claim, with what it is filled from.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct NewClaim {
    metadata: Meta,
    spec: ClaimSpec,
    status: ClaimStatus,
}

view!(NewClaim, Claim::KIND);

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClaimSpec {
    data_source: Option<Reference>,
    data_source_ref: Option<Reference>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct ClaimStatus {
    phase: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct Reference {
    kind: String,
    name: String,
}

/// A VolumeSnapshot, with both ways in which it names its group. The controller writes them at different times.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct GroupMember {
    metadata: OwnedMeta,
    #[serde(deserialize_with = "or_default")]
    status: MemberStatus,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct OwnedMeta {
    #[serde(flatten)]
    meta: Meta,
    owner_references: Vec<Reference>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct MemberStatus {
    volume_group_snapshot_name: Option<String>,
}

impl View for GroupMember {
    const KIND: Kind = VolumeSnapshot::KIND;

    fn meta(&self) -> &Meta {
        &self.metadata.meta
    }

    fn meta_mut(&mut self) -> &mut Meta {
        &mut self.metadata.meta
    }
}
