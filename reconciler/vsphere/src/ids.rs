//! The names that vCenter gives to things.

use std::fmt;
use std::str::FromStr;

use url::Url;

const MAX_QUOTED_CHARS: usize = 200;
const MAX_PATH_BYTES: usize = 4096;

/// Text that is not the kind of name it should be.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} is not {expected}")]
pub struct ParseError {
    text: String,
    expected: &'static str,
}

impl ParseError {
    pub(crate) fn new(text: &str, expected: &'static str) -> Self {
        Self {
            text: text.chars().take(MAX_QUOTED_CHARS).collect(),
            expected,
        }
    }
}

macro_rules! text_id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub String);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl From<&str> for $name {
            fn from(id: &str) -> Self {
                Self(id.to_owned())
            }
        }

        impl From<String> for $name {
            fn from(id: String) -> Self {
                Self(id)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(&self.0)
            }
        }
    };
}

text_id! {
    /// A CNS volume's id, which is a PV's `volumeHandle`. A block volume's id is also its FCD's id.
    VolumeId
}

text_id! {
    /// The id of a CNS snapshot of one volume.
    SnapshotId
}

/// A reference to a managed object, such as `VirtualMachine:vm-42`.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct MoRef {
    pub kind: String,
    pub id: String,
}

impl MoRef {
    pub fn new(kind: impl Into<String>, id: impl Into<String>) -> Self {
        Self {
            kind: kind.into(),
            id: id.into(),
        }
    }

    pub fn vm(id: impl Into<String>) -> Self {
        Self::new("VirtualMachine", id)
    }
}

impl fmt::Display for MoRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.kind, self.id)
    }
}

/// A virtual disk's UUID, as lower-case hex digits, because each vCenter API punctuates it differently.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DiskUuid(String);

impl DiskUuid {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for DiskUuid {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let digits = text.replace([' ', '-'], "").to_ascii_lowercase();
        if digits.is_empty() || !digits.bytes().all(|digit| digit.is_ascii_hexdigit()) {
            return Err(ParseError::new(text, "a disk UUID"));
        }
        Ok(Self(digits))
    }
}

impl fmt::Display for DiskUuid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// A file or folder on a datastore, written `[datastore] folder/file.vmdk`.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DatastorePath {
    pub datastore: String,
    /// Relative to the datastore's root, with no slash at either end. Empty for the root.
    pub path: String,
}

impl DatastorePath {
    /// The folder that holds this file.
    pub fn folder(&self) -> Self {
        let folder = self.path.rsplit_once('/').map_or("", |(folder, _)| folder);
        Self {
            datastore: self.datastore.clone(),
            path: folder.to_owned(),
        }
    }

    pub fn file_name(&self) -> &str {
        self.path
            .rsplit_once('/')
            .map_or(&self.path, |(_, name)| name)
    }

    /// The file of that name in this folder.
    pub fn join(&self, name: &str) -> Self {
        Self {
            datastore: self.datastore.clone(),
            path: tidy(&format!("{}/{name}", self.path)),
        }
    }

    /// vCenter drops the space before a path, and resolves `..`, so either would give a file a second name.
    fn has_one_spelling(&self) -> bool {
        !self.datastore.is_empty()
            && !self.path.starts_with(char::is_whitespace)
            && self.path.split('/').all(|segment| segment != "..")
    }

    /// The address by which CNS registers this file.
    pub(crate) fn folder_url(&self, vcenter: &Url, datacenter: &str) -> Url {
        let mut url = vcenter.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.clear().push("folder").extend(self.path.split('/'));
        }
        url.query_pairs_mut()
            .append_pair("dcPath", datacenter)
            .append_pair("dsName", &self.datastore);
        // Only a form's decoder reads `+` as a space; every decoder reads `%20`. A real plus is `%2B` by now.
        let query = url.query().map(|query| query.replace('+', "%20"));
        url.set_query(query.as_deref());
        url
    }
}

/// Drops the empty segments that vCenter leaves in some paths, so that one file has one spelling.
fn tidy(path: &str) -> String {
    let segments: Vec<_> = path
        .split('/')
        .filter(|segment| !matches!(*segment, "" | "."))
        .collect();
    segments.join("/")
}

impl FromStr for DatastorePath {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        if text.len() > MAX_PATH_BYTES || text.contains(char::is_control) {
            return Err(ParseError::new(
                text,
                "a path of at most 4096 bytes, with no control characters",
            ));
        }
        let parts = text.strip_prefix('[').and_then(|rest| {
            let root = || Some((rest.strip_suffix(']')?, ""));
            rest.split_once("] ")
                .or_else(root)
                .or_else(|| rest.split_once(']'))
        });
        parts
            .map(|(datastore, path)| Self {
                datastore: datastore.to_owned(),
                path: tidy(path.trim_start()),
            })
            .filter(Self::has_one_spelling)
            .ok_or_else(|| {
                ParseError::new(text, "a path of the form \"[datastore] folder/file.vmdk\"")
            })
    }
}

impl fmt::Display for DatastorePath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.path.as_str() {
            "" => write!(f, "[{}]", self.datastore),
            path => write!(f, "[{}] {path}", self.datastore),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn path(text: &str) -> DatastorePath {
        text.parse().unwrap()
    }

    #[test]
    fn every_spelling_of_a_disk_uuid_is_equal() {
        let spaced: DiskUuid = "60 00 C2 9a 1b 2c 3d 4e-5f 60 71 82 93 a4 b5 c6"
            .parse()
            .unwrap();
        assert_eq!(
            "6000C29A-1B2C-3D4E-5F60-718293A4B5C6".parse(),
            Ok(spaced.clone())
        );
        assert_eq!(spaced.as_str(), "6000c29a1b2c3d4e5f60718293a4b5c6");
        for text in ["", " - ", "file:1234"] {
            assert!(text.parse::<DiskUuid>().is_err(), "{text:?}");
        }
    }

    #[test]
    fn a_file_has_one_spelling() {
        for text in [
            "[ds 1] fcd/a.vmdk",
            "[ds 1]fcd/a.vmdk",
            "[ds 1]  /fcd//./a.vmdk",
        ] {
            assert_eq!(path(text).to_string(), "[ds 1] fcd/a.vmdk");
        }
        assert_eq!(path("[ds[1]] a.vmdk").folder(), path("[ds[1]]"));
        assert_eq!(path("[ds[1]]").datastore, "ds[1]");
        for text in [
            "/data/app",
            "[] /vmfs/volumes/a.vmdk",
            "[ds",
            "[ds] a/../b.vmdk",
            "[ds]  ../b.vmdk",
            "[ds] / a.vmdk",
            "[ds] a\n.vmdk",
        ] {
            assert!(text.parse::<DatastorePath>().is_err(), "{text:?}");
        }
    }

    #[test]
    fn a_folder_and_a_name_make_the_file_again() {
        for (file, folder) in [("[ds] a/b/c.vmdk", "[ds] a/b"), ("[ds] c.vmdk", "[ds]")] {
            let file = path(file);
            assert_eq!(file.folder().to_string(), folder);
            assert_eq!(file.folder().join(file.file_name()), file);
        }
    }

    #[test]
    fn names_stay_text_in_a_folder_url() {
        let vcenter = Url::parse("https://vc.example:443").unwrap();
        assert_eq!(
            path("[a&b+ 1] my vm/50%?#.vmdk")
                .folder_url(&vcenter, "eu/dc 1")
                .as_str(),
            "https://vc.example/folder/my%20vm/50%25%3F%23.vmdk?dcPath=eu%2Fdc%201&dsName=a%26b%2B%201"
        );
    }
}
