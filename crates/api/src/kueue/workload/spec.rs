use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::{
    Kind, RawJson, kinds,
    kueue::{TopologyError, TopologyRequest, names::topology},
    pod::PodTemplate,
    schema::{DnsLabel, Reference, keyed_by_name},
};

pub const MAX_POD_SETS: usize = 18;

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct WorkloadSpec {
    /// The groups of like pods that are admitted together.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(min = 1, max = MAX_POD_SETS), transform = keyed_by_name)]
    pub pod_sets: Vec<PodSet>,
    /// The LocalQueue, in the same namespace. It cannot change while quota is reserved.
    #[serde(skip_serializing_if = "String::is_empty")]
    #[schemars(with = "Reference")]
    pub queue_name: String,
    /// Higher goes first; 0 if left out.
    pub priority: Option<i32>,
    pub priority_class_ref: Option<PriorityClassRef>,
    /// False evicts the Workload and keeps it out of its queue.
    pub active: bool,
    /// The Workload is deactivated once it has been admitted for this long, over all its admissions.
    #[schemars(range(min = 1))]
    pub maximum_execution_time_seconds: Option<i32>,
    /// The Workload preempts nothing until each of these is `Open` in its status.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8), transform = keyed_by_name)]
    pub preemption_gates: Vec<Named>,
}

impl Default for WorkloadSpec {
    fn default() -> Self {
        Self {
            pod_sets: Vec::new(),
            queue_name: String::new(),
            priority: None,
            priority_class_ref: None,
            active: true,
            maximum_execution_time_seconds: None,
            preemption_gates: Vec::new(),
        }
    }
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PodSet {
    #[serde(default = "PodSet::default_name")]
    #[schemars(with = "DnsLabel")]
    pub name: String,
    /// A pod template.
    pub template: RawJson,
    #[serde(default = "one")]
    #[schemars(range(min = 0))]
    pub count: i32,
    /// The fewest pods worth starting if `count` do not fit. One pod set at most may set it.
    #[schemars(range(min = 1))]
    pub min_count: Option<i32>,
    /// How its pods are to be placed in the Topology of their flavor.
    pub topology_request: Option<TopologyRequest>,
}

fn one() -> i32 {
    1
}

impl PodSet {
    pub fn default_name() -> String {
        "main".to_owned()
    }

    pub fn new(name: String, template: RawJson, count: i32) -> Self {
        Self { name, template, count, min_count: None, topology_request: None }
    }

    /// Fills in what the annotations of its template ask for. The index labels stay.
    pub fn read_topology(&mut self) -> Result<(), TopologyError> {
        // Most templates have none, and are spared the decoding.
        if self.template.get().contains(topology::PREFIX) {
            let annotations = self.template.read::<PodTemplate>().unwrap_or_default().metadata.annotations;
            let asked = TopologyRequest::from_annotations(&annotations)?;
            if asked.asks_for_placement() {
                self.topology_request = Some(asked.with_ranks_of(self.topology_request.take().unwrap_or_default()));
            }
        }
        Ok(())
    }

    /// Its `topologyRequest` without the index labels, which ask for nothing.
    pub fn asked(&self) -> TopologyRequest {
        self.topology_request.clone().unwrap_or_default().with_ranks_of(TopologyRequest::default())
    }
}

/// The WorkloadPriorityClass or PriorityClass that `priority` came from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct PriorityClassRef {
    #[schemars(extend("enum" = ["kueue.x-k8s.io", "scheduling.k8s.io"]))]
    pub group: String,
    #[schemars(extend("enum" = ["WorkloadPriorityClass", "PriorityClass"]))]
    pub kind: String,
    #[schemars(with = "Reference")]
    pub name: String,
}

impl PriorityClassRef {
    pub fn new(kind: &Kind, name: &str) -> Self {
        Self { group: kind.group().to_owned(), kind: kind.name.to_string(), name: name.to_owned() }
    }

    pub fn is_workload_class(&self) -> bool {
        self.kind == kinds::WORKLOAD_PRIORITY_CLASS.name
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Named {
    #[schemars(length(min = 1, max = 63))]
    pub name: String,
}
