//! The model numbers its things. These are their names in the API.

use volwarden_vsphere::{DatastorePath, VolumeId};

pub const NAMESPACE: &str = "shop";
pub const VMS: [&str; 2] = ["a", "b"];
pub const INSTANCE_UUIDS: [&str; 2] = ["uuid-a", "uuid-b"];
pub const SNAPSHOTS: [&str; 2] = ["s1", "s2"];
/// A volume's id, which is also the name of its claim, its PersistentVolume and its base file.
pub const VOLUMES: [&str; 2] = ["x", "y"];
pub const DISK_UUIDS: [&str; 2] = [
    "6000C290-0000-0000-0000-000000000001",
    "6000C290-0000-0000-0000-000000000002",
];
pub const CONTROLLER: i32 = 1000;
/// The unit that a VM asks for, for each volume.
pub const UNITS: [i32; 2] = [1, 2];

pub fn volume_of(id: &VolumeId) -> usize {
    let found = VOLUMES.iter().position(|name| *name == id.as_str());
    found.expect("the planner names only volumes that it was shown")
}

pub fn path(volume: usize, file: usize) -> DatastorePath {
    let stem = VOLUMES[volume];
    DatastorePath {
        datastore: "ds".to_owned(),
        path: match file {
            0 => format!("fcd/{stem}.vmdk"),
            _ => format!("fcd/{stem}-{file:06}.vmdk"),
        },
    }
}

pub fn file_of(volume: usize, wanted: &DatastorePath) -> usize {
    let found = (0..crate::disk::MOST_FILES).find(|file| path(volume, *file) == *wanted);
    found.expect("the planner names only files of the volume's own disk")
}
