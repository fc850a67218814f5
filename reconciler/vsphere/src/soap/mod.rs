//! The wire: requests out, element trees in.

mod fault;
mod request;
mod transport;
mod tree;

pub(crate) use fault::missing_faults;
pub(crate) use request::{Effect, Request, Service, Xml};
pub(crate) use transport::{Headers, Transport};
pub(crate) use tree::{Element, Fragment};
