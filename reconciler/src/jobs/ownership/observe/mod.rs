//! Reads the world. Caches say where to look; what a plan acts on is read live (S5).

mod cluster;
mod queries;
mod round;
mod site;
mod traces;

pub use self::{cluster::binding, queries::answer, round::world};
