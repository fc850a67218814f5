use std::fmt::Debug;

use serde::de::DeserializeOwned;

use crate::Meta;

/// Where the API server keeps a kind of object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kind {
    /// Empty for the core group.
    pub group: &'static str,
    /// The versions that the view can read, the preferred one first.
    pub versions: &'static [&'static str],
    pub name: &'static str,
    pub plural: &'static str,
}

impl Kind {
    pub fn api_version(&self, version: &str) -> String {
        kube::core::GroupVersion::gv(self.group, version).api_version()
    }
}

/// The fields that we read of one kind of object. Implement it with [`view!`](crate::view).
pub trait View: DeserializeOwned + Clone + Debug + PartialEq + Send + Sync + 'static {
    const KIND: Kind;

    fn meta(&self) -> &Meta;

    fn meta_mut(&mut self) -> &mut Meta;

    /// The terms under which [`Cache::find`](crate::Cache::find) returns this object.
    fn index_terms(&self) -> Vec<String> {
        Vec::new()
    }

    /// Whether a [`Cache`](crate::Cache) keeps this object. Most pods, say, mount no volume of ours.
    fn is_worth_caching(&self) -> bool {
        true
    }
}

/// Implements [`View`] for a struct with a `metadata` field, optionally with its index terms.
#[macro_export]
macro_rules! view {
    ($view:ty, $kind:expr $(, index: |$object:ident| $terms:expr)? $(,)?) => {
        impl $crate::View for $view {
            const KIND: $crate::Kind = $kind;

            fn meta(&self) -> &$crate::Meta {
                &self.metadata
            }

            fn meta_mut(&mut self) -> &mut $crate::Meta {
                &mut self.metadata
            }

            $(fn index_terms(&self) -> Vec<String> {
                let $object = self;
                $terms.into_iter().map(Into::into).collect()
            })?
        }
    };
}
