//! What a cache keeps of another object's metadata.

use volwarden_shared::Meta;

/// Drops the markers, which are most of its size.
pub(crate) fn identity(meta: Meta) -> Meta {
    let Meta {
        name,
        namespace,
        resource_version,
        deletion_timestamp,
        ..
    } = meta;
    Meta {
        name,
        namespace,
        resource_version,
        deletion_timestamp,
        ..Meta::default()
    }
}
