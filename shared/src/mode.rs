/// Whether Volwarden acts, or only says what it would do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Mode {
    /// Deny what the rules forbid, and write to vCenter.
    #[default]
    Enforce,
    /// Turn denials into warnings, and write nothing to vCenter.
    Observe,
}
