//! Preemptors and their victims. Quota that a preemption frees is kept for the preemptor, so that its victims cannot
//! take it back.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use berth_api::{
    Key, after,
    kueue::{self, Admission, PreemptionReason},
};
use foldhash::HashMap;
use jiff::{SignedDuration, Timestamp};

use crate::{
    assign::Assignment,
    ledger::{Ledger, QuotaNodeId, Reservation, View},
    pending::Need,
    summary_map::SummaryMap,
};

/// A victim that is never released must not keep idle quota from others for ever.
pub(crate) const NOMINATION_LIFE: SignedDuration = SignedDuration::from_mins(15);

pub(super) fn expiry(start: Timestamp) -> Timestamp {
    after(start, NOMINATION_LIFE)
}

/// A nomination's start and its preemptor.
pub(super) type Ticket = (Timestamp, Key);

#[derive(Clone, Default)]
pub(super) struct Nominations {
    by_preemptor: HashMap<Key, Nomination>,
    pub(super) by_age: BTreeSet<Ticket>,
    /// By ClusterQueue, each with the free quota that would take it a step further.
    by_queue: BTreeMap<Arc<str>, SummaryMap<Ticket, Need>>,
    /// By victim: its preemptor, and the reason for as long as the eviction has not been seen.
    victims: HashMap<Key, (Key, Option<PreemptionReason>)>,
    /// Those that are new, or whose victims have changed.
    pub(super) due: BTreeSet<Ticket>,
    /// Those that have their room, and wait for the pods of others to be ready.
    pub(super) blocked: BTreeSet<Ticket>,
    /// As they stand in the Workloads' statuses.
    recorded: HashMap<Key, kueue::Nomination>,
    /// Those to take up again, if their Workloads are back in the queue.
    pub(super) to_restore: HashMap<Key, (Timestamp, Admission)>,
    latest: Timestamp,
    /// By tree: `latest` at the last release.
    pub(super) released_after: HashMap<QuotaNodeId, Timestamp>,
}

#[derive(Clone)]
pub(super) struct Nomination {
    pub(super) reservation: Reservation,
    pub(super) assignment: Assignment,
    /// Those that still hold quota.
    pub(super) victims: BTreeSet<Key>,
}

impl Nomination {
    pub(super) fn ticket(&self) -> Ticket {
        (self.reservation.owner.reserved_at, self.reservation.owner.key.clone())
    }
}

impl Nominations {
    pub(super) fn get(&self, preemptor: &Key) -> Option<&Nomination> {
        self.by_preemptor.get(preemptor)
    }

    pub(super) fn get_mut(&mut self, preemptor: &Key) -> Option<&mut Nomination> {
        self.by_preemptor.get_mut(preemptor)
    }

    pub(super) fn oldest_in(&self, queue: &str) -> Option<&Nomination> {
        self.get(&self.by_queue.get(queue)?.first()?.0.1)
    }

    /// A start that is later than that of every other nomination.
    pub(super) fn next_start(&self, now: Timestamp) -> Timestamp {
        now.max(self.latest.saturating_add(SignedDuration::from_nanos(1)).unwrap_or(now))
    }

    pub(super) fn insert(&mut self, nomination: Nomination) {
        let (ticket, queue) = (nomination.ticket(), nomination.reservation.owner.queue.clone());
        self.latest = self.latest.max(ticket.0);
        self.by_queue.entry(queue).or_default().insert(ticket.clone(), Need::default());
        self.by_age.insert(ticket.clone());
        self.by_preemptor.insert(ticket.1.clone(), nomination);
        self.due.insert(ticket);
    }

    /// Returns it with only those of its victims whose evictions have not been seen.
    pub(super) fn remove(&mut self, preemptor: &Key) -> Option<Nomination> {
        let mut nomination = self.by_preemptor.remove(preemptor)?;
        let (ticket, queue) = (nomination.ticket(), &nomination.reservation.owner.queue);
        for tickets in [&mut self.by_age, &mut self.due, &mut self.blocked] {
            tickets.remove(&ticket);
        }
        if let Some(of_queue) = self.by_queue.get_mut(queue) {
            of_queue.remove(&ticket);
            if of_queue.is_empty() {
                self.by_queue.remove(queue);
            }
        }
        nomination.victims.retain(|victim| self.victims.remove(victim).is_some_and(|(_, reason)| reason.is_some()));
        Some(nomination)
    }

    pub(super) fn set_need(&mut self, queue: &str, ticket: Ticket, need: Need) {
        if let Some(of_queue) = self.by_queue.get_mut(queue) {
            of_queue.remove(&ticket);
            of_queue.insert(ticket, need);
        }
    }

    /// For each queue, the oldest that can use quota that is free now.
    pub(super) fn with_room(&self, ledger: &Ledger) -> BTreeSet<Ticket> {
        self.by_queue.keys().filter_map(|queue| self.with_room_in(queue, ledger)).collect()
    }

    pub(super) fn with_room_in(&self, queue: &str, ledger: &Ledger) -> Option<Ticket> {
        let (current, id) = (ledger.trial(View::Current), ledger.queue_id(queue)?);
        self.by_queue.get(queue)?.matching(None, |need| need.fits(&current, id)).next().map(|(it, _)| it.clone())
    }

    /// `reason` is nothing for one that has been evicted already. A preemptor that holds quota has no nomination.
    pub(super) fn add_victim(&mut self, preemptor: &Key, victim: Key, reason: Option<PreemptionReason>) {
        if let Some(nomination) = self.by_preemptor.get_mut(preemptor) {
            nomination.victims.insert(victim.clone());
        }
        self.victims.insert(victim, (preemptor.clone(), reason));
    }

    /// For a preemptor that has no nomination. Says whether the eviction was still pending.
    pub(super) fn remove_victim(&mut self, preemptor: &Key, victim: &Key) -> bool {
        self.victims.get(victim).is_some_and(|(by, _)| by == preemptor)
            && self.victims.remove(victim).is_some_and(|(_, reason)| reason.is_some())
    }

    /// The preemptor and the reason of an eviction that has been decided and not yet seen.
    pub(super) fn eviction(&self, victim: &Key) -> Option<(&Key, PreemptionReason)> {
        let (preemptor, reason) = self.victims.get(victim)?;
        Some((preemptor, (*reason)?))
    }

    /// The victims whose evictions have not been seen yet.
    pub(super) fn pending_victims(&self, preemptor: &Key) -> impl Iterator<Item = &Key> + use<'_> {
        let victims = self.get(preemptor).into_iter().flat_map(|nomination| &nomination.victims);
        victims.filter(|victim| self.eviction(victim).is_some())
    }

    /// Says whether that eviction was pending.
    pub(super) fn observe_eviction(&mut self, victim: &Key) -> bool {
        let Some((preemptor, reason @ Some(_))) = self.victims.get_mut(victim) else { return false };
        *reason = None;
        self.due.extend(self.by_preemptor.get(preemptor).map(Nomination::ticket));
        true
    }

    /// A victim that has left may come back, and must not then count as one.
    pub(super) fn observe_release(&mut self, key: &Key, root: Option<QuotaNodeId>) {
        self.released_after.extend(root.map(|root| (root, self.latest)));
        if let Some(nomination) = self.victims.remove(key).and_then(|(by, _)| self.by_preemptor.get_mut(&by)) {
            nomination.victims.remove(key);
            self.due.insert(nomination.ticket());
        }
    }

    /// Takes in the nomination that a waiting Workload has in its status.
    pub(super) fn observe(&mut self, key: &Key, recorded: Option<kueue::Nomination>) {
        if let Some(mut recorded) = recorded {
            self.to_restore.insert(key.clone(), (recorded.since, std::mem::take(&mut recorded.admission)));
            self.recorded.insert(key.clone(), recorded);
        } else if self.recorded.remove(key).is_some() {
            self.to_restore.remove(key);
        }
    }

    pub(super) fn recorded_start(&self, preemptor: &Key) -> Option<Timestamp> {
        self.recorded.get(preemptor).map(|recorded| recorded.since)
    }

    /// Whether a preemptor's status has its present nomination, and that covers these victims.
    pub(super) fn is_recorded<'a>(&self, preemptor: &Key, mut uids: impl Iterator<Item = &'a str>) -> bool {
        self.get(preemptor).zip(self.recorded.get(preemptor)).is_some_and(|(nomination, recorded)| {
            nomination.ticket().0 == recorded.since
                && recorded.victims.as_ref().is_none_or(|named| uids.all(|uid| named.contains(uid)))
        })
    }
}
