//! Why a command could not do its work. It is printed, and the exit code is 2.

pub(crate) type Failure = Box<dyn std::error::Error + Send + Sync>;
