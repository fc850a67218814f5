//! Why a volume is not recovered, and what to do about that.

/// A variant's name is the `reason` in JSON.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum Skip {
    #[error("CNS lists it, but its disk is gone")]
    NoDisk,
    #[error("no claim of it is known; give it one with `kubectl volwarden orphans pv --claim`")]
    NoClaim,
    #[error(
        "its claim was in namespace {0}; to move it, use `kubectl volwarden orphans pv --claim`"
    )]
    OtherNamespace(String),
    #[error(
        "cluster {0:?} uses it; if this cluster replaces that one, add that id to the chart value \
         sync.formerClusterIds"
    )]
    OtherCluster(String),
    #[error(
        "something else writes it in CNS, perhaps a cluster that still runs; if you know that \
         nothing uses it, name it by its id"
    )]
    MayBeInUse,
    #[error("its spec.unregister is set; to recover it all the same, name it by its id")]
    Discarded,
    #[error(
        "it is not known whether it held a file system, and a raw device that is mounted as one is \
         formatted; name it by its id, with --volume-mode"
    )]
    ModeUnknown,
    #[error("its volume mode is {0}, which {1} contradicts")]
    ModeDiffers(String, &'static str),
    #[error(
        "{0} exists, and is not this volume's; delete that if you do not need it, or use another \
         name with `kubectl volwarden orphans pv`"
    )]
    NameTaken(String),
    #[error("orphan {1} also had {0}; name only the one that you want, by its id")]
    NameContested(String, String),
    #[error("namespace {0} is being deleted; try again once it has gone")]
    NamespaceTerminating(String),
}

impl Skip {
    pub fn reason(&self) -> &'static str {
        match self {
            Self::NoDisk => "NoDisk",
            Self::NoClaim => "NoClaim",
            Self::OtherNamespace(_) => "OtherNamespace",
            Self::OtherCluster(_) => "OtherCluster",
            Self::MayBeInUse => "MayBeInUse",
            Self::Discarded => "Discarded",
            Self::ModeUnknown => "ModeUnknown",
            Self::ModeDiffers(..) => "ModeDiffers",
            Self::NameTaken(_) => "NameTaken",
            Self::NameContested(..) => "NameContested",
            Self::NamespaceTerminating(_) => "NamespaceTerminating",
        }
    }
}
