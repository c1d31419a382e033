//! The scheduler: the ledger, the waiting lines, and the decisions that are on their way to the API server.
//!
//! A verdict is for one exact version of a Workload and is written only on that version. So once a later version has
//! been observed, no earlier write can still land, and what the scheduler then sees is the truth.

mod claims;
mod fence;
mod idle;
mod line;
mod local;
mod order;
mod outlook;
mod pass;
mod report;
mod rounds;
mod verdict;

use std::{
    cell::Cell,
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use berth_api::{
    Condition, Key, Labels,
    kueue::{self, Admission, AdmissionCheck, ClusterQueue, Cohort, ResourceFlavor, Workload, names::reason},
    pod::PodSpec,
};
use jiff::Timestamp;

#[cfg(test)]
pub(crate) use self::claims::CLAIM_LIFE;
use self::{
    claims::{Claim, Sentence},
    fence::Fence,
    line::{Line, Place},
    local::Local,
};
pub use self::{
    fence::Urgency,
    outlook::Room,
    pass::Pass,
    report::{CohortReport, Counts, LocalQueueReport, QueueReport, QuotaRow},
    verdict::{Preemption, Verdict},
};
use crate::{
    PodDefaults, Policy,
    demand::Demand,
    ledger::{self, Holder, Ledger, Slot, Usage},
    plan::Assignment,
};

#[derive(Default)]
pub struct Scheduler {
    policy: Policy,
    ledger: Ledger,
    locals: HashMap<Key, Local>,
    namespaces: BTreeMap<String, Labels>,
    /// Every Workload that holds quota or waits for it.
    workloads: HashMap<Key, Known>,
    /// By ClusterQueue name.
    lines: BTreeMap<Arc<str>, Line>,
    /// By preemptor.
    claims: BTreeMap<Key, Claim>,
    /// By victim.
    sentences: HashMap<Key, Sentence>,
    /// Claims that were seen in status and have not been taken up.
    recorded_claims: BTreeMap<(Timestamp, Key), Admission>,
    last_claim: Timestamp,
    benched: BTreeSet<(Timestamp, Key)>,
    /// Evicted holders, by when they should have left.
    departures: BTreeSet<(Timestamp, Key)>,
    fence: Fence,
    arrivals: u64,
    has_scheduled: bool,
    last_sample: Option<Timestamp>,
    next_sample: Option<Timestamp>,

    // What has changed since the last pass.
    redeclared: bool,
    /// Lines to visit, each with the slots whose holders changed.
    stirred: BTreeMap<Arc<str>, BTreeSet<Slot>>,
    touched: Vec<Key>,

    // Within one pass.
    unsent: HashSet<Key>,
    /// Admissions that may not be taken back.
    irrevocable: HashSet<Key>,
    spared_until: Cell<Option<Timestamp>>,
    preemption_skips: HashMap<Arc<str>, usize>,
}

struct Known {
    uid: Arc<str>,
    version: u64,
    /// Its entry in `departures`.
    leave_by: Option<Timestamp>,
    /// Nothing once it is seen to hold quota.
    waiter: Option<Waiter>,
}

struct Waiter {
    demand: Arc<Demand>,
    place: Place,
    /// The claim in its status, less the admission.
    recorded: Option<Box<kueue::Claim>>,
    seat: Seat,
}

impl Waiter {
    fn claimed_at(&self) -> Option<Timestamp> {
        self.recorded.as_ref().map(|claim| claim.since)
    }
}

#[derive(PartialEq, Eq)]
enum Seat {
    InLine,
    Claiming,
    /// `in_doubt` once a write of the admission has gone unanswered.
    Assumed {
        assignment: Box<Assignment>,
        in_doubt: bool,
    },
    /// Its admission was refused, for this reason.
    Benched(String),
}

/// Each setter takes `None` for a deletion. They may be called in any order.
impl Scheduler {
    pub fn new(policy: Policy) -> Self {
        Self { policy, ..Self::default() }
    }

    pub fn set_cluster_queue(&mut self, name: &str, queue: Option<&ClusterQueue>) {
        self.redeclared |= self.ledger.set_cluster_queue(name, queue);
    }

    pub fn set_cohort(&mut self, name: &str, cohort: Option<&Cohort>) {
        self.redeclared |= self.ledger.set_cohort(name, cohort.map(|cohort| &cohort.spec));
    }

    pub fn set_flavor(&mut self, name: &str, flavor: Option<&ResourceFlavor>) {
        self.redeclared |= self.ledger.set_flavor(name, flavor.map(|flavor| &flavor.spec));
    }

    pub fn set_check(&mut self, name: &str, check: Option<&AdmissionCheck>) {
        self.redeclared |= self.ledger.set_check(name, check);
    }

    pub fn set_namespace(&mut self, name: &str, labels: Option<&Labels>) {
        self.redeclared |= ledger::replace(&mut self.namespaces, name, labels);
    }

    /// `defaults` gives what the API server would add to a pod of this Workload.
    pub fn set_workload(&mut self, key: &Key, workload: Option<&Workload>, defaults: &dyn Fn(&PodSpec) -> PodDefaults) {
        self.clear_suspect(key, workload);
        let is_same = |known: &Known| workload.is_some_and(|workload| workload.metadata.uid == *known.uid);
        if !self.workloads.get(key).is_none_or(is_same) {
            self.remove(key);
        }
        let Some(workload) = workload else { return };
        let queued_at = self.queued_at(workload);
        if let Some(holder) = Holder::of(workload, queued_at, &mut self.ledger.slots) {
            self.observe_holder(workload, holder);
        } else if let Some(demand) = Demand::of(workload, &self.policy.resources, defaults) {
            self.observe_waiter(workload, demand, queued_at);
        } else {
            self.remove(key);
        }
        // A standby makes no passes, and its first one will look at everything anyway.
        if !self.has_scheduled {
            self.touched.clear();
            self.recorded_claims
                .retain(|(_, key), _| self.workloads.get(key).is_some_and(|known| known.waiter.is_some()));
        }
    }

    fn queued_at(&self, workload: &Workload) -> Timestamp {
        let sends_back = |eviction: &&Condition| match eviction.reason.as_str() {
            reason::PODS_READY_TIMEOUT => !self.policy.requeue_by_creation,
            other => other == reason::ADMISSION_CHECK,
        };
        workload.eviction().filter(sends_back).map_or_else(|| workload.metadata.created(), Condition::since)
    }

    fn observe_holder(&mut self, workload: &Workload, mut holder: Holder) {
        let key = holder.key.clone();
        if !self.ledger.holder(&key).is_some_and(|known| known.assumed) {
            self.unseat(&key);
        }
        if holder.leaving {
            // Another Workload may be waiting to take over the claim that this eviction was for.
            if self.sentences.remove(&key).is_some() && self.policy.fair_sharing.is_some() {
                self.stir(&holder.queue, None);
            }
            holder.overstaying = self.ledger.holder(&key).is_some_and(|known| known.overstaying);
        } else if self.sentences.contains_key(&key) {
            holder.leaving = true;
            self.touched.push(key.clone());
        }
        self.know(workload, None);
        self.expect_departure(workload);

        let before = self.ledger.hold(holder.clone());
        let bearing = |h: &Holder| {
            let unblocks = h.pods_ready && self.policy.block_admission;
            (h.queue.clone(), h.usage.clone(), h.priority, h.leaving, h.opportunist_of.clone(), unblocks)
        };
        if before.as_deref().map(bearing) != Some(bearing(&holder)) {
            before
                .as_deref()
                .into_iter()
                .chain([&holder])
                .for_each(|holder| self.stir(&holder.queue, Some(&holder.usage)));
        }
    }

    fn observe_waiter(&mut self, workload: &Workload, demand: Demand, queued_at: Timestamp) {
        let key = workload.metadata.key();
        let mut recorded = workload.claim().map(Box::new);
        let to_restore =
            recorded.as_mut().and_then(|claim| Some(((claim.since, key.clone()), claim.admission.take()?)));
        self.recorded_claims.extend(to_restore);

        let known = self.workloads.get_mut(&key).and_then(|known| Some((&mut known.version, known.waiter.as_mut()?)));
        let arrival = match known {
            // Only what it would be charged has changed, and an admission of this very version may be on its way.
            Some((version, Waiter { seat: Seat::Assumed { .. }, .. })) if *version == workload.metadata.version() => {
                return;
            }
            // Only its status or labels changed, so what was decided carries over to the new version.
            Some((version, waiter)) if *waiter.demand == demand && waiter.place.queued_at == queued_at => {
                let is_newer = std::mem::replace(version, workload.metadata.version()) != *version;
                if let Seat::Assumed { in_doubt, .. } = &mut waiter.seat {
                    *in_doubt &= !is_newer;
                }
                waiter.recorded = recorded;
                self.touched.push(key.clone());
                return self.touch_victims(&key);
            }
            Some((_, waiter)) => waiter.place.arrival,
            None => {
                self.arrivals += u64::from(self.has_scheduled);
                self.arrivals
            }
        };
        self.remove(&key);
        let uid = workload.metadata.uid.as_str().into();
        let place = Place { priority: Reverse(demand.priority), queued_at, arrival, uid, key };
        let demand = self.join_line(&Arc::new(demand), place.clone());
        self.know(workload, Some(Waiter { demand, place, recorded, seat: Seat::InLine }));
    }

    fn know(&mut self, Workload { metadata, .. }: &Workload, waiter: Option<Waiter>) {
        let uid = waiter.as_ref().map_or_else(|| metadata.uid.as_str().into(), |waiter| waiter.place.uid.clone());
        self.drop_known(&metadata.key());
        self.workloads.insert(metadata.key(), Known { uid, version: metadata.version(), leave_by: None, waiter });
    }

    fn drop_known(&mut self, key: &Key) {
        if let Some(leave_by) = self.workloads.remove(key).and_then(|known| known.leave_by) {
            self.departures.remove(&(leave_by, key.clone()));
        }
    }

    fn remove(&mut self, key: &Key) {
        self.unseat(key);
        self.drop_known(key);
        self.sentences.remove(key);
        if let Some(holder) = self.ledger.release(key) {
            self.note_release(&holder);
            self.stir(&holder.queue, Some(&holder.usage));
        }
    }

    fn waiter(&self, key: &Key) -> Option<&Waiter> {
        self.workloads.get(key)?.waiter.as_ref()
    }

    fn join_line(&mut self, demand: &Arc<Demand>, place: Place) -> Arc<Demand> {
        let name = self.line_of(&demand.local_queue);
        self.stir(&name, None);
        let line = self.lines.entry(name).or_default();
        line.untold.extend(self.has_scheduled.then(|| place.key.clone()));
        line.join(demand, place)
    }

    /// Undoes whatever a waiter's seat stands for. The caller gives it another, or removes it.
    fn unseat(&mut self, key: &Key) {
        let Some(waiter) = self.workloads.get(key).and_then(|known| known.waiter.as_ref()) else { return };
        match waiter.seat {
            Seat::InLine => {
                let name = self.line_of(&waiter.demand.local_queue);
                self.lines.get_mut(&name).into_iter().for_each(|line| line.leave(&waiter.demand, &waiter.place));
                self.stir(&name, None);
            }
            Seat::Claiming => self.withdraw_claim(key),
            Seat::Assumed { .. } => {
                self.sentences.remove(key);
                if let Some(holder) = self.ledger.forget(key) {
                    self.charge_entry(&holder.local_queue, &holder.usage, -1.0);
                    self.stir(&holder.queue, Some(&holder.usage));
                }
            }
            Seat::Benched(_) => {}
        }
    }

    fn seat(&mut self, key: &Key, seat: Seat) {
        if let Some(waiter) = self.workloads.get_mut(key).and_then(|known| known.waiter.as_mut()) {
            waiter.seat = seat;
            self.touched.push(key.clone());
        }
    }

    /// Puts a waiter back in its place in line.
    fn requeue(&mut self, key: &Key) {
        self.unseat(key);
        if let Some((demand, place)) = self.waiter(key).map(|waiter| (waiter.demand.clone(), waiter.place.clone())) {
            self.join_line(&demand, place);
            self.seat(key, Seat::InLine);
        }
    }

    /// Marks a line's tree for the next pass. `moved` is quota that has changed hands.
    fn stir(&mut self, queue: &Arc<str>, moved: Option<&Usage>) {
        self.stirred.entry(queue.clone()).or_default().extend(moved.into_iter().flat_map(Usage::slots));
    }
}
