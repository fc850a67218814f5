//! Cloud Native Storage. Every write names one volume, which is all that CNS accepts in a call.

mod attach;
mod metadata;
pub(crate) mod query;
mod register;
mod relocate;
mod running;
pub(crate) mod snapshots;
mod unregister;

pub use attach::Attachment;
pub use metadata::{ClusterFlavor, ContainerCluster, Entity, EntityKind, EntityRef};
pub use query::{Volume, VolumeKind};
pub use register::{Backing, Registered, Registration};
pub use snapshots::Snapshot;
pub use unregister::PendingUnregister;

use crate::client::Client;
use crate::error::Result;
use crate::ids::MoRef;
use crate::soap::{Effect, Element, Request, Service, Xml};

fn request(effect: Effect, method: &'static str, arguments: Xml) -> Request {
    Request::new(
        Service::Cns,
        effect,
        method,
        &MoRef::new("CnsVolumeManager", "cns-volume-manager"),
        arguments,
    )
}

impl Client {
    /// Runs a write and reads its volume's result. The task succeeds even when the volume was refused.
    async fn write_volume<T>(
        &self,
        method: &'static str,
        arguments: Xml,
        read: impl FnOnce(Element<'_>) -> Result<T>,
    ) -> Result<T> {
        self.run(request(Effect::Write, method, arguments), |task| {
            let result = task.result()?.require("volumeResults")?;
            task.check(result, "fault")?;
            read(result)
        })
        .await
    }
}

fn cursor(offset: usize, limit: usize) -> Xml {
    Xml::new().text("offset", offset).text("limit", limit)
}

/// Where the page after this one starts, or `None` after the last. `count` is the number of records on this page.
pub(crate) fn next_offset(page: Element<'_>, offset: usize, count: usize) -> Result<Option<usize>> {
    let cursor = page.require("cursor")?;
    let next = cursor.required("offset")?;
    match cursor.parsed::<usize>("totalRecords")? {
        Some(total) if next >= total => Ok(None),
        None if count == 0 => Ok(None),
        _ if next > offset => Ok(Some(next)),
        _ => Err(cursor.lacks("offset for the next page")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::soap::Fragment;

    #[test]
    fn paging_ends_only_at_the_end_and_never_loops() {
        let next = |cursor: &str, offset, count| {
            let page = Fragment::parse(&format!("<page><cursor>{cursor}</cursor></page>")).unwrap();
            next_offset(page.element(), offset, count)
        };
        assert_eq!(
            next(
                "<offset>100</offset><totalRecords>250</totalRecords>",
                0,
                100
            ),
            Ok(Some(100))
        );
        assert_eq!(
            next(
                "<offset>250</offset><totalRecords>250</totalRecords>",
                200,
                50
            ),
            Ok(None)
        );
        assert_eq!(next("<offset>0</offset>", 0, 0), Ok(None));
        assert_eq!(
            next("<offset>7</offset>", 0, 7),
            Ok(Some(7)),
            "with no total, only an empty page is the last"
        );
        assert!(
            next(
                "<offset>100</offset><totalRecords>250</totalRecords>",
                100,
                0
            )
            .is_err()
        );
        assert!(next("", 0, 0).is_err());
    }
}
