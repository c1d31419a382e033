use std::sync::Arc;

use berth_api::{
    Key, Object, kinds,
    kueue::{ClusterQueue, LocalQueue, ResourceFlavor, Workload, WorkloadPriorityClass},
    pod::{LimitRange, Pod, PodSpec, PriorityClass, RuntimeClass},
};
use berth_quota::PodDefaults;
use berth_runtime::{Context, Indexer, Source, Store};
use jiff::Timestamp;

use crate::{LivePods, Members};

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
    pub members: Members,
    limit_ranges_by_namespace: Indexer<LimitRange>,
}

impl Stores {
    pub fn watch(context: &Context) -> Self {
        let (workloads, limit_ranges) = (context.watch(kinds::WORKLOAD), context.watch(kinds::LIMIT_RANGE));
        let pods = context.watch(kinds::POD);
        Self {
            members: Members::register(&workloads, &pods),
            limit_ranges_by_namespace: limit_ranges.index_by_namespace(),
            local_queues: context.watch(kinds::LOCAL_QUEUE),
            cluster_queues: context.watch(kinds::CLUSTER_QUEUE),
            flavors: context.watch(kinds::RESOURCE_FLAVOR),
            workload_classes: context.watch(kinds::WORKLOAD_PRIORITY_CLASS),
            pod_classes: context.watch(kinds::PRIORITY_CLASS),
            namespaces: context.watch(Source::metadata(kinds::NAMESPACE)),
            runtime_classes: context.watch(kinds::RUNTIME_CLASS),
            workloads,
            limit_ranges,
            pods,
        }
    }

    pub fn live_pods(&self, workload: &Key, now: Timestamp) -> LivePods {
        LivePods::among(&self.members.pods_of(workload), now)
    }

    /// Where a Workload holds quota.
    pub fn cluster_queue_of(&self, workload: &Workload) -> Option<Arc<ClusterQueue>> {
        self.cluster_queues.named(&workload.reservation()?.cluster_queue)
    }

    /// What the API server will add to a pod of this namespace when it is created.
    pub fn pod_defaults(&self, namespace: &str, spec: &PodSpec) -> PodDefaults {
        let mut limit_ranges = self.limit_ranges_by_namespace.get(namespace);
        limit_ranges.sort_by(|a: &Arc<LimitRange>, b| a.metadata.name.cmp(&b.metadata.name));
        let class = self.runtime_classes.named(&spec.runtime_class_name).unwrap_or_default();
        PodDefaults {
            limits: limit_ranges.iter().flat_map(|range| range.spec.limits.clone()).collect(),
            overhead: class.overhead.pod_fixed.clone(),
            node_selector: class.scheduling.node_selector.clone(),
            tolerations: class.scheduling.tolerations.clone(),
            ..PodDefaults::default()
        }
    }
}
