//! Keeps to the cluster id in use until an administrator confirms another.
//!
//! A mistyped id would at once be written on every volume, and nothing takes it off again.

use serde_json::json;
use tracing::{info, warn};
use volwarden_shared::api::FullSync;
use volwarden_shared::markers::cluster_id::{CONFIRM, KEY, NAME};
use volwarden_shared::views::ConfigMap;
use volwarden_shared::{Key, ObjectError, Objects};

use super::config::ConfigError;

/// The record of the id in use.
pub struct ClusterId {
    pub(super) key: Key,
    records: Objects<ConfigMap>,
    full_syncs: Objects<FullSync>,
    /// The id last known to be in use, which outlasts the record's deletion and an outage.
    known: Option<String>,
}

impl ClusterId {
    pub fn new(kube: &kube::Client, namespace: &str) -> Self {
        Self {
            key: Key::new(namespace, NAME),
            records: Objects::new(kube.clone()),
            full_syncs: Objects::new(kube.clone()),
            known: None,
        }
    }

    /// The id to use, given the one that the settings have now, if they can be read.
    pub(super) async fn settle(
        &mut self,
        configured: Option<&str>,
    ) -> Result<Option<String>, ConfigError> {
        let mut stored = self.store(configured).await;
        if stored.as_ref().is_err_and(ObjectError::is_stale) {
            // Another replica was first.
            stored = self.store(configured).await;
        }
        if let Err(error) = stored {
            if self.known.is_none() {
                return Err(ConfigError::NoClusterId(
                    self.key.clone(),
                    error.to_string(),
                ));
            }
            warn!(%error, "cannot check the cluster id; keeping to the one in use");
        }
        Ok(self.known.clone())
    }

    async fn store(&mut self, configured: Option<&str>) -> Result<(), ObjectError> {
        let record = self.records.get(&self.key).await?;
        let recorded = record.as_ref().and_then(|record| record.data.get(KEY));
        let recorded = recorded.filter(|id| !id.is_empty());
        if recorded.is_some() {
            self.known = recorded.cloned();
        } else if self.known.is_none() {
            self.known = self.reported().await?;
        }
        let confirmed = record
            .as_ref()
            .and_then(|it| it.metadata.annotation(CONFIRM));
        let chosen = choose(self.known.as_deref(), configured, confirmed);
        let Some(id) = chosen.map(str::to_owned) else {
            return Ok(());
        };
        match &record {
            // A confirmation is used up, so that it cannot let a later change through.
            Some(record) if recorded != Some(&id) || confirmed == Some(&id) => {
                let version = &record.metadata.resource_version;
                let metadata = json!({"resourceVersion": version, "annotations": {CONFIRM: null}});
                let patch = json!({"metadata": metadata, "data": {KEY: id}});
                self.records.patch(&self.key, &patch).await?;
            }
            Some(_) => return Ok(()),
            None => {
                let record = json!({"metadata": {"name": NAME}, "data": {KEY: id}});
                self.records.create(&self.key.namespace, record).await?;
            }
        }
        info!(id, "recorded the cluster id");
        self.known = Some(id);
        Ok(())
    }

    /// The id that an earlier process showed, perhaps of a release that kept no record.
    async fn reported(&self) -> Result<Option<String>, ObjectError> {
        let objects = match self.full_syncs.list("").await {
            // With sync off, the chart gives no access to them.
            Err(error) if error.status().is_some_and(|status| status.code == 403) => Vec::new(),
            listed => listed?,
        };
        let mut ids = objects.into_iter().map(|object| object.status.cluster_id);
        Ok(ids.find(|id| !id.is_empty()))
    }

    /// What the settings are told while their id waits.
    pub(super) fn unconfirmed(&self, in_use: &str, configured: &str) -> ConfigError {
        let annotation = format!("{CONFIRM}={configured}");
        ConfigError::ClusterIdChanged {
            in_use: in_use.to_owned(),
            configured: configured.to_owned(),
            command: format!(
                "kubectl -n {} annotate --overwrite configmap {NAME} {}",
                self.key.namespace,
                shlex::try_quote(&annotation).unwrap_or_default()
            ),
        }
    }
}

fn choose<'a>(
    in_use: Option<&'a str>,
    configured: Option<&'a str>,
    confirmed: Option<&str>,
) -> Option<&'a str> {
    let accepted = configured.filter(|_| configured == confirmed);
    accepted.or(in_use).or(configured)
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_first_id_and_a_confirmed_one_are_taken() {
        let (old, new, typo) = (Some("old"), Some("new"), Some("nwe"));
        for (in_use, configured, confirmed, expected) in [
            (None, new, None, new),
            (old, new, None, old),
            (old, new, typo, old),
            (old, old, new, old),
            (old, None, None, old),
            (old, new, new, new),
            (None, None, new, None),
        ] {
            assert_eq!(super::choose(in_use, configured, confirmed), expected);
        }
    }
}
