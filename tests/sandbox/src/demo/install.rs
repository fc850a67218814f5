//! The opening chapter: what is running.

use super::Story;
use crate::{RELEASE_NAMESPACE, Result};

pub async fn tell(story: &Story) -> Result {
    let sandbox = story.sandbox();
    story.say(
        "The Kubernetes API server is real. vCenter, VM Operator and the kubelet are simulated.",
    );
    story
        .run(sandbox.helm("list -n").arg(RELEASE_NAMESPACE))
        .await?;
    story
        .run(sandbox.in_namespace(RELEASE_NAMESPACE).kubectl("get pods"))
        .await?;
    Ok(())
}
