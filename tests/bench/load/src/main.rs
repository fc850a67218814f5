//! The two programs of `cargo sandbox bench admission`. They are apart from the sandbox so that they can be
//! optimised as the product is, while the sandbox is not.

mod connection;
mod empty;
mod send;
/// The webhook's own listener, so that the baseline cannot drift from it.
#[path = "../../../../webhook/src/server.rs"]
mod server;

use clap::Parser;

/// As the webhook has.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

#[derive(Parser)]
enum Command {
    /// Serve as the webhook does, with a handler that only reads the body.
    Empty(empty::Settings),
    /// Keep a server busy, and print what it answered and how fast, as JSON.
    Send(send::Settings),
}

fn main() -> Result {
    match Command::parse() {
        Command::Empty(settings) => empty::serve(settings),
        Command::Send(settings) => send::run(&settings),
    }
}
