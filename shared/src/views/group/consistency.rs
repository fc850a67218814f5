use crate::{Meta, markers};

/// How a published group's members are known to agree.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "kebab-case")]
pub enum Consistency {
    /// No member was attached.
    Detached,
    /// The agents saw no write to an attached member.
    Quiet,
    /// The same, under a class that has them frozen.
    Frozen,
    /// They need not agree: each is from its own moment.
    PerVolume,
    /// There is only one.
    Single,
}

impl Consistency {
    /// What a group or its content says. An imported one, or an earlier release's, says nothing.
    pub fn of(meta: &Meta) -> Option<Self> {
        meta.annotation(markers::group::CONSISTENCY)?.parse().ok()
    }
}
