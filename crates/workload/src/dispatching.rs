//! Which queues send their work to other clusters.

use berth_api::{
    Key, Meta, kinds,
    kueue::{AdmissionCheck, ClusterQueue, LocalQueue, names::label},
};
use berth_runtime::{Context, Store};

#[derive(Clone)]
pub struct Dispatching {
    local_queues: Store<LocalQueue>,
    cluster_queues: Store<ClusterQueue>,
    checks: Store<AdmissionCheck>,
}

impl Dispatching {
    pub fn watch(context: &Context) -> Self {
        Self {
            local_queues: context.watch(kinds::LOCAL_QUEUE),
            cluster_queues: context.watch(kinds::CLUSTER_QUEUE),
            checks: context.watch(kinds::ADMISSION_CHECK),
        }
    }

    /// Whether a job's ClusterQueue has a MultiKueue check. Nothing while a queue or a check is missing.
    pub fn applies_to(&self, job: &Meta) -> Option<bool> {
        let local = self.local_queues.get(&Key::new(&job.namespace, job.label(label::QUEUE_NAME)?))?;
        let queue = self.cluster_queues.named(&local.spec.cluster_queue)?;
        let checks: Vec<_> = queue.spec.check_rules().iter().map(|rule| self.checks.named(&rule.name)).collect();
        let dispatches = checks.iter().flatten().any(|check| check.dispatches());
        (dispatches || checks.iter().all(Option::is_some)).then_some(dispatches)
    }
}
