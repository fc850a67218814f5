//! Keeps states small and quick to hash, which decides how far an unoptimised build can search.

use std::{
    collections::HashMap,
    fmt,
    hash::{Hash, Hasher},
    ops::Deref,
    ptr,
};

use parking_lot::Mutex;

/// A value that is stored once, and so is compared by its address.
pub struct Interned<T: 'static>(&'static T);

pub struct Pool<T: 'static>(Mutex<HashMap<u64, Interned<T>>>);

impl<T: fmt::Debug> Pool<T> {
    /// Goes by the value's debug text, because the product's types have no need to be `Hash`.
    pub fn intern(&self, value: T) -> Interned<T> {
        let key = fingerprint(&format!("{value:?}"));
        let mut values = self.0.lock();
        *values
            .entry(key)
            .or_insert_with(|| Interned(Box::leak(Box::new(value))))
    }

    /// What `make` gave when this question was first asked.
    pub fn recall(&self, question: &impl Hash, make: impl FnOnce() -> T) -> Interned<T> {
        let key = fingerprint(question);
        let known = self.0.lock().get(&key).copied();
        known.unwrap_or_else(|| {
            let answer = self.intern(make());
            self.0.lock().insert(key, answer);
            answer
        })
    }
}

impl<T> Default for Pool<T> {
    fn default() -> Self {
        Self(Mutex::default())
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

/// One multiplication a field. Library hashers rely on inlining, which this build does not do.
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
        for byte in bytes {
            self.write_u8(*byte);
        }
    }

    fn finish(&self) -> u64 {
        self.0
    }
}
