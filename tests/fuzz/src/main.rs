//! libFuzzer's entry point, for the target that `FUZZ_TARGET` names.

#![no_main]

use std::{env, sync::LazyLock};

use volwarden_fuzz::{TARGETS, Target};

#[expect(clippy::expect_used, reason = "libFuzzer has no other way to fail")]
static TARGET: LazyLock<Target> = LazyLock::new(|| {
    let wanted = env::var("FUZZ_TARGET").unwrap_or_default();
    let found = TARGETS.into_iter().find(|(name, _)| *name == wanted);
    found
        .expect("FUZZ_TARGET names a folder in tests/fuzz/seeds")
        .1
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| TARGET(input));
