//! Where the copies of the real volume are: on which datastore, and attached to which node.
//!
//! Each is made as the audit would have left it, since nothing can write to an object that the proxy replays.

use serde_json::{Value, json};
use volwarden_sandbox::{
    Result, Sandbox,
    fixtures::{DRIVER, Manifest},
    proxy::Disturbance,
    vcenter::{NewVm, NewVolume},
};
use volwarden_shared::markers::persistent_volume::{CLAIM_LABELS, DISK_PATH};

use crate::population::{Member, Population, text};

const VOLUMES_A_NODE: usize = 50;
const DATASTORES: usize = 20;
/// The datastore of the real volume, and of every second copy.
pub const CROWDED: &str = "datastore1";
const REAL_NODE: &str = "node-1";

pub struct Layout {
    pub population: Population,
    originals: Originals,
    nodes: usize,
    replays: Vec<Disturbance>,
}

/// The real objects that say where the real volume is.
#[derive(Clone)]
struct Originals {
    path: String,
    policy_id: String,
    bios_uuid: String,
    attachment_name: String,
    attachment_uid: String,
    node: Value,
    csi_node: Value,
}

impl Layout {
    pub async fn create(sandbox: &Sandbox) -> Result<Self> {
        let mut population = Population::annotated(sandbox, &[DISK_PATH, CLAIM_LABELS]).await?;
        let (ns, vcenter) = (population.namespace().clone(), sandbox.vcenter());
        let attachment = ns.list("VolumeAttachment").await?.pop().unwrap_or_default();
        population.copy_too("volumeattachments", &attachment);
        for number in 2..=DATASTORES {
            vcenter.create_datastore(&other(number), "VMFS").await?;
        }
        let volume = vcenter.volume(&population.member(0).volume_id).await?;
        let originals = Originals {
            path: volume.path,
            policy_id: volume.storage_policy_id,
            bios_uuid: vcenter.vm(REAL_NODE).await?.bios_uuid,
            attachment_name: text(&attachment["metadata"]["name"]),
            attachment_uid: text(&attachment["metadata"]["uid"]),
            node: ns.get("Node", REAL_NODE).await?,
            csi_node: ns.get("CSINode", REAL_NODE).await?,
        };
        Ok(Self {
            population,
            originals,
            nodes: 1,
            replays: Vec::new(),
        })
    }

    pub fn nodes(&self) -> usize {
        self.nodes
    }

    /// Those that have a volume.
    pub fn datastores(&self) -> usize {
        DATASTORES.min(1 + self.population.size() / 2)
    }

    /// Leaves the reconciler stopped.
    pub async fn grow_to(&mut self, size: usize) -> Result {
        let sandbox = self.population.namespace().sandbox().clone();
        let nodes = size.div_ceil(VOLUMES_A_NODE);
        for node in self.nodes..nodes {
            let vm = NewVm {
                bios_uuid: Some(self.originals.bios_uuid_of(node)),
                ..NewVm::named(&name_of(node))
            };
            sandbox.vcenter().create_vm(vm).await?;
        }
        self.nodes = nodes;
        let place = |number, volume| NewVolume {
            path: Some(path_of(number)),
            storage_policy_id: Some(self.originals.policy_id.clone()),
            vm: Some(name_of(number / VOLUMES_A_NODE)),
            ..volume
        };
        let originals = self.originals.clone();
        let edit = move |number, object: String| originals.moved(number, &object);
        self.population.grow_placing(size, place, edit).await?;

        self.replays.clear();
        let (proxy, originals) = (sandbox.proxy(), self.originals.clone());
        let node = move |index| originals.node(index + 1, size);
        self.replays.push(proxy.replay("nodes", nodes - 1, node));
        let originals = self.originals.clone();
        let csi_node = move |index| originals.on_node(index + 1, &originals.csi_node.to_string());
        self.replays
            .push(proxy.replay("csinodes", nodes - 1, csi_node));
        Ok(())
    }
}

impl Originals {
    fn bios_uuid_of(&self, node: usize) -> String {
        match node {
            0 => self.bios_uuid.clone(),
            _ => format!("{node:08x}-0000-4000-8000-00000000000b"),
        }
    }

    /// Any of a copy's objects, in the copy's own place.
    fn moved(&self, number: usize, object: &str) -> String {
        let uid = format!("{number:08x}-0000-4000-8000-00000000000a");
        self.on_node(number / VOLUMES_A_NODE, object)
            .replace(&self.path, &path_of(number))
            .replace(&quoted(CROWDED), &quoted(&datastore_of(number)))
            .replace(&self.attachment_name, &format!("csi-{number:064x}"))
            .replace(&self.attachment_uid, &uid)
    }

    fn on_node(&self, node: usize, object: &str) -> String {
        object
            .replace(&quoted(REAL_NODE), &quoted(&name_of(node)))
            .replace(&self.bios_uuid, &self.bios_uuid_of(node))
    }

    /// With its volumes in its status, which is most of what there is to read.
    fn node(&self, node: usize, size: usize) -> String {
        let numbers = (node * VOLUMES_A_NODE..size).take(VOLUMES_A_NODE);
        let name = |member: Member| format!("kubernetes.io/csi/{DRIVER}^{}", member.volume_id);
        let names: Vec<_> = numbers.map(Member::copy).map(name).collect();
        let attached = names.iter().map(|it| json!({"name": it, "devicePath": ""}));
        let status = json!({"volumesAttached": attached.collect::<Value>(), "volumesInUse": names});
        let object = self.node.clone().with(json!({"status": status}));
        self.on_node(node, &object.to_string())
    }
}

fn name_of(node: usize) -> String {
    format!("node-{}", node + 1)
}

fn datastore_of(number: usize) -> String {
    match number % 2 {
        0 => CROWDED.to_owned(),
        _ => other(2 + number / 2 % (DATASTORES - 1)),
    }
}

fn other(number: usize) -> String {
    format!("lun-{number}")
}

fn path_of(number: usize) -> String {
    format!("[{}] fcd/{number:032x}.vmdk", datastore_of(number))
}

fn quoted(name: &str) -> String {
    json!(name).to_string()
}
