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
        self.workloads.is_current(workload).then(|| self.latest_decision(&workload.key()))?
    }

    /// For the version that the scheduler last saw.
    pub fn latest_decision(&self, key: &Key) -> Option<Decision> {
        let Some(pending) = self.workloads.pending(key) else { return self.eviction(key).map(Decision::Evict) };
        match &pending.state {
            PendingState::Assumed { .. } if self.late.withholds_admissions() => None,
            PendingState::Assumed { .. } => self.assumed_admission(key).map(Decision::Admit),
            PendingState::Nominated => {
                let uid = |victim| self.workloads.known.get(victim).map(|known| &*known.uid);
                if self.nominations.is_recorded(key, self.nominations.pending_victims(key).filter_map(uid)) {
                    return None;
                }
                let (nomination, demand) = (self.nominations.get(key)?, &self.pending.class(pending.class).demand);
                let owner = &nomination.reservation.owner;
                Some(Decision::Nominate(Nomination {
                    since: owner.reserved_at,
                    admission: nomination.assignment.to_admission(&owner.queue, demand, &self.ledger.names),
                    victims: Some(nomination.victims.iter().filter_map(uid).map(str::to_owned).collect()),
                }))
            }
            PendingState::Backoff(message) => Some(Decision::Wait(PendingReason::Refused { message: message.clone() })),
            PendingState::Queued => Some(Decision::Wait(self.pending.reasons.get(pending.class)?.of(key).clone())),
        }
    }

    pub(super) fn assumed_admission(&self, key: &Key) -> Option<Admission> {
        let pending = self.workloads.pending(key)?;
        let PendingState::Assumed { assignment, .. } = &pending.state else { return None };
        let demand = &self.pending.class(pending.class).demand;
        Some(assignment.to_admission(&self.ledger.workload(key)?.queue, demand, &self.ledger.names))
    }

    fn eviction(&self, victim: &Key) -> Option<Preemption> {
        let ((preemptor, reason), known) = self.nominations.eviction(victim).zip(self.workloads.known.get(victim))?;
        let preemptor_queue = self.nominations.get(preemptor)?.reservation.owner.queue.to_string();
        let is_named = self.nominations.is_recorded(preemptor, [&*known.uid].into_iter());
        is_named.then(|| Preemption { preemptor: preemptor.clone(), preemptor_queue, reason })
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
