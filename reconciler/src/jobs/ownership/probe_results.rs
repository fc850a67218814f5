//! What the probe has found of each vCenter build, and which builds attaches are waiting for.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};
use volwarden_shared::markers::probe::{ID_KEPT, NAME};
use volwarden_shared::views::ConfigMap;
use volwarden_shared::{Key, Scope};
use volwarden_vsphere::{self as vsphere, Reads, UnregisterSupport};

use super::world::ProbeResult;
use crate::cluster::{Cluster, Watched};

/// Cheap to clone.
#[derive(Clone)]
pub struct ProbeResults {
    /// Names both the ConfigMap of results and the scratch claim.
    pub key: Key,
    pub stored: Watched<ConfigMap>,
    /// When an attach first waited for each vCenter build.
    pub asked: Arc<Mutex<HashMap<String, Instant>>>,
    pub newly_asked: Arc<Notify>,
    /// What the probe last waited for.
    pub obstacle: Arc<Mutex<String>>,
}

impl ProbeResults {
    pub fn new(namespace: &str, cluster: &impl Cluster) -> Self {
        let key = Key::new(namespace, NAME);
        let (cache, live) = (cluster.cache(Scope::object(&key)), cluster.live());
        Self {
            key,
            stored: Watched { cache, live },
            asked: Arc::default(),
            newly_asked: Arc::default(),
            obstacle: Arc::default(),
        }
    }

    /// The result for a vCenter. Asking starts the probe if there is none yet.
    pub async fn of(&self, reads: &dyn Reads, deadline: Duration) -> vsphere::Result<ProbeResult> {
        if reads.unregister_support().await? == UnregisterSupport::None {
            let version = reads.about().await?.version;
            let why = format!("vCenter {version} cannot hand a disk to a VM; that takes 9.1");
            return Ok(ProbeResult::Failed(why));
        }
        let build = build_of(reads).await?;
        let (stored, mut asked) = (self.stored.cache.get(&self.key), self.asked.lock());
        if let Some(result) = stored.and_then(|stored| stored.data.get(&build).cloned()) {
            asked.remove(&build);
            return Ok(if result == ID_KEPT {
                ProbeResult::Passed
            } else {
                ProbeResult::Failed(result)
            });
        }
        let since = asked.entry(build).or_insert_with(|| {
            self.newly_asked.notify_one();
            Instant::now()
        });
        if since.elapsed() < deadline {
            return Ok(ProbeResult::Running);
        }
        let (deadline, obstacle) = (humantime::format_duration(deadline), self.obstacle.lock());
        let why = format!("the probe of vCenter gave no answer within {deadline}: {obstacle}");
        Ok(ProbeResult::Failed(why))
    }
}

/// Names a vCenter and its build, in the characters that a ConfigMap's key allows.
pub async fn build_of(reads: &dyn Reads) -> vsphere::Result<String> {
    let about = reads.about().await?;
    let name = format!("{}.{}.{}", about.instance_uuid, about.version, about.build);
    Ok(name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '.', "-"))
}
