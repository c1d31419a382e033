//! The cluster as people see it: who has the quota, what waits, and why. No I/O and no clock.
//!
//! The caller's rights decide how much there is to go on. With all the queues and Workloads, the manager's own
//! scheduler is run on them. With one namespace, what the manager has written to each Workload is read back.

mod finding;
mod gated;
mod hardware;
mod replay;
mod shortage;
mod snapshot;
mod started;
mod tasks;
#[cfg(test)]
pub(crate) mod tests;
mod tree;
mod views;
mod waiting;
mod why;
mod words;
mod work;

use std::collections::{BTreeMap, HashMap};

use berth_api::{
    Amount, Condition, Key,
    kueue::{
        Workload,
        names::{condition, label},
    },
    pod::Pod,
};
use berth_runtime::{LivePods, SickNode};
use jiff::Timestamp;

use self::{finding::Finding, replay::Replay, work::Works};
pub(crate) use self::{
    snapshot::{Settings, Snapshot},
    views::*,
    words::{count, figure, is_bytes, measure, some_of, span, suggestion, units},
    work::{POD_GROUP, Work, short_kind},
};

pub(crate) struct Model<'a> {
    snapshot: &'a Snapshot,
    now: Timestamp,
    replay: Replay,
    works: Works<'a>,
    sick: BTreeMap<&'a str, SickNode>,
    /// The keys of Workloads.
    by_uid: HashMap<&'a str, &'a Key>,
    /// By the Workload that they were started under.
    pods: HashMap<Key, Vec<&'a Pod>>,
    warnings: HashMap<&'a str, Vec<&'a snapshot::Warning>>,
}

impl<'a> Model<'a> {
    pub(crate) fn new(snapshot: &'a Snapshot, now: Timestamp) -> Self {
        let sick = snapshot.nodes.iter().filter_map(|(key, node)| Some((key.name(), node.sickness(&snapshot.health)?)));
        let mut pods = HashMap::<_, Vec<&Pod>>::new();
        for (workload, pod) in snapshot.pods.values().filter_map(|pod| Some((LivePods::workload(pod)?, pod))) {
            pods.entry(workload).or_default().push(pod);
        }
        let works = Works::of(snapshot);
        Self {
            replay: Replay::of(snapshot, now),
            warnings: Self::group_warnings(snapshot, &works),
            works,
            sick: sick.collect(),
            by_uid: snapshot.workloads.iter().map(|(key, workload)| (workload.metadata.uid.as_str(), key)).collect(),
            snapshot,
            now,
            pods,
        }
    }

    pub(crate) fn status(&self) -> Status {
        let (quota, outside) = (self.trees(), self.outside());
        let shown = ["ClusterQueue", "Cohort", "LocalQueue", "Node", "Pod", "ResourceFlavor", "Workload"];
        Status {
            hidden: shown.into_iter().filter(|kind| !self.snapshot.has_all(&[kind])).map(str::to_owned).collect(),
            local_queues: self.local_queues(),
            nodes: self.snapshot.has_all(&["Node"]).then_some(self.snapshot.nodes.len()),
            sick_nodes: self.sick_nodes(),
            hardware: self.hardware(&quota, &outside),
            quota,
            outside,
        }
    }

    /// All the work that Berth has a part in.
    pub(crate) fn works(&self) -> impl Iterator<Item = &Work<'a>> {
        self.works.all.values().filter(|work| work.is_ours())
    }

    /// The work that is this object, or that it is part of.
    pub(crate) fn work(&self, kind: &'a str, key: &Key) -> Option<&Work<'a>> {
        self.works.find(&(kind, key.clone()))
    }

    /// The kind and key of everything that [`Self::work`] finds.
    pub(crate) fn known(&self) -> impl Iterator<Item = (&'a str, &Key)> {
        self.works.ids().map(|(kind, key)| (*kind, key))
    }

    /// What runs comes first, and then each queue's line in order.
    pub(crate) fn rows(&self, chosen: impl Fn(&Work) -> bool) -> Vec<Row> {
        let mut rows: Vec<_> = self.works().filter(|work| chosen(work)).map(|work| self.row(work)).collect();
        rows.sort_by_cached_key(|row| {
            let stage = (row.state.has_ended(), row.state.waits());
            (stage, row.cluster_queue.clone(), row.position.unwrap_or(usize::MAX), row.state, row.created)
        });
        rows
    }

    pub(crate) fn row(&self, work: &Work<'a>) -> Row {
        self.row_of(work, self.finding(work))
    }

    fn row_of(&self, work: &Work<'a>, Finding { state, cause, reason, workload, .. }: Finding<'a>) -> Row {
        let (workload, created) = (workload.or(work.workloads.last().copied()), work.meta.created());
        let queue = workload.map_or(work.meta.label(label::QUEUE_NAME).unwrap_or_default(), |it| &it.spec.queue_name);
        let named = || {
            Some(self.snapshot.local_queues.get(&Key::new(work.key.namespace(), queue))?.spec.cluster_queue.as_str())
        };
        let queued = workload.map_or(created, |it| it.eviction().map_or(it.metadata.created(), Condition::since));
        let admitted = workload.and_then(|workload| workload.status.conditions.if_true(condition::ADMITTED));
        Row {
            namespace: work.key.namespace().to_owned(),
            kind: work.kind.to_owned(),
            name: work.key.name().to_owned(),
            queue: queue.to_owned(),
            cluster_queue: workload
                .map(|it| self.snapshot.cluster_queue_of(it))
                .or_else(named)
                .unwrap_or_default()
                .to_owned(),
            submitter: work.submitter().map(str::to_owned),
            priority: workload.map_or(0, Workload::priority),
            position: work.unfinished().filter_map(|it| self.replay.positions.get(&it.metadata.key())).min().copied(),
            requests: self.requests(work),
            waiting_since: state.waits().then_some(queued),
            waited_seconds: admitted
                .zip(workload)
                .map(|(at, it)| at.since().as_second() - it.metadata.created().as_second()),
            state,
            cause,
            reason,
            created,
        }
    }

    /// What it holds, and what it must have besides. Spare workers that wait are left out.
    fn requests(&self, work: &Work) -> Amounts {
        let mut sums = BTreeMap::<&String, Amount>::new();
        for workload in work.unfinished() {
            if let Some(admission) = workload.reservation() {
                for assignment in &admission.pod_set_assignments {
                    for resource in assignment.resource_usage.keys() {
                        *sums.entry(resource).or_default() += workload.still_held(assignment, resource);
                    }
                }
            } else if workload.opportunist_of().is_none() {
                let requests =
                    self.replay.requests.get(&workload.metadata.key()).unwrap_or(&workload.status.resource_requests);
                for (resource, quantity) in requests.iter().flat_map(|request| &request.resources) {
                    *sums.entry(resource).or_default() += quantity.amount(resource);
                }
            }
        }
        sums.into_iter().map(|(resource, amount)| (resource.clone(), units(resource, amount))).collect()
    }
}
