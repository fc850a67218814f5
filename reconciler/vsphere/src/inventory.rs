//! The datastores that a vCenter lists, and which of them a name means.

use std::iter;
use std::sync::Arc;

use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::error::{NotSent, Result};
use crate::ids::MoRef;
use crate::properties::Objects;
use crate::soap::Element;

/// Ends the walk to the root should a reply's parents form a loop.
const MAX_FOLDER_DEPTH: usize = 256;

/// A datastore as one datacenter has it. Storage that two datacenters mount appears twice, with one URL.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Datastore {
    pub moref: MoRef,
    pub name: String,
    pub url: String,
    pub browser: MoRef,
    pub datacenter: MoRef,
    /// Such as `europe/dc1`.
    pub datacenter_path: String,
}

pub(crate) struct Inventory {
    /// The configured datacenters.
    preferred: Vec<String>,
    pub cached: Mutex<Option<(Instant, Arc<[Datastore]>)>>,
}

impl Inventory {
    pub fn new(preferred: Vec<String>) -> Self {
        Self {
            preferred,
            cached: Mutex::default(),
        }
    }

    /// The matches, narrowed to the configured datacenters if they have any.
    pub fn narrow(&self, mut matches: Vec<Datastore>) -> Vec<Datastore> {
        let is_preferred =
            |datastore: &Datastore| self.preferred.iter().any(|name| datastore.is_in(name));
        if matches.iter().any(is_preferred) {
            matches.retain(is_preferred);
        }
        matches
    }
}

impl Datastore {
    fn is_in(&self, datacenter: &str) -> bool {
        let name = self.datacenter_path.rsplit('/').next().unwrap_or_default();
        let spellings = [
            &self.datacenter_path,
            name,
            &self.datacenter.id,
            &self.datacenter.to_string(),
        ];
        spellings.contains(&datacenter.trim_matches('/'))
    }
}

pub(crate) fn only(wanted: &str, matches: Vec<Datastore>) -> Result<Datastore> {
    let problem = if matches
        .iter()
        .any(|datastore| datastore.url != matches[0].url)
    {
        let places: Vec<_> = matches
            .iter()
            .map(|datastore| datastore.datacenter_path.as_str())
            .collect();
        format!(
            "datacenters {} have different datastores named {wanted:?}; rename one, or list only one in `datacenters`",
            places.join(" and ")
        )
    } else if let Some(datastore) = matches.into_iter().next() {
        return Ok(datastore);
    } else {
        format!(
            "vCenter shows no datastore {wanted:?}; check that it is mounted and that the user may read it"
        )
    };
    Err(NotSent::Unprepared(problem).into())
}

/// Leaves out what cannot be read, which then fails only the calls that need it.
pub(crate) fn read_datastores(objects: &Objects) -> Vec<Datastore> {
    let object = |moref: &MoRef| objects.reached(moref).ok().flatten();
    let read = |datacenter: &MoRef, moref: MoRef| {
        let ancestors = iter::successors(object(datacenter), |child| {
            object(&child.get("parent")?.as_reference()?)
        });
        // The root folder, which alone has no parent, is not part of a path.
        let below_root = ancestors
            .take(MAX_FOLDER_DEPTH)
            .filter(|ancestor| ancestor.get("parent").is_some());
        let mut names: Vec<_> = below_root
            .filter_map(|ancestor| ancestor.text("name"))
            .collect();
        names.reverse();
        let datastore = object(&moref)?;
        Some(Datastore {
            name: datastore.text("summary.name")?.to_owned(),
            url: datastore.text("summary.url")?.to_owned(),
            browser: datastore.get("browser").and_then(Element::as_reference)?,
            datacenter: datacenter.clone(),
            datacenter_path: names.join("/"),
            moref,
        })
    };
    let mut all = Vec::new();
    for datacenter in objects.of_kind("Datacenter") {
        let mounted = object(datacenter)
            .map(|datacenter| datacenter.references("datastore"))
            .unwrap_or_default();
        all.extend(
            mounted
                .into_iter()
                .filter_map(|moref| read(datacenter, moref)),
        );
    }
    all.sort_by(|a, b| a.datacenter_path.cmp(&b.datacenter_path));
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mount(datacenter_path: &str, url: &str) -> Datastore {
        Datastore {
            url: url.into(),
            datacenter_path: datacenter_path.into(),
            ..Datastore::default()
        }
    }

    #[test]
    fn a_name_that_two_datacenters_use_is_never_guessed() {
        let pick = |configured: &[&str], urls: [&str; 2]| {
            let inventory = Inventory::new(configured.iter().map(ToString::to_string).collect());
            only(
                "vsan",
                inventory.narrow(vec![mount("eu/a", urls[0]), mount("b", urls[1])]),
            )
            .map(|datastore| datastore.datacenter_path)
            .map_err(|error| error.to_string())
        };
        assert_eq!(pick(&["b"], ["ds:///1", "ds:///2"]).unwrap(), "b");
        assert_eq!(pick(&["/eu/a"], ["ds:///1", "ds:///2"]).unwrap(), "eu/a");
        assert_eq!(pick(&["a"], ["ds:///1", "ds:///2"]).unwrap(), "eu/a");
        assert_eq!(
            pick(&[], ["ds:///1", "ds:///1"]).unwrap(),
            "eu/a",
            "the same storage, mounted twice"
        );
        for configured in [&[][..], &["a", "b"], &["c"]] {
            assert!(
                pick(configured, ["ds:///1", "ds:///2"])
                    .unwrap_err()
                    .contains("eu/a and b have different")
            );
        }
    }
}
