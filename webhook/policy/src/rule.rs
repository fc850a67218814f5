//! The rules' names and what each is for.

use std::fmt;

use clap::ValueEnum;

/// A rule. Its id is its name in kebab case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Rule {
    VmOwnershipImmutable,
    VmClaimHeld,
    VmClaimRepeated,
    VmVolumesDuringSnapshot,
    VmRevertTargetDeleting,
    AttachmentVm,
    AttachmentVolumes,
    VolumeInfoWriter,
    ClaimHeld,
    MarkersProtected,
    GroupPairsImmutable,
    GroupPairsValid,
    GroupIdentityImmutable,
    GroupLossyVersion,
    GroupSelector,
    GroupClass,
    ScheduleTime,
    ScheduleSelector,
    ScheduleRetention,
    ClaimHasSnapshots,
    VolumeHasGroups,
    FreezeSpecWriter,
    FreezeStatusWriter,
}

impl Rule {
    pub const ALL: [Self; 23] = [
        Self::VmOwnershipImmutable,
        Self::VmClaimHeld,
        Self::VmClaimRepeated,
        Self::VmVolumesDuringSnapshot,
        Self::VmRevertTargetDeleting,
        Self::AttachmentVm,
        Self::AttachmentVolumes,
        Self::VolumeInfoWriter,
        Self::ClaimHeld,
        Self::MarkersProtected,
        Self::GroupPairsImmutable,
        Self::GroupPairsValid,
        Self::GroupIdentityImmutable,
        Self::GroupLossyVersion,
        Self::GroupSelector,
        Self::GroupClass,
        Self::ScheduleTime,
        Self::ScheduleSelector,
        Self::ScheduleRetention,
        Self::ClaimHasSnapshots,
        Self::VolumeHasGroups,
        Self::FreezeSpecWriter,
        Self::FreezeStatusWriter,
    ];

    pub fn id(self) -> &'static str {
        match self {
            Self::VmOwnershipImmutable => "vm-ownership-immutable",
            Self::VmClaimHeld => "vm-claim-held",
            Self::VmClaimRepeated => "vm-claim-repeated",
            Self::VmVolumesDuringSnapshot => "vm-volumes-during-snapshot",
            Self::VmRevertTargetDeleting => "vm-revert-target-deleting",
            Self::AttachmentVm => "attachment-vm",
            Self::AttachmentVolumes => "attachment-volumes",
            Self::VolumeInfoWriter => "volume-info-writer",
            Self::ClaimHeld => "claim-held",
            Self::MarkersProtected => "markers-protected",
            Self::GroupPairsImmutable => "group-pairs-immutable",
            Self::GroupPairsValid => "group-pairs-valid",
            Self::GroupIdentityImmutable => "group-identity-immutable",
            Self::GroupLossyVersion => "group-lossy-version",
            Self::GroupSelector => "group-selector",
            Self::GroupClass => "group-class",
            Self::ScheduleTime => "schedule-time",
            Self::ScheduleSelector => "schedule-selector",
            Self::ScheduleRetention => "schedule-retention",
            Self::ClaimHasSnapshots => "claim-has-snapshots",
            Self::VolumeHasGroups => "volume-has-groups",
            Self::FreezeSpecWriter => "freeze-spec-writer",
            Self::FreezeStatusWriter => "freeze-status-writer",
        }
    }

    /// Whether a safety rule rests on it, so that neither a setting nor `observe` mode relaxes it.
    pub fn is_always_enforced(self) -> bool {
        matches!(
            self,
            Self::VolumeInfoWriter | Self::FreezeSpecWriter | Self::FreezeStatusWriter
        )
    }

    /// What the rule denies, and why, in Markdown. The rule reference is made from this.
    #[allow(clippy::too_many_lines, reason = "it is one table of text")]
    pub fn description(self) -> &'static str {
        match self {
            Self::VmOwnershipImmutable => {
                "Denies changing a VM's `vmoperator.vmware.com/vm-owned-volumes` annotation, or \
                 adding it to an existing VM. Privileged users and VM Operator are exempt."
            }
            Self::VmClaimHeld => {
                "Denies a VM a new reference to a claim whose disk another VM has, is gaining, is \
                 losing, or retains in a snapshot. VM Operator is exempt."
            }
            Self::VmClaimRepeated => {
                "Denies listing a claim twice in a VM's volumes, since none of them would then be \
                 attached. VM Operator is exempt."
            }
            Self::VmVolumesDuringSnapshot => {
                "Denies changing the volumes of a VM that owns them while a snapshot of it is being \
                 taken. A failed or terminating snapshot does not count. VM Operator is exempt."
            }
            Self::VmRevertTargetDeleting => {
                "Denies reverting a VM to a snapshot that is being deleted. VM Operator is exempt."
            }
            Self::AttachmentVm => {
                "Denies a CnsNodeVMBatchAttachment whose `instanceUUID` changes, or belongs to a VM \
                 in another namespace."
            }
            Self::AttachmentVolumes => {
                "Denies listing a claim or a slot twice in a CnsNodeVMBatchAttachment, and changing \
                 a claim's mode or slot while it stays listed. VM Operator may make that change."
            }
            Self::VolumeInfoWriter => {
                "Denies any write to a CsiVolumeInfo, because a forged path would attach someone \
                 else's disk. Privileged users are exempt. It is always enforced, in `observe` mode too."
            }
            Self::ClaimHeld => {
                "While a claim's disk is out of CNS, denies expanding the claim, taking a \
                 VolumeSnapshot of it and deleting its PersistentVolume. Denies deleting a claim \
                 that a live VM's snapshot retains. Deleting an attached claim only warns: its \
                 finalizer waits for the disk's return. A new Pod that names such a claim is only \
                 ever warned."
            }
            Self::MarkersProtected => {
                "Denies removing Volwarden's label or finalizer from a claim, or its finalizer from a \
                 VM, VM snapshot or CnsNodeVMBatchAttachment, while it protects a disk that is out \
                 of CNS. A marked claim whose record is missing counts as such. A privileged user is \
                 only warned, as is one who gives a VM's disks up."
            }
            Self::GroupPairsImmutable => {
                "Denies any change to a VolumeGroupSnapshotContent's published handle pairs, through \
                 `/status`, the main resource or the conversion annotation, for every driver. \
                 Deletion and restore trust them. Their order, time, readiness and size may change."
            }
            Self::GroupPairsValid => {
                "For the vSphere driver, denies publishing a list that is not exactly the source \
                 volumes, once each, with handles of the form `<volume>+<snapshot>`. Marking a \
                 dynamic group ready with no list only warns."
            }
            Self::GroupIdentityImmutable => {
                "For every driver, denies changing a VolumeGroupSnapshotContent's driver, source, \
                 reference or set group handle; removing that handle before the content is \
                 terminating; and changing or clearing a member's group handle. Binding may add the \
                 reference's `uid`."
            }
            Self::GroupLossyVersion => {
                "For every driver, denies an update or delete through an API version that would erase \
                 the stored handle pairs. With the CRDs of external-snapshotter v8.6, even adding a \
                 label through v1beta1 does that. It only warns once the content is terminating."
            }
            Self::GroupSelector => {
                "Denies a VolumeGroupSnapshot with `matchExpressions`, which the stock controller \
                 ignores, or with an empty selector, which takes every claim in the namespace."
            }
            Self::ScheduleTime => {
                "Denies a GroupSnapshotSchedule whose `schedule` is not a CronJob's five fields or macro, \
                 or is never due, or whose `timeZone` is not an IANA name."
            }
            Self::ScheduleSelector => {
                "Denies a GroupSnapshotSchedule with `matchExpressions`, an empty selector, or a label \
                 that no claim can have."
            }
            Self::ScheduleRetention => {
                "Denies a GroupSnapshotSchedule that could free no snapshot slot, since its class has \
                 `deletionPolicy: Retain` or is another driver's, and one whose `keep` is below 1."
            }
            Self::ClaimHasSnapshots => {
                "Only warns, when a claim grows whose volume has snapshots: the driver expands it only \
                 once they are gone. It cannot see a snapshot that has no Kubernetes object, such as \
                 Velero's. Those of another namespace are named only to a privileged user."
            }
            Self::VolumeHasGroups => {
                "Only warns, when a PersistentVolume is deleted whose volume carries group snapshots. \
                 The driver restores only from a volume that CNS has, and its syncer takes a volume \
                 out of CNS when the PersistentVolume goes. Groups outside the namespace of its claim \
                 are named only to a privileged user."
            }
            Self::GroupClass => {
                "Denies a second default VolumeGroupSnapshotClass for a driver, and an unknown \
                 parameter or a bad value on a class of the vSphere driver."
            }
            Self::FreezeSpecWriter => {
                "Denies creating a VolumeFreeze or changing its spec, which could stall any \
                 namespace's volumes. Only the reconciler is exempt. It is always enforced, in \
                 `observe` mode too."
            }
            Self::FreezeStatusWriter => {
                "Denies changing a VolumeFreeze's status, which is the proof that a group is \
                 consistent. Only the agent on that node is exempt, with a token that is bound to its \
                 Pod. It is always enforced, in `observe` mode too."
            }
        }
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.id())
    }
}

/// What is done about a rule's violations.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum Action {
    Enforce,
    Warn,
    Off,
}

/// Reads `RULE=ACTION`.
pub(crate) fn parse_setting(text: &str) -> Result<(Rule, Action), String> {
    let (id, action) = text.split_once('=').unwrap_or((text, ""));
    let rule = Rule::ALL
        .into_iter()
        .find(|rule| rule.id() == id)
        .ok_or_else(|| {
            format!(
                "there is no rule {id:?}; the rules are {}",
                Rule::ALL.map(Rule::id).join(", ")
            )
        })?;
    let action = Action::from_str(action, false)
        .map_err(|_| format!("write {id}=enforce, {id}=warn or {id}=off"))?;
    if rule.is_always_enforced() && action != Action::Enforce {
        return Err(format!("{rule} is always enforced"));
    }
    Ok((rule, action))
}
