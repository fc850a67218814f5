use std::process::ExitCode;

use clap::Parser;
use volwarden_webhook::Settings;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

// A review is over sooner than a second thread could be woken to take it.
#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let settings = Settings::parse();
    settings.logging.install();
    volwarden_shared::supervision::exit_on_panic();
    match volwarden_webhook::run(settings).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!("{error}");
            ExitCode::FAILURE
        }
    }
}
