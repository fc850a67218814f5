//! The policy on the table of cases, with no cluster.
#![cfg(test)]

mod harness;
mod properties;
mod reference;
mod reviews;
mod rules;
#[allow(dead_code, reason = "some columns are only for the end-to-end tests")]
mod table;
mod velero;
