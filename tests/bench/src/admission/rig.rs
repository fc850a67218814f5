//! A server on one core, and the load generator on another.

use std::{
    fs,
    net::{Ipv4Addr, SocketAddr},
    path::{self, Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use k8s_openapi::api::core::v1::Secret;
use serde::Deserialize;
use tokio::{
    net::{TcpListener, TcpStream},
    process::{Child, Command},
};

use volwarden_sandbox::{
    AtPath, Error, ONE_TICK, RELEASE, RELEASE_NAMESPACE, Replica, Result, Sandbox, Usage, ensure,
    eventually,
};

use crate::figures::number;

const WEBHOOK_PORT: u16 = 8443;
const BASELINE_PORT: u16 = 8444;
const OTHER_PORT: u16 = 8445;

pub struct Rig<'a> {
    sandbox: &'a Sandbox,
    program: PathBuf,
    server_core: String,
    generator_core: String,
}

pub struct Server {
    address: SocketAddr,
    process: u32,
    authorities: PathBuf,
    /// Ends a server of the rig's own when this is dropped.
    _child: Option<Child>,
}

/// What the load generator saw, and what it cost the server.
#[derive(Deserialize)]
pub struct Report {
    /// The first answer to each request. Every repeat got the same.
    pub answers: Vec<String>,
    repeats: usize,
    seconds: f64,
    pub p50_ms: f64,
    pub p99_ms: f64,
    #[serde(skip)]
    cpu_seconds: f64,
    #[serde(skip)]
    pub peak_rss_mib: f64,
}

impl Report {
    pub fn per_second(&self) -> f64 {
        number(self.repeats) / self.seconds
    }

    pub fn per_cpu_second(&self) -> f64 {
        number(self.answers.len() + self.repeats) / self.cpu_seconds.max(ONE_TICK)
    }
}

impl<'a> Rig<'a> {
    pub async fn new(sandbox: &'a Sandbox) -> Result<Self> {
        let status = fs::read_to_string("/proc/self/status").at("/proc/self/status")?;
        let mut lines = status.lines();
        let allowed = lines.find_map(|line| line.strip_prefix("Cpus_allowed_list:"));
        // Such as "0-3,8".
        let mut cores = allowed.unwrap_or("0").trim().split([',', '-']);
        let first = cores.next().unwrap_or_default();
        Ok(Self {
            sandbox,
            program: sandbox.load_generator().await?,
            server_core: cores.next_back().unwrap_or(first).to_owned(),
            generator_core: first.to_owned(),
        })
    }

    pub async fn webhook(&self, replica: &Replica) -> Result<Server> {
        let ns = self.sandbox.in_namespace(RELEASE_NAMESPACE);
        let name = format!("{RELEASE}-webhook-ca");
        let mut secret = ns
            .api::<Secret>()
            .get(&name)
            .await?
            .data
            .unwrap_or_default();
        let authorities = secret.remove("ca.crt").unwrap_or_default();
        Ok(Server {
            address: (replica.ip, WEBHOOK_PORT).into(),
            process: self.pin(replica.process_id()).await?,
            authorities: self.keep("webhook.pem", authorities.0)?,
            _child: None,
        })
    }

    pub async fn empty_handler(&self, ip: Ipv4Addr) -> Result<Server> {
        let identity = self.keep("empty-handler.pem", new_identity()?)?;
        let address = SocketAddr::from((ip, BASELINE_PORT));
        let mut command = Command::new(&self.program);
        command.arg("empty").arg(address.to_string()).arg(&identity);
        self.start(&mut command, address, identity).await
    }

    /// It gets only flags that every release has, and the API server never calls it.
    pub async fn other_webhook(&self, program: &Path, ip: Ipv4Addr) -> Result<Server> {
        let (folder, pem) = (self.sandbox.dir().join("other-webhook"), new_identity()?);
        fs::create_dir_all(&folder).at(&folder)?;
        self.keep("other-webhook/tls.key", &pem)?;
        let certificate = self.keep("other-webhook/tls.crt", &pem)?;
        let mut command = Command::new(path::absolute(program).at(program)?);
        command
            .args(["--ownership", "--groups", "--metrics-port=0"])
            .args([
                format!("--listen-address={ip}"),
                format!("--port={OTHER_PORT}"),
            ])
            .arg("--tls-dir")
            .arg(folder)
            .env_clear()
            .env("KUBECONFIG", self.sandbox.dir().join("kubeconfig"))
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        let address = SocketAddr::from((ip, OTHER_PORT));
        self.start(&mut command, address, certificate).await
    }

    async fn start(
        &self,
        command: &mut Command,
        address: SocketAddr,
        authorities: PathBuf,
    ) -> Result<Server> {
        eventually("the port is free", || async {
            Ok(TcpListener::bind(address).await.map(drop)?)
        })
        .await?;
        let mut child = self.sandbox.spawn(command)?;
        let listening = eventually("the server listens", || async {
            Ok(TcpStream::connect(address).await?)
        });
        tokio::select! {
            listening = listening => drop(listening?),
            ended = child.wait() => {
                return Err(Error::Failed(format!("{:?} ended, {}", command.as_std(), ended?)));
            }
        }
        Ok(Server {
            address,
            process: self.pin(child.id()).await?,
            authorities,
            _child: Some(child),
        })
    }

    /// Sends the requests, each a path, a space and a body on one line, over and over.
    pub async fn load(&self, server: &Server, requests: &str, time: Duration) -> Result<Report> {
        let mut command = Command::new("taskset");
        command
            .args(["--cpu-list", &self.generator_core])
            .arg(&self.program)
            .args(["send", &server.address.to_string(), &host()])
            .args([&server.authorities, &self.keep("requests", requests)?])
            .arg(format!("{}ms", time.as_millis()));
        let before = Usage::of_process(server.process)?;
        let report = self.run(&mut command, "send the reviews").await?;
        let after = Usage::of_process(server.process)?;
        Ok(Report {
            cpu_seconds: after.cpu_seconds - before.cpu_seconds,
            peak_rss_mib: after.peak_rss_mib,
            ..serde_json::from_slice(&report)?
        })
    }

    async fn pin(&self, process: Option<u32>) -> Result<u32> {
        let process = process.ok_or_else(|| Error::failed("the server has exited"))?;
        let mut command = Command::new("taskset");
        command
            .args(["--all-tasks", "--cpu-list", "--pid", &self.server_core])
            .arg(process.to_string());
        self.run(&mut command, "pin the server to a core").await?;
        Ok(process)
    }

    async fn run(&self, command: &mut Command, purpose: &str) -> Result<Vec<u8>> {
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        let child = self.sandbox.spawn(command)?;
        let output = child.wait_with_output().await?;
        ensure!(
            output.status.success(),
            "cannot {purpose}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        Ok(output.stdout)
    }

    fn keep(&self, name: &str, content: impl AsRef<[u8]>) -> Result<PathBuf> {
        let path = self.sandbox.dir().join(name);
        fs::write(&path, content).at(&path)?;
        Ok(path)
    }
}

/// A self-signed certificate and its key, in PEM. The curve is the webhook's own, so that handshakes cost the same.
fn new_identity() -> Result<String> {
    let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
    let certificate = rcgen::CertificateParams::new([host()])?.self_signed(&key)?;
    Ok(certificate.pem() + &key.serialize_pem())
}

fn host() -> String {
    format!("{RELEASE}-webhook.{RELEASE_NAMESPACE}.svc")
}
