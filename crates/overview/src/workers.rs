//! Work that MultiKueue sends to other clusters, and the state of those.

use berth_api::{
    Condition, Key,
    kueue::{
        Prospect, Workload,
        names::{
            condition::{ACTIVE, PODS_READY},
            reason,
        },
    },
};

use crate::{
    finding::Finding,
    model::Model,
    views::{Cause, State, WorkerRow},
    words::{clause, moment, some_of},
};

impl<'a> Model<'a> {
    pub fn workers(&self) -> Vec<WorkerRow> {
        let count =
            |is_its: &dyn Fn(&Workload) -> bool| self.snapshot.workloads.values().filter(|it| is_its(it)).count();
        let rows = self.snapshot.clusters.iter().map(|(key, cluster)| {
            let (name, active) = (key.name(), cluster.status.conditions.get(ACTIVE));
            let problem = match cluster.status.conditions.if_false(ACTIVE) {
                Some(lost) => Some(lost.message.clone()),
                None if cluster.metadata.is_deleting() => Some("It is being deleted, and gets no new jobs".to_owned()),
                None => active.is_none().then(|| "The multikueue controller has yet to look at it".to_owned()),
            };
            WorkerRow {
                name: name.to_owned(),
                connected: cluster.status.conditions.is_true(ACTIVE),
                since: active.map(Condition::since),
                running: count(&|it| it.worker() == Some(name)),
                offered: count(&|it| it.status.nominated_cluster_names.iter().any(|its| its == name)),
                problem,
            }
        });
        rows.collect()
    }

    /// Its pods are not on this cluster, so only its Workload can tell.
    pub(crate) fn on_worker(&self, workload: &Workload, worker: &str) -> Finding<'a> {
        let cluster = self.snapshot.clusters.get(&Key::cluster(worker));
        let lost = cluster.and_then(|cluster| cluster.status.conditions.if_false(ACTIVE));
        let refusal = workload.dispatch().and_then(|dispatch| dispatch.refusal);
        let stopping = |cause: Option<Cause>| {
            Finding::new(State::Stopping, cause, format!("It keeps its quota until it has stopped on worker {worker}"))
                .detail(refusal.map(|why| format!("Worker {worker} does not let the manager stop it: {why}")))
        };
        let finding = match workload.eviction() {
            Some(eviction) => {
                stopping(Some(Cause::Evicted)).detail(format!("It was evicted: {}", clause(&eviction.message)))
            }
            None if workload.metadata.is_deleting() || !workload.spec.active => stopping(None),
            None if workload.status.conditions.if_false(PODS_READY).is_some() => Finding::new(
                State::Starting,
                None,
                format!("It was sent to worker {worker}, where its pods are not all ready"),
            )
            .remedy(format!("For more, run berth why against {worker}")),
            None => Finding::new(State::Running, None, format!("It runs on worker {worker}")),
        };
        let Some(lost) = lost else { return finding };
        let reason =
            format!("It was sent to worker {worker}, which the manager has not reached since {}", moment(lost.since()));
        Finding::new(finding.state, Cause::WorkerLost, reason).detail(lost.message.clone()).remedy(
            "Unless the worker is back within workerLostTimeout, it queues again, and may then run twice".to_owned(),
        )
    }
}

/// Nothing unless it has quota, and waits for a worker to admit it.
pub(crate) fn offered<'a>(workload: &Workload) -> Option<Finding<'a>> {
    let workers = &workload.status.nominated_cluster_names;
    let reason =
        format!("It has its quota here, and waits for one of these workers: {}", some_of(workers.iter().cloned()));
    let preempts = workload
        .dispatch()
        .and_then(|it| it.preemption)
        .map(|turn| format!("Only {} may preempt for it", turn.cluster));
    (!workers.is_empty()).then(|| {
        with_answers(Finding::new(State::Waiting, Cause::NoWorker, reason), workload)
            .detail(preempts)
            .remedy("It starts on the first of them that admits it".to_owned())
    })
}

/// For one in backoff: nothing unless that is because no worker took it.
pub(crate) fn turned_down<'a>(workload: &Workload) -> Option<Finding<'a>> {
    let workers = workload.dispatch()?.workers;
    let state = if workers.iter().all(|it| it.prospect == Prospect::Never) { State::Blocked } else { State::Waiting };
    let finding = Finding::new(state, Cause::NoWorker, "No worker has taken it, so it has given its quota back");
    let is_its_eviction = workload.eviction()?.reason == reason::ADMISSION_CHECK;
    (is_its_eviction && !workers.is_empty()).then(|| with_answers(finding, workload))
}

fn with_answers<'a>(finding: Finding<'a>, workload: &Workload) -> Finding<'a> {
    let workers = workload.dispatch().unwrap_or_default().workers;
    workers.iter().fold(finding, |finding, it| finding.detail(format!("{}: {}", it.cluster, it.message)))
}
