use std::process::ExitCode;

use clap::Parser;
use volwarden_webhook::Settings;

// One for each of a large node's cores would only cost memory. The second keeps a huge review from holding up the rest.
#[tokio::main(worker_threads = 2)]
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
