//! Running commands in the mount namespace, from a shell or from a test.

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use super::{Disk, LoopDisks};
use crate::{
    AtPath, Error, Invocation, Namespace, Result, Sandbox, eventually, host::Folder,
    stand_ins::objects::Key,
};

/// The one capability lets it run programs from root's cache folder.
const UNPRIVILEGED: &str = "exec setpriv --reuid=65534 --regid=65534 --clear-groups \
    --securebits=+no_setuid_fixup --inh-caps=+dac_read_search --ambient-caps=+dac_read_search -- \"$@\"";

/// Puts `with-claims`, `on-machine` and `unprivileged` on the sandbox's PATH.
pub(crate) fn write_commands(folder: &Folder, disks: Option<&LoopDisks>) -> Result {
    let quote = |path: &Path| {
        let quoted = shlex::try_quote(&path.to_string_lossy()).map(String::from);
        quoted.map_err(Error::failed)
    };
    install(folder, "unprivileged", UNPRIVILEGED)?;
    for name in ["with-claims", "on-machine"] {
        let refuse = format!("echo '{name} needs a running sandbox with --disks loop' >&2; exit 1");
        let body = match disks {
            None => refuse,
            Some(disks) => {
                let (keeper, function) = (&disks.keeper, name.replace('-', "_"));
                let (script, root) = (quote(&keeper.script)?, quote(&keeper.root)?);
                let (alive, enter) = (quote(&keeper.reach(&disks.nodes()))?, keeper.namespace());
                format!(
                    "[ -d {alive} ] || {{ {refuse}; }}\nPATH=$PATH:/usr/bin:/bin\n\
                     exec nsenter {enter} -- bash {script} {root} {function} \"$@\""
                )
            }
        };
        install(folder, name, &body)?;
    }
    Ok(())
}

fn install(folder: &Folder, name: &str, body: &str) -> Result {
    let program = folder.bin().join(name);
    fs::write(&program, format!("#!/bin/sh\n{body}\n")).at(&program)?;
    fs::set_permissions(&program, Permissions::from_mode(0o755)).at(&program)
}

impl Sandbox {
    /// Any command, as root, in the mount namespace of the loop disks.
    pub fn on_machine(&self, line: &str) -> Invocation {
        Invocation::new(self, "on-machine", line)
    }

    /// A path of that namespace, as this process reaches it.
    pub fn reach(&self, path: impl AsRef<Path>) -> PathBuf {
        match self.kubelet().disks() {
            Some(disks) => disks.keeper.reach(path.as_ref()),
            None => path.as_ref().to_owned(),
        }
    }

    fn disks(&self) -> Result<&LoopDisks> {
        let disks = self.kubelet().disks();
        disks.ok_or_else(|| Error::failed("the sandbox has no loop disks"))
    }
}

impl Namespace {
    /// A command in a folder that has each mounted claim under its name. It runs as root, unless the line starts
    /// with `unprivileged`.
    pub fn with_claims(&self, claims: &[&str], line: &str) -> Invocation {
        let line = format!("{} {} -- {line}", self.name(), claims.join(" "));
        Invocation::new(self.sandbox(), "with-claims", &line)
    }

    /// That folder, in the mount namespace. Its path is short and anyone may write to it, which suits sockets.
    pub fn claims_dir(&self) -> Result<PathBuf> {
        Ok(self.sandbox().disks()?.claims(self.name()))
    }

    /// Waits until a Pod has the claim mounted.
    pub async fn disk(&self, claim: &str) -> Result<Disk> {
        let disks = self.sandbox().disks()?;
        let key = Key {
            namespace: self.name().to_owned(),
            name: claim.to_owned(),
        };
        eventually(&format!("claim {key} is mounted"), || async {
            let disk = disks.mounted(&key).await;
            disk.ok_or_else(|| Error::failed("it is not"))
        })
        .await
    }
}
