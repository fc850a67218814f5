//! A volume's block device, and the kernel's count of what was written to it.

use std::{
    fs,
    os::unix::fs::{FileTypeExt, MetadataExt},
    path::Path,
    thread::sleep,
    time::{Duration, Instant},
};

use rustix::fs::{major, minor};
use serde::{Deserialize, Serialize};
use volwarden_shared::api::{DiskCounters, FaultReason, FreezeFault, FreezeVolume};

use super::node::Node;
use crate::protocol::fault_of;

/// An empty flush shows as a write for a moment, even on a frozen file system.
const PATIENCE: Duration = Duration::from_millis(250);

#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct Disk {
    pub device: u64,
    /// Tells it from a later disk with the same device number.
    identity: String,
}

impl Disk {
    /// Finds it by its UUID, as the driver does.
    pub fn find(dev: &Path, volume: &FreezeVolume) -> Result<Self, FreezeFault> {
        let missing = |why: String| fault_of(&volume.volume_handle, FaultReason::DiskNotFound, why);
        let uuid = &volume.disk_uuid;
        if uuid.is_empty() || !uuid.bytes().all(|digit| digit.is_ascii_hexdigit()) {
            return Err(missing(format!(
                "the diskUUID {uuid:?} is not hexadecimal: check the VolumeAttachment"
            )));
        }
        let link = format!("disk/by-id/wwn-0x{uuid}");
        let device = match fs::metadata(dev.join(&link)) {
            Ok(found) if found.file_type().is_block_device() => Ok(found.rdev()),
            Ok(_) => Err("not a block device".to_owned()),
            Err(error) => Err(error.to_string()),
        };
        let device = device.map_err(|why| {
            missing(format!(
                "the node has no disk at /dev/{link} ({why}): check that its VM has the disk, and disk.EnableUUID"
            ))
        })?;
        let identity = identity(device);
        Ok(Self { device, identity })
    }

    pub fn is_present(&self) -> bool {
        attribute(self.device, "dev").is_some() && identity(self.device) == self.identity
    }

    /// With accounting off, a busy disk would look still.
    pub fn require_counters(&self, handle: &str) -> Result<(), FreezeFault> {
        match attribute(self.device, "queue/iostats").as_deref() {
            Some("1") => Ok(()),
            _ => Err(self.uncounted(handle)),
        }
    }

    /// Reads the counters at a moment with no write in flight.
    pub fn count(&self, node: &Node, handle: &str) -> Result<DiskCounters, FreezeFault> {
        self.require_counters(handle)?;
        let read = |name| attribute(self.device, name).unwrap_or_default();
        let since = Instant::now();
        // The first column is reads, which go on under a freeze.
        while field(&read("inflight"), 2).ok_or_else(|| self.uncounted(handle))? > 0 {
            if since.elapsed() > PATIENCE {
                let message = "the disk is being written to: stop its writers, or use a class with \
                               consistency: frozen, which stills every volume but a raw block one";
                return Err(fault_of(handle, FaultReason::Writing, message));
            }
            sleep(Duration::from_millis(1));
        }
        let (sectors_written, sectors_discarded) =
            sectors(&read("stat")).ok_or_else(|| self.uncounted(handle))?;
        Ok(DiskCounters {
            epoch: format!("{} {} {}", node.boot_id, number(self.device), self.identity),
            sectors_written,
            sectors_discarded,
        })
    }

    fn uncounted(&self, handle: &str) -> FreezeFault {
        let message = format!(
            "the node does not count the disk's writes: write 1 to /sys/dev/block/{}/queue/iostats, on Linux 4.18 or later",
            number(self.device)
        );
        fault_of(handle, FaultReason::CountersOff, message)
    }
}

fn number(device: u64) -> String {
    format!("{}:{}", major(device), minor(device))
}

fn attribute(device: u64, name: &str) -> Option<String> {
    let text = fs::read_to_string(format!("/sys/dev/block/{}/{name}", number(device)));
    Some(text.ok()?.trim().to_owned())
}

/// Kernels before 5.15 have no sequence number, and only a SCSI disk has the other.
fn identity(device: u64) -> String {
    let parts = ["diskseq", "device/wwid"].map(|name| attribute(device, name));
    parts.into_iter().flatten().collect::<Vec<_>>().join(" ")
}

/// Written and discarded. The counts of requests would not do: `fsync` moves them, frozen or not.
fn sectors(stat: &str) -> Option<(u64, u64)> {
    field(stat, 7).zip(field(stat, 14))
}

/// Numbered from 1, as in the kernel's manual.
fn field(line: &str, number: usize) -> Option<u64> {
    line.split_whitespace().nth(number - 1)?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kernel_that_counts_no_discards_proves_nothing() {
        let stat = "  1  2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17";
        assert_eq!(sectors(stat), Some((7, 14)));
        assert_eq!(sectors("1 2 3 4 5 6 7 8 9 10 11"), None);
    }

    #[test]
    fn a_uuid_is_never_a_path_and_a_file_is_no_disk() {
        let dev = tempfile::tempdir().unwrap();
        fs::create_dir_all(dev.path().join("disk/by-id/wwn-0xab")).unwrap();
        for (uuid, why) in [
            ("", "not hexadecimal"),
            ("ab/../../../other", "not hexadecimal"),
            ("ab", "not a block device"),
            ("cd", "No such file"),
        ] {
            let volume = FreezeVolume {
                disk_uuid: uuid.to_owned(),
                ..FreezeVolume::default()
            };
            let fault = Disk::find(dev.path(), &volume).unwrap_err();
            assert_eq!(fault.reason, FaultReason::DiskNotFound);
            assert!(fault.message.contains(why), "{}", fault.message);
        }
    }
}
