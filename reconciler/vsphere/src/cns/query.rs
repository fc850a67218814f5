//! Reads volumes.

use std::collections::BTreeSet;
use std::iter;
use std::sync::atomic::Ordering;

use futures::{Stream, TryStreamExt, stream};

use super::metadata::{self, ContainerCluster, Entity};
use super::{cursor, next_offset, request};
use crate::client::Client;
use crate::error::{Error, Result};
use crate::fault::{Fault, FaultKind};
use crate::ids::{DatastorePath, VolumeId};
use crate::soap::{Effect, Element, Fragment, Xml};

/// The most that CNS returns on a page, and the most ids that it takes in a filter.
const PAGE_SIZE: usize = 1000;
/// A whole page of [`Volume`]s would take more memory than the reply that they are read from.
const READ_AT_ONCE: usize = 50;

/// The fields that we read. With no selection CNS adds compliance and health, which the policy service gives slowly.
/// The last three names are newer than the others, and VMware does not say which release brought them.
const SELECTION: [&str; 6] = [
    "VOLUME_NAME",
    "VOLUME_TYPE",
    "BACKING_OBJECT_DETAILS",
    "DATASTORE_URL",
    "POLICY_ID",
    "VOLUME_METADATA",
];

const HEALTH: [&str; 2] = ["HEALTH_STATUS", "COMPLIANCE_STATUS"];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum VolumeKind {
    #[default]
    Block,
    File,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Volume {
    pub id: VolumeId,
    pub name: String,
    pub kind: VolumeKind,
    /// Empty if CNS gives none.
    pub datastore_url: String,
    pub policy_id: Option<String>,
    pub capacity_bytes: u64,
    /// What its snapshots take together, if CNS knows.
    pub snapshot_bytes: Option<u64>,
    /// Only newer servers give it; [`Client::fcd`] always does.
    pub path: Option<DatastorePath>,
    /// `green`, `yellow`, `red` or `unknown`. Only [`Client::cluster_volumes_with_health`] asks for it.
    pub health: Option<String>,
    /// Likewise: `compliant`, `nonCompliant`, `outOfDate`, `notApplicable` or `unknown`.
    pub compliance: Option<String>,
    /// Every cluster that has registered or described the volume.
    pub clusters: Vec<ContainerCluster>,
    /// Of all those clusters.
    pub entities: Vec<Entity>,
}

struct Page {
    volumes: Vec<Fragment>,
    next: Option<usize>,
}

impl Page {
    /// A server that ignores a name leaves that field out of every volume. A missing policy shows nothing, since many
    /// volumes have none.
    fn seems_cut(&self) -> bool {
        let all = |lacks: fn(Volume) -> bool| {
            (self.volumes.iter()).all(|volume| read_volume(volume.element()).is_ok_and(lacks))
        };
        !self.volumes.is_empty()
            && (all(|volume| volume.datastore_url.is_empty())
                || all(|volume| volume.clusters.is_empty() && volume.entities.is_empty()))
    }
}

fn read_all(volumes: &[Fragment]) -> Result<Vec<Volume>> {
    let elements = volumes.iter().map(Fragment::element);
    elements.map(read_volume).collect()
}

fn may_refuse_selection(fault: &Fault) -> bool {
    fault.chain().any(|fault| {
        matches!(
            fault.kind,
            FaultKind::InvalidArgument(_) | FaultKind::MethodUnknown | FaultKind::NotSupported
        )
    })
}

impl Client {
    /// The volume with this id, whichever cluster it belongs to. `None` is a confirmed absence.
    pub async fn volume(&self, id: &VolumeId) -> Result<Option<Volume>> {
        Ok(self.volumes(std::slice::from_ref(id)).await?.pop())
    }

    /// The volumes with these ids, once each, in no particular order. An id that is left out is confirmed absent.
    pub async fn volumes(&self, ids: &[VolumeId]) -> Result<Vec<Volume>> {
        let mut unanswered: BTreeSet<_> = ids.iter().collect();
        let mut found = Vec::new();
        // Later pages can skip a volume, so this only ever reads first pages, of the ids that are still open.
        while !unanswered.is_empty() {
            let asked: Vec<_> = unanswered.iter().copied().take(PAGE_SIZE).collect();
            let page = self
                .page(
                    Xml::new().each(&asked, |filter, id| filter.id("volumeIds", id)),
                    0,
                    &[],
                )
                .await?;
            let found_before = found.len();
            found.extend(
                read_all(&page.volumes)?
                    .into_iter()
                    .filter(|volume| unanswered.remove(&volume.id)),
            );
            if page.next.is_none() {
                for id in asked {
                    unanswered.remove(id);
                }
            } else if found.len() == found_before {
                return Err(Error::unusable(
                    "a query by id gave none of the volumes that it counted",
                ));
            }
        }
        Ok(found)
    }

    /// A cluster's volumes, a page at a time. Pages can repeat or skip volumes while others come and go,
    /// so confirm an absence with [`Self::volumes`] before acting on it.
    pub fn cluster_volumes<'a>(
        &'a self,
        cluster_id: &'a str,
    ) -> impl Stream<Item = Result<Vec<Volume>>> + Send + Unpin + 'a {
        self.pages(cluster_id, &[], PAGE_SIZE)
    }

    /// The same, a few at a time, for a caller that keeps few of them.
    pub fn scan_cluster_volumes<'a>(
        &'a self,
        cluster_id: &'a str,
    ) -> impl Stream<Item = Result<Vec<Volume>>> + Send + Unpin + 'a {
        self.pages(cluster_id, &[], READ_AT_ONCE)
    }

    /// The same, and slower, since CNS asks the policy service.
    pub fn cluster_volumes_with_health<'a>(
        &'a self,
        cluster_id: &'a str,
    ) -> impl Stream<Item = Result<Vec<Volume>>> + Send + Unpin + 'a {
        self.pages(cluster_id, &HEALTH, READ_AT_ONCE)
    }

    /// Every cluster's volumes that CNS places on a datastore, in order of id. It may lag behind a move.
    pub async fn datastore_volumes(&self, datastore_url: &str) -> Result<Vec<Volume>> {
        let datastore = self.datastore_at(datastore_url).await?;
        let filter = Xml::new().each(self.mounts_of(&datastore).await?, |filter, mount| {
            filter.reference("datastores", &mount.moref)
        });
        let (mut volumes, mut next) = (Vec::new(), Some(0));
        while let Some(offset) = next {
            let page = self.page(filter.clone(), offset, &[]).await?;
            volumes.extend(read_all(&page.volumes)?);
            next = page.next;
        }
        volumes.sort_by(|a, b| a.id.cmp(&b.id));
        volumes.dedup_by(|a, b| a.id == b.id);
        Ok(volumes)
    }

    fn pages<'a>(
        &'a self,
        cluster_id: &'a str,
        more: &'a [&'a str],
        at_once: usize,
    ) -> impl Stream<Item = Result<Vec<Volume>>> + Send + Unpin + 'a {
        let pages = stream::try_unfold(Some(0), move |offset| async move {
            let Some(offset) = offset else {
                return Ok::<_, Error>(None);
            };
            let page = self
                .page(
                    Xml::new().text("containerClusterIds", cluster_id),
                    offset,
                    more,
                )
                .await?;
            let mut unread = page.volumes.into_iter();
            let batches = iter::from_fn(move || {
                let batch: Vec<_> = unread.by_ref().take(at_once).collect();
                (!batch.is_empty()).then(|| read_all(&batch))
            });
            Ok(Some((stream::iter(batches), page.next)))
        });
        Box::pin(pages.try_flatten())
    }

    /// Asks for [`SELECTION`], or for everything if this server does not know all those names.
    async fn page(&self, filter: Xml, offset: usize, more: &[&str]) -> Result<Page> {
        let filter = filter.nest("cursor", cursor(offset, PAGE_SIZE));
        let everything = Xml::new().typed("filter", "CnsQueryFilter", filter);
        let session = self.session().await?;
        if session.rejects_selection.load(Ordering::Relaxed) {
            return self.query(everything, offset).await;
        }
        let names = Xml::new().each(SELECTION.iter().chain(more), |selection, name| {
            selection.text("names", name)
        });
        let selected = everything.clone().nest("selection", names);
        let refused = match self.query(selected, offset).await {
            Ok(page) if !page.seems_cut() => return Ok(page),
            Ok(_) => false,
            Err(error) if error.fault().is_some_and(may_refuse_selection) => true,
            Err(error) => return Err(error),
        };
        let page = self.query(everything, offset).await?;
        if refused || !(page.volumes.is_empty() || page.seems_cut()) {
            session.rejects_selection.store(true, Ordering::Relaxed);
        }
        Ok(page)
    }

    async fn query(&self, arguments: Xml, offset: usize) -> Result<Page> {
        let reply = self
            .call(request(Effect::Read, "CnsQueryVolume", arguments))
            .await?;
        let page = reply.element().require("returnval")?;
        let volumes: Vec<_> = page.children("volumes").map(Element::to_fragment).collect();
        Ok(Page {
            next: next_offset(page, offset, volumes.len())?,
            volumes,
        })
    }
}

/// Needs only the id, so that one odd volume does not cost the page.
pub(crate) fn read_volume(volume: Element<'_>) -> Result<Volume> {
    let metadata = volume.child("metadata");
    let backing = |name| volume.child("backingObjectDetails")?.text_of(name);
    let bytes = |name| Some(backing(name)?.parse::<u64>().ok()?.saturating_mul(1 << 20));
    Ok(Volume {
        id: volume
            .id("volumeId")
            .ok_or_else(|| volume.lacks("volumeId"))?,
        name: volume.string("name").unwrap_or_default(),
        kind: if volume.text_of("volumeType") == Some("FILE") {
            VolumeKind::File
        } else {
            VolumeKind::Block
        },
        datastore_url: volume.string("datastoreUrl").unwrap_or_default(),
        policy_id: volume.string("storagePolicyId"),
        capacity_bytes: bytes("capacityInMb").unwrap_or_default(),
        snapshot_bytes: bytes("aggregatedSnapshotCapacityInMb"),
        path: backing("backingDiskPath").and_then(|path| path.parse().ok()),
        health: volume.string("healthStatus"),
        compliance: volume.string("complianceStatus"),
        clusters: metadata.map(metadata::read_clusters).unwrap_or_default(),
        entities: metadata.map(metadata::read_entities).unwrap_or_default(),
    })
}
