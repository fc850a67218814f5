//! An orphan before, during and after its removal.

use serde_json::Value;
use volwarden_sandbox::{
    Namespace, Result, Sandbox, ensure, ensure_eq, eventually,
    vcenter::{CLUSTER_ID, Entity, NewVolume},
};

use super::{DATA, stored::Stored};
use crate::ownership::guest::text;

pub const STATES: [&str; 3] = [
    "orphan-registered",
    "orphan-requested",
    "orphan-unregistered",
];

pub struct StoredOrphan {
    ns: Namespace,
    id: String,
    stored: Value,
}

impl StoredOrphan {
    pub async fn new(sandbox: &Sandbox, name: &str) -> Result<Self> {
        let (ns, vcenter) = (sandbox.namespace(name).await?, sandbox.vcenter());
        // The PV's name is no placeholder, because the stored digest of the metadata depends on it.
        let unfilled = Stored::read(&ns, name, &[("volume", ""), ("path", "")]).await?;
        let pv = text(&unfilled.objects[0]["status"]["volumeName"]);
        let volume = NewVolume {
            entities: vec![Entity::pv(CLUSTER_ID, &pv)],
            token: Some(DATA.to_owned()),
            ..NewVolume::named(&pv, CLUSTER_ID)
        };
        let volume = vcenter.create_volume(volume).await?;
        let values = [("volume", volume.id.as_str()), ("path", &volume.path)];
        let mut file = Stored::read(&ns, name, &values).await?;
        file.store().await?;
        let stored = file.objects.remove(0);
        if stored["status"]["state"] == "Unregistered" {
            vcenter.forget_volume(&volume.id).await?;
        }
        Ok(Self {
            ns,
            id: volume.id,
            stored,
        })
    }

    /// For after a full pass. Only a requested removal has happened, and what only the object knew is kept.
    pub async fn finishes(&self) -> Result {
        let removed = self.stored["spec"]["unregister"] == true;
        let status = eventually("the orphan is where it was asked to be", || async {
            let status = self.ns.get("OrphanVolume", &self.id).await?["status"].take();
            ensure_eq!(status["state"] == "Unregistered", removed);
            Ok(status)
        })
        .await?;
        for kept in [
            "firstSeen",
            "lastClaim",
            "lastPersistentVolume",
            "cnsMetadata",
        ] {
            ensure_eq!(status[kept], self.stored["status"][kept]);
        }
        let disk = self.ns.sandbox().vcenter().disk(&self.id).await?;
        ensure!(
            disk.in_cns != removed && disk.fcd_id == self.id && disk.token == DATA,
            "{disk:?}"
        );
        Ok(())
    }
}
