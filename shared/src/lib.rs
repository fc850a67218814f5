//! What Volwarden's parts share. Knows Kubernetes, and nothing of vCenter.
//!
//! ```text
//! VirtualMachine ── same name ──▶ CnsNodeVMBatchAttachment
//!        │ lists                         │ lists
//!        └────────────▶ claim ◀──────────┘
//!                         │ bound to
//!                         ▼
//!                 PersistentVolume ── volume id ──▶ CsiVolumeInfo (who holds the disk)
//! ```
//!
//! Every object is read through a [`View`] that keeps only the fields we use, live by [`Objects`]
//! or from a [`Cache`], and is changed by a patch, so that the fields we do not know survive.

pub mod api;
pub mod conditions;
pub mod logging;
pub mod markers;
pub mod monitoring;
pub mod shutdown;
pub mod supervision;
pub mod timetable;
pub mod views;

mod digest;
mod meta;
mod mode;
mod objects;
mod text_map;
mod view;
mod watch;
mod write;

pub use digest::sha256;
pub use meta::{Key, Meta, MetaPatch, or_default};
pub use mode::Mode;
pub use objects::{ApiServer, FIELD_MANAGER, ObjectError, Objects};
pub use text_map::TextMap;
pub use view::{Kind, View};
pub use watch::{Cache, Scope, deletions};
pub use write::{Verb, Write};
