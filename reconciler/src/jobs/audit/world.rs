//! All that a pass's plan depends on.

use jiff::Timestamp;
use volwarden_shared::Mode;
use volwarden_shared::api::{Audit, Datastore, Finding};

use super::facts::Facts;
use super::settings::Settings;

pub struct World {
    pub mode: Mode,
    pub settings: Settings,
    pub audit: Option<Audit>,
    pub findings: Vec<Finding>,
    pub datastores: Vec<Datastore>,
    pub facts: Facts,
    pub read_until: Timestamp,
}
