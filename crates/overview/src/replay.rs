//! Puts a snapshot through the manager's own scheduler, for the figures, the order and the reasons.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    mem::discriminant,
    sync::Arc,
};

use berth_api::{
    Amount, Key, Meta,
    kueue::{
        Admission, ClusterQueue, FlavorReason, PendingReason, PodSetAssignment, PodSetRequest, QueueingStrategy,
        Workload, names::condition,
    },
};
use berth_quota::{Decision, FlavorReport, NodeReport, QueueReport, QuotaRow, Room, Scheduler};
use jiff::Timestamp;

use crate::{
    lookahead::{self, Guarded},
    snapshot::Snapshot,
};

/// One resource of one flavor of a ClusterQueue.
pub(crate) struct Quota {
    pub(crate) row: QuotaRow,
    pub(crate) room: Room,
    /// The room that it would have if every node were well.
    pub(crate) healed: Room,
    /// What the queue itself does not lend until then.
    pub(crate) withheld: Amount,
}

pub(crate) struct Queue {
    pub(crate) report: QueueReport,
    pub(crate) quotas: Vec<Quota>,
}

#[derive(Default)]
pub(crate) struct Replay {
    /// Empty unless the caller may read all that decides a queue's room.
    pub(crate) queues: BTreeMap<String, Queue>,
    /// Those of them that lend less while nodes are sick.
    slack_queues: Vec<String>,
    /// By ClusterQueue. Empty unless the caller may read every Workload.
    pub(crate) order: BTreeMap<Arc<str>, Vec<Key>>,
    pub(crate) positions: HashMap<Key, usize>,
    pub(crate) reasons: HashMap<Key, PendingReason>,
    /// Waiting Workloads that a cycle would admit.
    pub(crate) fitting: HashSet<Key>,
    pub(crate) requests: HashMap<Key, Vec<PodSetRequest>>,
    /// Empty unless the caller may read the Nodes. What is free is known only if `nodes` is.
    pub(crate) flavors: BTreeMap<String, FlavorReport>,
    /// Empty unless the caller may read all that runs on them.
    pub(crate) nodes: Vec<NodeReport>,
    /// The names of those that are kept for each waiting Workload.
    pub(crate) kept: HashMap<Key, Vec<String>>,
    /// Waiting Workloads that would preempt but for a guaranteed run time. Nothing if no cycle could be run.
    pub(crate) guarded: Option<HashMap<Key, Guarded>>,
}

impl Replay {
    pub(crate) fn of(snapshot: &Snapshot, now: Timestamp) -> Self {
        Self::run(snapshot, now, true)
    }

    /// Works out the queues' figures from their statuses, and leaves Workloads, pods and nodes to the manager.
    pub(crate) fn of_queues(snapshot: &Snapshot, now: Timestamp) -> Self {
        Self::run(snapshot, now, false)
    }

    fn run(snapshot: &Snapshot, now: Timestamp, with_work: bool) -> Self {
        let (mut scheduler, mut replay) = (snapshot.scheduler(now), Self::default());
        let has_workloads = with_work && snapshot.has_all(&["Workload", "LocalQueue"]);
        let has_policy = snapshot.settings.problem().is_none();
        let mut set_workload = |workload: &Workload| {
            let defaults = |spec: &_| snapshot.pod_defaults(&workload.metadata.namespace, spec);
            scheduler.set_workload(&workload.metadata.key(), Some(workload), &defaults);
        };
        if has_workloads {
            snapshot.workloads.values().for_each(|workload| set_workload(workload));
        } else {
            snapshot.cluster_queues.values().for_each(|queue| set_workload(&all_reserved(queue, now)));
        }
        snapshot
            .pods
            .iter()
            .filter(|_| with_work)
            .for_each(|(key, pod)| scheduler.set_pod(key, snapshot.pod_info(pod)));
        scheduler.refresh();
        if snapshot.has_all(&["Node", "ResourceFlavor"]) {
            replay.flavors = scheduler.flavors();
        }
        if with_work && snapshot.has_node_usage() {
            replay.nodes = scheduler.nodes();
        }
        if has_workloads && has_policy {
            replay.order = scheduler.order();
        }
        if snapshot.has_all(&["ClusterQueue", "Cohort"]) {
            replay.queues = queues(snapshot, &mut scheduler);
            let slack = replay.queues.iter().filter(|(_, queue)| queue.quotas.iter().any(|it| it.withheld > 0));
            replay.slack_queues = slack.map(|(name, _)| name.clone()).collect();
        }
        let has_queues = snapshot.has_all(&["ClusterQueue", "Cohort", "ResourceFlavor", "AdmissionCheck", "Namespace"]);
        let runs_cycle = has_workloads && has_policy && has_queues;
        if runs_cycle {
            scheduler.schedule(now, &|| true);
            // What is free stays as it was, since the cycle's admissions have not happened.
            for (node, after) in replay.nodes.iter_mut().zip(scheduler.nodes()) {
                for key in &after.kept_for {
                    replay.kept.entry(key.clone()).or_default().push(node.name.clone());
                }
                node.kept_for = after.kept_for;
            }
        }
        replay.read_decisions(snapshot, &scheduler);
        replay.number_queues(snapshot);
        replay.guarded = runs_cycle.then(|| lookahead::guarded(snapshot, scheduler, now));
        replay
    }

    fn read_decisions(&mut self, snapshot: &Snapshot, scheduler: &Scheduler) {
        let knows_nodes = snapshot.has_node_usage() && snapshot.has_all(&["Topology"]);
        for (key, workload) in snapshot.workloads.iter().filter(|(_, it)| !it.holds_quota() && !it.is_finished()) {
            let told = snapshot.estimate(workload).and_then(|estimate| estimate.reason.clone());
            let recorded = told.or_else(|| workload.pending_reason());
            let is_for_nodes = recorded.as_ref().is_some_and(concerns_nodes);
            let replayed = match scheduler.decision(&workload.metadata) {
                // The caller may lack the mappings, or the right to read the devices.
                Some(Decision::Wait(PendingReason::DevicesNotCharged { .. })) => None,
                Some(Decision::Wait(reason)) => Some(reason).filter(|reason| knows_nodes || !concerns_nodes(reason)),
                // The manager also knows where volumes are, so a fit here says nothing against its reason.
                Some(_) if !is_for_nodes => {
                    self.fitting.insert(key.clone());
                    None
                }
                _ => None,
            };
            // The manager may have settings that we cannot read, so where the two disagree, its word stands.
            let reason = match (replayed, recorded) {
                (Some(replayed), Some(recorded))
                    if discriminant(&replayed) == discriminant(&recorded)
                        && !is_for_nodes
                        && !concerns_nodes(&replayed) =>
                {
                    Some(replayed)
                }
                (replayed, recorded) => recorded.or(replayed),
            };
            self.reasons.extend(reason.map(|reason| (key.clone(), reason)));
            if workload.status.resource_requests.is_empty() {
                self.requests.insert(key.clone(), scheduler.requests(key));
            }
        }
    }

    /// Leaves out those that are ahead of no one, since they are passed by every time. The manager's order stands
    /// where it is known, since users' turns depend on their past use.
    fn number_queues(&mut self, snapshot: &Snapshot) {
        let waiting = snapshot.workloads.iter().filter(|(_, workload)| !workload.holds_quota());
        let told: HashMap<_, _> =
            waiting.filter_map(|(key, it)| Some((key, snapshot.estimate(it)?.position?))).collect();
        if self.order.is_empty() {
            self.positions.extend(told.iter().map(|(key, position)| ((*key).clone(), *position)));
        }
        for (name, waiting) in &mut self.order {
            let is_strict = is_strict(snapshot.cluster_queue(name));
            waiting.retain(|key| match self.reasons.get(key) {
                Some(
                    PendingReason::NotRequeued
                    | PendingReason::Invalid { .. }
                    | PendingReason::DevicesNotCharged { .. }
                    | PendingReason::NamespaceNotSelected { .. }
                    | PendingReason::RunTimeTooLong { .. }
                    | PendingReason::NoClusterQueue { .. },
                ) => false,
                reason => is_strict || !reason.is_some_and(PendingReason::never_fits),
            });
            if waiting.iter().all(|key| told.contains_key(key)) {
                waiting.sort_by_key(|key| told[key]);
            }
            self.positions.extend(waiting.iter().cloned().zip(1..));
        }
    }

    pub(crate) fn quota(&self, queue: &str, flavor: &str, resource: &str) -> Option<&Quota> {
        let quotas = &self.queues.get(queue)?.quotas;
        quotas.iter().find(|quota| quota.row.flavor == flavor && quota.row.resource == resource)
    }

    /// Those of its neighbours that lend less while nodes are sick.
    pub(crate) fn slack_neighbours(&self, name: &str) -> impl Iterator<Item = &str> {
        let root = |name: &str| self.queues.get(name)?.report.cohorts.last();
        let (own, all) = (root(name), self.slack_queues.iter().map(String::as_str));
        all.filter(move |other| *other != name && own.is_some() && root(other) == own)
    }

    /// The ClusterQueues that can lend to this one or borrow from it.
    pub(crate) fn neighbours(&self, name: &str) -> impl Iterator<Item = &str> {
        let root = self.queues.get(name).and_then(|queue| queue.report.cohorts.last());
        let around = self.queues.iter().filter(move |(_, queue)| root.is_some() && queue.report.cohorts.last() == root);
        around.map(|(other, _)| other.as_str()).filter(move |other| *other != name)
    }
}

fn concerns_nodes(reason: &PendingReason) -> bool {
    let is_for_quota = |reason: &FlavorReason| {
        use FlavorReason::{Affinity, Awaited, InUse, RunsElsewhere, Taint, TooLarge};
        matches!(
            reason,
            Affinity { .. } | Awaited { .. } | InUse { .. } | RunsElsewhere { .. } | Taint { .. } | TooLarge { .. }
        )
    };
    matches!(reason, PendingReason::NoFlavor { flavors, .. } if !flavors.iter().all(is_for_quota))
}

pub(crate) fn is_strict(queue: Option<&ClusterQueue>) -> bool {
    queue.is_some_and(|queue| queue.spec.queueing_strategy == QueueingStrategy::StrictFIFO)
}

/// Why the manager last said that it waits.
pub(crate) fn recorded(workload: &Workload) -> Option<&str> {
    workload.status.conditions.if_false(condition::QUOTA_RESERVED).map(|condition| condition.message.as_str())
}

fn queues(snapshot: &Snapshot, scheduler: &mut Scheduler) -> BTreeMap<String, Queue> {
    let mut queues = BTreeMap::new();
    for name in snapshot.cluster_queues.keys().map(Key::name) {
        let Some(report) = scheduler.cluster_queue(name) else { continue };
        let quota = |row: &QuotaRow| {
            let room = scheduler.room(name, &row.flavor, &row.resource).unwrap_or_default();
            Quota { row: row.clone(), room, healed: room, withheld: 0 }
        };
        queues.insert(name.to_owned(), Queue { quotas: report.rows.iter().map(quota).collect(), report });
    }
    for (key, slack) in &snapshot.cluster_queues {
        let Some(healed) = berth_nodes::healed(slack) else { continue };
        scheduler.set_cluster_queue(key.name(), Some(&healed));
        scheduler.refresh();
        for (name, queue) in &mut queues {
            let rows = scheduler.cluster_queue(name).map(|report| report.rows).unwrap_or_default();
            let lends = |row: &QuotaRow| row.lending_limit.unwrap_or(row.nominal);
            for (quota, row) in queue.quotas.iter_mut().zip(&rows) {
                quota.healed = scheduler.room(name, &row.flavor, &row.resource).unwrap_or_default();
                quota.withheld += lends(row) - lends(&quota.row);
            }
        }
        scheduler.set_cluster_queue(key.name(), Some(slack));
    }
    queues
}

/// One Workload that holds all that a queue's status reports, in place of those that the caller may not read.
fn all_reserved(queue: &ClusterQueue, now: Timestamp) -> Workload {
    let of_flavor = |flavor: &berth_api::kueue::FlavorUsage| {
        let totals = flavor.resources.iter().map(|used| (used.name.clone(), used.total.clone().unwrap_or_default()));
        PodSetAssignment {
            flavors: flavor.resources.iter().map(|used| (used.name.clone(), flavor.name.clone())).collect(),
            resource_usage: totals.collect(),
            ..PodSetAssignment::default()
        }
    };
    let name = queue.metadata.name.clone();
    let mut reserved = Workload { metadata: Meta { name: name.clone(), ..Meta::default() }, ..Workload::default() };
    let pod_set_assignments = queue.status.flavors_reservation.iter().map(of_flavor).collect();
    reserved.reserve(Admission { cluster_queue: name, pod_set_assignments }, &queue.spec, now);
    reserved
}
