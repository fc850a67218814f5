//! Each benchmark at a tiny size, only to see that it works.

use std::num::NonZeroUsize;

use volwarden_bench::{Benchmark, Effort};
use volwarden_sandbox::{Result, Sandbox, Suite};

pub fn suites() -> Vec<Suite> {
    use Benchmark::{Admission, Attach, Repair, Sync};

    let name = |benchmark: Benchmark| format!("bench_{benchmark:?}").to_lowercase();
    let add = |suite: Suite, benchmark| {
        suite
            .section(&name(benchmark))
            .exclusive_named("gives_its_figures", move |sandbox| {
                gives_its_figures(sandbox, benchmark)
            })
    };
    let suite = |first: Benchmark| add(Suite::new(name(first), first.options()), first);
    // The other two count all the volumes that CNS has.
    vec![add(suite(Attach), Admission), suite(Repair), suite(Sync)]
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
