//! The loop that decides where each job runs, and brings its status home. It reads the workers only from their caches.

mod choose;
mod follow;
pub(crate) mod observed;
pub(crate) mod plan;

use std::sync::Arc;

use berth_api::{
    Condition, Key, kinds,
    kueue::{AdmissionCheck, CheckState, MultiKueueCluster, Workload, names::condition::ACTIVE},
};
use berth_runtime::{ApiError, Controller, Event, Outcome, Priority, RateLimit, WorkQueue, write_all};
use berth_workload::write_status;
use jiff::Timestamp;

use self::{
    observed::{Observed, Reach, WorkerView},
    plan::{Plan, plan},
};
use crate::{
    job::{EVENT_REASON, Job, key_of_object},
    state::{Link, MultiKueue, job_of},
};

pub(crate) fn start(this: &Arc<MultiKueue>) -> WorkQueue {
    let (declared, [of_cluster, of_config, of_check]) = (&this.declared, [(); 3].map(|()| this.clone()));
    let bearing = |it: &MultiKueueCluster| (lost_since(it), it.metadata.is_deleting());
    let mut controller = Controller::new(&this.context, "multikueue", RateLimit::workers(16))
        .related(&declared.workloads, job_of)
        .related_when(&declared.clusters, bearing, move |_| of_cluster.jobs_under_way())
        .related_when(&declared.configs, |it| it.spec.clone(), move |_| of_config.jobs_under_way())
        .related_when(&declared.checks, |it| it.spec.clone(), move |_| of_check.jobs_under_way());
    for originals in &this.originals {
        let (kind, this) = (originals.kind.kind.clone(), this.clone());
        controller = controller.related(&originals.store, move |it| {
            Some(key_of_object(&kind, &it.metadata)).filter(|job| this.has_workloads(job))
        });
    }
    let queue = controller.queue();
    controller.run(this.clone(), reconcile);
    queue
}

fn lost_since(cluster: &MultiKueueCluster) -> Option<Timestamp> {
    cluster.status.conditions.if_false(ACTIVE).map(Condition::since)
}

async fn reconcile(this: Arc<MultiKueue>, key: Key) -> Outcome {
    this.workers().iter().for_each(|worker| worker.queue.add(key.clone()));
    let job = this.job(key);
    let Plan { statuses, workloads, wake } = plan(&observe(&this, &job));
    if let Some(originals) = this.originals_of(&job.key) {
        this.mirror.write(&this.context, &originals.store, &job, statuses).await?;
    }
    write_all(workloads.iter().map(|(before, after)| store(&this, before, after))).await.map(|()| wake)
}

fn observe<'a>(this: &'a MultiKueue, job: &'a Job<'a>) -> Observed<'a> {
    let (declared, links) = (&this.declared, this.links.read().clone());
    let view = |cluster: Arc<MultiKueueCluster>| {
        let reach = match links.get(&cluster.metadata.name) {
            Some(Link::Connected(worker)) => {
                Reach::Connected { since: worker.connected_at, copies: worker.copies(&job.key) }
            }
            Some(Link::Failed(..)) => Reach::Disconnected { since: lost_since(&cluster) },
            Some(Link::Connecting) | None => Reach::Disconnected { since: None },
        };
        (cluster.metadata.name.clone(), WorkerView { reach, is_deleting: cluster.metadata.is_deleting() })
    };
    let listed = |check: Arc<AdmissionCheck>| {
        (check.metadata.name.clone(), declared.config_of(&check).map(|it| it.spec.clusters.clone()).unwrap_or_default())
    };
    Observed {
        job,
        workers: declared.clusters.each().map(view).collect(),
        checks: declared.checks.each().filter(|check| check.dispatches()).map(listed).collect(),
        config: &this.config,
        now: Timestamp::now(),
    }
}

async fn store(this: &MultiKueue, before: &Workload, after: &Workload) -> Result<(), ApiError> {
    write_status(&this.context.writer, &this.declared.workloads, after, Priority::Urgent).await?;
    let checks = before.status.admission_checks.iter().zip(&after.status.admission_checks);
    for (_, check) in checks.filter(|(old, new)| old.state != new.state && new.state != CheckState::Pending) {
        let event = if check.state == CheckState::Ready { Event::normal } else { Event::warning };
        this.context.recorder.record(&kinds::WORKLOAD, &after.metadata, &event(EVENT_REASON, check.message.clone()));
    }
    if let Some((worker, admission)) = after.worker().filter(|_| before.worker().is_none()).zip(after.reservation()) {
        this.admitted.inc(&[("cluster_queue", &admission.cluster_queue), ("cluster", worker)]);
    }
    Ok(())
}
