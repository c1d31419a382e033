//! What the scheduler wants written, and what it does when a write fails.

use berth_api::{
    Key, Meta, Quantity,
    kueue::{Admission, Claim, PodSetRequest},
};
use jiff::{SignedDuration, Timestamp};

use super::{Scheduler, Seat, Waiter};
use crate::{Cause, demand::times};

/// How long a Workload stands aside after its admission was refused, so that it cannot keep quota from the rest.
const BENCH_TIME: SignedDuration = SignedDuration::from_secs(30);

#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    Admit(Admission),
    /// Record that it has a claim. Each victim gets its verdict once a claim that names it has been observed.
    Claim(Claim),
    Evict(Preemption),
    Wait(Cause),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Preemption {
    pub preemptor: Key,
    pub preemptor_queue: String,
    /// The reason of the `Preempted` condition.
    pub reason: &'static str,
}

impl Scheduler {
    /// Nothing if there is nothing to write, or if this is not the version that the scheduler last saw.
    pub fn verdict(&self, workload: &Meta) -> Option<Verdict> {
        let key = workload.key();
        let known = self.workloads.get(&key).filter(|known| known.version == workload.version())?;
        let Some(waiter) = &known.waiter else { return self.eviction(&key).map(Verdict::Evict) };
        match &waiter.seat {
            Seat::Assumed { .. } if self.fence.withholds_admissions() => None,
            Seat::Assumed { .. } => self.assumed_admission(&key).map(Verdict::Admit),
            Seat::Claiming => {
                let claim = self.claims.get(&key)?;
                let is_recorded = waiter.claimed_at() == Some(claim.since)
                    && self.pending_victims(&key).all(|victim| self.has_named(waiter, victim));
                if is_recorded {
                    return None;
                }
                let admission = claim.assignment.to_admission(&claim.queue, &waiter.demand, &self.ledger.slots);
                let (admission, victims) = (Some(admission), Some(self.victim_uids(claim)));
                Some(Verdict::Claim(Claim { since: claim.since, admission, victims }))
            }
            Seat::Benched(why) => Some(Verdict::Wait(Cause::Refused(why.clone()))),
            Seat::InLine => {
                let line = self.lines.get(&self.line_of(&waiter.demand.local_queue))?;
                line.cause(&key, &waiter.demand).map(Verdict::Wait)
            }
        }
    }

    pub(super) fn assumed_admission(&self, key: &Key) -> Option<Admission> {
        let waiter = self.waiter(key)?;
        let Seat::Assumed { assignment, .. } = &waiter.seat else { return None };
        Some(assignment.to_admission(&self.ledger.holder(key)?.queue, &waiter.demand, &self.ledger.slots))
    }

    /// Whether the claim in a preemptor's status covers a victim. One with no list covers all.
    fn has_named(&self, preemptor: &Waiter, victim: &Key) -> bool {
        let Some((claim, victim)) = preemptor.recorded.as_ref().zip(self.workloads.get(victim)) else { return false };
        claim.victims.as_ref().is_none_or(|named| named.contains(&*victim.uid))
    }

    fn eviction(&self, victim: &Key) -> Option<Preemption> {
        let sentence = self.sentences.get(victim)?;
        let claim = self.claims.get(&sentence.preemptor)?;
        let preemptor = self.waiter(&sentence.preemptor)?;
        (preemptor.claimed_at() == Some(claim.since) && self.has_named(preemptor, victim)).then(|| Preemption {
            preemptor: sentence.preemptor.clone(),
            preemptor_queue: claim.queue.to_string(),
            reason: sentence.reason,
        })
    }

    /// What a waiting Workload would be charged, by pod set.
    pub fn requests(&self, key: &Key) -> Vec<PodSetRequest> {
        let pod_sets = self.waiter(key).into_iter().flat_map(|waiter| &waiter.demand.pod_sets);
        let request = |pod_set: &crate::demand::PodSetDemand| {
            let total =
                |(name, amount): &(String, _)| (name.clone(), Quantity::of(name, times(*amount, pod_set.count)));
            PodSetRequest { name: pod_set.name.clone(), resources: pod_set.per_pod.iter().map(total).collect() }
        };
        pod_sets.map(request).collect()
    }

    /// A write of the admission got no answer. It may yet land, so the quota stays held until the Workload changes.
    pub fn admission_unanswered(&mut self, workload: &Meta) {
        if let Some(in_doubt) = self.doubt(workload) {
            *in_doubt = true;
        }
    }

    /// The API server refused the admission, and would do so again.
    pub fn admission_refused(&mut self, workload: &Meta, why: &str, now: Timestamp) {
        if self.doubt(workload).is_some_and(|in_doubt| !*in_doubt) {
            let key = workload.key();
            self.unseat(&key);
            self.seat(&key, Seat::Benched(why.to_owned()));
            self.benched.insert((now.saturating_add(BENCH_TIME).unwrap_or(now), key));
        }
    }

    fn doubt(&mut self, workload: &Meta) -> Option<&mut bool> {
        let known = self.workloads.get_mut(&workload.key()).filter(|known| known.version == workload.version())?;
        match &mut known.waiter.as_mut()?.seat {
            Seat::Assumed { in_doubt, .. } => Some(in_doubt),
            _ => None,
        }
    }
}
