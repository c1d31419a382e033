use berth_api::{Object, elastic::ElasticBatchJob, pod::Pod};
use berth_nodes::Health;
use berth_runtime::{Context, Indexer, Store, WorkQueue};
use berth_workload::Workloads;

use crate::{Config, metrics::Metrics};

/// What the reconciles and the webhooks share.
pub(crate) struct Elastic {
    pub(crate) context: Context,
    pub(crate) config: Config,
    pub(crate) health: Health,
    /// Whether the scheduler is ours. Kueue's would admit an opportunistic Workload as an ordinary one.
    pub(crate) with_queue: bool,
    pub(crate) jobs: Store<ElasticBatchJob>,
    pub(crate) runs_by_template: Indexer<ElasticBatchJob>,
    pub(crate) workloads: Workloads,
    pub(crate) pods_by_job: Indexer<Pod>,
    pub(crate) services: Store<Object>,
    pub(crate) queue: WorkQueue,
    pub(crate) metrics: Metrics,
}
