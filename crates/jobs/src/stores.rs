use std::sync::Arc;

use berth_api::{
    Object, kinds,
    kueue::{ClusterQueue, LocalQueue, ResourceFlavor, Workload, WorkloadPriorityClass},
    pod::{LimitRange, Pod, PodSpec, PriorityClass, RuntimeClass},
};
use berth_quota::PodDefaults;
use berth_runtime::{Context, Index, Source, Store};

/// The caches that both the jobs and the queue read.
#[derive(Clone)]
pub struct Stores {
    pub workloads: Store<Workload>,
    pub local_queues: Store<LocalQueue>,
    pub cluster_queues: Store<ClusterQueue>,
    pub flavors: Store<ResourceFlavor>,
    pub workload_classes: Store<WorkloadPriorityClass>,
    pub pod_classes: Store<PriorityClass>,
    pub namespaces: Store<Object>,
    pub limit_ranges: Store<LimitRange>,
    pub runtime_classes: Store<RuntimeClass>,
    pub pods: Store<Pod>,
}

impl Stores {
    pub fn watch(context: &Context) -> Self {
        Self {
            workloads: context.watch(kinds::WORKLOAD),
            local_queues: context.watch(kinds::LOCAL_QUEUE),
            cluster_queues: context.watch(kinds::CLUSTER_QUEUE),
            flavors: context.watch(kinds::RESOURCE_FLAVOR),
            workload_classes: context.watch(kinds::WORKLOAD_PRIORITY_CLASS),
            pod_classes: context.watch(kinds::PRIORITY_CLASS),
            namespaces: context.watch(Source::metadata(kinds::NAMESPACE)),
            limit_ranges: context.watch(kinds::LIMIT_RANGE),
            runtime_classes: context.watch(kinds::RUNTIME_CLASS),
            pods: context.watch(kinds::POD),
        }
    }

    /// Where a Workload holds quota.
    pub(crate) fn cluster_queue_of(&self, workload: &Workload) -> Option<Arc<ClusterQueue>> {
        self.cluster_queues.named(&workload.reservation()?.cluster_queue)
    }

    /// What the API server will add to a pod of this namespace when it is created.
    pub fn pod_defaults(&self, namespace: &str, spec: &PodSpec) -> PodDefaults {
        let mut limit_ranges = self.limit_ranges.by(&Index::Namespace(namespace.to_owned()));
        limit_ranges.sort_by(|a: &Arc<LimitRange>, b| a.metadata.name.cmp(&b.metadata.name));
        let class = self.runtime_classes.named(&spec.runtime_class_name);
        PodDefaults {
            limits: limit_ranges.iter().flat_map(|range| range.spec.limits.clone()).collect(),
            overhead: class.map(|class| class.overhead.pod_fixed.clone()).unwrap_or_default(),
        }
    }
}
