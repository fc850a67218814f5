//! What the users, the faults and the administrator share.

use fastrand::Rng;
use tokio::sync::{Mutex, RwLock};

use super::history::History;
use crate::{Sandbox, tenant::Tenant};

pub(super) struct Context<'a> {
    pub sandbox: &'a Sandbox,
    pub history: &'a History,
    /// One person at a time acts in a namespace, so that its ledger knows the order of events.
    pub tenants: Vec<Mutex<Tenant>>,
    /// Written while the administrator keeps the users out.
    pub maintenance: RwLock<()>,
    /// Held by a kill and by Helm, since a Pod that Helm has replaced cannot be started again.
    pub pods: Mutex<()>,
    /// Not where that would cost a disk its flag and its policy, which nobody would be left to give back.
    pub may_force_moves: bool,
}

/// One of the choices, each as likely as its weight says.
pub(super) fn weighted<'a, T>(choices: &'a [(usize, T)], random: &mut Rng) -> Option<&'a T> {
    let lots = choices
        .iter()
        .flat_map(|(weight, choice)| vec![choice; *weight]);
    random.choice(lots.collect::<Vec<_>>())
}
