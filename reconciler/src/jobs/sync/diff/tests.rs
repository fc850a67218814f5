use proptest::collection::{btree_map, vec};
use proptest::{prelude::*, sample::select, test_runner::RngSeed};

use super::*;
use crate::jobs::sync::samples::{OURS, claim, cluster, entity, listed_by, pod, pv, volume};

fn calls(wanted: &[Entity], stored: &Volume) -> Vec<String> {
    let calls = updates(OURS, wanted, stored);
    calls.iter().map(Update::to_string).collect()
}

#[test]
fn only_what_differs_is_sent_in_legal_calls() {
    let (bare, labelled) = (|| pv(&[]), |value| pv(&[("a", value)]));
    let full = volume(&[pod("p"), claim("data"), labelled("1")]);
    let marked = volume(&[pv(&[("pv_missing", "true"), ("pv_retained", "true")])]);
    let mut share = volume(&[bare(), pod("p0")]);
    share.kind = VolumeKind::File;
    #[rustfmt::skip]
    let cases: [(&[_], _, &[_]); 7] = [
        (&[labelled("1"), claim("data"), pod("p")], &full, &[]),
        (&[labelled("2"), claim("data"), pod("p")], &full, &["set PV pv {a=2}"]),
        // Removals go first.
        (&[labelled("1"), claim("new"), pod("p1"), pod("p2")], &full,
            &["remove claim shop/data; remove pod shop/p", "set claim shop/new; set pod shop/p1", "set pod shop/p2"]),
        // A file volume takes one call.
        (&[bare(), pod("p1"), pod("p2")], &share, &["remove pod shop/p0; set pod shop/p1; set pod shop/p2"]),
        // The stock syncer's labels cause no write, and `pv_retained` survives one.
        (&[bare()], &marked, &[]),
        (&[labelled("1")], &marked, &["set PV pv {a=1,pv_retained=true}"]),
        // A volume that does not list our cluster is written even if its entities match.
        (&[bare()], &listed_by(&["old"], &[bare()]), &["set PV pv"]),
    ];
    for (wanted, stored, expected) in cases {
        assert_eq!(calls(wanted, stored), expected);
    }
}

#[test]
fn labels_past_the_limit_are_left_out_but_not_taken_from_a_server_that_kept_them() {
    let mut wanted = pv(&[]);
    wanted.labels = (10..50).map(|n| (n.to_string(), String::new())).collect();
    let wanted = [wanted];
    let sent = &updates(OURS, &wanted, &volume(&[]))[0].set;
    let names: Vec<_> = sent[0].labels.keys().cloned().collect();
    assert_eq!(names, (10..42).map(|n| n.to_string()).collect::<Vec<_>>());
    assert!(calls(&wanted, &volume(sent)).is_empty());
    assert!(calls(&wanted, &volume(&wanted)).is_empty());
}

/// CNS's rules for one call, as its documents state them.
fn apply(volume: &mut Volume, call: &Update) {
    let named: Vec<_> = call.set.iter().chain(&call.remove).collect();
    assert!(!named.is_empty(), "an empty update fails");
    let kinds: BTreeSet<_> = named.iter().map(|entity| &entity.id.kind).collect();
    assert!(volume.kind == VolumeKind::File || kinds.len() == named.len());
    assert!(call.set.iter().all(|entity| entity.labels.len() <= 32));
    for entity in named {
        volume.entities.retain(|old| old.id != entity.id);
    }
    volume.entities.extend(call.set.iter().cloned());
    volume.clusters.push(cluster(OURS));
}

fn entities(clusters: &'static [&'static str]) -> impl Strategy<Value = Vec<Entity>> {
    use EntityKind::{Claim, PersistentVolume, Pod};
    let kinds = vec![PersistentVolume, Claim, Pod];
    let few = select(&["a", "b", RETAINED, MISSING][..]).prop_map(String::from);
    let labels = prop_oneof![
        4 => btree_map(few, "[xy]?", 0..4),
        1 => btree_map("[a-z]{2}", "[xy]?", 30..36),
    ];
    let one = (select(clusters), select(kinds), "[a-c]", labels);
    let one = one.prop_map(|(cluster, kind, name, labels)| Entity {
        labels,
        ..entity(cluster, kind, &name, &[])
    });
    vec(one, 0..10).prop_map(|all| all.into_iter().unique_by(|it| it.id.clone()).collect())
}

fn of_cluster(volume: &Volume, cluster: &str) -> Vec<Entity> {
    let entities = entities_of(volume, cluster).cloned();
    entities.sorted_by_key(|it| it.id.clone()).collect()
}

/// Checks the end state without the diff's own idea of "equal".
fn assert_matches(volume: &Volume, wanted: &[Entity]) {
    let ours = of_cluster(volume, OURS);
    assert_eq!(ours.len(), wanted.len());
    for entity in wanted {
        let stored = ours.iter().find(|old| old.id == entity.id).unwrap();
        let plain = |name: &str| !name.starts_with("pv_");
        let sent = entity.labels.iter().take(32);
        for (name, value) in sent.filter(|(name, _)| plain(name)) {
            assert_eq!(stored.labels.get(name), Some(value));
        }
        let mut names = stored.labels.keys();
        assert!(names.all(|name| !plain(name) || entity.labels.contains_key(name)));
    }
    assert_eq!(updates(OURS, wanted, volume), []);
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000,
        rng_seed: RngSeed::Fixed(5),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn from_any_state_every_call_is_legal_and_the_second_diff_is_empty(
        wanted in entities(&[OURS]),
        stored in entities(&[OURS, OURS, "theirs"]),
        kind in select(&[VolumeKind::Block, VolumeKind::File][..]),
        listed in select(&[OURS, OURS, "theirs"][..]),
    ) {
        let before = Volume { kind, ..listed_by(&[listed], &stored) };
        let mut after = before.clone();
        for call in updates(OURS, &wanted, &before) {
            apply(&mut after, &call);
        }
        assert_matches(&after, &wanted);
        prop_assert_eq!(of_cluster(&after, "theirs"), of_cluster(&before, "theirs"));
    }

    #[test]
    fn any_registration_is_legal_and_complete(
        wanted in entities(&[OURS]).prop_filter("there is always a PV", |all| !all.is_empty()),
        kind in select(&[VolumeKind::Block, VolumeKind::File][..]),
    ) {
        let calls = registration(kind, &wanted);
        let mut created = Volume { kind, ..volume(&[]) };
        prop_assert!(calls[0].remove.is_empty());
        for call in &calls {
            apply(&mut created, call);
        }
        assert_matches(&created, &wanted);
    }
}
