//! Runs jobs: it queues their work, performs the effects that they plan, and decides nothing.

mod call;
mod effect;
mod events;
mod job;
mod memories;
mod operations;
mod queue;
mod report;
mod rounds;

pub use self::effect::{Answer, Chain, Effect, Performer, Plan, Stage};
pub use self::events::{Event, Events};
pub use self::queue::{Next, Queue, Workers, backoff};
pub use self::{call::Call, job::Job, memories::Memories, report::Report, rounds::Runner};
