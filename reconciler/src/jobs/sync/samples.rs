//! Small builders for the tests of the pure code.

use volwarden_vsphere::{ContainerCluster, Entity, EntityKind, EntityRef, Volume};

pub const OURS: &str = "ours";

pub fn entity(cluster: &str, kind: EntityKind, name: &str, labels: &[(&str, &str)]) -> Entity {
    let owned = |&(key, value): &(&str, &str)| (key.into(), value.into());
    Entity {
        id: EntityRef {
            cluster_id: cluster.to_owned(),
            namespace: (kind != EntityKind::PersistentVolume).then(|| "shop".to_owned()),
            kind,
            name: name.to_owned(),
        },
        labels: labels.iter().map(owned).collect(),
        refers_to: Vec::new(),
    }
}

pub fn pv(labels: &[(&str, &str)]) -> Entity {
    entity(OURS, EntityKind::PersistentVolume, "pv", labels)
}

pub fn claim(name: &str) -> Entity {
    entity(OURS, EntityKind::Claim, name, &[])
}

pub fn pod(name: &str) -> Entity {
    entity(OURS, EntityKind::Pod, name, &[])
}

pub fn cluster(id: &str) -> ContainerCluster {
    ContainerCluster {
        id: id.to_owned(),
        ..ContainerCluster::default()
    }
}

/// The block volume `vol`, which CNS lists for our cluster.
pub fn volume(entities: &[Entity]) -> Volume {
    listed_by(&[OURS], entities)
}

pub fn listed_by(clusters: &[&str], entities: &[Entity]) -> Volume {
    Volume {
        id: "vol".into(),
        clusters: clusters.iter().copied().map(cluster).collect(),
        entities: entities.to_vec(),
        ..Volume::default()
    }
}
