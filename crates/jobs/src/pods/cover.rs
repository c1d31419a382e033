//! Whether a pod runs under the Workload of a job above it.

use std::sync::Arc;

use berth_api::{
    Key, Meta, kinds,
    kueue::{
        Workload,
        names::{DEFAULT_LOCAL_QUEUE, annotation, label},
    },
};
use berth_runtime::{ApiError, Index};

use super::Pods;
use crate::scope::Standing;

impl Pods {
    /// Like that of a job, but a pod cannot be suspended, so it is covered only while the Workload is admitted.
    /// Otherwise it stands alone, and `pod` gets the marks for that.
    pub(super) async fn standing(&self, pod: &mut Meta) -> Result<Standing, ApiError> {
        let (scope, workloads) = (&self.jobs.scope, &self.jobs.stores.workloads);
        if !scope.manages_namespace(&pod.namespace).await? {
            return Ok(Standing::Unmanaged);
        }
        // A pod whose owners cannot be followed, such as one of a Deployment in an AppWrapper, is known by the
        // Workload that its template was given.
        let named = match pod.controller().and(pod.annotation(annotation::WORKLOAD)) {
            Some(name) => scope.fresh(workloads, &Key::new(&pod.namespace, name)).await?,
            None => None,
        };
        let job = named.as_ref().and_then(|workload| workload.metadata.controller()).filter(|job| job.kind != "Pod");
        if let Some(job) = job
            && self.any_admitted(named.as_slice()).await?
        {
            return Ok(Standing::Covered { kind: job.kind.clone(), key: Key::new(&pod.namespace, &job.name) });
        }
        let standing = scope.standing(pod).await?;
        let stands = match &standing {
            Standing::Covered { kind, key } => {
                self.any_admitted(&workloads.by(&Index::Controller(kind.clone(), key.clone()))).await?
            }
            Standing::TooDeep => true,
            Standing::Queued | Standing::Unmanaged => job.is_none(),
        };
        if stands {
            return Ok(standing);
        }

        // With the annotation, the job would wait for this pod to stop.
        pod.annotations.remove(annotation::WORKLOAD);
        let inherited = named.as_ref().map(|workload| workload.spec.queue_name.as_str()).filter(|it| !it.is_empty());
        if let Some(queue) = scope.has_default_queue(&pod.namespace).then_some(DEFAULT_LOCAL_QUEUE).or(inherited) {
            pod.labels.entry(label::QUEUE_NAME.into()).or_insert_with(|| queue.into());
        }
        Ok(scope.standing_alone(pod))
    }

    /// A job's first pods can come before the cache has heard of its admission, so a no is checked with the server.
    async fn any_admitted(&self, cached: &[Arc<Workload>]) -> Result<bool, ApiError> {
        let covers = |workload: &Workload| workload.is_admitted() && !workload.is_finished();
        if cached.iter().any(|workload| covers(workload)) {
            return Ok(true);
        }
        for workload in cached.iter().filter(|workload| !workload.is_finished()) {
            let stored = self.jobs.context.api.get(&kinds::WORKLOAD, &workload.metadata.key()).await?;
            if stored.as_ref().is_some_and(covers) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
