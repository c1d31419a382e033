//! Claims. Quota that a preemption frees is kept for the preemptor, so its victims cannot take it back.
//!
//! A claim is written to the preemptor before any victim is evicted. Only the fact and its time are stored: after a
//! restart the claimant is planned again ahead of everyone, and finds the room that its victims are leaving.

use std::sync::Arc;

use berth_api::Key;
use jiff::{SignedDuration, Timestamp};

use super::{Scheduler, Seat};
use crate::{
    ledger::View,
    plan::{Assignment, Fit, Plan, Victim},
};

/// A victim that is never released must not keep idle quota from others for ever.
pub const CLAIM_LIFE: SignedDuration = SignedDuration::from_mins(15);

pub(super) struct Claim {
    pub(super) queue: Arc<str>,
    pub(super) assignment: Assignment,
    pub(super) since: Timestamp,
    /// Those that have yet to be seen evicted.
    victims: Vec<Key>,
}

/// An eviction that has been decided and not yet seen.
pub(super) struct Sentence {
    pub(super) preemptor: Key,
    pub(super) reason: &'static str,
}

impl Claim {
    pub(super) fn expires(&self) -> Timestamp {
        self.since.saturating_add(CLAIM_LIFE).unwrap_or(Timestamp::MAX)
    }
}

impl Scheduler {
    pub(super) fn claim(
        &mut self,
        key: &Key,
        queue: &Arc<str>,
        assignment: Assignment,
        victims: Vec<Victim>,
        since: Timestamp,
    ) {
        self.unseat(key);
        let mut sentenced = Vec::new();
        for Victim { holder, reason, .. } in victims {
            // An admission of this very pass has not been sent, so it is taken back for nothing. Once is the limit,
            // which makes sure that the pass ends.
            if self.unsent.remove(&holder.key) && self.taken_back.insert(holder.key.clone()) {
                self.requeue(&holder.key);
                continue;
            }
            self.ledger.set_leaving(&holder.key, true);
            self.stir(&holder.queue, Some(&holder.usage));
            self.sentences.insert(holder.key.clone(), Sentence { preemptor: key.clone(), reason });
            sentenced.push(holder.key.clone());
        }
        self.ledger.promise(queue, &assignment.usage, 1);
        self.stir(queue, Some(&assignment.usage));
        let since = Timestamp::from_second(since.as_second()).unwrap_or(since);
        self.claims.insert(key.clone(), Claim { queue: queue.clone(), assignment, since, victims: sentenced });
        self.seat(key, Seat::Claiming);
        self.touch_victims(key);
    }

    pub(super) fn touch_victims(&mut self, claimant: &Key) {
        self.touched.extend(self.claims.get(claimant).into_iter().flat_map(|claim| claim.victims.iter().cloned()));
    }

    /// Gives up the promised quota, and lets off the victims that have not been evicted yet.
    pub(super) fn withdraw_claim(&mut self, key: &Key) {
        let Some(claim) = self.claims.remove(key) else { return };
        self.ledger.promise(&claim.queue, &claim.assignment.usage, -1);
        self.stir(&claim.queue, Some(&claim.assignment.usage));
        for victim in &claim.victims {
            if self.sentences.get(victim).is_some_and(|sentence| sentence.preemptor == *key) {
                self.sentences.remove(victim);
                self.ledger.set_leaving(victim, false);
                if let Some(holder) = self.ledger.holder(victim).cloned() {
                    self.stir(&holder.queue, Some(&holder.usage));
                }
            }
        }
    }

    /// Takes up the claims that an earlier leader recorded, oldest first.
    pub(super) fn restore_claims(&mut self, now: Timestamp) {
        for (since, key) in std::mem::take(&mut self.recorded_claims) {
            let waiter =
                self.waiter(&key).filter(|waiter| waiter.seat == Seat::InLine && waiter.claimed_at == Some(since));
            let Some(waiter) = waiter.filter(|_| now.duration_since(since) < CLAIM_LIFE) else { continue };
            let queue = self.line_of(&waiter.demand.local_queue);
            match self.plan(&queue, &waiter.demand, &waiter.place, true, now) {
                Ok(Plan::Preempt(assignment, victims)) => self.claim(&key, &queue, assignment, victims, since),
                Ok(
                    Plan::Admit(assignment)
                    | Plan::Wait { hope: Some(assignment @ Assignment { fit: Fit::Draining, .. }), .. },
                ) => {
                    self.claim(&key, &queue, assignment, Vec::new(), since);
                }
                _ => {}
            }
        }
    }

    /// Admits each claimant whose room has come free, and ends the claims that can no longer be met.
    pub(super) fn settle_claims(&mut self, now: Timestamp) {
        let mut claimants: Vec<_> = self.claims.iter().map(|(key, claim)| (claim.since, key.clone())).collect();
        claimants.sort();
        for (_, key) in claimants {
            let Some((claim, waiter)) = self.claims.get(&key).zip(self.waiter(&key)) else { continue };
            let (tree, usage) = (&self.ledger.tree, &claim.assignment.usage);
            let queue = self
                .open_queue(&claim.queue, &waiter.demand)
                .ok()
                .filter(|_| self.line_of(&waiter.demand.local_queue) == claim.queue);
            let can_be_met = queue.filter(|queue| {
                let listed =
                    |slot| queue.groups.iter().flat_map(|group| &group.flavors).any(|(_, slots)| slots.contains(&slot));
                let mut without = tree.snapshot();
                without.remove(queue.node, usage);
                now < claim.expires() && usage.slots().all(listed) && tree.fits(queue.node, usage, View::Settled)
            });
            match can_be_met {
                None => self.requeue(&key),
                Some(queue) if tree.fits(queue.node, usage, View::Held) && !self.is_admission_blocked() => {
                    let (queue, assignment) = (claim.queue.clone(), claim.assignment.clone());
                    self.admit(&key, &queue, &assignment, now);
                }
                Some(_) => {}
            }
        }
    }
}
