//! Counts of what the webhook decides.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use volwarden_policy::{Finding, Rule, Verdict};
use volwarden_shared::monitoring::Metrics;

type Label = (&'static str, &'static str);

/// What became of a whole review.
#[derive(Clone, Copy)]
pub(crate) enum Outcome {
    Allowed,
    Mutated,
    Denied,
    Unreadable,
}

pub(crate) struct Counters {
    /// By [`Outcome`]. They are looked up once, since every review counts here.
    reviews: [Counter; 4],
    findings: Family<[Label; 2], Counter>,
}

impl Counters {
    pub fn new(metrics: &Metrics) -> Self {
        let reviews = Family::<[Label; 1], Counter>::default();
        let reviews =
            metrics.register("admission_reviews", "Reviews answered, by outcome", reviews);
        let help = "Broken rules, by rule and by whether the write was denied or only warned";
        let counters = Self {
            reviews: ["allowed", "mutated", "denied", "unreadable"]
                .map(|outcome| reviews.get_or_create_owned(&[("outcome", outcome)])),
            findings: metrics.register("admission_verdicts", help, Family::default()),
        };
        // A series that starts at zero shows its first increase.
        for rule in Rule::ALL {
            counters.of(rule, Verdict::Denied);
            counters.of(rule, Verdict::Warned);
        }
        counters
    }

    pub fn count_review(&self, outcome: Outcome) {
        self.reviews[outcome as usize].inc();
    }

    pub fn count_finding(&self, finding: &Finding) {
        self.of(finding.rule, finding.verdict).inc();
    }

    fn of(&self, rule: Rule, verdict: Verdict) -> Counter {
        self.findings
            .get_or_create_owned(&[("rule", rule.id()), ("verdict", verdict.name())])
    }
}
