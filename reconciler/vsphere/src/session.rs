//! What a login yields.

use std::fmt;
use std::sync::atomic::AtomicBool;

use tokio::sync::OnceCell;

use crate::error::{Error, Result, one_line};
use crate::ids::MoRef;
use crate::soap::{Element, Headers};

/// The first two numbers of `about.apiVersion`, which decide what the server understands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ApiVersion {
    pub major: u32,
    pub minor: u32,
}

impl ApiVersion {
    /// Brought unregistering, caller-chosen volume ids, and attaching in a given slot.
    pub const V9_1: Self = Self { major: 9, minor: 1 };

    fn parse(text: &str) -> Result<Self> {
        let mut numbers = text.split('.').map(str::parse);
        match (numbers.next(), numbers.next()) {
            (Some(Ok(major)), Some(Ok(minor))) => Ok(Self { major, minor }),
            _ => Err(Error::unusable(format!(
                "{:?} is not an API version",
                one_line(text)
            ))),
        }
    }
}

impl fmt::Display for ApiVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.major, self.minor)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct About {
    /// The product's version, such as `8.0.3`.
    pub version: String,
    pub build: String,
    pub api_version: ApiVersion,
    /// Identifies this vCenter, whatever name it is reached by.
    pub instance_uuid: String,
    /// The user as vCenter spells it, such as `VSPHERE.LOCAL\csi`, which need not be how it was configured.
    pub user: String,
}

/// How this vCenter can turn a volume into a plain disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UnregisterSupport {
    /// `Client::begin_unregister`, then `Client::acknowledge_unregister`.
    TwoPhase,
    /// `Client::unregister` only.
    OnePhase,
    None,
}

/// The managed objects whose ids differ from server to server.
pub(crate) struct Managers {
    pub root_folder: MoRef,
    pub properties: MoRef,
    pub sessions: MoRef,
    pub tasks: MoRef,
    pub views: MoRef,
    pub search_index: MoRef,
    pub virtual_disks: MoRef,
    pub fcds: MoRef,
    pub custom_fields: Option<MoRef>,
}

impl Managers {
    pub fn read(content: Element<'_>) -> Result<Self> {
        let manager = |name| content.reference(name).ok_or_else(|| content.lacks(name));
        Ok(Self {
            root_folder: manager("rootFolder")?,
            properties: manager("propertyCollector")?,
            sessions: manager("sessionManager")?,
            tasks: manager("taskManager")?,
            views: manager("viewManager")?,
            search_index: manager("searchIndex")?,
            virtual_disks: manager("virtualDiskManager")?,
            fcds: manager("vStorageObjectManager")?,
            custom_fields: content.reference("customFieldsManager"),
        })
    }
}

impl About {
    /// Whether this vCenter moves volumes, attached or not: 7.0 Update 3o, 8.0 Update 2, and what follows each.
    pub fn can_relocate(&self) -> bool {
        const BUILD_OF_7_0_U3O: u64 = 22_357_613;
        let numbers = self.version.split('.').map_while(|it| it.parse().ok());
        match numbers.collect::<Vec<u32>>()[..] {
            [7, 0, 3, ..] => (self.build.parse()).is_ok_and(|it: u64| it >= BUILD_OF_7_0_U3O),
            ref version => version >= &[8, 0, 2][..],
        }
    }

    /// Reads all but the user, whom only a login names.
    pub(crate) fn read(about: Element<'_>) -> Result<Self> {
        let field = |name| one_line(about.text_of(name).unwrap_or_default());
        Ok(Self {
            version: field("version"),
            build: field("build"),
            api_version: ApiVersion::parse(about.require("apiVersion")?.text())?,
            instance_uuid: field("instanceUuid"),
            user: String::new(),
        })
    }
}

/// An upgrade of vCenter ends every session, so what is learned about the server is kept here.
pub(crate) struct Session {
    pub headers: Headers,
    pub about: About,
    pub managers: Managers,
    pub unregister_support: OnceCell<UnregisterSupport>,
    /// The server has refused or ignored a part of our selection of a volume's fields.
    pub rejects_selection: AtomicBool,
}
