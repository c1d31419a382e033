//! Takes decisions as written and seen, with no Workload to write them to. This is for a replay.

use std::{collections::BTreeMap, sync::Arc};

use berth_api::{
    Key, Quantity,
    kueue::{PreemptionReason, RunTime},
    policy::QueuePolicy,
};
use jiff::{SignedDuration, Timestamp};

use super::{
    decision::DecisionKind,
    late::LateAdmissions,
    scheduler::{Cycle, Scheduler, Timer},
    workloads::{Admitted, Owner, Seen},
};
use crate::{
    demand::Demand,
    ledger::{Phase, QuotaNodeId, ReservedWorkload, SpentBudget},
    preempt::OFTEN,
};

/// After an eviction the caller must have it [requeued](Scheduler::requeue).
#[derive(Clone, Copy)]
pub(crate) enum Effect {
    Admitted,
    Nominated { has_victims: bool },
    Preempted(PreemptionReason),
    EvictedForReservation,
    Evicted,
}

impl Effect {
    pub(crate) fn is_eviction(self) -> bool {
        !matches!(self, Self::Admitted | Self::Nominated { .. })
    }
}

impl Scheduler {
    /// No write of an earlier leader lands in a replay.
    pub(crate) fn unfenced_copy(&self) -> Self {
        Self { late: LateAdmissions::default(), ..self.clone() }
    }

    pub(crate) fn forget_reasons(&mut self) {
        self.pending.reasons.forget_all();
    }

    /// Says whether it got to the end. No one reads the reasons, but those about nodes bear on who is tried again, and
    /// on whom nodes are kept for.
    pub(crate) fn replay_cycle(&mut self, now: Timestamp, has_time: &dyn Fn() -> bool) -> (Cycle, bool) {
        let is_done = self.decide(now, has_time) && (!self.ledger.nodes.matter() || self.explain(has_time));
        (self.end_cycle(true), is_done)
    }

    pub(crate) fn carry_out(&mut self, key: &Key) -> Option<Effect> {
        let effect = match self.decision_kind(key)? {
            DecisionKind::Admit => {
                let demand = self.pending.class(self.workloads.pending(key)?.class).demand.clone();
                // Only a move needs it, since no node is lost in a replay.
                let pinned = demand.is_movable.then(|| self.assumed_admission(key)).flatten();
                let seen = self.forget(key)?;
                self.ledger.update(key, |it| (it.phase, it.pods_ready, it.arrival) = (Phase::Admitted, true, 0));
                let (shapes, to_place, unhealthy_nodes) = Default::default();
                let admitted =
                    Admitted { demand: Some(demand), shapes, pinned, to_place, unhealthy_nodes, owner: Owner::Job };
                self.workloads.hold(key.clone(), seen, None, admitted);
                Effect::Admitted
            }
            DecisionKind::Nominate => {
                self.nominations.observe(key, self.nomination(key));
                let victims: Vec<_> = self.nominations.pending_victims(key).cloned().collect();
                victims.iter().for_each(|victim| self.touch(victim));
                Effect::Nominated { has_victims: !victims.is_empty() }
            }
            DecisionKind::Evict => Effect::Preempted(self.nominations.eviction(key)?.1),
            DecisionKind::EvictForReservation => Effect::EvictedForReservation,
            DecisionKind::EvictForLostNodes => Effect::Evicted,
            // Its new places are booked already.
            DecisionKind::Reassign | DecisionKind::Wait => return None,
        };
        if effect.is_eviction() {
            self.observe_eviction(key);
            self.ledger.update(key, |workload| workload.leaving = true);
        }
        Some(effect)
    }

    pub(crate) fn finish(&mut self, key: &Key) {
        self.ledger.nodes.remove_pods_of(key);
        self.remove(key);
    }

    /// Releases its quota, and puts it back in its old place unless it is deactivated or deleted.
    pub(crate) fn requeue(&mut self, key: &Key, was_preempted: bool, now: Timestamp) {
        let Some((known, held)) = self.workloads.known.get(key).zip(self.ledger.workload(key).cloned()) else { return };
        let (seen, demand) = (known.seen.clone(), known.admitted.as_ref().and_then(|it| it.demand.clone()));
        self.finish(key);
        let Some(demand) = demand.map(Arc::unwrap_or_clone) else { return };
        let times_preempted = held.times_preempted.saturating_add(was_preempted.into()).min(OFTEN);
        let left = |limit: SignedDuration| (limit - now.duration_since(held.started_at)).max(SignedDuration::ZERO);
        let run_time = RunTime { limit: seen.run_time.limit.map(left), ..seen.run_time };
        self.wait(key, Seen { run_time, ..seen }, Demand { times_preempted, ..demand }, held.queued_at);
    }

    /// The next time at which something ends or falls due. Those that come again and again are left out.
    pub(crate) fn next_deadline(&self) -> Option<Timestamp> {
        let timer = self.timers.iter().find(|(_, timer)| !matches!(timer, Timer::KeepNodes(_))).map(|(due, _)| *due);
        let others = [self.next_guarantee_end(), self.ledger.nodes.next_window, self.ledger.policies.next_period()];
        others.into_iter().flatten().chain(timer).min()
    }

    pub(crate) fn next_guarantee_end(&self) -> Option<Timestamp> {
        self.ledger.candidates.next_end()
    }

    pub(crate) fn all_seen(&self) -> impl Iterator<Item = (&Key, &Seen)> {
        self.workloads.known.iter().map(|(key, known)| (key, &known.seen))
    }

    /// With one whose admission is assumed.
    pub(crate) fn holder(&self, key: &Key) -> Option<&ReservedWorkload> {
        self.ledger.workload(key).map(Arc::as_ref)
    }

    pub(crate) fn is_pending(&self, key: &Key) -> bool {
        self.workloads.pending(key).is_some()
    }

    /// Whether its eviction or deletion has been seen.
    pub(crate) fn is_evicted(&self, key: &Key) -> bool {
        self.workloads.known.get(key).is_some_and(|known| known.leave_by.is_some())
    }

    /// The head of its queue, if that is strict.
    pub(crate) fn head_before(&self, key: &Key) -> Option<&Key> {
        let head = self.heads.queues.get(&self.ledger.queue_id(self.queues_of(key)?.1)?)?;
        head.strict.as_ref().map(|(first, _)| &first.key)
    }

    pub(crate) fn tree_of(&self, key: &Key) -> Option<QuotaNodeId> {
        let queue = self.holder(key).map(|it| &it.queue).or_else(|| Some(self.queues_of(key)?.1))?;
        self.ledger.queue_id(queue).map(|id| self.ledger.tree.root(id))
    }

    /// Each flavor and resource, with its whole units.
    pub(crate) fn units_held(&self, key: &Key) -> impl Iterator<Item = (&str, &str, f64)> {
        self.holder(key).into_iter().flat_map(|held| held.usage.iter()).map(|(fr, amount)| {
            let (flavor, resource) = self.ledger.names.of(fr);
            (flavor, resource, Quantity::of(resource, amount).to_f64())
        })
    }

    pub(crate) fn units_admitted(&self, queue: &str, resource: &str) -> f64 {
        let used = self.ledger.tally(queue).used;
        let of_resource = used.iter().filter(|(fr, _)| self.ledger.names.of(*fr).1 == resource);
        Quantity::of(resource, of_resource.map(|(_, amount)| amount).sum()).to_f64()
    }

    pub(crate) fn policies(&self) -> BTreeMap<&str, &QueuePolicy> {
        self.ledger.policies.in_force()
    }

    pub(crate) fn spend(&mut self, queue: &str, spent: SpentBudget) {
        self.ledger.policies.advance(spent.since);
        self.ledger.policies.spend(queue, spent);
    }
}
