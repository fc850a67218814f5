//! Each workflow as a script: what a user does first, and the one step that sets it off.

use volwarden_sandbox::tenant::Action;

pub const VM: &str = "web";
pub const CLAIM: &str = "data";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Workflow {
    Attach,
    /// The volume is removed while its unregister is under way.
    Cancel,
    Snapshot,
    Detach,
    /// A revert drops the disk, which a later snapshot still has.
    Retain,
    /// That snapshot is deleted.
    Release,
    /// The VM is reverted to that snapshot.
    Readopt,
    DeleteVm,
    Drain,
    CnsAttach,
    CnsDetach,
    Relabel,
    /// CNS has forgotten the volume when its claim next changes.
    Reregister,
}

impl Workflow {
    pub const ALL: [Self; 13] = [
        Self::Attach,
        Self::Cancel,
        Self::Snapshot,
        Self::Detach,
        Self::Retain,
        Self::Release,
        Self::Readopt,
        Self::DeleteVm,
        Self::Drain,
        Self::CnsAttach,
        Self::CnsDetach,
        Self::Relabel,
        Self::Reregister,
    ];

    /// The steps before it, and its own.
    pub fn script(self) -> (Vec<Action>, Action) {
        let (vm, claim) = (|| VM.to_owned(), || CLAIM.to_owned());
        let attach = || Action::Attach {
            vm: vm(),
            claim: claim(),
        };
        let detach = || Action::Detach {
            vm: vm(),
            claim: claim(),
        };
        let write = || Action::Write {
            vm: vm(),
            claim: claim(),
        };
        let snapshot = |name: &str| Action::Snapshot {
            vm: vm(),
            snapshot: name.to_owned(),
        };
        let revert = |name: &str| Action::Revert {
            vm: vm(),
            snapshot: name.to_owned(),
        };
        let in_later_snapshot = || {
            vec![
                snapshot("without"),
                attach(),
                write(),
                snapshot("with"),
                write(),
            ]
        };
        let retained = || [in_later_snapshot(), vec![revert("without")]].concat();

        let (steps, last) = match self {
            Self::Attach | Self::CnsAttach => (vec![], attach()),
            Self::Cancel => (vec![], detach()),
            Self::Snapshot => (vec![attach(), write()], snapshot("with")),
            Self::Detach | Self::CnsDetach => (vec![attach(), write()], detach()),
            Self::Retain => (in_later_snapshot(), revert("without")),
            Self::Release => (retained(), Action::DeleteSnapshot("with".to_owned())),
            Self::Readopt => (retained(), revert("with")),
            Self::DeleteVm => (
                vec![attach(), snapshot("with"), write()],
                Action::DeleteVm(vm()),
            ),
            Self::Drain => (vec![attach(), write()], Action::Drain(vm())),
            Self::Relabel | Self::Reregister => (
                vec![],
                Action::Relabel {
                    claim: claim(),
                    app: "b".to_owned(),
                },
            ),
        };
        let owned = !matches!(self, Self::CnsAttach | Self::CnsDetach);
        let start = vec![
            Action::CreateClaim(claim()),
            Action::CreateVm { vm: vm(), owned },
        ];
        ([start, steps].concat(), last)
    }
}
