use std::process::ExitCode;

use clap::Parser;
use volwarden_webhook::Settings;

#[tokio::main]
async fn main() -> ExitCode {
    let settings = Settings::parse();
    settings.logging.install();
    match volwarden_webhook::run(settings).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!("{error}");
            ExitCode::FAILURE
        }
    }
}
