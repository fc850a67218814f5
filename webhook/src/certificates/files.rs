//! A certificate that someone else issues: cert-manager's, or the user's own Secret, mounted.

use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::Timestamp;

use super::Serving;
use super::pair::{InvalidPair, Pair};

/// The contents are polled, because a Secret volume changes by a swap of a symbolic link above
/// the files, which raises no event on them.
const POLL: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("cannot read {}: {}", .0.display(), .1)]
    Read(PathBuf, std::io::Error),
    #[error(transparent)]
    InvalidPair(#[from] InvalidPair),
}

pub(super) async fn follow(folder: &Path, host: &str, serving: &Serving) {
    let mut served = None;
    let mut complaint = None;
    loop {
        let problem = reload(folder, host, serving, &mut served).await.err();
        let problem = problem.map(|error| error.to_string());
        if let Some(error) = problem.as_ref().filter(|_| problem != complaint) {
            tracing::error!(
                error,
                "ignoring the mounted certificate; put a good one in its Secret"
            );
        }
        complaint = problem;
        tokio::time::sleep(POLL).await;
    }
}

/// Serves the folder's pair if it is fit, and its chain is not the one `served` already.
async fn reload(
    folder: &Path,
    host: &str,
    serving: &Serving,
    served: &mut Option<Vec<u8>>,
) -> Result<(), Error> {
    let chain = read(folder.join("tls.crt")).await?;
    if served.as_ref() == Some(&chain) && serving.is_valid() {
        return Ok(());
    }
    let key = read(folder.join("tls.key")).await?;
    serving.replace(Pair::from_pem(&chain, &key, host, Timestamp::now())?);
    *served = Some(chain);
    Ok(())
}

async fn read(path: PathBuf) -> Result<Vec<u8>, Error> {
    tokio::fs::read(&path)
        .await
        .map_err(|error| Error::Read(path, error))
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use super::super::pair::tests::{HOST, issue};
    use super::*;

    /// Changes a volume as the kubelet does: writes a new folder, then renames a link over `..data`.
    fn swap(volume: &Path, revision: &str, (chain, key): (String, String)) {
        fs::create_dir(volume.join(revision)).unwrap();
        fs::write(volume.join(revision).join("tls.crt"), chain).unwrap();
        fs::write(volume.join(revision).join("tls.key"), key).unwrap();
        symlink(revision, volume.join("..data_tmp")).unwrap();
        fs::rename(volume.join("..data_tmp"), volume.join("..data")).unwrap();
    }

    #[tokio::test]
    async fn a_symlink_swap_is_followed_and_a_bad_pair_leaves_the_old_one() {
        let volume = tempfile::tempdir().unwrap();
        let volume = volume.path();
        symlink("..data/tls.crt", volume.join("tls.crt")).unwrap();
        symlink("..data/tls.key", volume.join("tls.key")).unwrap();
        let (serving, mut served) = (Serving::default(), None);
        let expiry = || {
            Timestamp::from_second(serving.expiry.get())
                .unwrap()
                .to_string()
        };

        let missing = reload(volume, HOST, &serving, &mut served).await;
        assert!(matches!(missing, Err(Error::Read(..))));
        assert!(!serving.is_valid());

        swap(volume, "..1", issue(HOST, 3001));
        reload(volume, HOST, &serving, &mut served).await.unwrap();
        assert_eq!(expiry(), "3001-01-01T00:00:00Z");

        swap(volume, "..2", (issue(HOST, 3002).0, issue(HOST, 3002).1));
        let mismatched = reload(volume, HOST, &serving, &mut served).await;
        assert!(matches!(
            mismatched,
            Err(Error::InvalidPair(InvalidPair::Mismatch))
        ));
        assert_eq!(expiry(), "3001-01-01T00:00:00Z");
        assert!(serving.is_valid());

        swap(volume, "..3", issue(HOST, 3003));
        reload(volume, HOST, &serving, &mut served).await.unwrap();
        assert_eq!(expiry(), "3003-01-01T00:00:00Z");
    }
}
