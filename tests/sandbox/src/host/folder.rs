//! Where a sandbox keeps its programs, data and logs.

use std::{
    fs::{self, DirBuilder, File, TryLockError},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use crate::{AtPath, Error, Result};

/// The only entry, beside the `env` file and the lock, that the sandbox touches in a folder given by the user.
const STATE: &str = "sandbox-state";

pub(super) fn repository() -> &'static Path {
    let package = Path::new(env!("CARGO_MANIFEST_DIR"));
    package.ancestors().nth(2).unwrap_or(package)
}

/// Under `target/`, where binaries can be hard-linked and `cargo clean` collects what a killed run left.
pub(super) fn scratch() -> Result<PathBuf> {
    let scratch = repository().join("target/sandbox");
    fs::create_dir_all(&scratch).at(&scratch)?;
    Ok(scratch)
}

pub(crate) struct Folder {
    root: PathBuf,
    state: PathBuf,
    temporary: bool,
    _in_use: File,
}

impl Folder {
    /// Takes the given folder, or a new one, and clears what an earlier sandbox left in it.
    pub fn claim(given: Option<&Path>) -> Result<Self> {
        let root = match given {
            Some(root) => fs::create_dir_all(root)
                .and_then(|()| root.canonicalize())
                .at(root)?,
            None => tempfile::Builder::new()
                .prefix("run-")
                .tempdir_in(scratch()?)?
                .keep(),
        };
        let in_use = File::create(root.join("sandbox.lock")).at(&root)?;
        match in_use.try_lock() {
            Ok(()) => {}
            Err(TryLockError::Error(error)) => return Err(error).at(root),
            Err(TryLockError::WouldBlock) => {
                let root = root.display();
                return Err(Error::Failed(format!(
                    "a sandbox is running in {root}: stop it, or give another --dir"
                )));
            }
        }
        let folder = Self {
            state: root.join(STATE),
            root,
            temporary: given.is_none(),
            _in_use: in_use,
        };
        if folder.state.exists() {
            fs::remove_dir_all(&folder.state).at(&folder.state)?;
            folder.withdraw_env();
        }
        // It holds the cluster administrator's token.
        DirBuilder::new()
            .mode(0o700)
            .create(&folder.state)
            .at(&folder.state)?;
        for name in ["bin", "home", "logs"] {
            folder.subfolder(name)?;
        }
        Ok(folder)
    }

    pub fn state(&self) -> &Path {
        &self.state
    }

    pub fn bin(&self) -> PathBuf {
        self.state.join("bin")
    }

    /// The programs of the image with this tag, if it has its own.
    pub fn image(&self, tag: &str) -> PathBuf {
        self.state.join(format!("image-{tag}"))
    }

    pub fn chart(&self) -> PathBuf {
        self.state.join("volwarden.tgz")
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.state.join("kubeconfig")
    }

    pub fn log(&self, name: &str) -> PathBuf {
        self.state.join("logs").join(format!("{name}.log"))
    }

    pub fn subfolder(&self, name: &str) -> Result<PathBuf> {
        let path = self.state.join(name);
        fs::create_dir_all(&path).at(&path)?;
        Ok(path)
    }

    pub fn write(&self, name: &str, contents: &str) -> Result<PathBuf> {
        let path = self.state.join(name);
        fs::write(&path, contents).at(&path)?;
        Ok(path)
    }

    /// Writes the `env` file in one step, since scripts take its arrival to mean "ready".
    pub fn publish_env(&self, contents: &str) -> Result<PathBuf> {
        let env = self.root.join("env");
        fs::rename(self.write("env", contents)?, &env).at(&env)?;
        Ok(env)
    }

    pub fn withdraw_env(&self) {
        fs::remove_file(self.root.join("env")).ok();
    }

    /// Removes everything but the logs.
    pub fn keep_logs(&self) {
        self.withdraw_env();
        for bulky in ["bin", "etcd", "home"] {
            fs::remove_dir_all(self.state.join(bulky)).ok();
        }
    }

    /// Removes a folder that the sandbox made for itself. A given one keeps its logs.
    pub fn discard(&self) {
        self.keep_logs();
        if self.temporary {
            fs::remove_dir_all(&self.root).ok();
        }
    }
}
