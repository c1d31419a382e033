//! What the `queue` controller is set to queue, for the webhooks that keep everything else out.

use berth_api::{Kind, LabelSelector};

use crate::config::Config;

#[derive(Clone, Debug)]
pub(crate) struct Scope {
    /// The kinds that are on and have a suspend flag.
    pub(super) suspendable: Vec<Kind>,
    /// Those, and the kinds that are queued through their pods.
    pub(super) kinds: Vec<Kind>,
    /// The groups and kinds whose own controllers make their Workloads.
    pub(super) external: Vec<(String, String)>,
    pub(super) namespaces: LabelSelector,
    /// Whether a job is queued even if it names no queue.
    pub(super) queues_all: bool,
}

impl Scope {
    pub(crate) fn of(config: &Config) -> Self {
        let jobs = config.jobs();
        let integrations = &jobs.integrations;
        let suspendable = integrations.suspendable_kinds();
        let split = |name: &String| {
            let (kind, rest) = name.split_once('.')?;
            Some((rest.split_once('.')?.1.to_owned(), kind.to_owned()))
        };
        Self {
            kinds: suspendable.iter().cloned().chain(integrations.pod_kinds()).collect(),
            external: integrations.external_frameworks.iter().filter_map(split).collect(),
            namespaces: jobs.namespace_selector,
            queues_all: jobs.manage_jobs_without_queue_name,
            suspendable,
        }
    }
}
