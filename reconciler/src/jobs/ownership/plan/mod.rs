//! Decides the next round of work for one VM. Pure: the same world gives the same plan.
//!
//! ```text
//! transitions ─▶ a Decision ─┬─▶ batch    one change to the VM     ─┐
//!                a volume    ├─▶ report   the attachment's status  ─┼─▶ outline ─▶ effects
//!                            └─▶ hold     the VM's hold, finalizers ─┘
//! ```

mod batch;
mod decision;
mod demand;
mod describe;
mod effects;
mod files;
mod held;
mod hold;
mod in_cns;
mod markers;
mod outline;
mod placement;
mod rebuild;
mod report;
mod resolve;
mod step;
#[cfg(test)]
mod tests;
mod transitions;
mod unlisted;

pub use self::effects::{Note, plan, step_chain};
pub use self::step::{Outline, Step};
pub use self::{in_cns::leaving_cns, markers::has_settled_holder, outline::outline};
