//! `cargo conformance`.

use std::process::ExitCode;

use clap::Parser;
use volwarden_conformance::{Arguments, run};

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    run(&Arguments::parse()).await
}
