//! The names of objects, and the paths in in-tree PVs.

use itertools::Itertools;
use volwarden_vsphere::{DatastorePath, ParseError};

/// A name that the API server accepts, for an object that stands for a volume id or a host.
pub fn object_name(text: &str) -> String {
    const LONGEST: usize = 253;
    let label = |label: &str| {
        let words = label.split(|c: char| !c.is_ascii_alphanumeric());
        words.filter(|word| !word.is_empty()).join("-")
    };
    let mut labels = text.split('.').map(label).filter(|label| !label.is_empty());
    let mut name = labels.join(".").to_ascii_lowercase();
    name.truncate(LONGEST);
    name.trim_end_matches(['.', '-']).to_owned()
}

/// The in-tree plugin also took `[datastore cluster/datastore] file`.
pub fn in_tree_path(text: &str) -> Result<DatastorePath, ParseError> {
    let mut path: DatastorePath = text.parse()?;
    if let Some((_, datastore)) = path.datastore.rsplit_once('/') {
        path.datastore = datastore.to_owned();
    }
    Ok(path)
}

/// Whether two paths differ at most in the folder, which on vSAN has both a name and a UUID.
pub fn may_be_one_file(a: &DatastorePath, b: &DatastorePath) -> bool {
    a.datastore == b.datastore && a.file_name() == b.file_name()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::jobs::sync::problem::Problem;

    #[test]
    fn ids_and_hosts_become_legal_names() {
        for (text, name) in [
            ("53bf6fb7-fe9f", "53bf6fb7-fe9f"),
            ("file:53BF", "file-53bf"),
            ("VC.example.com.", "vc.example.com"),
            ("[fd00::1]", "fd00-1"),
            ("../a b", "a-b"),
        ] {
            assert_eq!(object_name(text), name);
        }
    }

    #[test]
    fn a_path_needs_a_datastore_and_may_name_its_cluster() {
        let path = in_tree_path("[pod/ds1] a/b.vmdk").unwrap();
        assert_eq!(path.to_string(), "[ds1] a/b.vmdk");
        let problem = Problem::from(in_tree_path("/data/app").unwrap_err());
        assert_eq!(problem.reason(), "BadPath");
    }
}
