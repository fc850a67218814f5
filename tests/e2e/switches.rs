//! The simulator's switches, for a test that has its sandbox to itself.

use volwarden_sandbox::{Result, Sandbox, vcenter::Switch};

/// Does the work with these switches on.
pub async fn with_switches(
    sandbox: &Sandbox,
    switches: &[Switch],
    work: impl Future<Output = Result>,
) -> Result {
    for switch in switches {
        sandbox.vcenter().switch(*switch, true).await?;
    }
    let done = Box::pin(work).await;
    for switch in switches {
        sandbox.vcenter().switch(*switch, false).await?;
    }
    done
}
