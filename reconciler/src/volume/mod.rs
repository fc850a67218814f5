//! A volume as every job sees it. Each of these questions has one answer, given here.
//!
//! | question | module |
//! | --- | --- |
//! | What state is it in? | [`phase`], and [`protection`] for a job that only has to keep away |
//! | Who has its disk, and which files are its? | [`users`], [`nodes`], [`files`]; each answer is a [`fact`] |
//! | May I work on it now? | [`lock`], [`cuts`], [`moves`] |
//! | Which VM is a node? | [`machines`], [`node_views`] |
//! | Is a call still running, and how did it end? | [`operation`] |
//! | How many snapshots may it have, and what keeps each? | [`slots`] |
//! | What should CNS say of it? | [`metadata`] |

pub mod cuts;
pub mod fact;
pub mod files;
pub mod lock;
pub mod machines;
pub mod metadata;
pub mod moves;
pub mod node_views;
pub mod nodes;
pub mod operation;
pub mod phase;
pub mod protection;
pub mod slots;
pub mod users;

pub use self::cuts::being_cut;
pub use self::fact::Fact;
pub use self::files::{DiskFile, Files};
pub use self::lock::{Access, Guard, VolumeLocks};
pub use self::moves::Moves;
pub use self::nodes::{DETACHES_REMEMBERED, Nodes};
pub use self::operation::{Action, Doubt, Failure, Operation, Outcome, is_long};
pub use self::phase::{Origin, POLICY_LOST, Phase, RecordedDisk, State, VmId, format_uuid, given};
pub use self::protection::{Protection, live_records};
pub use self::users::{DiskUser, DiskUsers, Evidence, User};
