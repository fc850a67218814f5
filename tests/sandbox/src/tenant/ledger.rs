//! What each claim must hold, from the guest's writes and the user's reverts alone.

use std::collections::{BTreeMap, BTreeSet};

use crate::{Error, Result, vcenter::Contents};

/// The ways of asking for a disk to be lost. There is no other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Consent {
    Abandon,
    GiveUpDisks,
    DeleteClaim,
    RemovePastGuard,
    DestroyInVCenter,
}

#[derive(Default)]
pub(super) struct Ledger {
    claims: BTreeMap<String, Entry>,
    /// The token of each claim in each VM snapshot.
    snapshots: BTreeMap<String, BTreeMap<String, String>>,
    writes: u64,
    losses: Vec<String>,
    given_up: Vec<String>,
    /// Volwarden has been removed past its guard, so for a while no webhook kept a VM's annotations.
    was_past_guard: bool,
    /// The claims of which someone has applied a backup, or of their record or PV.
    restored: BTreeSet<String>,
}

#[derive(Default)]
struct Entry {
    volume: String,
    /// The storage policy that it was provisioned with, while the cluster can know it.
    policy: Option<String>,
    token: String,
    /// The tokens that a VM snapshot has ever frozen.
    frozen: BTreeSet<String>,
    /// How someone has asked for the disk's loss.
    consents: Vec<Consent>,
    /// The disk is lost, and that is already counted.
    lost: bool,
    /// Someone has taken the claim's finalizers off, so it may go before its disk does.
    unguarded: bool,
    /// It was deleted, or lost its finalizers, while Volwarden was removed past its guard.
    unwatched: bool,
}

impl Entry {
    fn is_past_guard(&self) -> bool {
        self.consents.contains(&Consent::RemovePastGuard)
    }

    fn is_living(&self) -> bool {
        !self.lost && !self.consents.contains(&Consent::DeleteClaim)
    }
}

impl Ledger {
    pub fn open(&mut self, claim: &str, volume: &str, policy: &str) {
        let entry = Entry {
            volume: volume.to_owned(),
            policy: Some(policy.to_owned()),
            ..Entry::default()
        };
        self.claims.insert(claim.to_owned(), entry);
    }

    pub fn consent(&mut self, claim: &str, consent: Consent) {
        self.was_past_guard |= consent == Consent::RemovePastGuard;
        if let Some(entry) = self.claims.get_mut(claim) {
            entry.unwatched |= consent == Consent::DeleteClaim && entry.is_past_guard();
            entry.consents.push(consent);
        }
    }

    /// What was asked for is over, and excuses no later loss. Gives the claims that it covered.
    pub fn withdraw(&mut self, consent: Consent) -> Vec<String> {
        let mut covered = Vec::new();
        for (claim, entry) in &mut self.claims {
            covered.extend(entry.consents.contains(&consent).then(|| claim.clone()));
            entry.consents.retain(|given| *given != consent);
        }
        covered
    }

    pub fn was_past_guard(&self) -> bool {
        self.was_past_guard
    }

    pub fn may_be_lost(&self, claim: &str) -> bool {
        let entry = self.claims.get(claim);
        entry.is_some_and(|entry| !entry.consents.is_empty())
    }

    pub fn unguard(&mut self, claim: &str) {
        if let Some(entry) = self.claims.get_mut(claim) {
            entry.unguarded = true;
            entry.unwatched |= entry.is_past_guard();
        }
    }

    pub fn restore(&mut self, claim: &str) {
        self.restored.insert(claim.to_owned());
    }

    pub fn is_restored(&self, claim: &str) -> bool {
        self.restored.contains(claim)
    }

    pub fn is_unguarded(&self, claim: &str) -> bool {
        self.claims.get(claim).is_some_and(|entry| entry.unguarded)
    }

    pub fn is_unwatched(&self, claim: &str) -> bool {
        self.claims.get(claim).is_some_and(|entry| entry.unwatched)
    }

    pub fn has_consent(&self, claim: &str, consent: Consent) -> bool {
        let entry = self.claims.get(claim);
        entry.is_some_and(|entry| entry.consents.contains(&consent))
    }

    pub fn is_written_off(&self, claim: &str) -> bool {
        let entry = self.claims.get(claim);
        entry.is_some_and(|entry| entry.lost) || self.has_consent(claim, Consent::Abandon)
    }

    pub fn volume_of(&self, claim: &str) -> Result<&str> {
        let entry = self.claims.get(claim);
        let entry = entry.ok_or_else(|| Error::Failed(format!("no claim {claim} was made")))?;
        Ok(&entry.volume)
    }

    pub fn policy_of(&self, claim: &str) -> Option<&str> {
        self.claims.get(claim)?.policy.as_deref()
    }

    /// Someone has overwritten the claim's PV. While Volwarden is removed past its guard, that erases the policy's note.
    pub fn overwrote_pv(&mut self, claim: &str) {
        if let Some(entry) = self.claims.get_mut(claim)
            && entry.is_past_guard()
        {
            entry.policy = None;
        }
    }

    /// Every claim that was ever made, with its volume.
    pub fn claims(&self) -> impl Iterator<Item = (&str, &str)> {
        let claims = self.claims.iter();
        claims.map(|(claim, entry)| (claim.as_str(), entry.volume.as_str()))
    }

    pub fn living_claims(&self) -> Vec<(String, String)> {
        let living = self.claims.iter().filter(|(_, entry)| entry.is_living());
        living
            .map(|(claim, entry)| (claim.clone(), entry.volume.clone()))
            .collect()
    }

    pub fn losses(&self) -> &[String] {
        &self.losses
    }

    pub fn given_up(&self) -> &[String] {
        &self.given_up
    }

    pub fn next_token(&mut self) -> String {
        self.writes += 1;
        format!("write-{}", self.writes)
    }

    pub fn wrote(&mut self, claim: &str, token: &str) {
        if let Some(entry) = self.claims.get_mut(claim) {
            token.clone_into(&mut entry.token);
        }
    }

    /// A VM snapshot has frozen these volumes.
    pub fn froze(&mut self, snapshot: &str, volumes: &[&str]) {
        let tokens = self.snapshots.entry(snapshot.to_owned()).or_default();
        for (claim, entry) in &mut self.claims {
            if volumes.contains(&entry.volume.as_str()) {
                entry.frozen.insert(entry.token.clone());
                tokens.insert(claim.clone(), entry.token.clone());
            }
        }
    }

    /// A claim shows `contents` just after its VM was reverted to `snapshot`.
    ///
    /// If the snapshot lacks the disk, vSphere drops what was written since another snapshot froze it. Which one
    /// that is depends on the snapshot tree, so any frozen token is accepted.
    pub fn reverted(&mut self, snapshot: &str, claim: &str, contents: &Contents) {
        let restored = self.snapshots.get(snapshot).and_then(|all| all.get(claim));
        if let Some(entry) = self.claims.get_mut(claim) {
            match restored {
                Some(token) => entry.token.clone_from(token),
                None if entry.frozen.contains(&contents.token) => {
                    entry.token.clone_from(&contents.token);
                }
                None => {}
            }
        }
        self.saw(claim, contents);
    }

    /// Counts a loss, once, if the contents are not the claim's. Consent excuses a lost disk, and never old data.
    pub fn saw(&mut self, claim: &str, contents: &Contents) {
        let Some(entry) = self.claims.get_mut(claim).filter(|entry| entry.is_living()) else {
            return;
        };
        entry.lost = contents.lost;
        if let (true, Some(consent)) = (contents.lost, entry.consents.last()) {
            self.given_up
                .push(format!("{claim} ({}) is lost to {consent:?}", entry.volume));
        } else if contents.lost || contents.token != entry.token {
            self.losses.push(format!(
                "{claim} ({}) must hold {:?}, and has {contents:?}",
                entry.volume, entry.token
            ));
            entry.token.clone_from(&contents.token);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn holding(token: &str) -> Contents {
        Contents {
            token: token.to_owned(),
            path: String::new(),
            lost: token.is_empty(),
        }
    }

    /// A claim that held "old" in the snapshot "with", and now holds "new".
    fn ledger() -> Ledger {
        let mut ledger = Ledger::default();
        ledger.open("data", "v1", "");
        ledger.froze("without", &[]);
        ledger.wrote("data", "old");
        ledger.froze("with", &["v1"]);
        ledger.wrote("data", "new");
        ledger
    }

    #[test]
    fn an_old_token_or_a_lost_disk_is_one_loss() {
        for (found, losses) in [("new", 0), ("old", 1), ("", 1)] {
            let mut ledger = ledger();
            ledger.saw("data", &holding(found));
            ledger.saw("data", &holding(found));
            assert_eq!(ledger.losses().len(), losses, "{found:?}");
        }
    }

    #[test]
    fn consent_excuses_only_a_lost_disk_and_only_while_it_stands() {
        for (found, withdrawn, losses, given_up) in
            [("", false, 0, 1), ("", true, 1, 0), ("old", false, 1, 0)]
        {
            let mut ledger = ledger();
            ledger.consent("data", Consent::GiveUpDisks);
            if withdrawn {
                ledger.withdraw(Consent::GiveUpDisks);
            }
            ledger.saw("data", &holding(found));
            let counts = (ledger.losses().len(), ledger.given_up().len());
            assert_eq!(counts, (losses, given_up), "{found:?} {withdrawn}");
        }
    }

    #[test]
    fn a_revert_may_go_back_only_to_what_a_snapshot_froze() {
        for (snapshot, found, losses) in [
            ("with", "old", 0),
            ("with", "new", 1),
            ("without", "old", 0),
            ("without", "new", 0),
            ("without", "other", 1),
        ] {
            let mut ledger = ledger();
            ledger.reverted(snapshot, "data", &holding(found));
            assert_eq!(ledger.losses().len(), losses, "{snapshot} {found}");
        }
    }
}
