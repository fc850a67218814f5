//! Which of the due runs may be created now. A group's deadline runs from its creation, so one is
//! created only when the groups job can cut it at once.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use itertools::Itertools;
use volwarden_shared::Key;

/// As many as the groups job works on.
const AT_ONCE: usize = 8;
/// So that one namespace's stuck groups leave room for the others'.
const AT_ONCE_IN_A_NAMESPACE: usize = 4;

/// A group that is being cut, or is to be.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Cut {
    pub group: Key,
    /// The volumes, and their nodes if those have agents. No two groups have one at the same time.
    pub locks: BTreeSet<Lock>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lock {
    Volume(String),
    Node(String),
}

/// By the schedule's key. Losing this costs only the order of those that wait.
#[derive(Debug, Default)]
pub struct Turns {
    /// With their places in the line.
    waiting: BTreeMap<Key, (u64, Cut)>,
    /// Until the group shows in the cache, where it counts by itself.
    given: BTreeMap<Key, Cut>,
    /// When each namespace last had a turn.
    served: HashMap<String, u64>,
    clock: u64,
}

impl Turns {
    pub fn ask(&mut self, schedule: &Key, cut: Cut) {
        if let Some(given) = self.given.get_mut(schedule) {
            *given = cut;
            return;
        }
        self.clock += 1;
        let place = self.waiting.get(schedule).map_or(self.clock, |it| it.0);
        self.waiting.insert(schedule.clone(), (place, cut));
    }

    pub fn has(&self, schedule: &Key) -> bool {
        self.given.contains_key(schedule)
    }

    /// Says whether that frees a turn.
    pub fn give_up(&mut self, schedule: &Key) -> bool {
        self.waiting.remove(schedule);
        self.given.remove(schedule).is_some()
    }

    /// Drops the turns whose groups have come, and says whether any schedule waits for one.
    pub fn settle(&mut self, exists: impl Fn(&Key) -> bool) -> bool {
        self.given.retain(|_, cut| !exists(&cut.group));
        if self.waiting.is_empty() {
            self.served.clear();
        }
        !self.waiting.is_empty()
    }

    /// Gives out the turns that the `busy` groups leave, to each namespace in rotation, and says to whom.
    pub fn deal(&mut self, busy: &[Cut]) -> Vec<Key> {
        let mut dealt = Vec::new();
        while let Some(schedule) = self.next(busy)
            && let Some((_, cut)) = self.waiting.remove(&schedule)
        {
            self.clock += 1;
            self.served.insert(schedule.namespace.clone(), self.clock);
            self.given.insert(schedule.clone(), cut);
            dealt.push(schedule);
        }
        dealt
    }

    fn next(&self, busy: &[Cut]) -> Option<Key> {
        let cuts = || busy.iter().chain(self.given.values());
        let counts = cuts().counts_by(|cut| &cut.group.namespace);
        // Groups that are made by hand know no bound.
        let shares = counts.values().map(|it| AT_ONCE_IN_A_NAMESPACE.min(*it));
        if shares.sum::<usize>() >= AT_ONCE {
            return None;
        }
        let count = |key: &Key| counts.get(&key.namespace).copied().unwrap_or(0);
        let locked: BTreeSet<_> = cuts().flat_map(|cut| &cut.locks).collect();
        let free = self.waiting.iter().filter(|(key, (_, cut))| {
            count(key) < AT_ONCE_IN_A_NAMESPACE && !cut.locks.iter().any(|it| locked.contains(it))
        });
        let first = free
            .min_by_key(|(key, (place, _))| (count(key), self.served.get(&key.namespace), *place));
        first.map(|(key, _)| key.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cut(namespace: &str, name: impl std::fmt::Display, node: Option<&str>) -> Cut {
        let group = Key::new(namespace, name.to_string());
        let mut locks = BTreeSet::from([Lock::Volume(group.to_string())]);
        locks.extend(node.map(|name| Lock::Node(name.to_owned())));
        Cut { group, locks }
    }

    fn waiting(cuts: impl IntoIterator<Item = Cut>) -> Turns {
        let mut turns = Turns::default();
        for cut in cuts {
            turns.ask(&cut.group.clone(), cut);
        }
        turns
    }

    /// The batches in which they get their turns, if each batch ends before the next.
    fn batches(mut turns: Turns, stuck: &[Cut]) -> Vec<Vec<Key>> {
        let batch = || {
            turns.settle(|_| true);
            Some(turns.deal(stuck)).filter(|dealt| !dealt.is_empty())
        };
        std::iter::from_fn(batch).collect()
    }

    #[test]
    fn five_hundred_all_get_one_turn_and_only_eight_at_once() {
        let cuts = (0..500).map(|it| cut(&format!("ns{}", it % 10), it, None));
        let batches = batches(waiting(cuts), &[]);
        assert_eq!(batches.iter().map(Vec::len).max(), Some(8));
        assert_eq!(batches.concat().into_iter().unique().count(), 500);
        assert_eq!(batches.len(), 63);
    }

    #[test]
    fn a_node_has_one_at_a_time_and_a_long_line_delays_a_latecomer_by_one() {
        let many = (0..20).map(|it| cut("many", it, Some("node")));
        let batches = batches(waiting(many.chain([cut("one", 0, Some("node"))])), &[]);
        assert_eq!(batches.len(), 21);
        assert_eq!(batches[1], [Key::new("one", "0")]);
    }

    #[test]
    fn stuck_groups_hold_up_only_their_own_namespace_and_node() {
        let stuck: Vec<_> = (0..20).map(|it| cut("stuck", it, Some("a"))).collect();
        let cuts = [
            cut("stuck", "next", None),
            cut("other", "there", Some("a")),
            cut("other", "elsewhere", Some("b")),
        ];
        assert_eq!(
            batches(waiting(cuts), &stuck),
            [[Key::new("other", "elsewhere")]]
        );
    }

    #[test]
    fn a_turn_counts_until_its_group_shows_or_it_is_given_up() {
        let mut turns = waiting((0..5).map(|it| cut("shop", it, None)));
        assert_eq!(turns.deal(&[]).len(), 4);
        turns.settle(|_| false);
        assert_eq!(turns.deal(&[]), []);
        assert!(turns.give_up(&Key::new("shop", "0")));
        assert_eq!(turns.deal(&[]), [Key::new("shop", "4")]);
    }
}
