//! The model numbers its things. These are their names in the API, each of which ends in its number.

use jiff::Timestamp;
use volwarden_vsphere::DatastorePath;

/// The clock stands still. Time passes by moving stored times back to [`EARLIER`], by twenty minutes.
pub const NOW: Timestamp = Timestamp::constant(1_000_000, 0);
pub const EARLIER: Timestamp = Timestamp::constant(998_800, 0);

pub const NAMESPACE: &str = "shop";
pub const HOST: &str = "localhost";
pub const VMS: [&str; 2] = ["vm0", "vm1"];
pub const INSTANCE_UUIDS: [&str; 2] = ["uuid0", "uuid1"];
/// A VM's change version until it changes. Stored copies then become another text.
pub const VERSIONS: [&str; 2] = ["current0", "current1"];
/// A volume's id, which is also the name of its claim, its PersistentVolume and its base file.
pub const VOLUMES: [&str; 2] = ["v0", "v1"];
pub const DISK_UUIDS: [&str; 2] = [
    "6000C290-0000-0000-0000-000000000000",
    "6000C290-0000-0000-0000-000000000001",
];
pub const NODES: [&str; 2] = ["node0", "node1"];
/// The VM of the first node.
pub const NODE_VM: &str = "node";
pub const BIOS_UUID: &str = "42000000-0000-0000-0000-000000000000";
pub const MOVES: [&str; 2] = ["move0", "move1"];
/// A datastore's URL, which is also its name. Paths do not follow a move.
pub const DATASTORES: [&str; 2] = ["ds0", "ds1"];
pub const POLICY: &str = "gold";
pub const VCENTER_VERSION: &str = "9.2.0";
pub const CONTROLLER: i32 = 1000;
/// The unit that a VM asks for, for each volume.
pub const UNITS: [i32; 2] = [1, 2];

pub fn number(name: &str) -> usize {
    name.ends_with('1').into()
}

pub fn datastore_at(url: &str) -> u8 {
    url.ends_with('1').into()
}

/// A VolumeFreeze is named `content{group}-{attempt}-{place}`. Two attempts in a row have slots of their own, and a
/// scenario has two groups or two nodes, but not both.
pub fn freeze_slot(name: &str) -> usize {
    let parts: Vec<_> = name.split('-').collect();
    let attempt: usize = parts[1].parse().expect("it is a number");
    2 * (attempt % 2) + (number(parts[0]) ^ number(parts[2]))
}

pub fn path(volume: usize, file: usize) -> DatastorePath {
    let path = match file {
        0 => format!("fcd/v{volume}.vmdk"),
        _ => format!("fcd/v{volume}-{file:06}.vmdk"),
    };
    let datastore = "ds".to_owned();
    DatastorePath { datastore, path }
}

/// The volume and the file.
pub fn file_at(wanted: &DatastorePath) -> (usize, usize) {
    let mut all = itertools::iproduct!(0..2, 0..crate::disk::MOST_FILES);
    let found = all.find(|(volume, file)| path(*volume, *file) == *wanted);
    found.expect("a job names only files that it was shown")
}

/// The attempts at both groups share one numbering: a cut is even for group 0, and odd for group 1.
pub fn description(volume: usize, cut: usize) -> String {
    format!("groupsnapshot-content{}-{}-v{volume}", cut % 2, cut / 2 + 1)
}
