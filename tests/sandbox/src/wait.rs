//! Waiting for a condition, never for a length of time.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout_at};

use crate::{Error, Result};

/// Long enough for a machine that is busy compiling: only a failing test waits it out.
pub const PATIENCE: Duration = Duration::from_mins(2);

const FIRST_PAUSE: Duration = Duration::from_millis(25);
const USUAL_PAUSE: Duration = Duration::from_millis(400);
/// Checks cost the API server more than the work that they wait for, so a long wait asks less often.
const LONGEST_PAUSE: Duration = Duration::from_millis(1500);

/// Repeats `check` until it succeeds. An error means "not yet", and the last one explains a timeout.
///
/// `what` completes the sentence "waiting until ...".
pub async fn eventually<T, F>(what: &str, check: impl FnMut() -> F) -> Result<T>
where
    F: Future<Output = Result<T>>,
{
    eventually_within(PATIENCE, what, check).await
}

/// [`eventually`], for the few things that take longer than two minutes.
pub async fn eventually_within<T, F>(
    patience: Duration,
    what: &str,
    mut check: impl FnMut() -> F,
) -> Result<T>
where
    F: Future<Output = Result<T>>,
{
    let started = Instant::now();
    let deadline = started + patience;
    let mut pause = FIRST_PAUSE;
    let mut last = Error::failed("the check never returned");
    while Instant::now() < deadline {
        match timeout_at(deadline, check()).await {
            Ok(Ok(value)) => return Ok(value),
            Ok(Err(error)) => last = error,
            Err(_) => break,
        }
        sleep(pause).await;
        pause = (pause * 2).min((started.elapsed() / 4).clamp(USUAL_PAUSE, LONGEST_PAUSE));
    }
    Err(Error::Timeout {
        what: what.to_owned(),
        seconds: patience.as_secs(),
        last: Box::new(last),
    })
}
