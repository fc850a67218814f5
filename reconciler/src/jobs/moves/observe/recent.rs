//! Costly reads that many moves need at once, and so share.

use std::collections::HashMap;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use tokio::sync::Mutex as AsyncMutex;

const LONGEST_KEPT: SignedDuration = SignedDuration::from_mins(1);

/// With the time at which its reading began.
type Slot<T> = Arc<AsyncMutex<Option<(Timestamp, Arc<T>)>>>;

pub struct Recent<T> {
    clock: fn() -> Timestamp,
    slots: Mutex<HashMap<String, Slot<T>>>,
}

impl<T> Recent<T> {
    pub fn new(clock: fn() -> Timestamp) -> Self {
        let slots = Mutex::default();
        Self { clock, slots }
    }

    /// What `read` gives, or gave in a reading that began after `since`.
    pub async fn get<E>(
        &self,
        key: &str,
        since: Timestamp,
        read: impl Future<Output = Result<T, E>>,
    ) -> Result<Arc<T>, E> {
        let slot = self.slots.lock().entry(key.to_owned()).or_default().clone();
        let (mut slot, now) = (slot.lock().await, (self.clock)());
        if let Some((began, kept)) = &*slot
            && *began > since
            && now.duration_since(*began) < LONGEST_KEPT
        {
            return Ok(kept.clone());
        }
        let fresh = Arc::new(read.await?);
        *slot = Some((now, fresh.clone()));
        Ok(fresh)
    }
}
