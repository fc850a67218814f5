//! The one way to watch a kind: by discovery, with a missing CRD counting as no objects.

mod by_key;
mod cache;
mod follow;
mod index;
mod item;

pub use cache::Cache;
pub use follow::{Scope, deletions};
