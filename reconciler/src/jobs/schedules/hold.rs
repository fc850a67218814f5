//! What keeps a schedule from starting a run. Each message names the cause and the remedy.

/// A variant's name is the reason of the condition `Ready`.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, strum::IntoStaticStr)]
pub enum Hold {
    #[error("{0}")]
    InvalidSpec(String),
    #[error("no run starts until spec.suspend is cleared")]
    Suspended,
    #[error(
        "runs and pruning wait while group {0} is restored; if that was interrupted, run `kubectl \
         volwarden restore {0} --replace` again"
    )]
    Restoring(String),
    #[error("{0}")]
    BadClass(String),
    #[error("the selector matches no claim; label the claims, or correct spec.selector")]
    NoClaims,
    #[error("claim {0} is not bound yet; if this lasts, `kubectl describe pvc {0}` says why")]
    ClaimNotBound(String),
    #[error(
        "claim {0} is not a volume of csi.vsphere.vmware.com; remove its label, or narrow spec.selector"
    )]
    OtherDriver(String),
    #[error("Volwarden is in observe mode, so it creates and deletes no group; set mode: enforce")]
    Observing,
    #[error(
        "vCenter cannot list the volumes' snapshots, so runs and pruning wait until it can: {0}"
    )]
    VCenterUnknown(String),
    #[error(
        "group {0} has the last snapshot slot, and is being deleted; if this lasts, its status says why"
    )]
    Pruning(String),
    #[error("{0}")]
    NoSlot(String),
}

impl Hold {
    /// Whether it is part of the ordinary course of things.
    pub fn is_routine(&self) -> bool {
        matches!(
            self,
            Self::Suspended | Self::Restoring(_) | Self::Pruning(_)
        )
    }
}
