//! The cluster that the given objects describe.

use std::collections::BTreeMap;

use volwarden_policy::{Cluster, Source, in_plain_words};
use volwarden_shared::markers::namespace::OWNED_VOLUMES;
use volwarden_shared::{Cache, Scope, View};

use super::error::Error;
use super::manifests::{Id, Manifest};

/// The cluster once `given` has been applied over `stored`.
pub(super) fn of(
    stored: &BTreeMap<&Id, &Manifest>,
    given: &[Manifest],
    by_label: bool,
) -> Result<Cluster, Error> {
    let applied = given.iter().map(|manifest| match stored.get(&manifest.id) {
        Some(old) => Manifest {
            object: manifest.replacing(&old.object),
            ..manifest.clone()
        },
        None => manifest.clone(),
    });
    let applied: Vec<_> = applied.collect();
    let mut objects = stored.clone();
    objects.extend(applied.iter().map(|manifest| (&manifest.id, manifest)));
    let mut files = Files {
        objects: objects.into_values().collect(),
        first_error: None,
    };
    let cluster = Cluster::new(&mut files);
    if let Some(error) = files.first_error {
        return Err(error);
    }
    let opted_in = files.objects.iter().filter(|manifest| {
        manifest.id.kind == "Namespace"
            && manifest.object["metadata"]["labels"][OWNED_VOLUMES] == "true"
    });
    let opted_in = opted_in.map(|namespace| namespace.id.key.name.clone());
    Ok(if by_label {
        cluster.with_opted_in(opted_in.collect())
    } else {
        cluster
    })
}

struct Files<'a> {
    objects: Vec<&'a Manifest>,
    first_error: Option<Error>,
}

impl Source for Files<'_> {
    fn cache<V: View>(&mut self, _: Scope) -> Cache<V> {
        let of_kind = self
            .objects
            .iter()
            .filter(|manifest| manifest.id.is(&V::KIND));
        let views = of_kind.map(|manifest| {
            serde_path_to_error::deserialize(&manifest.object).map_err(|error| {
                let cause = in_plain_words(&error.to_string());
                manifest
                    .place
                    .error(format_args!("cannot read this {}: {cause}", V::KIND.name))
            })
        });
        views.collect::<Result<_, _>>().unwrap_or_else(|error| {
            self.first_error.get_or_insert(error);
            Cache::from_iter([])
        })
    }
}
