//! Fuzz targets for everything that Volwarden parses. Each takes any bytes, and panics if a promise is broken.
//!
//! `tests/fuzz/run` gives them to libFuzzer, and `cargo test` gives them seeded mutations of `tests/fuzz/seeds`.

#![expect(
    clippy::expect_used,
    clippy::missing_panics_doc,
    reason = "a panic is how a target reports"
)]

pub mod admission;

use serde_json::json;
use volwarden_reconciler::vcenters::describe_config;
use volwarden_shared::views::group::{GroupContentStatus, HandlePair, HandlePairs, ListField};
use volwarden_vsphere::{DatastorePath, DiskUuid};

pub type Target = fn(&[u8]);

/// By the name of their folder of seeds.
pub const TARGETS: [(&str, Target); 5] = [
    ("soap", soap),
    ("review", admission::review),
    ("config", config),
    ("path", path),
    ("handle", handle),
];

/// Whatever vCenter says, an error is one short line, fit for a condition.
pub fn soap(input: &[u8]) {
    for message in volwarden_vsphere::fuzzing::read_reply(&String::from_utf8_lossy(input)) {
        assert!(
            message.chars().count() <= 4096 && !message.contains(char::is_control),
            "{message:?}"
        );
    }
}

/// No report shows a password or can upset a terminal, and line ends make no difference.
pub fn config(input: &[u8]) {
    const PASSWORD: &str = "hunter2";
    let check = |file: Vec<u8>| describe_config(file).unwrap_or_else(|error| error.to_string());
    let report = check([input, format!("\npassword = \"{PASSWORD}\"\n").as_bytes()].concat());
    assert!(
        !report.contains(|c: char| c.is_control() && c != '\n'),
        "{report:?}"
    );

    let Ok(text) = std::str::from_utf8(input) else {
        return;
    };
    // After a backslash, the line that was added continues another key's value.
    if !text.contains("hunter") && !text.contains('\\') {
        assert!(!report.contains(PASSWORD), "{report}");
    }
    if !text.contains('\r') {
        assert_eq!(
            check(text.replace('\n', "\r\n").into()),
            check(input.to_vec())
        );
    }
}

/// A path or UUID that has been stored as text reads back as the same one, and a path stays on its datastore.
pub fn path(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    if let Ok(uuid) = text.parse::<DiskUuid>() {
        assert_eq!(uuid.to_string().parse(), Ok(uuid));
    }
    let Ok(path) = text.parse::<DatastorePath>() else {
        return;
    };
    assert!(
        path.path.split('/').all(|segment| segment != ".."),
        "{path:?}"
    );
    assert_eq!(path.folder().join(path.file_name()), path);
    for place in [path.folder(), path] {
        assert_eq!(place.to_string().parse(), Ok(place));
    }
}

/// A snapshot handle splits in one way only, and a list of them survives either spelling.
pub fn handle(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let parts: Vec<_> = text.split('+').collect();
    let expected = match parts[..] {
        [volume, snapshot] if !parts.contains(&"") => Some((volume, snapshot)),
        _ => None,
    };
    assert_eq!(HandlePair::split(&text), expected);

    let Ok(pairs) = serde_json::from_slice::<HandlePairs>(input) else {
        return;
    };
    for field in [ListField::PairList, ListField::InfoList] {
        let written = json!({field.name(): pairs.spelled_as(field)});
        let status: GroupContentStatus =
            serde_json::from_value(written).expect("a status that we wrote");
        assert!(status.pairs.same_handles(&pairs));
    }
}
