//! Keeps states small and quick to hash, and answers each costly question once.

use std::{
    any::{Any, TypeId},
    collections::HashMap,
    fmt,
    hash::{Hash, Hasher},
    ops::Deref,
    ptr,
};

use parking_lot::Mutex;

/// A value that is stored once, and so is compared by its address.
pub struct Interned<T: 'static>(pub &'static T);

#[derive(Default)]
pub struct Pool(Mutex<HashMap<u64, &'static (dyn Any + Sync)>>);

impl Pool {
    /// What `make` gave when this question was first asked.
    pub fn recall<T: Sync>(
        &self,
        question: impl Hash,
        make: impl FnOnce() -> Interned<T>,
    ) -> Interned<T> {
        let key = fingerprint(&(TypeId::of::<T>(), question));
        let known = self.0.lock().get(&key).copied();
        let answer: &dyn Any = known.unwrap_or_else(|| {
            let answer = make().0;
            self.0.lock().insert(key, answer);
            answer
        });
        Interned(answer.downcast_ref().expect("the key has the type"))
    }

    /// The one value with this identity.
    pub fn keep<T: Sync>(&self, identity: impl Hash, make: impl FnOnce() -> T) -> Interned<T> {
        self.recall(identity, || Interned(Box::leak(Box::new(make()))))
    }

    /// Goes by the value's debug text, because the product's types have no need to be `Hash`.
    pub fn intern<T: Sync + fmt::Debug>(&self, value: T) -> Interned<T> {
        self.keep(format!("{value:?}"), || value)
    }
}

impl<T> Deref for Interned<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0
    }
}

impl<T> Clone for Interned<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Interned<T> {}

impl<T> PartialEq for Interned<T> {
    fn eq(&self, other: &Self) -> bool {
        ptr::eq(self.0, other.0)
    }
}

impl<T> Hash for Interned<T> {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write_usize(ptr::from_ref(self.0).addr());
    }
}

impl<T> fmt::Debug for Interned<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:p}", self.0)
    }
}

pub fn fingerprint(value: &impl Hash) -> u64 {
    let mut mixer = Mixer(1);
    value.hash(&mut mixer);
    mixer.finish()
}

/// One multiplication a field.
struct Mixer(u64);

impl Hasher for Mixer {
    fn write_u64(&mut self, word: u64) {
        let product = (self.0 ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        self.0 = product ^ (product >> 32) ^ 0x5555_5555_5555_5555;
    }

    fn write_u8(&mut self, byte: u8) {
        self.write_u64(byte.into());
    }

    fn write_usize(&mut self, word: usize) {
        self.write_u64(word as u64);
    }

    fn write(&mut self, bytes: &[u8]) {
        let (words, rest) = bytes.as_chunks();
        for word in words {
            self.write_u64(u64::from_le_bytes(*word));
        }
        for byte in rest {
            self.write_u8(*byte);
        }
    }

    fn finish(&self) -> u64 {
        self.0
    }
}
