//! Runs all of Volwarden on one machine, for the demo, the tests and the benchmarks.
