//! The wire: requests out, element trees in.

mod fault;
mod request;
mod transport;
mod tree;

pub(crate) use fault::missing_faults;
pub use request::Xml;
pub(crate) use request::{Effect, Request, Service};
pub(crate) use transport::{Headers, Transport};
pub use tree::{Element, Fragment};
