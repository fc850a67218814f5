use std::collections::BTreeSet;

use proptest::{
    collection::{btree_map, vec},
    prelude::*,
    sample::select,
    test_runner::RngSeed,
};

use super::*;
use crate::sync::samples::{OURS, claim, cluster, entity, pod, pv, volume};

fn calls(wanted: &[Entity], stored: &Volume) -> Vec<String> {
    let calls = updates(OURS, wanted, stored);
    calls.iter().map(Update::to_string).collect()
}

#[test]
fn only_what_differs_is_sent() {
    let stored = volume(&[pod("p"), claim("data"), pv(&[("a", "1")])]);
    let wanted = |value| [pv(&[("a", value)]), claim("data"), pod("p")];
    assert!(calls(&wanted("1"), &stored).is_empty());
    assert_eq!(calls(&wanted("2"), &stored), ["set PV pv {a=2}"]);
}

#[test]
fn a_replaced_claim_with_two_pods_takes_legal_calls_removals_first() {
    let stored = volume(&[pv(&[]), claim("old"), pod("p0")]);
    assert_eq!(
        calls(&[pv(&[]), claim("new"), pod("p1"), pod("p2")], &stored),
        [
            "remove claim shop/old; remove pod shop/p0",
            "set claim shop/new; set pod shop/p1",
            "set pod shop/p2",
        ]
    );
}

#[test]
fn a_file_volume_takes_one_call() {
    let stored = Volume {
        kind: VolumeKind::File,
        ..volume(&[pv(&[]), pod("p0")])
    };
    assert_eq!(
        calls(&[pv(&[]), pod("p1"), pod("p2")], &stored),
        ["remove pod shop/p0; set pod shop/p1; set pod shop/p2"]
    );
}

#[test]
fn the_stock_syncers_labels_cause_no_write_and_pv_retained_survives_one() {
    let stored = volume(&[pv(&[("pv_missing", "true"), ("pv_retained", "true")])]);
    assert!(calls(&[pv(&[])], &stored).is_empty());
    assert_eq!(
        calls(&[pv(&[("a", "1")])], &stored),
        ["set PV pv {a=1,pv_retained=true}"]
    );
}

#[test]
fn a_volume_that_does_not_list_our_cluster_is_written_even_if_its_entities_match() {
    let stored = Volume {
        clusters: vec![cluster("old")],
        ..volume(&[pv(&[])])
    };
    assert_eq!(calls(&[pv(&[])], &stored), ["set PV pv"]);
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
    let kinds = vec![
        EntityKind::PersistentVolume,
        EntityKind::Claim,
        EntityKind::Pod,
    ];
    let few = select(&["a", "b", RETAINED, MISSING][..]).prop_map(String::from);
    let labels = prop_oneof![
        4 => btree_map(few, "[xy]?", 0..4),
        1 => btree_map("[a-z]{2}", "[xy]?", 30..36),
    ];
    vec((select(clusters), select(kinds), "[a-c]", labels), 0..10).prop_map(|parts| {
        let parts = parts.into_iter();
        let mut entities: Vec<_> = parts
            .map(|(cluster, kind, name, labels)| Entity {
                labels,
                ..entity(cluster, kind, &name, &[])
            })
            .collect();
        let mut seen = BTreeSet::new();
        entities.retain(|entity| seen.insert(entity.id.clone()));
        entities
    })
}

fn of_cluster(volume: &Volume, cluster: &str) -> Vec<Entity> {
    let mut entities = volume.entities.clone();
    entities.retain(|entity| entity.id.cluster_id == cluster);
    entities.sort_by(|a, b| a.id.cmp(&b.id));
    entities
}

/// Checks the end state without the diff's own idea of "equal".
fn assert_matches(volume: &Volume, wanted: &[Entity]) {
    let ours = of_cluster(volume, OURS);
    assert_eq!(ours.len(), wanted.len());
    for entity in wanted {
        let stored = ours.iter().find(|old| old.id == entity.id).unwrap();
        let plain = |name: &str| !name.starts_with("pv_");
        for (name, value) in entity
            .labels
            .iter()
            .take(32)
            .filter(|(name, _)| plain(name))
        {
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
        let before = Volume { kind, clusters: vec![cluster(listed)], ..volume(&stored) };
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
        let (set, rest) = registration(kind, &wanted);
        let mut created = Volume { kind, ..volume(&[]) };
        apply(&mut created, &Update { set, remove: Vec::new() });
        for call in &rest {
            apply(&mut created, call);
        }
        assert_matches(&created, &wanted);
    }
}
