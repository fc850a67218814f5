//! What the documents leave open about vCenter.
//!
//! A switch is undecided until its behaviour first matters. The search then goes both ways, so one
//! exploration covers every combination.

#[derive(Clone, Copy, Debug, PartialEq, Hash, strum::VariantArray)]
pub enum Switch {
    TwoPhase,
    /// Off, after a good probe, stands for a vCenter that has changed its ways.
    KeepsId,
    UnregistersInUse,
    HotRemoves,
    RemovesHeldDisk,
    MergesRemovedDelta,
    RevertKeepsLaterDisk,
    RevertLeavesDelta,
    /// Off, only a power-on or a merge notices a delta whose parent has changed.
    AddChecksContentId,
    MoveDropsFlag,
    MoveIgnoresPolicy,
    MoveHidesDisk,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Hash)]
pub struct Switches {
    decided: u16,
    on: u16,
    /// The first undecided switch that the current move has needed.
    pub wanted: Option<Switch>,
}

impl Switch {
    fn bit(self) -> u16 {
        1 << self as u16
    }
}

impl Switches {
    pub fn get(self, switch: Switch) -> Option<bool> {
        (self.decided & switch.bit() != 0).then_some(self.on & switch.bit() != 0)
    }

    pub fn decide(&mut self, switch: Switch, on: bool) {
        self.decided |= switch.bit();
        self.on |= if on { switch.bit() } else { 0 };
    }

    /// If the switch is undecided, the move is made again with each answer, and this one is not used.
    pub fn ask(&mut self, switch: Switch) -> bool {
        self.get(switch).unwrap_or_else(|| {
            self.wanted.get_or_insert(switch);
            false
        })
    }
}
