//! What a search must come upon. One in which no group is ever published would find no breach of S9 either.

use volwarden_shared::{
    api::{FaultReason, MoveReason, VolumeFreeze, VolumeFreezeStatus, VolumeMove},
    markers::group::CONSISTENCY,
    views::group::GroupContent,
};

use crate::prelude::*;

#[derive(Clone, Copy, Debug)]
pub enum Sight {
    /// With its annotation.
    Published(&'static str),
    /// A part of a group's error.
    Error(&'static str),
    /// An agent's report that no counter moved.
    Stillness,
    Fault(FaultReason),
    /// Of a move.
    Verdict(MoveReason),
}

impl Sight {
    pub fn is_in(self, cluster: &Cluster) -> bool {
        let mut contents = (0..2).filter_map(|index| cluster.get::<GroupContent>(index));
        match self {
            Self::Published(how) => contents.any(|it| {
                it.status.ready_to_use && it.metadata.annotation(CONSISTENCY) == Some(how)
            }),
            Self::Error(part) => contents.any(|it| {
                it.status
                    .error
                    .as_ref()
                    .is_some_and(|it| it.message.contains(part))
            }),
            Self::Stillness | Self::Fault(_) => cluster
                .all::<VolumeFreeze>()
                .any(|(_, it)| self.is_in_report(&it.status)),
            Self::Verdict(reason) => {
                (cluster.all::<VolumeMove>()).any(|(_, it)| it.status.reason == Some(reason))
            }
        }
    }

    pub fn is_in_report(self, status: &VolumeFreezeStatus) -> bool {
        let fault = status.fault.as_ref().map(|fault| fault.reason);
        match self {
            Self::Stillness => {
                let is_still = status
                    .disks
                    .iter()
                    .all(|it| it.after.as_ref() == Some(&it.before));
                is_still && !status.disks.is_empty() && fault.is_none()
            }
            Self::Fault(reason) => fault == Some(reason),
            Self::Published(_) | Self::Error(_) | Self::Verdict(_) => false,
        }
    }
}

pub fn all_seen(unseen: &[Sight]) -> Result<(), String> {
    match unseen {
        [] => Ok(()),
        _ => Err(format!("No history reaches {unseen:?}.")),
    }
}
