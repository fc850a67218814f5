//! A workload whose writes to several claims have an order, so that a snapshot can be seen to break it.

use std::{fs, process::Stdio, time::Duration};

use tempfile::NamedTempFile;
use tokio::process::Child;

use crate::{AtPath, Error, Invocation, Namespace, Result, ensure, eventually};

/// A raw block claim holds the number in its first sector.
const FILE_OF_CLAIM: &str = r#"file=$claim; [ ! -d "$claim" ] || file=$claim/sequence"#;

/// Writes 1 to each claim in turn, then 2, and so on. Each write is on the disk before the next begins.
///
/// It is a process, since a thread in a frozen write would keep our own from ending. Dropping it kills it.
pub struct Writer {
    process: Child,
    /// The time at which it began, and then that at which each round ended, in microseconds.
    times: NamedTempFile,
}

impl Writer {
    /// Returns once every claim has been written to. They must be mounted.
    pub async fn start(namespace: &Namespace, claims: &[impl AsRef<str>]) -> Result<Self> {
        // `read` gives 1 at the end of the input, and more than 128 when its time is up.
        let script = format!(
            r#"round=0
            while echo "${{EPOCHREALTIME/[.,]/}}"; read -r -t 0.02 || [ $? -gt 128 ]; do
              round=$((round + 1))
              for claim; do
                {FILE_OF_CLAIM}
                printf '%020d' $round 1<> "$file"
                sync --data "$file"
              done
            done"#
        );
        let folder = namespace.sandbox().dir();
        let times = NamedTempFile::with_prefix_in("writer-", folder).at(folder)?;
        let mut command = for_each(namespace, claims, &script).command();
        command.stdin(Stdio::piped()).stdout(times.reopen()?);
        let process = namespace.sandbox().spawn(&mut command)?;
        let writer = Self { process, times };
        writer.advances().await?;
        Ok(writer)
    }

    /// The last number that every claim has.
    pub fn progress(&self) -> Result<u64> {
        Ok(self.rounds()?.len() as u64)
    }

    /// Waits for a whole round that began after this call.
    pub async fn advances(&self) -> Result {
        let wanted = self.progress()? + 2;
        eventually("the writer advances", || async {
            let progress = self.progress()?;
            ensure!(progress >= wanted, "it stands at {progress}");
            Ok(())
        })
        .await
    }

    /// The longest of the finished rounds that came after this [`progress`](Self::progress).
    pub fn longest_stall_since(&self, progress: u64) -> Result<Duration> {
        let numbered = self.rounds()?.into_iter().zip(1..);
        let later = numbered.filter(|(_, number)| *number > progress);
        Ok(later.map(|(took, _)| took).max().unwrap_or_default())
    }

    /// Lets the round end, and gives its number. Fails if any write did.
    pub async fn stop(mut self) -> Result<u64> {
        // Waiting closes the input first.
        let status = self.process.wait().await?;
        ensure!(status.success(), "the writer failed, {status}");
        self.progress()
    }

    /// How long each took.
    fn rounds(&self) -> Result<Vec<Duration>> {
        let text = fs::read_to_string(&self.times).at(&self.times)?;
        let whole_lines = text.rsplit_once('\n').unwrap_or_default().0;
        let times = numbers(whole_lines)?;
        let took = |pair: &[u64]| Duration::from_micros(pair[1].saturating_sub(pair[0]));
        Ok(times.windows(2).map(took).collect())
    }
}

/// The number that a [`Writer`] left on each of its claims, in its own order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sequence(pub Vec<u64>);

impl Sequence {
    pub async fn read(namespace: &Namespace, claims: &[impl AsRef<str>]) -> Result<Self> {
        let script = format!(r#"for claim; do {FILE_OF_CLAIM}; head -c 20 "$file"; echo; done"#);
        numbers(&for_each(namespace, claims, &script).run().await?).map(Self)
    }

    /// Whether the claims could all have held these at one instant: the first few may be one ahead of the rest.
    pub fn is_ordered(&self) -> bool {
        let ends = self.0.first().zip(self.0.last());
        self.0.is_sorted_by(|earlier, later| earlier >= later)
            && ends.is_some_and(|(first, last)| first - last <= 1)
    }
}

/// Runs `script` among the claims, with their names as its arguments.
fn for_each(namespace: &Namespace, claims: &[impl AsRef<str>], script: &str) -> Invocation {
    let claims: Vec<_> = claims.iter().map(AsRef::as_ref).collect();
    let shell = namespace.with_claims(&claims, "bash -ec").arg(script);
    claims.iter().fold(shell.arg("writer"), Invocation::arg)
}

fn numbers(text: &str) -> Result<Vec<u64>> {
    let number = |line: &str| {
        line.parse()
            .map_err(|_| Error::Failed(format!("{line:?} is not a number")))
    };
    text.lines().map(number).collect()
}

#[cfg(test)]
mod tests {
    use super::Sequence;

    #[test]
    fn only_a_state_that_the_writer_passes_through_is_ordered() {
        for (numbers, ordered) in [
            (vec![7, 7, 7], true),
            (vec![8, 7, 7], true),
            (vec![8, 8, 7], true),
            (vec![7, 8, 7], false),
            (vec![7, 7, 8], false),
            (vec![9, 8, 7], false),
            (vec![], false),
        ] {
            let sequence = Sequence(numbers);
            assert_eq!(sequence.is_ordered(), ordered, "{sequence:?}");
        }
    }
}
