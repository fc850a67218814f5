//! Bounds what a view keeps of an object. Three bytes of `{},` become a struct of a hundred, so the limit on a
//! body's size does not bound memory. What a view skips, and the length of text, count for nothing.

use std::cell::Cell;
use std::fmt;

use serde::de::{
    self, Deserialize, DeserializeSeed, Deserializer, EnumAccess, MapAccess, SeqAccess, Visitor,
};

/// For all of one object's lists and maps together.
pub(crate) const MAX_ENTRIES: usize = 100_000;
const EXCEEDED: &str = "too many entries";

#[derive(Default)]
pub(crate) struct Bounded<V>(pub V);

impl<'de, V: Deserialize<'de>> Deserialize<'de> for Bounded<V> {
    fn deserialize<D: Deserializer<'de>>(inner: D) -> Result<Self, D::Error> {
        let left = &Cell::new(MAX_ENTRIES);
        V::deserialize(Counting {
            inner,
            left,
            is_struct: false,
        })
        .map(Self)
    }
}

pub(crate) fn is_exceeded(error: &serde_json::Error) -> bool {
    error.to_string().starts_with(EXCEEDED)
}

/// Wraps each of serde's parts in turn, to carry the count down to every list and map.
struct Counting<'a, T> {
    inner: T,
    left: &'a Cell<usize>,
    /// A struct's fields are no entries: it has room for those that it knows, and skips the rest.
    is_struct: bool,
}

impl<'a, T> Counting<'a, T> {
    fn wrap<U>(&self, inner: U, is_struct: bool) -> Counting<'a, U> {
        Counting {
            inner,
            left: self.left,
            is_struct,
        }
    }

    fn count<E: de::Error>(&self) -> Result<(), E> {
        let left = self.left.get().checked_sub(usize::from(!self.is_struct));
        self.left.set(left.ok_or_else(|| E::custom(EXCEEDED))?);
        Ok(())
    }
}

macro_rules! forward {
    ($is_struct:literal: $($method:ident($($argument:ident: $type:ty),*))*) => {$(
        fn $method<V: Visitor<'de>>(self, $($argument: $type,)* visitor: V) -> Result<V::Value, D::Error> {
            let visitor = self.wrap(visitor, $is_struct);
            self.inner.$method($($argument,)* visitor)
        }
    )*};
}

impl<'de, D: Deserializer<'de>> Deserializer<'de> for Counting<'_, D> {
    type Error = D::Error;

    forward! { true: deserialize_struct(name: &'static str, fields: &'static [&'static str]) }
    forward! { false:
        deserialize_any() deserialize_ignored_any() deserialize_option() deserialize_seq() deserialize_map()
        deserialize_str() deserialize_string()
        deserialize_newtype_struct(name: &'static str)
        deserialize_enum(name: &'static str, variants: &'static [&'static str])
    }
    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char bytes byte_buf unit unit_struct tuple tuple_struct identifier
    }
}

macro_rules! visit_leaves {
    ($($method:ident($($value:ident: $type:ty)?))*) => {$(
        fn $method<E: de::Error>(self $(, $value: $type)?) -> Result<V::Value, E> {
            self.inner.$method($($value)?)
        }
    )*};
}

impl<'de, V: Visitor<'de>> Visitor<'de> for Counting<'_, V> {
    type Value = V::Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.expecting(f)
    }

    visit_leaves! {
        visit_unit() visit_none() visit_bool(value: bool) visit_i64(value: i64) visit_u64(value: u64)
        visit_f64(value: f64) visit_str(value: &str) visit_borrowed_str(value: &'de str)
    }

    fn visit_some<D: Deserializer<'de>>(self, inner: D) -> Result<V::Value, D::Error> {
        let inner = self.wrap(inner, false);
        self.inner.visit_some(inner)
    }

    fn visit_newtype_struct<D: Deserializer<'de>>(self, inner: D) -> Result<V::Value, D::Error> {
        let inner = self.wrap(inner, false);
        self.inner.visit_newtype_struct(inner)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, entries: A) -> Result<V::Value, A::Error> {
        let entries = self.wrap(entries, self.is_struct);
        self.inner.visit_seq(entries)
    }

    fn visit_map<A: MapAccess<'de>>(self, entries: A) -> Result<V::Value, A::Error> {
        let entries = self.wrap(entries, self.is_struct);
        self.inner.visit_map(entries)
    }

    /// The enums of Kubernetes are plain words.
    fn visit_enum<A: EnumAccess<'de>>(self, word: A) -> Result<V::Value, A::Error> {
        self.inner.visit_enum(word)
    }
}

impl<'de, A: SeqAccess<'de>> SeqAccess<'de> for Counting<'_, A> {
    type Error = A::Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, A::Error> {
        let entry = self.inner.next_element_seed(self.wrap(seed, false))?;
        entry.map(|entry| self.count().map(|()| entry)).transpose()
    }
}

impl<'de, A: MapAccess<'de>> MapAccess<'de> for Counting<'_, A> {
    type Error = A::Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, A::Error> {
        self.inner.next_key_seed(seed)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, A::Error> {
        self.count()?;
        self.inner.next_value_seed(self.wrap(seed, false))
    }
}

impl<'de, S: DeserializeSeed<'de>> DeserializeSeed<'de> for Counting<'_, S> {
    type Value = S::Value;

    fn deserialize<D: Deserializer<'de>>(self, inner: D) -> Result<S::Value, D::Error> {
        let inner = self.wrap(inner, false);
        self.inner.deserialize(inner)
    }
}
