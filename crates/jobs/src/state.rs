use std::{collections::HashMap, sync::Arc};

use berth_api::{Key, pod::PodSpec};
use berth_nodes::HealthPolicy;
use berth_quota::PodDefaults;
use berth_runtime::{Context, Histograms};
use berth_workload::{Dispatching, SharedInventory, Stores, Workloads};
use jiff::Timestamp;
use parking_lot::Mutex;

use crate::{Config, scope::Scope};

/// What the controllers and webhooks of every kind of job share.
pub(crate) struct Jobs {
    pub(crate) context: Context,
    pub(crate) config: Config,
    pub(crate) stores: Stores,
    pub(crate) inventory: SharedInventory,
    pub(crate) workloads: Workloads,
    pub(crate) scope: Scope,
    pub(crate) dispatching: Dispatching,
    /// When each Workload's pods were first seen to have to stop. It is not stored: a job's controller cannot be late
    /// for a stop that no manager was there to ask for.
    pub(crate) stopping_since: Arc<Mutex<HashMap<Key, Timestamp>>>,
    pub(crate) creation_latency: Histograms,
}

impl Jobs {
    pub(crate) fn new(context: &Context, config: Config, health: &HealthPolicy, inventory: SharedInventory) -> Self {
        let stores = Stores::watch(context);
        let workloads = Workloads::watch(context, &config.integrations.label_keys_to_copy, health);
        Self {
            scope: Scope::new(context, &config, &stores, &workloads),
            dispatching: Dispatching::watch(context),
            stopping_since: Arc::default(),
            creation_latency: context.metrics.histograms(
                "kueue_workload_creation_latency_seconds",
                "Time from a job's creation to that of its Workload.",
                vec![0.01, 0.05, 0.25, 1.0, 5.0, 30.0, 120.0, 600.0],
            ),
            context: context.clone(),
            config,
            stores,
            inventory,
            workloads,
        }
    }

    /// With its devices.
    pub(crate) fn pod_defaults(&self, namespace: &str, spec: &PodSpec) -> PodDefaults {
        PodDefaults {
            devices: self.inventory.get().of_pod(namespace, spec),
            ..self.stores.pod_defaults(namespace, spec)
        }
    }
}
