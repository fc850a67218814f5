//! Each benchmark at a tiny size, only to see that it works.

use std::num::NonZeroUsize;

use clap::ValueEnum;
use volwarden_bench::{Benchmark, Effort};
use volwarden_sandbox::{Result, Sandbox, Suite};

pub fn suites() -> Vec<Suite> {
    let suite = |&benchmark: &Benchmark| {
        Suite::new(
            format!("bench_{benchmark:?}").to_lowercase(),
            benchmark.options(),
        )
        .exclusive_named("gives_its_figures", move |sandbox| {
            gives_its_figures(sandbox, benchmark)
        })
    };
    Benchmark::value_variants().iter().map(suite).collect()
}

async fn gives_its_figures(sandbox: Sandbox, benchmark: Benchmark) -> Result {
    let effort = Effort {
        size: NonZeroUsize::new(8),
        runs: NonZeroUsize::MIN,
    };
    let figures = benchmark.measure(&sandbox, effort).await?.to_json();
    let values: Vec<_> = figures.as_object().into_iter().flatten().collect();
    assert!(
        !values.is_empty() && values.iter().all(|(_, value)| value.is_number()),
        "{figures}"
    );
    Ok(())
}
