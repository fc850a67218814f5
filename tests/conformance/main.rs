//! The vCenter client against the simulator, with no cluster. Each test has a simulator of its own.

mod faults;
mod health;
mod moves;
mod queries;
mod sessions;
mod sharing;
mod storage;
mod tls;
mod updates;
mod vms;
mod volumes;

use tokio::sync::OnceCell;
use volwarden_sandbox::{
    Programs, Simulator,
    vcenter::{self, NewVm, NewVolume, VCenter},
};
use volwarden_vsphere::{
    Address, Client, ContainerCluster, Credentials, Endpoint, MoRef, Options, Trust, VolumeId,
};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

const CLUSTER: &str = "ours";

struct World {
    simulator: Simulator,
    vcenter: VCenter,
    client: Client,
}

impl World {
    async fn start() -> Result<Self> {
        Self::with_profile("9.2").await
    }

    async fn with_profile(profile: &str) -> Result<Self> {
        static PROGRAMS: OnceCell<Programs> = OnceCell::const_new();
        let simulator = Simulator::start(
            PROGRAMS.get_or_try_init(Programs::simulator_only).await?,
            profile,
        )
        .await?;
        Ok(Self {
            vcenter: VCenter::new(&simulator.endpoint.control)?,
            client: connect(&simulator, pinned(&simulator)?, Options::default())?,
            simulator,
        })
    }

    fn client_with(&self, options: Options) -> Result<Client> {
        connect(&self.simulator, pinned(&self.simulator)?, options)
    }

    async fn volume(&self) -> Result<(VolumeId, vcenter::Volume)> {
        let volume = self
            .vcenter
            .create_volume(NewVolume::named("pv", CLUSTER))
            .await?;
        Ok((volume.id.as_str().into(), volume))
    }

    async fn vm(&self, name: &str) -> Result<MoRef> {
        Ok(MoRef::vm(
            self.vcenter.create_vm(NewVm::named(name)).await?.moref,
        ))
    }

    async fn calls_of(&self, method: &str) -> Result<u64> {
        Ok(self.vcenter.counts().await?.of(method))
    }

    async fn finish(self) -> Result {
        assert_eq!(self.vcenter.breaches().await?, []);
        Ok(())
    }
}

fn connect(simulator: &Simulator, trust: Trust, options: Options) -> Result<Client> {
    let served = &simulator.endpoint;
    let address = Address {
        host: served.host.clone(),
        port: served.port,
    };
    let endpoint = Endpoint {
        address,
        trust,
        datacenters: Vec::new(),
    };
    Ok(Client::new(
        &endpoint,
        credentials(&served.user, &served.password),
        options,
    )?)
}

fn pinned(simulator: &Simulator) -> Result<Trust> {
    Ok(Trust::Thumbprint(
        simulator.endpoint.thumbprint_sha256.parse()?,
    ))
}

fn credentials(user: &str, password: &str) -> Credentials {
    Credentials {
        user: user.to_owned(),
        password: password.into(),
    }
}

fn cluster() -> ContainerCluster {
    ContainerCluster {
        id: CLUSTER.to_owned(),
        distribution: Some("VanillaK8S".to_owned()),
        ..ContainerCluster::default()
    }
}
