//! What Volwarden's own Deployments say of how it is installed.

use k8s_openapi::api::apps::v1::Deployment;
use kube::{Api, Client, ResourceExt, api::ListParams};
use volwarden_shared::Key;

use crate::rights::unless_forbidden;

pub(crate) const OURS: &str = "app.kubernetes.io/name=volwarden";

/// One of the release's Deployments. Its arguments are the only record of the chart's values that
/// needs no access to Helm's Secrets.
#[derive(Clone, Debug, Default)]
pub(crate) struct Component {
    pub key: Key,
    pub version: String,
    pub wanted: i32,
    pub ready: i32,
    pub account: String,
    pub arguments: Vec<String>,
}

impl Component {
    /// The values given to `--flag=`.
    pub fn values<'a>(&'a self, flag: &'a str) -> impl Iterator<Item = &'a str> {
        let arguments = self.arguments.iter();
        arguments.filter_map(move |argument| {
            argument
                .strip_prefix("--")?
                .strip_prefix(flag)?
                .strip_prefix('=')
        })
    }

    pub fn is_on(&self, job: &str) -> bool {
        self.values(job).any(|value| value == "true")
    }

    pub fn observes(&self) -> bool {
        self.values("mode").any(|mode| mode == "observe")
    }

    pub fn user(&self) -> String {
        format!(
            "system:serviceaccount:{}:{}",
            self.key.namespace, self.account
        )
    }

    pub fn logs_command(&self) -> String {
        format!(
            "kubectl logs -n {} deployment/{} --all-pods",
            self.key.namespace, self.key.name
        )
    }

    fn of(deployment: &Deployment) -> Self {
        let spec = deployment.spec.clone().unwrap_or_default();
        let pod = spec.template.spec.unwrap_or_default();
        Self {
            key: Key::new(
                deployment.namespace().unwrap_or_default(),
                deployment.name_any(),
            ),
            version: deployment
                .labels()
                .get("app.kubernetes.io/version")
                .cloned()
                .unwrap_or_default(),
            wanted: spec.replicas.unwrap_or(1),
            ready: deployment
                .status
                .as_ref()
                .and_then(|status| status.ready_replicas)
                .unwrap_or(0),
            account: pod.service_account_name.unwrap_or_default(),
            arguments: pod
                .containers
                .into_iter()
                .flat_map(|container| container.args.unwrap_or_default())
                .collect(),
        }
    }
}

pub(crate) async fn deployments(client: &Client) -> kube::Result<Vec<Deployment>> {
    let ours = ListParams::default().labels(OURS);
    Ok(Api::all(client.clone()).list(&ours).await?.items)
}

/// `None` if the user may not list Deployments.
pub(crate) async fn reconcilers(client: &Client) -> kube::Result<Option<Vec<Component>>> {
    let all = unless_forbidden(deployments(client).await)?;
    Ok(all.map(|all| components(&all, "reconciler").collect()))
}

pub(crate) fn components<'a>(
    deployments: &'a [Deployment],
    name: &'a str,
) -> impl Iterator<Item = Component> + 'a {
    let is_it = move |deployment: &&Deployment| {
        deployment
            .labels()
            .get("app.kubernetes.io/component")
            .is_some_and(|label| label == name)
    };
    deployments.iter().filter(is_it).map(Component::of)
}
