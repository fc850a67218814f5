//! Bringing a sandbox up.

use std::sync::Arc;

use futures::future::try_join_all;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{
    Api, ResourceExt,
    api::{ListParams, PostParams},
    runtime::{conditions::is_crd_established, wait::Condition},
};
use rustix::process::{Signal, kill_process};
use serde_json::{Value, json};
use tokio::sync::MutexGuard;

use super::{Kinds, Parts, STAND_IN_LOG, Sandbox};
use crate::{
    Disks, Options, Programs, Result, StandIn, USERS,
    control_plane::ControlPlane,
    disks::{LoopDisks, write_commands},
    ensure, eventually,
    host::{Background, Daemon, Folder, Network, ProcessGroup},
    kubelet::{Kubelet, Machine},
    proxy::{Disturbance, Proxy},
    simulator,
    vcenter::VCenter,
};

/// Its place among the daemons.
const API_SERVER: usize = 1;

impl Sandbox {
    /// Returns once everything that `options` asks for is ready.
    pub async fn start(programs: &Programs, options: Options) -> Result<Self> {
        options.check()?;
        let sandbox = Self::start_servers(programs, options).await?;
        if let Err(error) = sandbox.install_everything().await {
            let explained = sandbox.explain(error);
            sandbox.stop_keeping_logs().await;
            return Err(explained);
        }
        Ok(sandbox)
    }

    /// Starts a second sandbox from the same programs. The caller must stop it.
    pub async fn start_another(&self, mut options: Options) -> Result<Self> {
        options.one_core_each = self.options().one_core_each;
        Self::start(&self.0.programs, options).await
    }

    async fn start_servers(programs: &Programs, options: Options) -> Result<Self> {
        let folder = Arc::new(Folder::claim(options.dir.as_deref())?);
        programs.link_into(&folder.bin())?;
        programs.package_chart(&folder.chart()).await?;
        let network = Network::claim()?;
        let processes = Arc::new(ProcessGroup::new()?);
        let background = Background::start(&folder.log(STAND_IN_LOG))?;
        let disks = match options.disks {
            Disks::None => None,
            Disks::Loop => Some(LoopDisks::start(&folder, processes.clone()).await?),
        };
        write_commands(&folder, disks.as_ref())?;
        let images = disks
            .as_ref()
            .map(|disks| disks.keeper.reach(&disks.images()));

        let control_plane = ControlPlane {
            programs,
            folder: &folder,
            network: &network,
            processes: &processes,
            one_core_each: options.one_core_each,
        };
        let access = control_plane.write_credentials()?;
        let client = access.admin()?;
        let kubernetes = async {
            Ok(vec![
                control_plane.start_etcd().await?,
                control_plane.start_api_server(&client).await?,
            ])
        };
        let simulators = (1..=options.vcenters).map(|number| {
            simulator::start(
                &folder,
                &processes,
                &options.vcenter_profile,
                number,
                images.as_deref(),
            )
        });
        let (mut daemons, simulators) = tokio::try_join!(kubernetes, try_join_all(simulators))?;
        let (simulators, endpoints): (Vec<_>, Vec<_>) = simulators.into_iter().unzip();
        daemons.extend(simulators);

        let vcenters: Vec<_> = endpoints
            .iter()
            .map(|endpoint| Ok(VCenter::new(&endpoint.control)?))
            .collect::<Result<_>>()?;
        let proxy = Proxy::start(&access, &background)?;
        let agent_proxy = Proxy::start(&access, &background)?;
        let machine = Machine {
            folder: folder.clone(),
            processes: processes.clone(),
            access: access.clone(),
            proxy: proxy.clone(),
            agent_proxy: agent_proxy.clone(),
            disks,
            vcenter: vcenters[0].clone(),
            nodes: options.node_count(),
            image: options.image.clone(),
        };
        Ok(Self(Arc::new(Parts {
            kubelet: Kubelet::start(machine, &network, &background).await?,
            vcenters,
            programs: programs.clone(),
            kinds: Kinds::default(),
            daemons: daemons.into(),
            daemons_wanted: tokio::sync::Notify::new(),
            options,
            access,
            client,
            endpoints,
            proxy,
            agent_proxy,
            background,
            processes,
            network,
            folder,
        })))
    }

    async fn install_everything(&self) -> Result {
        self.install_crds().await?;
        self.in_namespace("default")
            .apply(&self.surroundings())
            .await?;
        if self.options().install_chart {
            self.helm_install(&[]).run().await?;
        }
        // Only now, since the garbage collector looks for new kinds just twice a minute.
        let attach = self.options().node_count() > 0;
        let manager = self.control_plane().start_controller_manager(attach)?;
        self.0.daemons.lock().await.push(manager);
        self.start_stand_ins().await?;
        let neighbours = self.options().neighbours.programs.iter();
        for (&neighbour, program) in neighbours.filter(|_| !self.options().neighbours.are_on_call) {
            let daemon = self.start_neighbour(neighbour, program).await?;
            self.0.daemons.lock().await.push(daemon);
        }
        tokio::select! {
            ready = self.rolled_out() => ready,
            failure = self.failure() => Err(failure),
        }
    }

    /// Kills the API server, and waits until a new one is ready.
    pub async fn restart_api_server(&self) -> Result {
        let mut daemons = self.daemons().await;
        daemons[API_SERVER].kill().await?;
        daemons[API_SERVER] = self
            .control_plane()
            .start_api_server(&self.client())
            .await?;
        Ok(())
    }

    /// Suspends the API server, so that it answers nobody, until the result is dropped.
    pub async fn pause_api_server(&self) -> Result<Disturbance> {
        let id = self.daemons().await[API_SERVER].id()?;
        kill_process(id, Signal::STOP).map_err(std::io::Error::from)?;
        // It fails only if the sandbox has ended.
        Ok(Disturbance::undone_by(move || {
            kill_process(id, Signal::CONT).ok();
        }))
    }

    async fn daemons(&self) -> MutexGuard<'_, Vec<Daemon>> {
        let ask = async { self.0.daemons_wanted.notify_one() };
        tokio::join!(self.0.daemons.lock(), ask).0
    }

    fn control_plane(&self) -> ControlPlane<'_> {
        ControlPlane {
            programs: &self.0.programs,
            folder: &self.0.folder,
            network: &self.0.network,
            processes: &self.0.processes,
            one_core_each: self.options().one_core_each,
        }
    }

    async fn install_crds(&self) -> Result {
        for folder in &self.options().crd_folders {
            // Server-side, since the VM's CRD is too large for a last-applied annotation.
            self.kubectl("apply --server-side --validate=false -f")
                .arg(folder.display())
                .run()
                .await?;
        }
        let crds = Api::<CustomResourceDefinition>::all(self.client());
        let for_neighbours = self.options().neighbours.group_crds()?;
        for crd in for_neighbours.iter().chain(&self.options().crds) {
            match crds
                .create(
                    &PostParams::default(),
                    &serde_json::from_value(crd.clone())?,
                )
                .await
            {
                Err(kube::Error::Api(status)) if status.is_already_exists() => {}
                created => drop(created?),
            }
        }
        eventually("the CRDs are established", || async {
            for crd in crds.list(&ListParams::default()).await? {
                ensure!(
                    is_crd_established().matches_object(Some(&crd)),
                    "{} is not",
                    crd.name_any()
                );
            }
            Ok(())
        })
        .await
    }

    /// What a cluster has before Volwarden comes: the CSI driver's Secret, and some users.
    fn surroundings(&self) -> [Value; 3] {
        const RBAC: &str = "rbac.authorization.k8s.io";
        [
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "vmware-system-csi"}}),
            json!({
                "apiVersion": "v1",
                "kind": "Secret",
                "metadata": {"namespace": "vmware-system-csi", "name": "vsphere-config-secret"},
                "stringData": {"csi-vsphere.conf": self.shared_config()},
            }),
            json!({
                "apiVersion": format!("{RBAC}/v1"),
                "kind": "ClusterRoleBinding",
                "metadata": {"name": USERS},
                "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": "cluster-admin"},
                "subjects": [{"apiGroup": RBAC, "kind": "Group", "name": USERS}],
            }),
        ]
    }

    async fn start_stand_ins(&self) -> Result {
        let (options, cluster) = (self.options(), self.in_namespace("default"));
        for &stand_in in &options.stand_ins {
            if stand_in == StandIn::Attacher && options.node_count() == 0 {
                continue;
            }
            let mut groups = Vec::new();
            if options.neighbours.run_as(stand_in.account()) {
                // The account keeps the real program's rights, so the stand-in gets its own from a group.
                groups.push(USERS.to_owned());
            } else {
                cluster.apply(&stand_in.account().unrestricted()).await?;
            }
            cluster.apply(&stand_in.manifests()).await?;
            if options.neighbours.replace(stand_in) {
                continue;
            }
            let client = self.0.access.impersonating(&stand_in.user(), groups)?;
            self.0
                .background
                .spawn(stand_in.run(client, self.vcenter().clone()));
        }
        Ok(())
    }
}
