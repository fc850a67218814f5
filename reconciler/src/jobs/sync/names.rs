//! The paths in in-tree PVs.

use volwarden_vsphere::{DatastorePath, ParseError};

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
    fn a_path_needs_a_datastore_and_may_name_its_cluster() {
        let path = in_tree_path("[pod/ds1] a/b.vmdk").unwrap();
        assert_eq!(path.to_string(), "[ds1] a/b.vmdk");
        let problem = Problem::from(in_tree_path("/data/app").unwrap_err());
        assert_eq!(problem.reason(), "BadPath");
    }
}
