//! Takes in the objects of the API server.

use std::cmp::Reverse;

use berth_api::{
    Condition, Key, Labels,
    kueue::{AdmissionCheck, ClusterQueue, Cohort, LocalQueue, ResourceFlavor, Workload, names::reason},
    pod::PodSpec,
};
use jiff::Timestamp;

use super::{
    nominations::expiry,
    scheduler::{Scheduler, Timer},
    workloads::{Known, PendingState, PendingWorkload},
};
use crate::{
    PodDefaults,
    demand::Demand,
    ledger::{self, Phase, ReservedWorkload},
    pending::SortKey,
};

/// Each setter takes `None` for a deletion. They may be called in any order.
impl Scheduler {
    pub fn set_cluster_queue(&mut self, name: &str, queue: Option<&ClusterQueue>) {
        self.ledger.declarations.set_cluster_queue(name, queue);
    }

    pub fn set_cohort(&mut self, name: &str, cohort: Option<&Cohort>) {
        self.ledger.declarations.set_cohort(name, cohort.map(|cohort| &cohort.spec));
    }

    pub fn set_flavor(&mut self, name: &str, flavor: Option<&ResourceFlavor>) {
        self.ledger.declarations.set_flavor(name, flavor.map(|flavor| &flavor.spec));
    }

    pub fn set_check(&mut self, name: &str, check: Option<&AdmissionCheck>) {
        self.ledger.declarations.set_check(name, check);
    }

    pub fn set_local_queue(&mut self, key: &Key, queue: Option<&LocalQueue>) {
        if self.local_queues.set(key, queue, self.progress.now.is_some()) {
            self.pending.reroute(key, |other| other == key);
        }
    }

    pub fn set_namespace(&mut self, name: &str, labels: Option<&Labels>) {
        if ledger::replace(&mut self.namespaces, name, labels) {
            self.pending.reroute(&Key::new(name, ""), |key| key.namespace() == name);
        }
    }

    /// `defaults` gives what the API server would add to a pod of this Workload.
    pub fn set_workload(&mut self, key: &Key, workload: Option<&Workload>, defaults: &dyn Fn(&PodSpec) -> PodDefaults) {
        self.observe_late_admission(key, workload);
        let is_same = |known: &Known| workload.is_some_and(|workload| workload.metadata.uid == *known.uid);
        if !self.workloads.known.get(key).is_none_or(is_same) {
            self.remove(key);
        }
        let Some(workload) = workload else { return };
        let queued_at = self.queued_at(workload);
        if let Some(reserved) = ReservedWorkload::of(workload, queued_at, &mut self.ledger.names) {
            self.observe_reserved(workload, reserved);
        } else if let Some(demand) = Demand::of(workload, &self.policy.resources, defaults) {
            self.observe_pending(workload, demand, queued_at);
            self.nominations.observe(key, workload.nomination());
        } else {
            self.remove(key);
        }
    }

    fn queued_at(&self, workload: &Workload) -> Timestamp {
        let sends_back = |eviction: &&Condition| match eviction.reason.as_str() {
            reason::PODS_READY_TIMEOUT => !self.policy.requeue_by_creation,
            other => other == reason::ADMISSION_CHECK,
        };
        workload.eviction().filter(sends_back).map_or_else(|| workload.metadata.created(), Condition::since)
    }

    fn observe_reserved(&mut self, workload: &Workload, mut reserved: ReservedWorkload) {
        let (key, meta) = (reserved.key.clone(), &workload.metadata);
        let known = self.ledger.workload(&key).map(|known| (known.phase, known.overstaying));
        if known.is_none_or(|(phase, _)| phase != Phase::Assumed) {
            self.undo_state(&key);
        }
        self.forget(&key);
        if reserved.leaving {
            reserved.overstaying = known.is_some_and(|(_, overstaying)| overstaying);
            // Another Workload may be waiting to take over the nomination that this eviction was for.
            if self.nominations.observe_eviction(&key) && self.ledger.is_fair {
                self.ledger.changes.queues.extend(self.ledger.queue_id(&reserved.queue));
            }
        } else if self.nominations.eviction(&key).is_some() {
            reserved.leaving = true;
            self.touch(&key);
        }
        self.ledger.insert(reserved);

        let leaving_since = workload.eviction().map(Condition::since);
        let leave_by = leaving_since.or(meta.deletion_timestamp.as_ref().map(|time| time.0)).map(expiry);
        self.timers.extend(leave_by.map(|due| (due, Timer::Departure(key.clone()))));
        let known = Known { uid: meta.uid.as_str().into(), version: meta.version(), leave_by, pending: None };
        self.workloads.known.insert(key, known);
    }

    fn observe_pending(&mut self, Workload { metadata: meta, .. }: &Workload, demand: Demand, queued_at: Timestamp) {
        let key = meta.key();
        if let Some(Known { version, pending: Some(pending), .. }) = self.workloads.known.get_mut(&key) {
            let is_newer = std::mem::replace(version, meta.version()) != *version;
            match &mut pending.state {
                // Only what it would be charged has changed, and an admission of this very version may be on its way.
                PendingState::Assumed { .. } if !is_newer => return,
                PendingState::Assumed { in_doubt, .. } => *in_doubt = false,
                _ => {}
            }
            // Only its status or labels changed, so what was decided carries over to the new version.
            if *self.pending.class(pending.class).demand == demand && pending.sort_key.queued_at == queued_at {
                let victims: Vec<_> = self.nominations.pending_victims(&key).cloned().collect();
                return [key].iter().chain(&victims).for_each(|key| self.touch(key));
            }
        }
        self.workloads.arrivals += u64::from(self.progress.now.is_some());
        let arrival = self.workloads.pending(&key).map_or(self.workloads.arrivals, |known| known.sort_key.arrival);
        self.remove(&key);
        let uid = meta.uid.as_str().into();
        let sort_key = SortKey { priority: Reverse(demand.priority), queued_at, arrival, uid, key: key.clone() };
        let (class, uid) = (self.pending.join(demand), sort_key.uid.clone());
        self.pending.enqueue(class, sort_key.clone());
        if self.pending.reasons.get(class).is_some() {
            self.touch(&key);
        }
        let pending = Some(PendingWorkload { class, sort_key, state: PendingState::Queued });
        self.workloads.known.insert(key, Known { uid, version: meta.version(), leave_by: None, pending });
    }

    fn remove(&mut self, key: &Key) {
        self.undo_state(key);
        self.forget(key);
        self.release(key);
    }

    fn forget(&mut self, key: &Key) {
        let Some(Known { leave_by, pending, .. }) = self.workloads.known.remove(key) else { return };
        if let Some(due) = leave_by {
            self.timers.remove(&(due, Timer::Departure(key.clone())));
        }
        if let Some(pending) = pending {
            self.pending.leave(pending.class);
            self.nominations.observe(key, None);
        }
    }
}
