//! The person who runs this. A closed terminal or pipe must not stop the removal of scratch objects, so nothing here
//! panics as `println!` would.

use std::fmt::Display;
use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::signal::unix::{SignalKind, signal};

/// For what may be shared.
pub fn print(text: impl Display) {
    drop(writeln!(io::stdout(), "{text}"));
}

/// For what may name hosts, users and datastores.
pub fn say(text: impl Display) {
    drop(writeln!(io::stderr(), "{text}"));
}

pub fn agrees() -> bool {
    drop(write!(io::stderr(), "Go on? [y/N] "));
    let mut answer = String::new();
    io::stdin().read_line(&mut answer).is_ok()
        && matches!(answer.trim().to_lowercase().as_str(), "y" | "yes")
}

/// Set at the first signal. A Ctrl-C after that says `last_words` and ends the process with `code`.
pub fn interruption(last_words: String, code: u8) -> io::Result<Arc<AtomicBool>> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut hangup = signal(SignalKind::hangup())?;
    let interrupted = Arc::new(AtomicBool::new(false));
    let flag = Arc::clone(&interrupted);
    tokio::spawn(async move {
        loop {
            // A terminal that closes, or `timeout`, can signal twice, and neither means that as impatience.
            let insists = tokio::select! {
                _ = interrupt.recv() => true,
                _ = terminate.recv() => false,
                _ = hangup.recv() => false,
            };
            if flag.swap(true, Ordering::Relaxed) && insists {
                say(&last_words);
                std::process::exit(code.into());
            }
            say(
                "Stopping once this check has ended and its objects are removed. Press Ctrl-C again to leave them.",
            );
        }
    });
    Ok(interrupted)
}
