//! Keeps what each piece of a job's work remembers from one turn to the next.

use std::collections::HashMap;
use std::fmt::Display;
use std::hash::Hash;

use parking_lot::Mutex;

use super::{job::Job, queue::Next, rounds::Runner};

pub struct Memories<J: Job>(Mutex<HashMap<J::Key, J::Memory>>);

impl<J: Job> Default for Memories<J> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<J: Job<Key: Eq + Hash, Memory: Default + PartialEq, Error: Display>> Memories<J> {
    /// [`Runner::turn`], with the key's own memory. Work that is over leaves an empty one, which is not kept.
    pub async fn turn(&self, runner: &Runner, job: &J, key: J::Key) -> Next {
        let mut memory = self.0.lock().remove(&key).unwrap_or_default();
        let next = runner.turn(job, &key, &mut memory).await;
        if memory != J::Memory::default() {
            self.0.lock().insert(key, memory);
        }
        next
    }
}
