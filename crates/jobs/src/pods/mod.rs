//! Plain pods and pod groups, and Deployments, StatefulSets and LeaderWorkerSets through their pods.
//!
//! A pod cannot be suspended. It is created behind a scheduling gate, starts when that is lifted, and is stopped by
//! being deleted. A lone pod is treated as a [`group::Group`] of one, so [`plan`] serves every form.

mod apply;
mod controller;
mod coverage;
mod group;
mod parents;
mod plan;
mod replicas;
mod role;
mod sets;
mod state;
#[cfg(test)]
mod tests;
mod webhook;

use std::sync::Arc;

use berth_api::{
    Key,
    pod::{Pod, parent_of},
};
use berth_runtime::{PodDetail, webhook::Webhook};
use berth_workload::prebuilt_name;

use self::{parents::Parent, state::Pods};
use crate::state::Jobs;

/// Starts the controllers if pods or their parents are queued. The webhooks of pods serve every kind of job.
pub(crate) fn start(jobs: &Arc<Jobs>) -> Vec<Webhook> {
    let (context, integrations) = (&jobs.context, &jobs.config.integrations);
    let gate_removal = context.metrics.histograms(
        "kueue_pod_scheduling_gate_removal_seconds",
        "Time from a Workload's admission to the removal of a pod's scheduling gate.",
        vec![0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0],
    );
    let series = gate_removal.clone();
    jobs.stores.cluster_queues.on_change(move |old, new| {
        if let (Some(gone), None) = (old, new) {
            series.forget(&[("cluster_queue", &gone.metadata.name)]);
        }
    });
    let [deployments, sets, leader_worker_sets] =
        Parent::ALL.map(|parent| integrations.enables(parent.framework()).then(|| context.watch(parent.source())));
    let pods = &jobs.stores.pods;
    pods.keep(|pod| if pod.is_managed() { PodDetail::Size } else { PodDetail::Nothing });
    let prebuilt = |pod: &Pod| {
        let name = prebuilt_name(&pod.metadata).filter(|_| pod.is_managed() && pod.group_name().is_none())?;
        Some(Key::new(&pod.metadata.namespace, name))
    };
    let parent = |kind| move |pod: &Pod| parent_of(&pod.metadata).filter(|(its, _)| *its == kind).map(|(_, key)| key);
    let this = Arc::new(Pods {
        by_group: pods.index("group", Pod::group),
        by_prebuilt: pods.index("prebuilt", prebuilt),
        by_deployment: pods.index("deployment", parent("Deployment")),
        by_set: pods.index("stateful-set", parent("StatefulSet")),
        by_leader_worker_set: pods.index("leader-worker-set", parent("LeaderWorkerSet")),
        workloads_by_set: jobs.stores.workloads.index("stateful-set", |workload| {
            let sets = workload.metadata.owner_references.iter().filter(|owner| Parent::owns_workloads(owner));
            sets.map(|set| Key::cluster(&set.uid)).collect::<Vec<_>>()
        }),
        jobs: jobs.clone(),
        sets,
        deployments,
        leader_worker_sets,
        gate_removal,
    });
    if integrations.queues_pods() {
        controller::start(&this);
    }
    let parents = Parent::ALL.into_iter().filter(|parent| integrations.enables(parent.framework()));
    webhook::for_pods(&this).into_iter().chain(parents.flat_map(|parent| parent.webhooks(jobs))).collect()
}
