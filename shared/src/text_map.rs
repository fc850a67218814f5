//! Labels or annotations, in as little memory as they need.

use std::{collections::BTreeMap, fmt, iter};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// A small map in one allocation: each name and its value, in order of name, each after its length.
///
/// The caches hold two for each object. A `BTreeMap` takes over 500 bytes for its first entry, and
/// a list of `String`s three times the size of its text.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct TextMap(Box<[u8]>);

impl TextMap {
    pub fn get(&self, name: &str) -> Option<&str> {
        let (_, value) = self.entries().find(|(key, _)| *key == name.as_bytes())?;
        Some(text(value))
    }

    pub fn contains_key(&self, name: &str) -> bool {
        self.get(name).is_some()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.entries().map(|(name, _)| text(name))
    }

    pub fn to_map(&self) -> BTreeMap<String, String> {
        let owned = |(name, value): (&str, &str)| (name.to_owned(), value.to_owned());
        self.iter().map(owned).collect()
    }

    /// Gives the value that it replaces.
    pub fn insert(&mut self, name: String, value: String) -> Option<String> {
        if self.get(&name) == Some(&value) {
            return Some(value);
        }
        self.edit(|map| map.insert(name, value))
    }

    pub fn remove(&mut self, name: &str) -> Option<String> {
        self.get(name)?;
        self.edit(|map| map.remove(name))
    }

    pub fn clear(&mut self) {
        *self = Self::default();
    }

    fn edit<T>(&mut self, change: impl FnOnce(&mut BTreeMap<String, String>) -> T) -> T {
        let mut map = self.to_map();
        let result = change(&mut map);
        *self = map.into();
        result
    }

    fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.entries()
            .map(|(name, value)| (text(name), text(value)))
    }

    fn entries(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        let mut rest = &*self.0;
        let mut next = move || {
            let (length, after) = rest.split_first_chunk()?;
            let field;
            (field, rest) = after.split_at_checked(u32::from_ne_bytes(*length) as usize)?;
            Some(field)
        };
        iter::from_fn(move || Some((next()?, next()?)))
    }
}

/// Loses nothing, since only text is stored.
fn text(field: &[u8]) -> &str {
    str::from_utf8(field).unwrap_or_default()
}

impl From<BTreeMap<String, String>> for TextMap {
    fn from(map: BTreeMap<String, String>) -> Self {
        let fields = map.iter().flat_map(|(name, value)| [name, value]);
        let sizes = fields.clone().map(|field| size_of::<u32>() + field.len());
        let mut bytes = Vec::with_capacity(sizes.sum());
        for field in fields {
            // The API server takes no object of more than a few MiB.
            bytes.extend(u32::try_from(field.len()).unwrap_or(u32::MAX).to_ne_bytes());
            bytes.extend(field.as_bytes());
        }
        Self(bytes.into())
    }
}

impl Extend<(String, String)> for TextMap {
    fn extend<I: IntoIterator<Item = (String, String)>>(&mut self, entries: I) {
        self.edit(|map| map.extend(entries));
    }
}

impl fmt::Debug for TextMap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}

impl<'de> Deserialize<'de> for TextMap {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        BTreeMap::deserialize(deserializer).map(Self::from)
    }
}

impl Serialize for TextMap {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn it_stays_sorted_and_has_each_name_once() {
        let mut map: TextMap = serde_json::from_value(json!({"c": "1", "a": "2"})).unwrap();
        map.extend([("b", "3"), ("c", "4")].map(|(name, value)| (name.into(), value.into())));
        assert_eq!(map.remove("a").as_deref(), Some("2"));
        assert_eq!(map.keys().collect::<Vec<_>>(), ["b", "c"]);
        assert_eq!(json!(map), json!({"b": "3", "c": "4"}));
    }

    #[test]
    fn any_text_is_kept_and_a_value_is_not_a_name() {
        let entries = json!({"": "", "a": "b", "é": "\0".repeat(70_000), "ü": ""});
        let map: TextMap = serde_json::from_value(entries.clone()).unwrap();
        assert_eq!(json!(map), entries);
        assert_eq!([map.get("ü"), map.get("b")], [Some(""), None]);
    }
}
