//! What a restore reads, with the user's own rights.

use futures::{StreamExt, TryStreamExt, stream};
use kube::Client;
use volwarden_shared::{
    ApiServer, Key, ObjectError, View,
    api::{FullSync, OrphanVolume},
    views::{
        PersistentVolume, Vm,
        group::{GroupContent, GroupSnapshot},
    },
};

use super::views::{MemberContent, Quota, StatefulSet, StorageClass, WholeClaim};
use crate::{
    events::{self, Event},
    findings::Audited,
    members::Member,
    rights::if_allowed,
    views::Pod,
};

const READS_AT_ONCE: usize = 8;

/// What each step goes by, and so is read again before it. `None` is what the user may not read.
#[derive(Clone, Debug, Default)]
pub(super) struct Present {
    pub groups: Vec<GroupSnapshot>,
    pub claims: Vec<WholeClaim>,
    pub pods: Option<Vec<Pod>>,
    pub stateful_sets: Option<Vec<StatefulSet>>,
    pub vms: Option<Vec<Vm>>,
    /// Those of the claims that are to be replaced.
    pub volumes: Vec<PersistentVolume>,
    /// Those about claims, oldest first.
    pub events: Vec<Event>,
}

/// All that the plan and the checks go by. `None` is what the user may not read.
#[derive(Clone, Debug, Default)]
pub(super) struct World {
    pub present: Present,
    pub group: GroupSnapshot,
    pub members: Vec<Member>,
    pub member_contents: Option<Vec<MemberContent>>,
    /// Those of every group in the namespace.
    pub group_contents: Option<Vec<GroupContent>>,
    /// The group's sources, the namespace's own, and those that any claim could take.
    pub volumes: Option<Vec<PersistentVolume>>,
    pub orphans: Option<Vec<OrphanVolume>>,
    pub full_syncs: Vec<FullSync>,
    pub audited: Audited,
    pub classes: Option<Vec<StorageClass>>,
    pub quotas: Option<Vec<Quota>>,
}

impl Present {
    pub fn claim(&self, name: &str) -> Option<&WholeClaim> {
        self.claims.iter().find(|claim| claim.meta().name == name)
    }
}

impl World {
    pub fn content(&self) -> Option<&GroupContent> {
        let mut contents = self.group_contents.iter().flatten();
        contents.find(|content| content.spec.group.uid == self.group.metadata.uid)
    }

    pub fn content_of(&self, member: &Member) -> Option<&MemberContent> {
        let mut contents = self.member_contents.iter().flatten();
        contents.find(|it| it.metadata.name == member.content)
    }

    pub fn volume_with_id(&self, id: &str) -> Option<&PersistentVolume> {
        let mut volumes = self.volumes.iter().flatten();
        volumes.find(|volume| volume.volume_id() == Some(id))
    }

    /// The kinds that the user may not read, as RBAC names them.
    pub fn hidden(&self) -> Vec<&'static str> {
        fn hidden<V: View>(read: Option<&Vec<V>>) -> Option<&'static str> {
            read.is_none().then_some(V::KIND.plural)
        }
        let kinds = [
            hidden(self.volumes.as_ref()),
            hidden(self.classes.as_ref()),
            hidden(self.group_contents.as_ref()),
            hidden(self.member_contents.as_ref()),
            hidden(self.orphans.as_ref()),
            hidden(self.quotas.as_ref()),
            hidden(self.present.pods.as_ref()),
            hidden(self.present.stateful_sets.as_ref()),
            hidden(self.present.vms.as_ref()),
        ];
        kinds.into_iter().flatten().collect()
    }
}

pub(super) struct Reader {
    pub client: Client,
    pub server: ApiServer,
    pub namespace: String,
}

impl Reader {
    pub async fn members(&self, group: &GroupSnapshot) -> Result<Vec<Member>, ObjectError> {
        let (members, is_its) = (self.server.objects(), |it: &Member| it.belongs_to(group));
        members.list_where(&self.namespace, is_its).await
    }

    pub async fn world(
        &self,
        group: GroupSnapshot,
        members: Vec<Member>,
    ) -> Result<World, ObjectError> {
        let names = members.iter().map(|member| member.content.clone());
        let member_contents: Option<Vec<MemberContent>> = if_allowed(self.named(names).await)?;
        let contents = member_contents.iter().flatten();
        let ids: Vec<_> = contents.filter_map(MemberContent::volume_id).collect();
        let matters = |volume: &PersistentVolume| {
            (volume.spec.claim_ref.as_ref()).is_none_or(|to| to.namespace == self.namespace)
                || volume.volume_id().is_some_and(|id| ids.contains(&id))
        };
        let is_here = |content: &GroupContent| content.spec.group.namespace == self.namespace;
        let volumes = if_allowed(self.server.objects().list_where("", matters).await)?;
        // Only a volume that has no PersistentVolume can be an orphan.
        let has_volume = |id: &&str| {
            volumes
                .iter()
                .flatten()
                .any(|it| it.volume_id() == Some(id))
        };
        let orphans = if ids.iter().all(has_volume) {
            Some(Vec::new())
        } else {
            self.list("").await?
        };
        Ok(World {
            present: self.present(true).await?,
            group_contents: if_allowed(self.server.objects().list_where("", is_here).await)?,
            full_syncs: self.list("").await?.unwrap_or_default(),
            audited: Audited::read(&self.client).await?,
            classes: self.list("").await?,
            quotas: self.list(&self.namespace).await?,
            group,
            members,
            member_contents,
            volumes,
            orphans,
        })
    }

    /// With no volumes and no events, and without `users` with no workloads.
    pub async fn present(&self, users: bool) -> Result<Present, ObjectError> {
        let mut present = Present {
            groups: self.server.objects().list(&self.namespace).await?,
            claims: self.server.objects().list(&self.namespace).await?,
            ..Present::default()
        };
        if users {
            present.pods = self.list(&self.namespace).await?;
            present.stateful_sets = self.list(&self.namespace).await?;
            present.vms = self.list(&self.namespace).await?;
        }
        Ok(present)
    }

    /// They only explain a wait, so that a failure to read them is none.
    pub async fn events(&self) -> Vec<Event> {
        let about_claims = "involvedObject.kind=PersistentVolumeClaim";
        let events = events::list(&self.client, &self.namespace, about_claims);
        events.await.unwrap_or_default()
    }

    /// Those of these cluster-scoped objects that exist. The names are a tenant's text.
    pub async fn named<V: View>(
        &self,
        names: impl Iterator<Item = String>,
    ) -> Result<Vec<V>, ObjectError> {
        let objects = &self.server.objects::<V>();
        let keys = names.map(Key::cluster).filter(Key::can_exist);
        let reads = stream::iter(keys).map(|key| async move { objects.get(&key).await });
        let found: Vec<_> = reads.buffered(READS_AT_ONCE).try_collect().await?;
        Ok(found.into_iter().flatten().collect())
    }

    async fn list<V: View>(&self, namespace: &str) -> Result<Option<Vec<V>>, ObjectError> {
        if_allowed(self.server.objects().list(namespace).await)
    }
}
