//! Finds the Datastore that a person means.

use std::time::Duration;

use itertools::Itertools;
use kube::Client;
use volwarden_shared::{
    Objects,
    api::{Datastore, DatastoreSpec},
};

use crate::{
    Failure,
    audit::{self, Request},
    datastores::title,
    findings::{Audited, Blind, describe_unchecked},
    progress::abridged,
    release,
};

const AUDIT_PATIENCE: Duration = Duration::from_mins(5);

#[derive(Debug, thiserror::Error)]
pub(super) enum Error {
    #[error("{}", abridged(&format!("several datastores are called {name:?}; give one's URL:"), .all))]
    Ambiguous { name: String, all: Vec<String> },
    #[error(
        "no datastore called {name:?} is known: {why}. Give its URL instead, which `govc datastore.info` shows{known}"
    )]
    Unknown {
        name: String,
        why: String,
        known: String,
    },
}

/// For a URL that no object has, it gives one that has no name and is yet to be created.
pub(super) async fn find(client: &Client, name: &str) -> Result<Datastore, Failure> {
    let datastores = Objects::<Datastore>::new(client.clone());
    let mut all = datastores.list("").await?;
    if let Some(found) = pick(&all, name)? {
        return Ok(found);
    }
    let reconcilers = release::reconcilers(client).await?;
    let why = if let Some(blind) = Blind::of_release(reconcilers.as_deref()) {
        blind.to_string()
    } else {
        let request = audit::ask(client, AUDIT_PATIENCE, reconcilers.is_some()).await?;
        all = datastores.list("").await?;
        match request {
            Request::Answered => match Audited::read(client).await?.unchecked().next() {
                Some(it) => format!("the audit could not check {}", describe_unchecked(it)),
                None => "the audit found no volume of this cluster on one".to_owned(),
            },
            Request::Forbidden => "the last audit saw none, and you may not ask for another".into(),
            Request::TimedOut => Blind::TimedOut.to_string(),
        }
    };
    let known = all.iter().map(title).sorted().collect_vec();
    let unknown = || Error::Unknown {
        name: name.to_owned(),
        why,
        known: match known.as_slice() {
            [] => String::new(),
            known => abridged(". These are known:", known),
        },
    };
    Ok(pick(&all, name)?.ok_or_else(unknown)?)
}

pub(super) fn pick(all: &[Datastore], name: &str) -> Result<Option<Datastore>, Error> {
    // Of two objects for one datastore, the one that has suspended it matters.
    let found = all
        .iter()
        .filter(|it| is_called(it, name) || it.metadata.name == name)
        .sorted_by_key(|it| !it.spec.suspend_provisioning)
        .unique_by(|it| &it.spec.url);
    match found.at_most_one() {
        Ok(Some(found)) => Ok(Some(found.clone())),
        Ok(None) => Ok(name.contains("://").then(|| by_url(name))),
        Err(several) => Err(Error::Ambiguous {
            name: name.to_owned(),
            all: several
                .map(|it| format!("{} on {}", it.spec.url, it.status.vcenter))
                .collect(),
        }),
    }
}

/// Whether a move to `name` would be one to this datastore.
pub(super) fn is_called(datastore: &Datastore, name: &str) -> bool {
    datastore.status.name == name
        || datastore.spec.url.trim_end_matches('/') == name.trim_end_matches('/')
}

fn by_url(url: &str) -> Datastore {
    // vCenter ends each of these with a slash, which is easily left off.
    let slash = if url.starts_with("ds://") && !url.ends_with('/') {
        "/"
    } else {
        ""
    };
    Datastore {
        spec: DatastoreSpec {
            url: format!("{url}{slash}"),
            ..DatastoreSpec::default()
        },
        ..Datastore::default()
    }
}
