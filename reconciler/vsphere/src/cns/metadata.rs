//! What CNS records about the Kubernetes objects that use a volume.

use std::collections::{BTreeMap, BTreeSet};

use crate::client::Client;
use crate::error::Result;
use crate::ids::VolumeId;
use crate::soap::{Element, Xml};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ClusterFlavor {
    #[default]
    Vanilla,
    /// A Supervisor.
    Workload,
    Guest,
}

impl ClusterFlavor {
    /// The spelling of CNS, and of the driver's `CLUSTER_FLAVOR`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Vanilla => "VANILLA",
            Self::Workload => "WORKLOAD",
            Self::Guest => "GUEST_CLUSTER",
        }
    }

    pub fn from_name(name: &str) -> Option<Self> {
        [Self::Vanilla, Self::Workload, Self::Guest]
            .into_iter()
            .find(|flavor| flavor.as_str() == name)
    }
}

/// A Kubernetes cluster as CNS knows it. The client adds the session's user when it sends one.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ContainerCluster {
    pub id: String,
    pub flavor: ClusterFlavor,
    pub distribution: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum EntityKind {
    #[default]
    PersistentVolume,
    Claim,
    Pod,
    /// A type that a later CNS has added.
    Other(String),
}

impl EntityKind {
    pub fn as_str(&self) -> &str {
        match self {
            Self::PersistentVolume => "PERSISTENT_VOLUME",
            Self::Claim => "PERSISTENT_VOLUME_CLAIM",
            Self::Pod => "POD",
            Self::Other(name) => name,
        }
    }

    fn from_name(name: &str) -> Self {
        let known = [Self::PersistentVolume, Self::Claim, Self::Pod]
            .into_iter()
            .find(|kind| kind.as_str() == name);
        known.unwrap_or_else(|| Self::Other(name.to_owned()))
    }
}

/// What identifies an entity on a volume.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct EntityRef {
    pub cluster_id: String,
    pub kind: EntityKind,
    /// `None` for a PV.
    pub namespace: Option<String>,
    pub name: String,
}

/// A PV, claim or pod that uses a volume.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Entity {
    pub id: EntityRef,
    pub labels: BTreeMap<String, String>,
    /// A claim refers to its PV, and a pod to its claim.
    pub refers_to: Vec<EntityRef>,
}

impl Client {
    /// Removes some entities and adds or replaces others; the rest stay. For a block volume, CNS refuses
    /// a call that has two entities of one kind, counting both lists.
    pub async fn update_metadata(
        &self,
        id: &VolumeId,
        cluster: &ContainerCluster,
        set: &[Entity],
        remove: &[Entity],
    ) -> Result<()> {
        let metadata = write(cluster, &self.session().await?.about.user, set, remove);
        let spec = Xml::new().id("volumeId", id).nest("metadata", metadata);
        self.write_volume(
            "CnsUpdateVolumeMetadata",
            Xml::new().nest("updateSpecs", spec),
            |_| Ok(()),
        )
        .await
    }
}

pub(super) fn write(
    cluster: &ContainerCluster,
    user: &str,
    set: &[Entity],
    remove: &[Entity],
) -> Xml {
    const ENTITY: &str = "CnsKubernetesEntityMetadata";
    let cluster = || {
        Xml::new()
            .text("clusterType", "KUBERNETES")
            .text("clusterId", &cluster.id)
            .text("vSphereUser", user)
            .text("clusterFlavor", cluster.flavor.as_str())
            .optional("clusterDistribution", cluster.distribution.as_ref())
    };
    Xml::new()
        .nest("containerCluster", cluster())
        .each(remove, |xml, entity| {
            xml.typed("entityMetadata", ENTITY, write_entity(entity, true))
        })
        .each(set, |xml, entity| {
            xml.typed("entityMetadata", ENTITY, write_entity(entity, false))
        })
        .nest("containerClusterArray", cluster())
}

fn write_entity(
    Entity {
        id,
        labels,
        refers_to,
    }: &Entity,
    delete: bool,
) -> Xml {
    let reference = |target: &EntityRef| {
        Xml::new()
            .text("entityType", target.kind.as_str())
            .text("entityName", &target.name)
            .optional("namespace", target.namespace.as_ref())
            .text("clusterId", &target.cluster_id)
    };
    Xml::new()
        .text("entityName", &id.name)
        .each(labels, |xml, (key, value)| {
            xml.nest("labels", Xml::new().text("key", key).text("value", value))
        })
        .optional("delete", delete.then_some(true))
        .text("clusterId", &id.cluster_id)
        .text("entityType", id.kind.as_str())
        .optional("namespace", id.namespace.as_ref())
        .each(refers_to, |xml, target| {
            xml.nest("referredEntity", reference(target))
        })
}

pub(super) fn read_clusters(metadata: Element<'_>) -> Vec<ContainerCluster> {
    let (mut clusters, mut seen) = (Vec::new(), BTreeSet::new());
    for cluster in metadata
        .children("containerCluster")
        .chain(metadata.children("containerClusterArray"))
    {
        let Some(id) = cluster.text_of("clusterId").filter(|id| seen.insert(*id)) else {
            continue;
        };
        clusters.push(ContainerCluster {
            id: id.to_owned(),
            flavor: cluster
                .text_of("clusterFlavor")
                .and_then(ClusterFlavor::from_name)
                .unwrap_or_default(),
            distribution: cluster.string("clusterDistribution"),
        });
    }
    clusters
}

pub(super) fn read_entities(metadata: Element<'_>) -> Vec<Entity> {
    // Entities that were written before vSphere 7 have no cluster id of their own.
    let first_cluster = metadata
        .child("containerCluster")
        .and_then(|cluster| cluster.text_of("clusterId"));
    let identify = |entity: Element<'_>| EntityRef {
        cluster_id: entity
            .text_of("clusterId")
            .or(first_cluster)
            .unwrap_or_default()
            .to_owned(),
        kind: EntityKind::from_name(entity.text_of("entityType").unwrap_or_default()),
        namespace: entity.string("namespace"),
        name: entity.string("entityName").unwrap_or_default(),
    };
    let label = |label: Element<'_>| {
        Some((
            label.string("key")?,
            label.string("value").unwrap_or_default(),
        ))
    };
    let entity = |entity: Element<'_>| Entity {
        id: identify(entity),
        labels: entity.children("labels").filter_map(label).collect(),
        refers_to: entity.children("referredEntity").map(identify).collect(),
    };
    metadata.children("entityMetadata").map(entity).collect()
}
