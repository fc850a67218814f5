//! The name under which CNS knows this cluster. It must be the driver's, or every volume would look foreign.

use volwarden_vsphere::{ClusterFlavor, ContainerCluster};

use super::error::{ConfigError, Origin};
use super::values::{Environment, Section};

/// Where the driver stores the id that it makes up when none is configured.
pub const CLUSTER_ID_CONFIG_MAP: &str = "vsphere-csi-cluster-id";
const FLAVOR_VARIABLE: &str = "CLUSTER_FLAVOR";
const FLAVORS: &str = "it must be VANILLA or WORKLOAD; a guest cluster does not talk to CNS";

/// What the driver calls a distribution whose API server has this in its version.
const DISTRIBUTIONS: [(&str, &str); 9] = [
    ("gke", "Anthos"),
    ("rke", "Rancher"),
    ("racher", "Rancher"),
    ("docker", "DockerEE"),
    ("openshift", "Openshift"),
    ("wcp", "Supervisor"),
    ("vmware", "TanzuKubernetesCluster"),
    ("eks", "EKS"),
    ("aks", "AKS"),
];

/// As much of the cluster's identity as the settings give.
#[derive(Debug, PartialEq, Eq)]
pub struct Identity {
    pub id: Option<String>,
    pub flavor: ClusterFlavor,
    pub distribution: Option<String>,
}

impl Identity {
    pub(super) fn read(global: &Section, environment: &Environment) -> Result<Self, ConfigError> {
        let supervisor_id = global.text_up_to("supervisor-id", 64)?;
        let variable = environment.get(FLAVOR_VARIABLE);
        let origin = Origin::Variable(FLAVOR_VARIABLE.to_owned());
        let flavor = match variable.filter(|name| !name.is_empty()) {
            None if supervisor_id.is_some() => ClusterFlavor::Workload,
            None => ClusterFlavor::Vanilla,
            Some(name) => match ClusterFlavor::from_name(name) {
                None | Some(ClusterFlavor::Guest) => return Err(origin.error(FLAVORS)),
                Some(flavor) => flavor,
            },
        };
        let id = match supervisor_id.filter(|_| flavor == ClusterFlavor::Workload) {
            Some(id) => Some(format!("vSphereSupervisorID-{id}")),
            None => global.text_up_to("cluster-id", 64)?,
        };
        Ok(Self {
            id,
            flavor,
            distribution: global.text_up_to("cluster-distribution", 128)?,
        })
    }

    /// Fills the gaps as the driver does, from the id that it generated and the API server's version.
    pub fn complete(
        self,
        generated_id: Option<&str>,
        kubernetes_version: &str,
    ) -> Result<ContainerCluster, ConfigError> {
        let generated_id = generated_id.map(str::trim).filter(|id| !id.is_empty());
        let id = match (self.id, generated_id) {
            (Some(id), Some(generated)) if id != generated => {
                return Err(ConfigError::Invalid(format!(
                    "cluster-id differs from the id in ConfigMap {CLUSTER_ID_CONFIG_MAP}; \
                     keep only the one that this cluster's volumes were created under"
                )));
            }
            (Some(id), _) => id,
            (None, Some(generated)) => generated.to_owned(),
            (None, None) => {
                return Err(ConfigError::Invalid(format!(
                    "there is no cluster-id, and no ConfigMap {CLUSTER_ID_CONFIG_MAP} beside the Secret; \
                     start the CSI driver, which makes one, or set cluster-id to the id that it uses"
                )));
            }
        };
        let version = kubernetes_version.to_ascii_lowercase();
        let guess = DISTRIBUTIONS.iter().find(|it| version.contains(it.0));
        let guess = guess.map_or("VanillaK8S", |(_, name)| name).to_owned();
        let guess = (self.flavor == ClusterFlavor::Vanilla).then_some(guess);
        Ok(ContainerCluster {
            id,
            flavor: self.flavor,
            distribution: self.distribution.or(guess),
        })
    }
}
