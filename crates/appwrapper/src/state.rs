use berth_api::{Kind, Object, RawJson, pod::Pod};
use berth_nodes::Health;
use berth_runtime::{Context, Counters, Indexer, Store};

use crate::Config;

/// The form in which jobs are cached for the queue, so that the two share their watches.
pub(crate) type Raw = Object<RawJson, RawJson>;

/// What the reconciles and the webhooks share.
pub(crate) struct Wrappers {
    pub(crate) context: Context,
    pub(crate) config: Config,
    pub(crate) health: Health,
    pub(crate) stored: Store<Raw>,
    pub(crate) pods: Store<Pod>,
    pub(crate) pods_by_wrapper: Indexer<Pod>,
    /// One for each wrappable kind but Pod.
    pub(crate) components: Vec<Store<Raw>>,
    pub(crate) phases: Counters,
}

impl Wrappers {
    pub(crate) fn store(&self, kind: &Kind) -> Option<&Store<Raw>> {
        self.components.iter().find(|store| store.kind() == kind)
    }
}
