//! The serving certificate: where it comes from, and how it is replaced under live traffic.

mod authority;
mod files;
mod pair;
mod self_managed;
mod serving;
mod trust;

use std::path::PathBuf;
use std::time::Duration;

pub(crate) use serving::Serving;

/// Leaves an API server time to learn of each new authority before the old one ends.
const SHORTEST_LIFETIME: Duration = Duration::from_secs(20);
const LONGEST_LIFETIME: Duration = Duration::from_hours(24 * 3650);

#[derive(Debug, clap::Args)]
#[group(id = "certificates")]
#[command(next_help_heading = "Certificates")]
pub(crate) struct Settings {
    /// The name of this webhook's Service, of its two webhook configurations and, with `-ca`
    /// appended, of the Secret that holds the self-managed authority.
    #[arg(long, default_value = "volwarden-webhook")]
    name: String,

    /// Serve tls.crt and tls.key from this folder, instead of a self-managed certificate.
    #[arg(long, value_name = "FOLDER")]
    tls_dir: Option<PathBuf>,

    /// How long a self-managed authority is valid. It is renewed when a third of that is left.
    #[arg(long, value_name = "DURATION", default_value = "90d", value_parser = lifetime)]
    certificate_lifetime: Duration,
}

fn lifetime(text: &str) -> Result<Duration, String> {
    let lifetime = humantime::parse_duration(text).map_err(|error| error.to_string())?;
    (SHORTEST_LIFETIME..=LONGEST_LIFETIME)
        .contains(&lifetime)
        .then_some(lifetime)
        .ok_or_else(|| "give a duration from 20s to 3650d".to_owned())
}

/// Keeps `serving` supplied with a valid certificate, until dropped.
pub(crate) async fn maintain(
    settings: Settings,
    client: kube::Client,
    namespace: &str,
    serving: &Serving,
) {
    let host = format!("{}.{namespace}.svc", settings.name);
    if let Some(folder) = settings.tls_dir {
        files::follow(&folder, &host, serving).await;
    } else {
        let lifetime = settings.certificate_lifetime;
        self_managed::Manager::new(&client, namespace, &settings.name, host, lifetime)
            .run(serving)
            .await;
    }
}
