//! `mkfs.xfs`, which conda-forge does not have.

use std::path::{Path, PathBuf};

use tokio::process::Command;

use super::{process::run_visibly, tools::once};
use crate::Result;

/// A distribution offers one build, linked against its own libraries, so only the major version can be pinned.
const VERSION: &str = "6";

/// Package lists of its own leave the machine's as they are.
const UNPACK: &str = r#"
exec >&2
mkdir -p "$1/apt/partial" "$1/bin"
cd "$1"
apt="-qq -o Dir::State::lists=$1/apt -o Dir::Cache=$1/apt -o APT::Sandbox::User=root"
apt-get $apt update
libraries=$(apt-cache $apt depends xfsprogs | sed -En 's/.*Depends: (lib(inih|urcu).*)/\1/p')
apt-get $apt download "xfsprogs=$2.*" $libraries
for package in *.deb; do dpkg-deb --extract "$package" .; done
rm -r apt *.deb
cat >bin/mkfs.xfs <<END
#!/bin/sh
LD_LIBRARY_PATH='$(find "$1" -name '*.so.*' -printf '%h\n' | sort -u | paste -sd:)' exec '$(find "$1" -path '*/sbin/mkfs.xfs')' "\$@"
END
chmod +x bin/mkfs.xfs
"#;

/// The folder that has the machine's own, or else the one of Debian's or Ubuntu's package, unpacked into the cache.
pub(crate) async fn install_mkfs_xfs() -> Result<PathBuf> {
    let mut system = ["/usr/sbin", "/sbin"].map(Path::new).into_iter();
    if let Some(folder) = system.find(|folder| folder.join("mkfs.xfs").is_file()) {
        return Ok(folder.to_owned());
    }
    let unpack = |prefix: PathBuf| async move {
        eprintln!("Unpacking xfsprogs into {}, once", prefix.display());
        let mut shell = Command::new("/bin/sh");
        shell.args(["-ec", UNPACK, "sh"]).arg(prefix).arg(VERSION);
        let purpose = "get mkfs.xfs with apt (install xfsprogs yourself instead)";
        run_visibly(&mut shell, purpose).await.map(drop)
    };
    Ok(once("xfsprogs", VERSION, unpack).await?.join("bin"))
}
