//! Replays the cluster's history, and holds each moment of it to the invariants in docs/architecture.md.

mod nodes;
mod preemptions;
mod slices;
mod wait;

use std::collections::{BTreeMap, HashMap, HashSet};

use self::wait::Wait;
use super::{
    facts::{Node, Pod, Queue, Workload},
    history::{Event, key, text, version},
    proxy::Write,
};

/// The ways in which an invariant can break. [`Self::invariant`] says which.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Breach {
    AdmittedOverQuota,
    PodsOverQuota,
    NodeBookedTwice,
    PodsWithoutQuota,
    QuotaWithoutPods,
    NeedlessEviction,
    RoomWentElsewhere,
    LeftWaiting,
    LeftUnschedulable,
    WriteAtRest,
    RunTwice,
    StoppedWithoutCause,
}

impl Breach {
    pub(super) fn invariant(self) -> u8 {
        match self {
            Self::AdmittedOverQuota | Self::PodsOverQuota | Self::NodeBookedTwice => 1,
            Self::PodsWithoutQuota | Self::QuotaWithoutPods => 2,
            Self::NeedlessEviction | Self::RoomWentElsewhere => 3,
            Self::LeftWaiting | Self::LeftUnschedulable | Self::WriteAtRest => 4,
            Self::RunTwice | Self::StoppedWithoutCause => 5,
        }
    }
}

#[derive(Default)]
pub(super) struct Checker {
    queues: HashMap<String, Queue>,
    nodes: HashMap<String, Node>,
    /// By Workload UID, every node that it was ever given or has claimed.
    nodes_of: HashMap<String, HashSet<String>>,
    /// These three are by UID.
    workloads: HashMap<String, Workload>,
    waits: HashMap<String, Wait>,
    /// Each with the version at which it appeared.
    pods: HashMap<String, (Pod, u64)>,
    /// The UIDs of each preemptor and of each victim that a claim of it has named.
    named_victims: HashSet<(String, String)>,
    /// Deleted while they held quota, since the cluster was last at rest. A watch that lags still shows them.
    vanished: Vec<Workload>,
    /// By run, the last version at which one of its Workloads was leaving.
    evicted_at: HashMap<String, u64>,
    /// By run and part, when the pod that did it appeared.
    done_by: HashMap<(String, String), u64>,
    /// The runs that their users have deleted.
    cancelled: HashSet<String>,
    /// The runs and parts that their users have scaled away.
    dropped: HashSet<(String, String)>,
    /// The UIDs of the slices that another has taken over from, until they are finished.
    superseded: HashSet<String>,
    now: u64,
    /// The first of each kind in each namespace.
    pub(super) breaches: BTreeMap<(String, Breach), String>,
    pub(super) admissions: usize,
    pub(super) evictions: usize,
}

impl Checker {
    pub(super) fn note_cancelled(&mut self, run: &str) {
        self.cancelled.insert(run.to_owned());
    }

    pub(super) fn note_dropped(&mut self, run: &str, part: u32) {
        self.dropped.insert((run.to_owned(), part.to_string()));
    }

    pub(super) fn replay(&mut self, events: &[Event]) {
        for Event { kind, object, is_deletion } in events {
            let (uid, present) = (text(&object["metadata"]["uid"]), (!is_deletion).then_some(&**object));
            self.now = version(object);
            match *kind {
                "ClusterQueue" => drop(self.queues.insert(key(object).1, Queue::of(object))),
                "Node" => drop(self.nodes.insert(key(object).1, Node::of(object, *is_deletion))),
                "Workload" => self.on_workload(uid, present.map(Workload::of)),
                "Pod" => self.on_pod(uid, present.map(Pod::of)),
                _ => continue,
            }
            self.check_quota(&key(object).0);
            self.check_nodes(&key(object).0);
        }
    }

    /// For a cluster that has come to rest. `writes` are those that Berth made after that.
    pub(super) fn check_rest(&mut self, writes: &[Write]) {
        self.vanished.clear();
        self.check_pods_are_scheduled();
        self.check_slices_are_finished();
        for Write { method, namespace, resource, name, body, .. } in writes {
            self.report(namespace, Breach::WriteAtRest, &format!("{method} {resource} {name}: {body}"));
        }
        for workload in self.workloads.values().cloned().collect::<Vec<_>>() {
            let Workload { queue, name, .. } = &workload;
            if workload.charge() > self.live_under(queue, name) {
                self.report(queue, Breach::QuotaWithoutPods, &format!("{name} holds more than its pods use"));
            }
            if let Some(thief) = self.waits.get(&workload.uid).and_then(|wait| wait.overtaken_by.clone()) {
                self.report(queue, Breach::RoomWentElsewhere, &format!("{thief} took the room of {name}"));
            }
            if workload.waits() && self.has_room_for(&workload, Workload::holds_quota) && self.has_nodes_for(&workload)
            {
                self.report(queue, Breach::LeftWaiting, &format!("{name} fits"));
            }
        }
    }

    fn report(&mut self, namespace: &str, breach: Breach, what: &str) {
        self.breaches.entry((namespace.to_owned(), breach)).or_insert_with(|| format!("at {}: {what}", self.now));
    }

    /// Whether a queue and its cohort are within their limits, when each queue uses this much.
    fn is_within_limits(&self, name: &str, used: impl Fn(&str) -> i64) -> bool {
        let Some(queue) = self.queues.get(name) else { return used(name) == 0 };
        if queue.cohort.is_none() {
            return used(name) <= queue.nominal;
        }
        let cohort = self.queues.iter().filter(|(_, member)| member.cohort == queue.cohort);
        let pool: i64 = cohort.map(|(name, it)| it.nominal - it.kept() - (used(name) - it.kept()).max(0)).sum();
        pool >= 0 && queue.borrowing_limit.is_none_or(|limit| used(name) <= queue.nominal + limit)
    }

    fn demand_in(&self, queue: &str, counts: impl Fn(&Workload) -> bool) -> i64 {
        self.workloads.values().filter(|each| each.queue == queue && counts(each)).map(|each| each.demand).sum()
    }

    fn has_room_for(&self, workload: &Workload, counts: impl Fn(&Workload) -> bool) -> bool {
        let used = |queue: &str| self.demand_in(queue, |each| each.uid == workload.uid || counts(each));
        self.is_within_limits(&workload.queue, used)
    }

    fn live_in(&self, queue: &str) -> impl Iterator<Item = &Pod> {
        self.pods.values().map(|(pod, _)| pod).filter(move |pod| pod.is_live && pod.queue == queue)
    }

    fn live_under(&self, queue: &str, workload: &str) -> i64 {
        self.live_in(queue).filter(|pod| pod.workload == workload).map(|pod| pod.cpu).sum()
    }

    fn check_quota(&mut self, queue: &str) {
        if !self.is_within_limits(queue, |queue| self.demand_in(queue, Workload::holds_quota)) {
            self.report(queue, Breach::AdmittedOverQuota, "its Workloads hold too much");
        }
        if !self.is_within_limits(queue, |queue| self.live_in(queue).map(|pod| pod.cpu).sum()) {
            self.report(queue, Breach::PodsOverQuota, "its pods use too much");
        }
        let charge = |name: &str| self.demand_in(queue, |each| each.name == name && each.holds_quota());
        let uncovered = self.live_in(queue).find(|pod| self.live_under(queue, &pod.workload) > charge(&pod.workload));
        if let Some(Pod { name, workload, .. }) = uncovered.cloned() {
            self.report(queue, Breach::PodsWithoutQuota, &format!("{name} is live, and {workload:?} holds too little"));
        }
    }

    fn on_workload(&mut self, uid: &str, new: Option<Workload>) {
        let (owed, new) = (self.owed_room(), new.map(|new| self.among_slices(new)));
        let old = match new.clone() {
            Some(new) => self.workloads.insert(uid.to_owned(), new),
            None => self.workloads.remove(uid),
        };
        if let Some(left) = old.iter().chain(&new).find(|each| each.is_evicted && each.holds_quota()) {
            self.evicted_at.insert(left.run.clone(), self.now);
        }
        match (old, new) {
            (Some(old), Some(new)) => {
                self.note_nodes(&new);
                self.on_claim(&old, &new);
                if new.is_evicted && !old.is_evicted && !old.must_retry {
                    self.on_eviction(&new);
                }
                if new.holds_quota() && !old.holds_quota() {
                    self.on_admission(&new, owed.as_ref());
                }
            }
            (Some(old), None) if old.holds_quota() => self.vanished.push(old),
            _ => {}
        }
        self.update_waits();
    }

    fn on_pod(&mut self, uid: &str, new: Option<Pod>) {
        let old = self.pods.remove(uid);
        let (born, old) = (old.as_ref().map_or(self.now, |(_, born)| *born), old.map(|(pod, _)| pod));
        let is_stopped = |pod: &&Pod| pod.is_live && !pod.is_deleting && new.as_ref().is_none_or(|it| it.is_deleting);
        if let Some(Pod { queue, name, run, part, node, .. }) = old.as_ref().filter(is_stopped)
            && !self.is_lost(node)
            && !self.cancelled.contains(run)
            && !self.dropped.remove(&(run.clone(), part.clone()))
            && !self.was_evicted_since(run, born)
        {
            self.report(queue, Breach::StoppedWithoutCause, &format!("{name} was deleted"));
        }
        let Some(pod) = new else { return };

        let work = (pod.run.clone(), pod.part.clone());
        if pod.is_live && old.as_ref().is_none_or(|old| !old.is_live) {
            let has_twin = self.live_in(&pod.queue).any(|other| other.run == pod.run && other.part == pod.part);
            // An eviction makes a wrapper begin again, and costs any job what was finished while it was stopping.
            if has_twin || self.done_by.get(&work).is_some_and(|born| !self.was_evicted_since(&pod.run, *born)) {
                self.report(&pod.queue, Breach::RunTwice, &format!("{} repeats another pod's work", pod.name));
            }
        }
        if pod.has_succeeded {
            self.done_by.insert(work, born);
        }
        self.pods.insert(uid.to_owned(), (pod, born));
    }

    fn was_evicted_since(&self, run: &str, version: u64) -> bool {
        self.evicted_at.get(run).is_some_and(|evicted| *evicted > version)
            || self.workloads.values().any(|each| each.run == run && each.is_evicted)
    }
}
