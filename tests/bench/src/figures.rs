//! A benchmark's results: named numbers, some with a target.

use std::fmt;

use serde_json::{Value, json};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Figures(Vec<Figure>);

#[derive(Clone, Debug, PartialEq)]
struct Figure {
    name: String,
    value: f64,
    target: Option<Target>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Target {
    AtMost(f64),
    AtLeast(f64),
}

/// A count as a figure. None comes near the size at which that would lose precision.
pub(super) fn number(count: impl TryInto<u32>) -> f64 {
    count.try_into().map_or(f64::INFINITY, f64::from)
}

impl Figures {
    pub fn with(mut self, name: impl Into<String>, value: f64) -> Self {
        let (name, target) = (name.into(), None);
        self.0.push(Figure {
            name,
            value,
            target,
        });
        self
    }

    /// Adds another program's figures, under names that start with `prefix`.
    pub(super) fn beside(mut self, prefix: &str, others: Self) -> Self {
        self.0.extend(others.0.into_iter().map(|figure| Figure {
            name: format!("{prefix}{}", figure.name),
            ..figure
        }));
        self
    }

    /// Sets the target of a figure that is already here.
    pub fn at_most(self, name: &str, limit: f64) -> Self {
        self.aiming(name, Target::AtMost(limit))
    }

    pub fn at_least(self, name: &str, limit: f64) -> Self {
        self.aiming(name, Target::AtLeast(limit))
    }

    /// Not a number, if there is no such figure.
    pub fn get(&self, name: &str) -> f64 {
        let found = self.0.iter().find(|figure| figure.name == name);
        found.map_or(f64::NAN, |figure| figure.value)
    }

    /// Of an even number of runs, the higher of the middle two.
    pub(super) fn median(runs: &[Self]) -> Self {
        let mut median = runs.first().cloned().unwrap_or_default();
        for figure in &mut median.0 {
            let mut values: Vec<_> = runs.iter().map(|run| run.get(&figure.name)).collect();
            values.sort_by(f64::total_cmp);
            figure.value = values[values.len() / 2];
        }
        median
    }

    /// One flat object. A whole number has no decimal point.
    pub fn to_json(&self) -> Value {
        let entry = |figure: &Figure| {
            let value = figure.rounded();
            let whole = value.to_string().parse::<i64>();
            (figure.name.clone(), whole.map_or(json!(value), Value::from))
        };
        self.0.iter().map(entry).collect()
    }

    fn aiming(mut self, name: &str, target: Target) -> Self {
        for figure in self.0.iter_mut().filter(|figure| figure.name == name) {
            figure.target = Some(target);
        }
        self
    }
}

impl Figure {
    fn rounded(&self) -> f64 {
        (self.value * 1000.0).round() / 1000.0
    }
}

impl fmt::Display for Figures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = self.0.iter().map(|figure| figure.name.len());
        let width = names.max().unwrap_or_default();
        for figure in &self.0 {
            write!(f, "{:width$}  {:>10}", figure.name, figure.rounded())?;
            let word = |met| if met { "meets" } else { "MISSES" };
            match figure.target {
                Some(Target::AtMost(limit)) => {
                    writeln!(
                        f,
                        "  {} the target of at most {limit}",
                        word(figure.value <= limit)
                    )?;
                }
                Some(Target::AtLeast(limit)) => {
                    writeln!(
                        f,
                        "  {} the target of at least {limit}",
                        word(figure.value >= limit)
                    )?;
                }
                None => writeln!(f)?,
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_figure_has_its_own_median() {
        let run = |(a, b)| Figures::default().with("a", a).with("b", b);
        let median = Figures::median(&[(1.0, 9.0), (3.0, 0.25), (2.0, 0.125)].map(run));
        assert_eq!(median.to_json().to_string(), r#"{"a":2,"b":0.25}"#);
        assert!(median.at_most("a", 1.5).to_string().contains("MISSES"));
    }
}
