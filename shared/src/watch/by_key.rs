//! Lets a set of views be searched by key, so that a cache need not hold each name twice.

use std::{borrow::Borrow, cmp::Ordering, sync::Arc};

use crate::{Key, View};

/// A namespace and a name, wherever they are kept.
pub(super) trait Named {
    fn names(&self) -> (&str, &str);
}

/// A view, compared by its key alone.
pub(super) struct ByKey<V>(pub Arc<V>);

impl Named for Key {
    fn names(&self) -> (&str, &str) {
        (&self.namespace, &self.name)
    }
}

impl<V: View> Named for ByKey<V> {
    fn names(&self) -> (&str, &str) {
        (&self.0.meta().namespace, &self.0.meta().name)
    }
}

impl<V: View> Borrow<dyn Named> for ByKey<V> {
    fn borrow(&self) -> &(dyn Named + 'static) {
        self
    }
}

macro_rules! order_by_names {
    ([$($generics:tt)*] $type:ty) => {
        impl<$($generics)*> Ord for $type {
            fn cmp(&self, other: &Self) -> Ordering {
                self.names().cmp(&other.names())
            }
        }

        impl<$($generics)*> PartialOrd for $type {
            fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
                Some(self.cmp(other))
            }
        }

        impl<$($generics)*> PartialEq for $type {
            fn eq(&self, other: &Self) -> bool {
                self.names() == other.names()
            }
        }

        impl<$($generics)*> Eq for $type {}
    };
}

order_by_names!([] dyn Named);
order_by_names!([V: View] ByKey<V>);
