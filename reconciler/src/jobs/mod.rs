//! The jobs. Each is an observer and a planner, and none imports another.

pub mod audit;
pub mod groups;
pub mod moves;
pub mod ownership;
pub mod schedules;
pub mod sync;
