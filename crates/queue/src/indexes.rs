use berth_api::{
    Key,
    kueue::{ClusterQueue, LocalQueue, Workload},
    pod::PodTemplate,
};
use berth_runtime::Indexer;
use berth_workload::Stores;

/// Those of Workloads leave out the finished ones.
pub(crate) struct Indexes {
    pub(crate) workloads_by_local_queue: Indexer<Workload>,
    /// By the ClusterQueue whose quota they hold.
    pub(crate) workloads_by_reservation: Indexer<Workload>,
    pub(crate) workloads_by_priority_class: Indexer<Workload>,
    /// By the PersistentVolumeClaims of their pods.
    pub(crate) workloads_by_claim: Indexer<Workload>,
    pub(crate) local_queues_by_cluster_queue: Indexer<LocalQueue>,
    pub(crate) cluster_queues_by_check: Indexer<ClusterQueue>,
}

impl Indexes {
    pub(crate) fn register(stores: &Stores) -> Self {
        let unfinished = |name, value: fn(&Workload) -> Option<Key>| {
            stores.workloads.index(name, move |workload| value(workload).filter(|_| !workload.is_finished()))
        };
        Self {
            workloads_by_local_queue: unfinished("local-queue", |workload| Some(workload.local_queue())),
            workloads_by_reservation: unfinished("reservation", |workload| {
                Some(Key::cluster(&workload.reservation()?.cluster_queue))
            }),
            workloads_by_priority_class: unfinished("priority-class", |workload| {
                let class = workload.spec.priority_class_ref.as_ref().filter(|class| class.is_workload_class())?;
                Some(Key::cluster(&class.name))
            }),
            workloads_by_claim: stores.workloads.index("claim", claims),
            local_queues_by_cluster_queue: stores
                .local_queues
                .index("cluster-queue", |queue| [Key::cluster(&queue.spec.cluster_queue)]),
            cluster_queues_by_check: stores.cluster_queues.index("check", |queue| {
                queue.spec.check_rules().iter().map(|rule| Key::cluster(&rule.name)).collect::<Vec<_>>()
            }),
        }
    }
}

fn claims(workload: &Workload) -> Vec<Key> {
    // Most have none, and are spared the decoding.
    let templates = workload.spec.pod_sets.iter().map(|pod_set| &pod_set.template);
    let templates = templates.filter(|template| template.get().contains("claimName") && !workload.is_finished());
    let mut claims = Vec::new();
    for PodTemplate { spec, .. } in templates.filter_map(|template| template.read().ok()) {
        claims.extend(spec.claim_names().map(|name| Key::new(&workload.metadata.namespace, name)));
    }
    claims
}
