//! The control loop of every stand-in.
//!
//! A pass reads live, and runs again when its object changes, when an object that it followed
//! changes, or after a pause if it failed. Nothing else wakes it, so an idle stand-in is silent.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::future::BoxFuture;
use futures::stream::{self, FuturesUnordered};
use parking_lot::Mutex;
use serde_json::Value;

use super::objects::{Change, Key, Objects};
use crate::Result;

const FIRST_RETRY: Duration = Duration::from_millis(50);
const LONGEST_RETRY: Duration = Duration::from_secs(3);

/// For each followed object, by kind and key, the passes to repeat when it changes.
type Followers = HashMap<(&'static str, Key), HashSet<Key>>;

/// One attempt at bringing one object to its wanted state.
pub struct Pass {
    pub key: Key,
    followers: Arc<Mutex<Followers>>,
}

impl Pass {
    /// Reads an object of a [watched](Watch) kind, and repeats this pass when it next changes.
    pub async fn follow(&self, objects: &Objects, key: &Key) -> Result<Option<Value>> {
        let followed = (objects.kind.name, key.clone());
        self.followers
            .lock()
            .entry(followed)
            .or_default()
            .insert(self.key.clone());
        objects.get(key).await
    }
}

/// A kind to watch, and the key that a change to one of its objects wakes besides its followers.
pub struct Watch<'a>(pub &'a Objects, pub fn(&Value) -> Option<Key>);

impl<'a> Watch<'a> {
    pub fn own(objects: &'a Objects) -> Self {
        Self(objects, |object| Some(Key::of(object)))
    }

    pub fn followed(objects: &'a Objects) -> Self {
        Self(objects, |_| None)
    }
}

enum Step {
    Ended(Key, Result),
    Rested(Key),
}

/// Runs passes for ever: one at a time for a key, and those of different keys side by side.
pub async fn control<F>(watches: &[Watch<'_>], reconcile: impl Fn(Pass) -> F)
where
    F: Future<Output = Result> + Send,
{
    let followers = Arc::<Mutex<Followers>>::default();
    let mut changes = stream::SelectAll::new();
    for &Watch(objects, wakes) in watches {
        let (kind, followers) = (objects.kind.name, followers.clone());
        let woken = move |change| stream::iter(woken(&mut followers.lock(), kind, wakes, change));
        changes.push(objects.changes().flat_map(woken).boxed());
    }
    // The value says whether the key was woken again while its pass ran.
    let mut running = HashMap::<Key, bool>::new();
    let mut pauses = HashMap::<Key, Duration>::new();
    let mut steps = FuturesUnordered::<BoxFuture<'_, Step>>::new();
    loop {
        let key = tokio::select! {
            Some(key) = changes.next() => key,
            Some(step) = steps.next() => match step {
                Step::Rested(key) => key,
                Step::Ended(key, result) => {
                    let woken_meanwhile = running.remove(&key).unwrap_or_default();
                    let pause = pauses.remove(&key).unwrap_or(FIRST_RETRY);
                    if let Err(error) = result {
                        tracing::debug!(%key, %error, "a stand-in will try again");
                        pauses.insert(key.clone(), LONGEST_RETRY.min(pause * 2));
                        if !woken_meanwhile {
                            steps.push(Box::pin(rest(key.clone(), pause)));
                        }
                    }
                    if !woken_meanwhile {
                        continue;
                    }
                    key
                }
            },
            else => return,
        };
        if running
            .insert(key.clone(), running.contains_key(&key))
            .is_none()
        {
            let pass = reconcile(Pass {
                key: key.clone(),
                followers: followers.clone(),
            });
            steps.push(Box::pin(async { Step::Ended(key, pass.await) }));
        }
    }
}

async fn rest(key: Key, pause: Duration) -> Step {
    tokio::time::sleep(pause).await;
    Step::Rested(key)
}

fn woken(
    followers: &mut Followers,
    kind: &'static str,
    wakes: fn(&Value) -> Option<Key>,
    change: Change,
) -> HashSet<Key> {
    match change {
        Change::Restarted => {
            let of_this_kind = followers.extract_if(|(followed, _), _| *followed == kind);
            of_this_kind.flat_map(|(_, keys)| keys).collect()
        }
        Change::Touched(object) => {
            let mut keys = followers
                .remove(&(kind, Key::of(&object)))
                .unwrap_or_default();
            keys.extend(wakes(&object));
            keys
        }
    }
}
