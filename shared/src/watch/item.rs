//! Lets kube's watcher carry a view, and survive an object that the view cannot read.

use std::borrow::Cow;

use kube::{
    Resource,
    api::{ApiResource, DynamicObject, ObjectMeta},
    core::DynamicResourceScope,
};
use serde::{Deserialize, Deserializer, de::Error};
use serde_json::value::RawValue;

use crate::{Key, View};

#[derive(Clone, Debug)]
pub(super) struct Item<V> {
    /// Only the version, which the watcher resumes from.
    position: ObjectMeta,
    pub key: Key,
    pub view: Result<V, String>,
}

#[derive(Deserialize)]
struct Head {
    metadata: Identity,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Identity {
    namespace: String,
    name: String,
    resource_version: String,
}

impl<'de, V: View> Deserialize<'de> for Item<V> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let raw = Box::<RawValue>::deserialize(deserializer)?;
        let view = serde_json::from_str::<V>(raw.get()).map_err(|error| error.to_string());
        let (key, version) = if let Ok(view) = &view {
            (view.meta().key(), view.meta().resource_version.clone())
        } else {
            let Head { metadata } = serde_json::from_str(raw.get()).map_err(D::Error::custom)?;
            (
                Key::new(metadata.namespace, metadata.name),
                metadata.resource_version,
            )
        };
        let position = ObjectMeta {
            resource_version: Some(version),
            ..ObjectMeta::default()
        };
        Ok(Self {
            position,
            key,
            view,
        })
    }
}

impl<V> Resource for Item<V> {
    type DynamicType = ApiResource;
    type Scope = DynamicResourceScope;

    fn kind(resource: &ApiResource) -> Cow<'_, str> {
        DynamicObject::kind(resource)
    }

    fn group(resource: &ApiResource) -> Cow<'_, str> {
        DynamicObject::group(resource)
    }

    fn version(resource: &ApiResource) -> Cow<'_, str> {
        DynamicObject::version(resource)
    }

    fn plural(resource: &ApiResource) -> Cow<'_, str> {
        DynamicObject::plural(resource)
    }

    fn meta(&self) -> &ObjectMeta {
        &self.position
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.position
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::views::Claim;

    #[test]
    fn an_unreadable_object_still_advances_the_watch() {
        let text =
            r#"{"metadata": {"namespace": "a", "name": "b", "resourceVersion": "9"}, "spec": 3}"#;
        let item: Item<Claim> = serde_json::from_str(text).unwrap();
        assert_eq!(item.key, Key::new("a", "b"));
        assert_eq!(item.meta().resource_version.as_deref(), Some("9"));
        assert!(item.view.unwrap_err().contains("invalid type"));
    }
}
