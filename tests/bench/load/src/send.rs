//! The load generator. Each connection has one request open at a time, as an API server's does.

use std::{
    fs,
    net::SocketAddr,
    path::PathBuf,
    time::{Duration, Instant},
};

use futures::future::try_join_all;
use serde_json::json;

use crate::{
    Result,
    connection::{self, Connection},
};

const CONNECTIONS: usize = 32;

#[derive(clap::Args)]
pub struct Settings {
    address: SocketAddr,
    /// The name that the server's certificate must have.
    host: String,
    /// A PEM file with the certificates to trust.
    authorities: PathBuf,
    /// A file with a path, a space and a body on each line.
    requests: PathBuf,
    #[arg(value_parser = humantime::parse_duration)]
    duration: Duration,
}

/// A request, and the first answer to it. The sandbox judges that one, and every later one must equal it.
struct Exchange {
    request: Vec<u8>,
    answer: String,
}

#[tokio::main(flavor = "current_thread")]
pub async fn run(settings: &Settings) -> Result {
    let tls = connection::trusting(&settings.authorities)?;
    let open = |_| Connection::open(&tls, settings.address, &settings.host);
    let mut connections = try_join_all((0..CONNECTIONS).map(open)).await?;

    let mut exchanges = Vec::new();
    for line in fs::read_to_string(&settings.requests)?.lines() {
        let (path, body) = line.split_once(' ').ok_or("a request has no body")?;
        let request = connection::post(&settings.host, path, body);
        let answer = str::from_utf8(connections[0].exchange(&request).await?)?.to_owned();
        exchanges.push(Exchange { request, answer });
    }

    let start = Instant::now();
    let busy = connections
        .into_iter()
        .enumerate()
        .map(|(number, connection)| {
            let own_order = exchanges.iter().cycle();
            let own_order = own_order.skip(number * exchanges.len() / CONNECTIONS);
            repeat(connection, own_order, start + settings.duration)
        });
    let mut latencies = try_join_all(busy).await?.concat();
    let seconds = start.elapsed().as_secs_f64();

    latencies.sort_unstable();
    let milliseconds = |percentile: usize| {
        let latency = latencies.get(latencies.len() * percentile / 100);
        latency.map(|latency| latency.as_secs_f64() * 1000.0)
    };
    let answers: Vec<_> = exchanges.iter().map(|it| &it.answer).collect();
    let report = json!({
        "answers": answers,
        "repeats": latencies.len(),
        "seconds": seconds,
        "p50_ms": milliseconds(50),
        "p99_ms": milliseconds(99),
    });
    println!("{report}");
    Ok(())
}

/// Gives the time that each exchange took.
async fn repeat(
    mut connection: Connection,
    exchanges: impl Iterator<Item = &Exchange>,
    until: Instant,
) -> Result<Vec<Duration>> {
    let mut latencies = Vec::new();
    for Exchange { request, answer } in exchanges {
        let sent = Instant::now();
        let again = connection.exchange(request).await?;
        if again != answer.as_bytes() {
            let again = String::from_utf8_lossy(again);
            return Err(format!("one request was answered {answer}, and then {again}").into());
        }
        latencies.push(sent.elapsed());
        if sent >= until {
            break;
        }
    }
    Ok(latencies)
}
