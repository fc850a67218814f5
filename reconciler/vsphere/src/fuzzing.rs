//! For the fuzz targets only: every reader of replies, with no server.

use crate::error::Error;
use crate::fault::Fault;
use crate::properties::Objects;
use crate::session::{About, Managers};
use crate::soap::{Element, Fragment};
use crate::{cns, disks, inventory, vm};

/// Reads each part of a reply as its name suggests, and gives the message of everything that failed.
pub fn read_reply(xml: &str) -> Vec<String> {
    let reply = match Fragment::parse(xml) {
        Ok(reply) => reply,
        Err(malformed) => return vec![malformed.to_string()],
    };
    let mut errors = Vec::new();
    let mut unread = vec![reply.element()];
    while let Some(element) = unread.pop() {
        errors.extend(read(element).iter().flatten().map(Error::to_string));
        unread.extend(element.elements());
    }
    errors
}

fn read(element: Element<'_>) -> Vec<Option<Error>> {
    match element.name() {
        "Fault" => vec![Some(Fault::from_soap("Method", element).into())],
        "error" | "fault" => vec![Some(Fault::from_localized("Method", element).into())],
        "about" => vec![About::read(element).err()],
        "config" => vec![disks::read_fcd(element).err()],
        "snapshot" => vec![cns::snapshots::read_snapshot(element).err()],
        "result" => vec![disks::parent_of_top(element).err()],
        "volumes" => vec![cns::query::read_volume(element).err()],
        "returnval" => {
            let mut objects = Objects::default();
            objects.add(element);
            inventory::read_datastores(&objects);
            let vms = objects
                .of_kind("VirtualMachine")
                .map(|vm| vm::read::assemble(vm, &objects, &objects).err());
            vms.chain([
                Managers::read(element).err(),
                cns::next_offset(element, 0, 1).err(),
            ])
            .collect()
        }
        _ => Vec::new(),
    }
}
