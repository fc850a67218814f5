//! Ends the process when a background task ends. One that has silently stopped watching, and still
//! leads or answers, is worse than one that restarts.

use std::{panic, process};

use tracing::error;

/// Makes a panic in any task, a library's included, end the process once it has been printed.
pub fn exit_on_panic() {
    let print = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        print(panic);
        process::exit(1);
    }));
}

/// Starts a task that must last as long as the runtime.
pub fn spawn(name: &'static str, task: impl Future<Output: Send> + Send + 'static) {
    let task = tokio::spawn(async move { drop(task.await) });
    tokio::spawn(async move {
        // Only the runtime's own shutdown cancels it.
        if !task.await.is_err_and(|ended| ended.is_cancelled()) {
            error!(task = name, "a background task has ended; stopping");
            process::exit(1);
        }
    });
}

#[cfg(test)]
mod tests {
    use std::{env, future::pending, process::Command};

    use super::*;

    const CASE: &str = "SUPERVISION_CASE";

    #[tokio::test]
    async fn a_task_that_ends_or_panics_ends_the_process() {
        match env::var(CASE).as_deref() {
            Ok("returns") => spawn("test", async {}),
            Ok("panics") => spawn("test", async { panic!("on purpose") }),
            Ok(_) => {
                exit_on_panic();
                drop(tokio::spawn(async { panic!("on purpose") }));
            }
            Err(_) => {
                for case in ["returns", "panics", "panics in a library"] {
                    let mut child = Command::new(env::current_exe().unwrap());
                    let child = child.arg("a_task_that_ends_or_panics").env(CASE, case);
                    assert_eq!(child.output().unwrap().status.code(), Some(1), "{case}");
                }
                return;
            }
        }
        let _ = tokio::time::timeout(std::time::Duration::from_mins(1), pending::<()>()).await;
    }
}
