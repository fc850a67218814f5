//! The thread on which a sandbox's stand-ins run.

use std::{fs::File, path::Path, sync::Arc, thread};

use tokio::runtime::{Builder, Handle};
use tokio_util::sync::CancellationToken;
use tracing_subscriber::EnvFilter;

use crate::{AtPath, Result};

/// A runtime for each sandbox gives it a log of its own, and ends all its tasks at once.
pub(crate) struct Background {
    runtime: Handle,
    stop: CancellationToken,
}

impl Background {
    pub fn start(log: &Path) -> Result<Self> {
        let subscriber = tracing_subscriber::fmt()
            .with_env_filter(EnvFilter::try_from_default_env().unwrap_or_else(|_| "info".into()))
            .with_ansi(false)
            .with_writer(Arc::new(File::create(log).at(log)?))
            .finish();
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let background = Self {
            runtime: runtime.handle().clone(),
            stop: CancellationToken::new(),
        };
        let stopped = background.stop.clone().cancelled_owned();
        thread::Builder::new()
            .name("stand-ins".to_owned())
            .spawn(move || {
                tracing::subscriber::with_default(subscriber, || runtime.block_on(stopped));
            })?;
        Ok(background)
    }

    pub fn spawn(&self, task: impl Future<Output: Send> + Send + 'static) {
        self.runtime.spawn(task);
    }

    pub fn stop(&self) {
        self.stop.cancel();
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        self.stop();
    }
}
