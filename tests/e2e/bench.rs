//! Each benchmark at a tiny size, only to see that it works.

use std::num::NonZeroUsize;

use volwarden_bench::{Benchmark, Effort};
use volwarden_sandbox::{Result, Sandbox, Suite};

/// `freeze` shares the sandbox of the suite `agent`.
pub fn suites() -> Vec<Suite> {
    use Benchmark::{Admission, Attach, Audit, Move, Repair, Sync};

    let suite = |first: Benchmark| add(Suite::new(name(first), first.options()), first);
    // The others count all the volumes that CNS has.
    vec![
        add(add(suite(Attach), Admission), Move),
        suite(Repair),
        suite(Sync),
        suite(Audit),
    ]
}

pub fn add(suite: Suite, benchmark: Benchmark) -> Suite {
    suite
        .section(&name(benchmark))
        .exclusive_named("gives_its_figures", move |sandbox| {
            gives_its_figures(sandbox, benchmark)
        })
}

fn name(benchmark: Benchmark) -> String {
    format!("bench_{benchmark:?}").to_lowercase()
}

async fn gives_its_figures(sandbox: Sandbox, benchmark: Benchmark) -> Result {
    let effort = Effort {
        size: NonZeroUsize::new(if benchmark == Benchmark::Freeze { 2 } else { 8 }),
        runs: NonZeroUsize::MIN,
    };
    let itself = sandbox.dir().join("bin/volwarden-webhook");
    let figures = benchmark.measure(&sandbox, effort, Some(&itself)).await?;
    let figures = figures.to_json();
    let values: Vec<_> = figures.as_object().into_iter().flatten().collect();
    assert!(
        !values.is_empty() && values.iter().all(|(_, value)| value.is_number()),
        "{figures}"
    );
    Ok(())
}
