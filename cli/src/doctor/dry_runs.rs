//! Dry runs, which pass through admission and store nothing.

use std::sync::Arc;

use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams, PostParams},
};
use serde_json::json;
use volwarden_shared::{Objects, View, api::CsiVolumeInfo, markers::vm::HOLD_PREFIX, views::Vm};

const NAME: &str = "volwarden-doctor";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) enum DryRun {
    #[default]
    Passed,
    /// With the API server's words.
    Failed(String),
    /// Nothing was learned, for this reason.
    Impossible(String),
}

/// Has the API server call the webhook, through the one hook that fails closed in every mode.
pub(super) async fn webhook(client: &Client, namespace: &str) -> DryRun {
    let spec = json!({"volumeID": NAME, "pvName": NAME, "pvcName": NAME});
    let sent = async {
        let (records, resource) = objects::<CsiVolumeInfo>(client, namespace).await?;
        let record = DynamicObject::new(NAME, &resource).data(json!({"spec": spec}));
        let dry_run = PostParams {
            dry_run: true,
            ..PostParams::default()
        };
        records
            .create(&dry_run, &record)
            .await
            .map(drop)
            .map_err(words)
    };
    judge_webhook(sent.await)
}

/// Adds a hold to a VM. `client` acts as the reconciler.
pub(super) async fn hold(client: &Client, vms: &[Arc<Vm>]) -> DryRun {
    let Some(vm) = vms.iter().find(|vm| !vm.metadata.is_terminating()) else {
        return DryRun::Impossible("there is no VM to try it on yet".to_owned());
    };
    // Under a name of its own, since a hold that the VM already has would be no change.
    let patch = json!({"metadata": {"annotations": {format!("{HOLD_PREFIX}{NAME}"): "a dry run"}}});
    let sent = async {
        let (vms, _) = objects::<Vm>(client, &vm.metadata.namespace).await?;
        let dry_run = PatchParams::default().dry_run();
        vms.patch(&vm.metadata.name, &dry_run, &Patch::Merge(patch))
            .await
            .map(drop)
            .map_err(words)
    };
    judge_hold(sent.await)
}

fn judge_webhook(answer: Result<(), String>) -> DryRun {
    match answer {
        Err(message)
            if message.contains("failed calling webhook") && message.contains("volwarden.io") =>
        {
            DryRun::Failed(message)
        }
        // For all but a privileged user, a denial is the webhook's answer.
        Err(message) if !message.contains("volume-info-writer") => DryRun::Impossible(message),
        _ => DryRun::Passed,
    }
}

fn judge_hold(answer: Result<(), String>) -> DryRun {
    match answer {
        Ok(()) => DryRun::Passed,
        Err(message) if message.contains(HOLD_PREFIX) => DryRun::Failed(message),
        Err(message) if message.contains("cannot impersonate") => {
            DryRun::Impossible("you may not impersonate the reconciler".to_owned())
        }
        Err(message) => DryRun::Impossible(message),
    }
}

async fn objects<V: View>(
    client: &Client,
    namespace: &str,
) -> Result<(Api<DynamicObject>, ApiResource), String> {
    let kind = V::KIND;
    let version = Objects::<V>::new(client.clone())
        .version()
        .await
        .map_err(|error| match error.status() {
            Some(status) => status.message.clone(),
            None => error.to_string(),
        })?;
    let version = version.ok_or_else(|| format!("the cluster does not serve {}", kind.name))?;
    let resource = ApiResource::from_gvk_with_plural(
        &GroupVersionKind::gvk(kind.group, version, kind.name),
        kind.plural,
    );
    Ok((
        Api::namespaced_with(client.clone(), namespace, &resource),
        resource,
    ))
}

fn words(error: kube::Error) -> String {
    match error {
        kube::Error::Api(status) => status.message,
        error => error.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_refusal_of_the_thing_tried_is_a_failure() {
        let webhook = |message: &str| judge_webhook(Err(message.to_owned()));
        assert!(matches!(
            webhook(r#"failed calling webhook "volume-info.volwarden.io": EOF"#),
            DryRun::Failed(_)
        ));
        assert!(matches!(
            webhook(r#"failed calling webhook "policy.example.com": EOF"#),
            DryRun::Impossible(_)
        ));
        assert!(matches!(
            webhook(r#"User "a" cannot create resource "csivolumeinfos""#),
            DryRun::Impossible(_)
        ));
        assert_eq!(
            webhook("denied the request: volume-info-writer: only"),
            DryRun::Passed
        );

        let hold = |message: &str| judge_hold(Err(message.to_owned()));
        assert!(matches!(
            hold("metadata.annotations[delete.check.vmoperator.vmware.com/x]: Forbidden"),
            DryRun::Failed(_)
        ));
        assert!(matches!(
            hold(r#"User "a" cannot impersonate resource "serviceaccounts""#),
            DryRun::Impossible(_)
        ));
        assert!(matches!(
            hold("spec.className: Required value"),
            DryRun::Impossible(_)
        ));
    }
}
