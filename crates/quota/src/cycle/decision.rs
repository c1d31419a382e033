//! What the scheduler wants written, and what it does when a write fails.
//!
//! A decision is for one exact version of a Workload and is written only on that version. So once a later version has
//! been observed, no earlier write can still land, and what the scheduler then sees is the truth.

use std::sync::Arc;

use berth_api::{
    Key, Meta, Quantity,
    kueue::{Admission, Nomination, PendingReason, PodSetRequest, PreemptionReason},
};
use jiff::{SignedDuration, Timestamp};

use super::{
    reassignments::Reassignment,
    scheduler::{Scheduler, Timer},
    workloads::PendingState,
};
use crate::demand::{PodSetDemand, times};

/// How long a Workload stands aside after a write for it was refused, so that it cannot keep quota from the rest.
const BACKOFF: SignedDuration = SignedDuration::from_secs(30);

#[derive(Clone, Debug, PartialEq)]
pub enum Decision {
    Admit(Admission),
    /// Each victim gets its decision once a nomination that names it has been observed.
    Nominate(Nomination),
    Evict(Preemption),
    Wait(PendingReason),
    /// The same admission, with other nodes for some pods.
    Reassign(Admission),
    /// There are none in place of these.
    EvictForLostNodes(Vec<String>),
    /// It has pods on the nodes of this Reservation, which is about to start or has started.
    EvictForReservation(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DecisionKind {
    Admit,
    Nominate,
    Evict,
    Wait,
    Reassign,
    EvictForLostNodes,
    EvictForReservation,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Preemption {
    pub preemptor: Key,
    pub preemptor_queue: String,
    pub reason: PreemptionReason,
}

impl Scheduler {
    /// Nothing if there is nothing to write, or if this is not the version that the scheduler last saw.
    pub fn decision(&self, workload: &Meta) -> Option<Decision> {
        let key = &workload.key();
        let kind = self.decision_kind(key).filter(|_| self.workloads.is_current(workload))?;
        Some(match (kind, self.reassignments.open.get(key)) {
            (DecisionKind::Admit, _) => Decision::Admit(self.in_full(key, self.assumed_admission(key)?)),
            (DecisionKind::Nominate, _) => Decision::Nominate(self.nomination(key)?),
            (DecisionKind::Evict, _) => Decision::Evict(self.eviction(key)?),
            (DecisionKind::Wait, _) => Decision::Wait(self.pending_reason(key)?),
            (DecisionKind::EvictForReservation, _) => Decision::EvictForReservation(self.window_due(key)?.to_owned()),
            (_, Some(Reassignment::Ready(admission))) => Decision::Reassign(self.in_full(key, admission.clone())),
            (_, Some(Reassignment::NoRoom { nodes, .. })) => Decision::EvictForLostNodes(nodes.clone()),
            _ => return None,
        })
    }

    /// For the version that the scheduler last saw. This is much cheaper than the decision itself.
    pub fn decision_kind(&self, key: &Key) -> Option<DecisionKind> {
        let Some(pending) = self.workloads.pending(key) else {
            return match self.reassignments.open.get(key) {
                _ if self.eviction(key).is_some() => Some(DecisionKind::Evict),
                _ if self.window_due(key).is_some() => Some(DecisionKind::EvictForReservation),
                Some(Reassignment::Ready(_)) => (!self.late.withholds_admissions()).then_some(DecisionKind::Reassign),
                Some(Reassignment::NoRoom { evict_at: Some(due), .. }) if *due <= self.now() => {
                    Some(DecisionKind::EvictForLostNodes)
                }
                _ => None,
            };
        };
        match &pending.state {
            PendingState::Assumed { .. } => (!self.late.withholds_admissions()).then_some(DecisionKind::Admit),
            PendingState::Nominated => {
                let victims = self.nominations.pending_victims(key).filter_map(|victim| self.uid(victim));
                (!self.nominations.is_recorded(key, victims)).then_some(DecisionKind::Nominate)
            }
            PendingState::Backoff(_) => Some(DecisionKind::Wait),
            PendingState::Queued => self.pending.reasons.get(pending.class).map(|_| DecisionKind::Wait),
        }
    }

    /// Nothing unless it waits, and the reason has been worked out.
    pub(crate) fn pending_reason(&self, key: &Key) -> Option<PendingReason> {
        let pending = self.workloads.pending(key)?;
        match &pending.state {
            PendingState::Backoff(message) => Some(PendingReason::Refused { message: message.clone() }),
            PendingState::Queued => Some(self.pending.reasons.get(pending.class)?.of(key).clone()),
            PendingState::Nominated | PendingState::Assumed { .. } => None,
        }
    }

    fn uid(&self, key: &Key) -> Option<&str> {
        self.workloads.known.get(key).map(|known| &*known.seen.uid)
    }

    pub(super) fn nomination(&self, key: &Key) -> Option<Nomination> {
        let (nomination, pending) = self.nominations.get(key).zip(self.workloads.pending(key))?;
        let (owner, demand) = (&nomination.reservation.owner, &self.pending.class(pending.class).demand);
        Some(Nomination {
            since: owner.reserved_at,
            admission: nomination.assignment.to_admission(&owner.queue, demand, &self.ledger),
            victims: Some(nomination.victims.iter().filter_map(|victim| self.uid(victim)).map(str::to_owned).collect()),
        })
    }

    pub(super) fn assumed_admission(&self, key: &Key) -> Option<Admission> {
        let pending = self.workloads.pending(key)?;
        let PendingState::Assumed { assignment, .. } = &pending.state else { return None };
        let demand = &self.pending.class(pending.class).demand;
        Some(assignment.to_admission(&self.ledger.workload(key)?.queue, demand, &self.ledger))
    }

    fn eviction(&self, victim: &Key) -> Option<Preemption> {
        let ((preemptor, reason), uid) = self.nominations.eviction(victim).zip(self.uid(victim))?;
        let queue = match self.nominations.get(preemptor) {
            Some(nomination) if self.nominations.is_recorded(preemptor, [uid].into_iter()) => {
                &nomination.reservation.owner.queue
            }
            Some(_) => return None,
            // It holds quota, and needs other nodes. A new leader finds that again with no record.
            None => &self.ledger.workload(preemptor)?.queue,
        };
        Some(Preemption { preemptor: preemptor.clone(), preemptor_queue: queue.to_string(), reason })
    }

    /// What a waiting Workload would be charged, by pod set.
    pub fn requests(&self, key: &Key) -> Vec<PodSetRequest> {
        let class = self.workloads.pending(key).map(|pending| self.pending.class(pending.class));
        let request = |pod_set: &PodSetDemand| {
            let total =
                |(name, amount): &(String, _)| (name.clone(), Quantity::of(name, times(*amount, pod_set.count)));
            PodSetRequest { name: pod_set.name.clone(), resources: pod_set.per_pod.iter().map(total).collect() }
        };
        class.into_iter().flat_map(|class| &class.demand.pod_sets).map(request).collect()
    }

    /// The LocalQueue of a waiting Workload, and the ClusterQueue that this leads to.
    pub fn queues_of(&self, key: &Key) -> Option<(&Key, &Arc<str>)> {
        let local_queue = &self.pending.class(self.workloads.pending(key)?.class).demand.local_queue;
        Some((local_queue, &self.local_queues.get(local_queue)?.cluster_queue))
    }

    /// A write of the admission got no answer. It may yet land, so the quota stays held until the Workload changes.
    pub fn admission_unanswered(&mut self, workload: &Meta) {
        if self.workloads.is_current(workload)
            && let Some(pending) = self.workloads.pending_mut(&workload.key())
            && let PendingState::Assumed { in_doubt, .. } = &mut pending.state
        {
            *in_doubt = true;
        }
    }

    /// The admission or the nomination cannot be written, and trying again at once would not help.
    pub fn write_refused(&mut self, workload: &Meta, message: String, now: Timestamp) {
        let key = workload.key();
        if self.workloads.is_current(workload)
            && let Some(PendingState::Assumed { in_doubt: false, .. } | PendingState::Nominated) =
                self.workloads.state(&key)
        {
            self.set_state(&key, PendingState::Backoff(message));
            self.timers.insert((now.saturating_add(BACKOFF).unwrap_or(now), Timer::Backoff(key)));
        }
    }
}
