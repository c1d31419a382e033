//! Claims. Quota that a preemption frees is kept for the preemptor, so its victims cannot take it back.
//!
//! A claim is written to the preemptor before any victim is evicted. After a restart it is taken up ahead of
//! everything else, and finds the room that its victims are leaving.

use std::{collections::BTreeSet, sync::Arc};

use berth_api::{Condition, Key, kueue::Workload};
use jiff::{SignedDuration, Timestamp};

use super::{Scheduler, Seat, Waiter};
use crate::{
    demand::Demand,
    ledger::{Holder, NodeId, View},
    plan::{Assignment, Victim, opportunists_in_the_way},
};

/// A victim that is never released must not keep idle quota from others for ever.
pub(crate) const CLAIM_LIFE: SignedDuration = SignedDuration::from_mins(15);

pub(super) struct Claim {
    pub(super) queue: Arc<str>,
    pub(super) assignment: Assignment,
    pub(super) since: Timestamp,
    /// Those that still hold quota.
    victims: Vec<Key>,
    /// What the preemptor will be once it is admitted.
    holder: Arc<Holder>,
    /// Whether any quota has been released in its tree since it was made.
    pub(super) has_seen_release: bool,
}

/// An eviction that has been decided and not yet seen.
pub(super) struct Sentence {
    pub(super) preemptor: Key,
    pub(super) reason: &'static str,
}

impl Claim {
    pub(super) fn expires(&self) -> Timestamp {
        life_from(self.since)
    }
}

fn life_from(start: Timestamp) -> Timestamp {
    start.saturating_add(CLAIM_LIFE).unwrap_or(Timestamp::MAX)
}

impl Scheduler {
    /// A time that is later than that of every other claim.
    pub(super) fn claim_time(&self, now: Timestamp) -> Timestamp {
        now.max(self.last_claim.saturating_add(SignedDuration::from_nanos(1)).unwrap_or(now))
    }

    pub(super) fn claim(
        &mut self,
        key: &Key,
        queue: &Arc<str>,
        assignment: Assignment,
        victims: Vec<Victim>,
        since: Timestamp,
    ) {
        let Some(holder) = self.as_holder(key, queue, &assignment, since).map(Arc::new) else { return };
        self.unseat(key);
        self.ledger.promise(queue, &assignment.usage, 1);
        self.stir(queue, Some(&assignment.usage));
        self.last_claim = self.last_claim.max(since);
        let claim =
            Claim { queue: queue.clone(), assignment, since, victims: Vec::new(), holder, has_seen_release: false };
        self.claims.insert(key.clone(), claim);
        self.seat(key, Seat::Claiming);
        self.sentence(key, victims);
    }

    fn sentence(&mut self, claimant: &Key, victims: Vec<Victim>) {
        for Victim { holder, reason, .. } in victims {
            if self.claims.contains_key(&holder.key) {
                self.take_over(claimant, &holder.key);
                continue;
            }
            // An admission of this very pass has not been sent, so it is taken back for nothing. Once is the limit,
            // which makes sure that the pass ends.
            if self.unsent.contains(&holder.key) && self.irrevocable.insert(holder.key.clone()) {
                self.unsent.remove(&holder.key);
                self.requeue(&holder.key);
                continue;
            }
            self.ledger.set_leaving(&holder.key, true);
            self.stir(&holder.queue, Some(&holder.usage));
            self.sentences.insert(holder.key.clone(), Sentence { preemptor: claimant.clone(), reason });
            self.claims.get_mut(claimant).into_iter().for_each(|claim| claim.victims.push(holder.key.clone()));
            self.touched.extend([claimant.clone(), holder.key.clone()]);
        }
    }

    /// The claims in a queue that a waiting Workload may take over under fair sharing. It must have come later than
    /// their preemptors, and so had no part in deciding them. That order is fixed, so no claim changes hands for ever.
    pub(super) fn open_claims(&self, queue: &str, demand: &Demand, arrived: (Timestamp, u64)) -> Vec<&Arc<Holder>> {
        // A victim never takes its room back this way.
        if demand.times_preempted > 0 {
            return Vec::new();
        }
        let came_earlier = |other: &Waiter| (other.place.queued_at, other.place.arrival) < arrived;
        let in_queue = self.claims.iter().filter(|(_, claim)| *claim.queue == *queue);
        in_queue.filter(|(key, _)| self.waiter(key).is_some_and(came_earlier)).map(|(_, claim)| &claim.holder).collect()
    }

    /// Puts a preemptor back in line, and gives its victims to another.
    fn take_over(&mut self, claimant: &Key, displaced: &Key) {
        let victims = self.claims.get(displaced).map(|claim| claim.victims.clone()).unwrap_or_default();
        self.requeue(displaced);
        if let Some(claim) = self.claims.get_mut(claimant) {
            claim.victims.extend(victims);
        }
    }

    /// The victims of a claim whose evictions have not been seen yet.
    pub(super) fn pending_victims<'a>(&'a self, claimant: &'a Key) -> impl Iterator<Item = &'a Key> {
        let victims = self.claims.get(claimant).into_iter().flat_map(|claim| &claim.victims);
        victims.filter(move |victim| self.sentences.get(*victim).is_some_and(|it| it.preemptor == *claimant))
    }

    pub(super) fn victim_uids(&self, claim: &Claim) -> BTreeSet<String> {
        claim.victims.iter().filter_map(|victim| Some(self.workloads.get(victim)?.uid.to_string())).collect()
    }

    /// A victim that has left may come back, and must not then count as theirs.
    pub(super) fn note_release(&mut self, holder: &Holder) {
        let root_of = |queue: &str| self.ledger.queues.get(queue).map(|queue| self.ledger.tree.root(queue.node));
        for claim in self.claims.values_mut() {
            claim.victims.retain(|victim| *victim != holder.key);
            claim.has_seen_release = claim.has_seen_release || root_of(&claim.queue) == root_of(&holder.queue);
        }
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

    pub(super) fn expect_departure(&mut self, workload: &Workload) {
        let (key, deleted) = (workload.metadata.key(), workload.metadata.deletion_timestamp.as_ref());
        let since = workload.eviction().map(Condition::since).or(deleted.map(|time| time.0));
        if let Some((known, since)) = self.workloads.get_mut(&key).zip(since) {
            self.departures.insert((*known.leave_by.insert(life_from(since)), key));
        }
    }

    /// Stops counting on the quota of holders that have not left in time. A claim that needed it then ends, and its
    /// Workload looks for other victims.
    pub(super) fn give_up_on_departures(&mut self, now: Timestamp) {
        while let Some((_, key)) = self.departures.first().filter(|(due, _)| *due <= now).cloned() {
            self.departures.pop_first();
            if let Some(holder) = self.ledger.holder(&key).filter(|holder| !holder.overstaying).cloned() {
                self.stir(&holder.queue, Some(&holder.usage));
                self.ledger.hold(Holder { overstaying: true, ..Holder::clone(&holder) });
            }
        }
    }

    /// Takes up the claims that an earlier leader recorded, oldest first.
    pub(super) fn restore_claims(&mut self, now: Timestamp) {
        for ((since, key), admission) in std::mem::take(&mut self.recorded_claims) {
            let waiter =
                self.waiter(&key).filter(|waiter| waiter.seat == Seat::InLine && waiter.claimed_at() == Some(since));
            // A clock may be a little ahead of ours, but a claim from the future would never expire.
            let Some(waiter) = waiter.filter(|_| now.duration_since(since).abs() < CLAIM_LIFE) else { continue };
            let queue = self.line_of(&waiter.demand.local_queue);
            let planner = self.planner(&queue, &waiter.demand, &waiter.place, now).ok();
            if let Some((assignment, victims)) = planner.and_then(|planner| planner.resume(&admission)) {
                self.claim(&key, &queue, assignment, victims, since);
            }
        }
    }

    /// Admits each claimant whose room has come free, oldest first.
    pub(super) fn settle_claims(&mut self, now: Timestamp) {
        let mut claimants: Vec<_> = self.claims.iter().map(|(key, claim)| (claim.since, key.clone())).collect();
        claimants.sort();
        for (since, key) in claimants {
            let Some((claim, waiter)) = self.claims.get(&key).zip(self.waiter(&key)) else { continue };
            match self.can_be_met(claim, &waiter.demand, now) {
                // As after a restart, it keeps the claim if more victims would still make room.
                None => {
                    let admission = claim.assignment.to_admission(&claim.queue, &waiter.demand, &self.ledger.slots);
                    self.recorded_claims.insert((since, key.clone()), admission);
                    self.requeue(&key);
                    self.restore_claims(now);
                }
                Some(node)
                    if self.has_come_free(claim, node)
                        && self.can_let_off(&key, claim, node)
                        && !self.is_admission_blocked() =>
                {
                    let (queue, assignment) = (claim.queue.clone(), claim.assignment.clone());
                    // Others were evicted for it, so it can lose its place only by an eviction of its own.
                    self.irrevocable.extend(waiter.claimed_at().map(|_| key.clone()));
                    self.admit(&key, &queue, &assignment, now);
                }
                Some(node) => {
                    let later = self.claims.values().filter(|other| other.since > since);
                    let later =
                        later.filter_map(|it| Some((self.ledger.queues.get(&it.queue)?.node, &it.assignment.usage)));
                    let victims = opportunists_in_the_way(&self.ledger, (node, &claim.assignment.usage), later);
                    self.sentence(&key, victims);
                }
            }
        }
    }

    /// Its queue's node, if the claim will fit there once all evictions are over.
    fn can_be_met(&self, claim: &Claim, demand: &Demand, now: Timestamp) -> Option<NodeId> {
        let (tree, usage) = (&self.ledger.tree, &claim.assignment.usage);
        let queue =
            self.open_queue(&claim.queue, demand).ok().filter(|_| self.line_of(&demand.local_queue) == claim.queue)?;
        let listed =
            |slot| queue.groups.iter().flat_map(|group| &group.flavors).any(|(_, slots)| slots.contains(&slot));
        let mut without = tree.snapshot();
        without.remove(queue.node, usage);
        (now < claim.expires() && usage.slots().all(listed) && tree.fits(queue.node, usage, View::Settled))
            .then_some(queue.node)
    }

    /// Whether the other claims could still be met if its admission spared the victims that are yet to be evicted.
    fn can_let_off(&self, claimant: &Key, claim: &Claim, node: NodeId) -> bool {
        let spared: Vec<_> = self.pending_victims(claimant).filter_map(|key| self.ledger.holder(key)).collect();
        let mut snapshot = self.ledger.tree.snapshot_of(View::Filled);
        snapshot.remove(node, &claim.assignment.usage);
        for victim in &spared {
            self.ledger.queues.get(&victim.queue).into_iter().for_each(|queue| snapshot.add(queue.node, &victim.usage));
        }
        spared.is_empty() || self.ledger.tree.fits(node, &claim.assignment.usage, View::Filled)
    }

    /// Whether it fits now, and without what earlier claims have freed for themselves.
    fn has_come_free(&self, claim: &Claim, node: NodeId) -> bool {
        let (tree, node_of) = (&self.ledger.tree, |queue| self.ledger.queues.get(queue).map(|queue| queue.node));
        let fits = || tree.fits(node, &claim.assignment.usage, View::Held);
        if !fits() {
            return false;
        }
        let mut snapshot = tree.snapshot_of(View::Held);
        for earlier in self.claims.values().filter(|other| other.since < claim.since) {
            node_of(&earlier.queue).into_iter().for_each(|node| snapshot.add(node, &earlier.assignment.usage));
            for victim in
                earlier.victims.iter().filter_map(|key| self.ledger.holder(key)).filter(|holder| holder.leaving)
            {
                node_of(&victim.queue).into_iter().for_each(|node| snapshot.remove(node, &victim.usage));
            }
        }
        fits()
    }
}
