//! What `berth status` shows, and a row for each job.

use std::collections::BTreeMap;

use berth_api::{
    Amount, Condition, Key,
    kueue::{
        Workload,
        names::{condition, label},
    },
};

use crate::{
    finding::Finding,
    model::Model,
    views::{Amounts, Row, State, Status},
    words::units,
    work::Work,
};

impl<'a> Model<'a> {
    pub fn status(&self) -> Status {
        let (quota, outside) = (self.trees(), self.outside());
        let shown = ["ClusterQueue", "Cohort", "LocalQueue", "Node", "Pod", "ResourceFlavor", "Workload"];
        Status {
            hidden: shown.into_iter().filter(|kind| !self.snapshot.has_all(&[kind])).map(str::to_owned).collect(),
            local_queues: self.local_queues(),
            nodes: self.snapshot.has_all(&["Node"]).then_some(self.snapshot.nodes.len()),
            sick_nodes: self.sick_nodes(),
            hardware: self.hardware(&quota, &outside),
            flavors: self.flavors(),
            budgets: self.budgets(),
            reservations: self.reservations(),
            workers: self.workers(),
            quota,
            outside,
        }
    }

    /// What runs comes first, and then each queue's line in order.
    pub fn rows(&self, chosen: impl Fn(&Work) -> bool) -> Vec<Row> {
        let mut rows: Vec<_> = self.works().filter(|work| chosen(work)).map(|work| self.row(work)).collect();
        rows.sort_by_cached_key(|row| {
            let stage = (row.state.has_ended(), row.state.waits());
            (stage, row.cluster_queue.clone(), row.position.unwrap_or(usize::MAX), row.state, row.created)
        });
        rows
    }

    pub fn row(&self, work: &Work<'a>) -> Row {
        self.row_of(work, self.finding(work))
    }

    pub(crate) fn row_of(&self, work: &Work<'a>, Finding { state, cause, reason, workload, .. }: Finding<'a>) -> Row {
        let (workload, created) = (workload.or(work.workloads.last().copied()), work.meta.created());
        let queue = workload.map_or(work.meta.label(label::QUEUE_NAME).unwrap_or_default(), |it| &it.spec.queue_name);
        let named = || {
            Some(self.snapshot.local_queues.get(&Key::new(work.key.namespace(), queue))?.spec.cluster_queue.as_str())
        };
        let queued = workload.map_or(created, |it| it.eviction().map_or(it.metadata.created(), Condition::since));
        let admitted = workload.and_then(|workload| workload.status.conditions.if_true(condition::ADMITTED));
        let sick_nodes = self.sick_nodes_under(work);
        let is_unadmitted = |it: &Workload| it.spec.active && !it.is_admitted() && it.opportunist_of().is_none();
        Row {
            is_admitted: work.unfinished().any(Workload::is_admitted),
            is_waiting: match state {
                State::Waiting | State::Blocked => true,
                State::Running | State::Starting => work.unfinished().any(is_unadmitted),
                _ => false,
            },
            reason: match self.sickness_of(&sick_nodes).filter(|_| state == State::Running) {
                Some(sickness) if reason.is_empty() => sickness,
                Some(sickness) => format!("{reason}. {sickness}"),
                None => reason,
            },
            sick_nodes,
            namespace: work.key.namespace().to_owned(),
            kind: work.kind.to_owned(),
            name: work.key.name().to_owned(),
            queue: queue.to_owned(),
            cluster_queue: workload
                .map(|it| self.snapshot.cluster_queue_of(it))
                .or_else(named)
                .unwrap_or_default()
                .to_owned(),
            cluster: work.workloads.iter().rev().find_map(|it| it.status.cluster_name.clone()),
            submitter: work.submitter().map(str::to_owned),
            priority: workload.map_or(0, Workload::priority),
            position: work.unfinished().filter_map(|it| self.replay.positions.get(&it.metadata.key())).min().copied(),
            requests: self.requests(work),
            waiting_since: state.waits().then_some(queued),
            waited_seconds: admitted
                .zip(workload)
                .map(|(at, it)| at.since().as_second() - it.metadata.created().as_second()),
            started: (work.unfinished().filter(|it| it.holds_quota()))
                .flat_map(|it| {
                    [condition::QUOTA_RESERVED, condition::RUNNING_SINCE]
                        .map(|r#type| it.status.conditions.if_true(r#type))
                })
                .filter_map(|since| since.map(Condition::since))
                .min(),
            expectation: self.expectation(work, workload.filter(|_| !state.has_ended())),
            state,
            cause,
            created,
        }
    }

    /// What it holds, and what it must have besides. Spare workers that wait are left out.
    fn requests(&self, work: &Work) -> Amounts {
        let mut sums = BTreeMap::<&String, Amount>::new();
        let taken_over = work.growth().filter(|(_, replacement)| replacement.holds_quota()).map(|(base, _)| base);
        for workload in work.unfinished().filter(|it| taken_over.is_none_or(|base| !std::ptr::eq(base, *it))) {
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
