//! Real PostgreSQL with its data on one claim and its WAL on another, and the check of a restored one.

use std::{collections::BTreeSet, fs, path::PathBuf, process::Stdio, time::Duration};

use rustix::process::{Pid, Signal, kill_process};
use tokio::process::Child;
use volwarden_sandbox::{
    Error, Invocation, Namespace, Result, ensure, eventually, install_packages,
};

const VERSION: &str = "18.6";

/// They only name the sockets, since a server has no network.
const ORIGINAL_PORT: u16 = 5432;
const COPY_PORT: u16 = 5433;

/// pgbench's own transaction, but that its row in the history says which it was.
const TRANSFER: &str = r"
\set serial :serial + 1
\set aid random(1, 100000)
\set tid random(1, 10)
\set delta random(-5000, 5000)
BEGIN;
UPDATE pgbench_accounts SET abalance = abalance + :delta WHERE aid = :aid;
UPDATE pgbench_tellers SET tbalance = tbalance + :delta WHERE tid = :tid;
UPDATE pgbench_branches SET bbalance = bbalance + :delta WHERE bid = 1;
INSERT INTO pgbench_history VALUES (:tid, 1, :aid, :delta, now(), concat_ws(' ', :run, :client_id, :serial));
END;
";

const TOTALS: &str = "SELECT sum(abalance) FROM pgbench_accounts UNION SELECT sum(tbalance) FROM pgbench_tellers \
     UNION SELECT sum(bbalance) FROM pgbench_branches UNION SELECT sum(delta) FROM pgbench_history";

/// Each is named by its run of pgbench, its client and its serial number.
pub type Transactions = BTreeSet<String>;

/// A transaction, and the Unix time at which pgbench saw it succeed.
pub type Commit = (String, Duration);

pub fn acknowledged_before(commits: &[Commit], time: Duration) -> Result<Transactions> {
    let before = commits.iter().filter(|(_, at)| *at < time);
    let names: Transactions = before.map(|(name, _)| name.clone()).collect();
    ensure!(!names.is_empty(), "nothing was committed in time");
    Ok(names)
}

/// What can be wrong with a restored database. A failure of the test's own is never one of these.
#[derive(Debug)]
#[expect(dead_code, reason = "a failing test prints the fields")]
pub enum Flaw {
    /// With the server's log.
    DoesNotStart(String),
    Corrupt(String),
    Unbalanced(String),
    Lost(Vec<String>),
}

/// The programs, for one database and its copies.
pub struct Postgres {
    ns: Namespace,
    bin: PathBuf,
    /// Where the claims and the sockets are.
    folder: PathBuf,
}

impl Postgres {
    pub async fn install(ns: &Namespace) -> Result<Self> {
        Ok(Self {
            ns: ns.clone(),
            bin: install_packages("postgresql", &[("postgresql", VERSION)]).await?,
            folder: ns.claims_dir()?,
        })
    }

    /// Starts a new database with pgbench's tables.
    pub async fn create(&self, claims @ [data, wal]: [&str; 2]) -> Result<Server<'_>> {
        let initdb = self.confined(claims, "initdb").arg(format!("{data}/pg"));
        let initdb = initdb.arg(format!("--waldir={}/{wal}/pg", self.folder.display()));
        let flags = ["--username=postgres", "--auth=trust", "--no-locale"];
        let initdb = flags.iter().fold(initdb, Invocation::arg);
        let initdb = initdb.arg("--wal-segsize=1").arg("--sync-method=syncfs");
        initdb.run().await?;
        let server = self.start(claims, ORIGINAL_PORT).await?;
        let server = server.map_err(|flaw| Error::failed(format!("{flaw:?}")))?;
        let tables = server.client("pgbench", &["--initialize", "--quiet"]);
        tables.run().await?;
        server.sql(&["CREATE EXTENSION amcheck"]).await?;
        Ok(server)
    }

    /// The check: the database starts, passes pg_amcheck, balances, and lacks none of `acknowledged`.
    /// Gives all the transactions that it holds.
    pub async fn check(
        &self,
        claims @ [data, wal]: [&str; 2],
        acknowledged: &Transactions,
    ) -> Result<Result<Transactions, Flaw>> {
        // A container would have its own WAL at the original's path, and would not see the original's process.
        let rehome = format!(
            "sh -ec 'rm -f {data}/pg/postmaster.pid; ln -sfn {}/{wal}/pg {data}/pg/pg_wal'",
            self.folder.display()
        );
        self.ns.with_claims(&claims, &rehome).run().await?;
        let server = match self.start(claims, COPY_PORT).await? {
            Ok(server) => server,
            Err(flaw) => return Ok(Err(flaw)),
        };
        let verdict = server.examine(acknowledged).await;
        server.stop().await?;
        verdict
    }

    async fn start(&self, claims: [&str; 2], port: u16) -> Result<Result<Server<'_>, Flaw>> {
        let flags = [
            &format!("-D{}/pg", claims[0]),
            &format!("--unix_socket_directories={}", self.folder.display()),
            &format!("--port={port}"),
            "--listen_addresses=",
            "--shared_buffers=16MB",
            "--jit=off",
            "--dynamic_shared_memory_type=sysv",
            "--recovery_init_sync_method=syncfs",
        ];
        let postgres = self.confined(claims, "postgres");
        let name = format!("postgres-{}-{}", self.ns.name(), claims[0]);
        let mut server = Server {
            postgres: self,
            port,
            process: flags.iter().fold(postgres, Invocation::arg).spawn(&name)?,
        };
        let is_ready = server.client("pg_isready", &[]);
        tokio::select! {
            ready = eventually("PostgreSQL accepts connections", || is_ready.run()) => ready?,
            _ = server.process.wait() => {
                let log = self.ns.sandbox().dir().join(format!("logs/{name}.log"));
                return Ok(Err(Flaw::DoesNotStart(fs::read_to_string(log)?)));
            }
        };
        Ok(Ok(server))
    }

    /// As `nobody`, with no network, and with shared memory that ends with it.
    fn confined(&self, claims: [&str; 2], program: &str) -> Invocation {
        let confine = "unshare --ipc --net unprivileged";
        let command = self.ns.with_claims(&claims, confine);
        command.arg(self.bin.join(program).display())
    }
}

/// A running database.
pub struct Server<'a> {
    postgres: &'a Postgres,
    port: u16,
    process: Child,
}

impl Server<'_> {
    pub async fn sql(&self, statements: &[&str]) -> Result<String> {
        let mut words = vec!["--no-psqlrc", "-At", "--set=ON_ERROR_STOP=1"];
        words.extend(statements.iter().flat_map(|statement| ["-c", statement]));
        self.client("psql", &words).run().await
    }

    /// Starts pgbench, and returns once it has committed. Each run on a database needs a number of its own.
    pub async fn load(&self, number: usize) -> Result<Load> {
        let Postgres { ns, folder, .. } = self.postgres;
        let folder = ns.sandbox().reach(folder);
        fs::write(folder.join("transfer.sql"), TRANSFER)?;
        let pace = ["--no-vacuum", "--client=4", "--rate=200", "--time=3600"];
        let work = ["--file=transfer.sql", "--log", "--define=serial=0"];
        let pgbench = self.client("pgbench", &[pace.as_slice(), &work].concat());
        let mut command = pgbench.arg(format!("--define=run={number}")).command();
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        let process = ns.sandbox().spawn(&mut command)?;
        self.commits_more().await?;
        Ok(Load {
            number,
            process,
            folder,
        })
    }

    /// Waits for many more commits than there can be under way.
    pub async fn commits_more(&self) -> Result {
        let before = self.sql(&["SELECT count(*) FROM pgbench_history"]).await?;
        let grown = format!("SELECT count(*) > {before} + 50 FROM pgbench_history");
        eventually("pgbench commits", || async {
            ensure!(self.sql(&[&grown]).await? == "t\n", "it has not");
            Ok(())
        })
        .await
    }

    pub async fn stop(mut self) -> Result {
        signal(&self.process, Signal::INT)?;
        let status = self.process.wait().await?;
        ensure!(status.success(), "PostgreSQL stopped, {status}");
        Ok(())
    }

    /// The part of [the check](Postgres::check) that follows the start.
    pub async fn examine(&self, acknowledged: &Transactions) -> Result<Result<Transactions, Flaw>> {
        let thorough = ["--heapallindexed", "--parent-check", "postgres"];
        let report = self.client("pg_amcheck", &thorough).output().await?;
        match report.code {
            0 => {}
            2 => return Ok(Err(Flaw::Corrupt(report.stdout))),
            _ => return Err(Error::failed(format!("pg_amcheck gave {report:?}"))),
        }
        let totals = self.sql(&[TOTALS]).await?;
        if totals.lines().count() != 1 {
            return Ok(Err(Flaw::Unbalanced(totals)));
        }
        let history = ["SELECT trim(filler) FROM pgbench_history"];
        let history = self.sql(&history).await?;
        let held: Transactions = history.lines().map(str::to_owned).collect();
        let lost: Vec<_> = acknowledged.difference(&held).cloned().collect();
        Ok(if lost.is_empty() {
            Ok(held)
        } else {
            Err(Flaw::Lost(lost))
        })
    }

    fn client(&self, program: &str, words: &[&str]) -> Invocation {
        let Postgres { ns, bin, folder } = self.postgres;
        let command = ns.with_claims(&[], "").arg(bin.join(program).display());
        let command = command
            .env("PGHOST", folder.display())
            .env("PGPORT", self.port)
            .env("PGUSER", "postgres");
        words.iter().fold(command, Invocation::arg)
    }
}

/// A running pgbench.
pub struct Load {
    number: usize,
    process: Child,
    /// Where it writes its log.
    folder: PathBuf,
}

impl Load {
    /// Fails if it saw any error.
    pub async fn finish(self) -> Result<Vec<Commit>> {
        let id = self.process.id().unwrap_or_default();
        // That is how it learns that its time is up.
        signal(&self.process, Signal::ALARM)?;
        let output = self.process.wait_with_output().await?;
        let [report, errors] =
            [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
        ensure!(
            output.status.success()
                && errors.is_empty()
                && report.contains("number of failed transactions: 0 "),
            "pgbench ended, {}:\n{report}{errors}",
            output.status
        );
        let log = fs::read_to_string(self.folder.join(format!("pgbench_log.{id}")))?;
        let entry = |line: &str| {
            let fields: Option<Vec<u64>> = line.split(' ').map(|it| it.parse().ok()).collect();
            let Some(&[client, serial, _, _, seconds, micros, ..]) = fields.as_deref() else {
                return Err(Error::failed(format!("pgbench logged {line:?}")));
            };
            let at = Duration::from_secs(seconds) + Duration::from_micros(micros);
            Ok((format!("{} {client} {serial}", self.number), at))
        };
        log.lines().map(entry).collect()
    }
}

fn signal(process: &Child, signal: Signal) -> Result {
    let pid = process.id().and_then(|id| Pid::from_raw(id.cast_signed()));
    let pid = pid.ok_or_else(|| Error::failed("the process has already ended"))?;
    kill_process(pid, signal).map_err(Error::failed)
}
