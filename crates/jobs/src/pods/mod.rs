//! Plain pods and pod groups, and Deployments and StatefulSets through their pods.
//!
//! A pod cannot be suspended. It is created behind a scheduling gate, starts when that is lifted, and is stopped by
//! being deleted. A lone pod is treated as a [`group::Group`] of one, so [`plan`] serves every form.

mod apply;
mod controller;
mod cover;
mod group;
mod parents;
mod plan;
mod role;
mod sets;
#[cfg(test)]
mod tests;
mod webhook;

use std::sync::Arc;

use berth_runtime::{Histograms, Store, webhook::Webhook};

use self::{parents::Parent, sets::Set};
use crate::Jobs;

const POD: &str = "pod";
/// Its names in `integrations.frameworks`.
pub(crate) const FRAMEWORKS: [&str; 3] = [POD, Parent::Deployment.framework(), Parent::StatefulSet.framework()];

struct Pods {
    jobs: Arc<Jobs>,
    /// Those that are queued, if the framework is on.
    sets: Option<Store<Set>>,
    deployments: Option<Store<Set>>,
    gate_removal: Histograms,
}

/// Starts the controllers if any of [`FRAMEWORKS`] is on. The webhooks of pods serve every kind of job.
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
    let [deployments, sets] =
        Parent::ALL.map(|parent| integrations.enables(parent.framework()).then(|| context.watch(parent.kind())));
    let this = Arc::new(Pods { jobs: jobs.clone(), sets, deployments, gate_removal });
    if integrations.queues_pods() {
        controller::start(&this);
    }
    let parents = Parent::ALL.into_iter().filter(|parent| integrations.enables(parent.framework()));
    webhook::for_pods(&this).into_iter().chain(parents.flat_map(|parent| parent.webhooks(jobs))).collect()
}
