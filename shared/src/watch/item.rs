//! Lets kube's watcher carry an object as text. So it survives one that a view cannot read, and is
//! compiled once and not for each view.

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
pub(super) struct Item {
    /// Only the version, which the watcher resumes from.
    position: ObjectMeta,
    pub key: Key,
    text: Box<RawValue>,
}

impl Item {
    pub fn view<V: View>(&self) -> serde_json::Result<V> {
        serde_json::from_str(self.text.get())
    }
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

impl<'de> Deserialize<'de> for Item {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = Box::<RawValue>::deserialize(deserializer)?;
        let Head { metadata } = serde_json::from_str(text.get()).map_err(D::Error::custom)?;
        Ok(Self {
            position: ObjectMeta {
                resource_version: Some(metadata.resource_version),
                ..ObjectMeta::default()
            },
            key: Key::new(metadata.namespace, metadata.name),
            text,
        })
    }
}

impl Resource for Item {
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
        let item: Item = serde_json::from_str(text).unwrap();
        assert_eq!(item.key, Key::new("a", "b"));
        assert_eq!(item.meta().resource_version.as_deref(), Some("9"));
        let error = item.view::<Claim>().unwrap_err();
        assert!(error.to_string().contains("invalid type"));
    }
}
