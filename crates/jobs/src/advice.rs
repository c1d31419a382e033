//! Ordinary mistakes that leave a job waiting for ever or running uncounted. They are told to the user twice:
//! as a kubectl warning, and as an Event on the job.

use std::collections::BTreeSet;

use berth_api::{
    Key, Meta,
    kueue::{ClusterQueueSpec, PodSet, names::label},
    pod::PodTemplate,
};
use berth_quota::ChargeError;
use berth_runtime::{ApiError, Event};

use crate::state::Jobs;

impl Jobs {
    pub(crate) async fn advise(&self, job: &Meta, pod_sets: &[PodSet]) -> Result<Vec<Event>, ApiError> {
        let Self { scope, stores, .. } = self;
        let mut advice = Vec::new();
        let mut warn = |reason, note: String| advice.push(Event::warning(reason, note));

        if let Some(class) = job.label(label::PRIORITY_CLASS)
            && scope.fresh(&stores.workload_classes, &Key::cluster(class)).await?.is_none()
        {
            warn(
                "PriorityClassNotFound",
                format!("WorkloadPriorityClass {class:?} does not exist, so the job will wait"),
            );
        }

        let name = job.label(label::QUEUE_NAME).unwrap_or_default();
        let local = scope.fresh(&stores.local_queues, &Key::new(&job.namespace, name)).await?;
        let cluster = match &local {
            Some(local) => scope.fresh(&stores.cluster_queues, &Key::cluster(&local.spec.cluster_queue)).await?,
            None => None,
        };
        let missing = match (&local, &cluster) {
            (None, _) if name.is_empty() => Some(format!("The label {} names no queue", label::QUEUE_NAME)),
            (None, _) => Some(format!("LocalQueue {name:?} does not exist in namespace {:?}", job.namespace)),
            (Some(local), None) => Some(format!("ClusterQueue {:?} does not exist", local.spec.cluster_queue)),
            (Some(_), Some(_)) => None,
        };
        if let Some(missing) = missing {
            warn("QueueNotFound", format!("{missing}, so the job will wait"));
        }

        let mut requested = BTreeSet::new();
        for template in pod_sets.iter().filter_map(|pod_set| pod_set.template.read::<PodTemplate>().ok()) {
            let class = &template.spec.priority_class_name;
            if !class.is_empty() && scope.fresh(&stores.pod_classes, &Key::cluster(class)).await?.is_none() {
                warn("PriorityClassNotFound", format!("PriorityClass {class:?} does not exist, so the job cannot run"));
            }
            match self.config.resources.charge(&template.spec, &self.pod_defaults(&job.namespace, &template.spec)) {
                Ok(charge) => {
                    requested.extend(charge.into_iter().filter(|(_, amount)| *amount > 0).map(|(name, _)| name))
                }
                Err(ChargeError::Devices(cause)) => {
                    let note = format!("{cause}, so the job will wait");
                    return Ok([advice, vec![Event::warning("DevicesNotCharged", note)]].concat());
                }
                Err(cause) => return Ok([advice, vec![Event::warning("InvalidRequests", cause.to_string())]].concat()),
            }
        }
        let queue = cluster.as_ref().map(|queue| (queue.metadata.name.as_str(), &queue.spec));
        // A TrainJob's pod sets are not known before its JobSet is made.
        let about = about_requests(&requested, queue, self.config.resources.ignores_undeclared());
        advice.extend(about.filter(|_| !pod_sets.is_empty()));
        Ok(advice)
    }
}

fn about_requests(
    requested: &BTreeSet<String>,
    queue: Option<(&str, &ClusterQueueSpec)>,
    ignores_undeclared: bool,
) -> Option<Event> {
    if requested.is_empty() && !queue.is_some_and(|(_, spec)| spec.covers("pods")) {
        return Some(Event::warning("NoRequests", "The job requests no resources, so no quota holds it back"));
    }
    let (name, spec) = queue.filter(|_| !ignores_undeclared)?;
    let uncovered: Vec<_> = requested.iter().map(String::as_str).filter(|resource| !spec.covers(resource)).collect();
    let note = format!("ClusterQueue {name:?} has no quota for {}, so the job will wait", uncovered.join(", "));
    (!uncovered.is_empty()).then(|| Event::warning("UncoveredResource", note))
}
