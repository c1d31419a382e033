//! Keeps nodes for Workloads that have long had the quota and no room.

use berth_api::{Key, after};
use foldhash::HashSet;
use jiff::{SignedDuration, Timestamp};

use super::{
    heads::{Keeping, Renewal},
    scheduler::{Scheduler, Timer},
};
use crate::{
    ledger::{KeptNodes, QuotaNodeId},
    pending::Position,
};

/// How soon kept nodes are chosen again after a change, since others may have come closer to being free.
const RENEWAL: SignedDuration = SignedDuration::from_mins(2);

/// How many of a queue's Workloads that lack nodes are looked at for one that nodes can be kept for.
const MAX_WAITERS: usize = 4;

/// For how many Workloads at once, in the whole cluster. Each leaves room idle, and costs a search at every renewal.
const MAX_KEPT: usize = 16;

impl Scheduler {
    /// Keeps nodes for the first of a queue's Workloads that has lacked them for long enough. Unless it `renews`, those
    /// that were chosen for the same Workload stay.
    pub(super) fn keep_nodes(&mut self, id: QuotaNodeId, renews: bool) {
        let mut waiters = self.due_for_nodes(id);
        if self.heads.keeping.get(&id).map_or(waiters.is_empty(), |known| !renews && known.stands_for(&waiters)) {
            return;
        }
        if self.are_still_the_best(id, &waiters) {
            self.heads.keeping.entry(id).and_modify(|keeping| keeping.until = after(self.ledger.now, RENEWAL));
            self.heads.unchanged.insert(id);
            return;
        }
        let old = self.heads.keeping.remove(&id).and_then(|old| {
            self.timers.remove(&(old.until, self.keep_timer(id)));
            self.ledger.kept.remove_entry(&old.waiters.last()?.0.key)
        });
        self.heads.unchanged.remove(&id);
        let new = waiters.iter().enumerate().find_map(|(i, waiter)| Some((i, self.nodes_to_keep(waiter)?)));
        waiters.truncate(new.as_ref().map_or(waiters.len(), |(i, _)| i + 1));
        let new = new.zip(waiters.last()).map(|((_, kept), (owner, _))| (owner.key.clone(), kept));
        if old != new {
            self.wake_for_nodes();
            new.iter().for_each(|(_, kept)| self.make_way_for(kept));
        }
        if !waiters.is_empty() {
            let best_start = new.as_ref().map(|(_, kept)| kept.start);
            let keeping = Keeping { waiters, has_owner: new.is_some(), best_start, until: after(self.now(), RENEWAL) };
            self.heads.keeping.insert(id, keeping);
            self.heads.unchanged.insert(id);
        }
        self.ledger.kept.extend(new);
    }

    /// This spares most searches where run times are known.
    fn are_still_the_best(&self, id: QuotaNodeId, waiters: &[Position]) -> bool {
        let keeping = self.heads.keeping.get(&id).filter(|it| it.stands_for(waiters) && it.waiters.len() == 1);
        keeping.is_some_and(|keeping| {
            let kept = self.ledger.kept.get(&waiters[0].0.key).filter(|kept| keeping.best_start == Some(kept.start));
            kept.is_some_and(|kept| self.ledger.is_on_course(kept))
        })
    }

    fn keep_timer(&self, queue: QuotaNodeId) -> Timer {
        Timer::KeepNodes(Key::cluster(&self.ledger.queues[queue].name))
    }

    fn kept_from(&self, (first, _): &Position) -> Timestamp {
        after(first.queued_at, self.policy.placement.keep_nodes_after.0)
    }

    /// Those that have waited for long enough, in order. It sets a timer for the next.
    fn due_for_nodes(&mut self, id: QuotaNodeId) -> Vec<Position> {
        let (queue, strict) = (&self.ledger.queues[id], self.heads.queues.get(&id).and_then(|it| it.strict.as_ref()));
        let waiters = self.pending.queues.get(&id).into_iter().flat_map(|pending| &pending.lacking_nodes);
        let waiters = waiters.take(MAX_WAITERS).filter(|waiter| !queue.is_strict() || strict == Some(waiter));
        let (due, early): (Vec<_>, Vec<_>) = waiters.cloned().partition(|it| self.kept_from(it) <= self.now());
        if let Some(next) = early.iter().map(|waiter| self.kept_from(waiter)).min() {
            self.timers.insert((next, self.keep_timer(id)));
        }
        due
    }

    fn nodes_to_keep(&self, waiter @ (first, class): &Position) -> Option<KeptNodes> {
        let kept = &self.ledger.kept;
        let has_a_place = kept.len() < MAX_KEPT || kept.values().any(|it| it.owner.seniority < first.seniority());
        has_a_place.then(|| self.planner(self.pending.class(*class), first)?.nodes_to_keep(self.kept_from(waiter)))?
    }

    /// Those that come after it give up their nodes if too many are kept, and choose again if it takes any of theirs.
    fn make_way_for(&mut self, new: &KeptNodes) {
        let kept = &mut self.ledger.kept;
        let last = kept.iter().min_by_key(|(_, it)| it.owner.seniority).map(|(key, _)| key.clone());
        if let Some(last) = last.filter(|_| kept.len() >= MAX_KEPT) {
            kept.remove(&last);
        }
        let taken: HashSet<_> = new.nodes().collect();
        let displaced =
            |it: &&KeptNodes| it.owner.seniority < new.owner.seniority && it.nodes().any(|id| taken.contains(&id));
        for queue in kept.values().filter(displaced).map(|it| it.owner.queue) {
            self.heads.keeping.entry(queue).and_modify(|keeping| keeping.best_start = None);
            self.heads.to_renew.insert((Renewal::First, queue));
        }
    }

    #[cfg(test)]
    pub(crate) fn will_renew_kept_nodes(&self) -> bool {
        self.heads.keeping.len() > self.heads.unchanged.len()
    }

    /// For when something has changed that could make other nodes the better choice.
    pub(super) fn plan_renewals(&mut self) {
        if self.ledger.changes.latest_end.take().is_some_and(|end| end > after(self.now(), RENEWAL)) {
            self.heads.keeping.values_mut().for_each(|keeping| keeping.best_start = None);
        }
        for id in std::mem::take(&mut self.heads.unchanged) {
            match self.heads.keeping.get(&id) {
                Some(keeping) if keeping.until <= self.now() => self.renew(id),
                Some(keeping) => drop(self.timers.insert((keeping.until, self.keep_timer(id)))),
                None => {}
            }
        }
    }

    pub(super) fn renew(&mut self, id: QuotaNodeId) {
        let has_nodes = self.heads.keeping.get(&id).is_some_and(|keeping| keeping.has_owner);
        self.heads.to_renew.insert((if has_nodes { Renewal::First } else { Renewal::Last }, id));
    }
}
