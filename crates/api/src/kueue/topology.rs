//! A hierarchy of nodes, and how a pod set asks to be placed in it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use serde_with::skip_serializing_none;

use crate::Object;

pub type Topology = Object<TopologySpec>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TopologySpec {
    /// From the widest to the narrowest.
    pub levels: Vec<TopologyLevel>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TopologyLevel {
    /// The key of the node label that tells this level's domains apart.
    pub node_label: String,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TopologyRequest {
    pub required: Option<String>,
    pub preferred: Option<String>,
    pub unconstrained: Option<bool>,
    pub pod_index_label: Option<String>,
    pub sub_group_index_label: Option<String>,
    pub sub_group_count: Option<i32>,
    pub pod_set_group_name: Option<String>,
    pub pod_set_slice_required_topology: Option<String>,
    pub pod_set_slice_size: Option<i32>,
    pub podset_slice_required_topology_constraints: Option<Vec<TopologySliceConstraint>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TopologySliceConstraint {
    pub topology: String,
    pub size: i32,
}

impl TopologyRequest {
    /// Whether it asks for a placement. Kueue fills in the index labels for every job, and they ask for nothing.
    pub fn asks_for_placement(&self) -> bool {
        self.required.is_some()
            || self.preferred.is_some()
            || self.unconstrained == Some(true)
            || self.pod_set_slice_required_topology.is_some()
            || self.podset_slice_required_topology_constraints.is_some()
    }
}

/// `domainCount` can stand for many domains in few bytes, so its expansion needs a bound.
const MAX_DOMAINS: usize = 200_000;

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// Rewrites `v1beta1`'s row per domain as `v1beta2`'s column per level.
pub(super) fn domains_to_slices(assignment: &mut Value) {
    let Some(domains) = assignment.as_object_mut().and_then(|fields| fields.remove("domains")) else { return };
    let domains = items(&domains);
    let column = |level: usize| {
        let roots: Vec<_> = domains.iter().map(|domain| &domain["values"][level]).collect();
        json!({"individual": {"roots": roots}})
    };
    let slice = (!domains.is_empty()).then(|| {
        json!({
            "domainCount": domains.len(),
            "valuesPerLevel": (0..items(&assignment["levels"]).len().min(16)).map(column).collect::<Vec<_>>(),
            "podCounts": {"individual": domains.iter().map(|domain| &domain["count"]).collect::<Vec<_>>()},
        })
    });
    assignment["slices"] = slice.into_iter().collect();
}

pub(super) fn slices_to_domains(assignment: &mut Value) {
    let Some(slices) = assignment.as_object_mut().and_then(|fields| fields.remove("slices")) else { return };
    let domains = items(&slices).iter().flat_map(|slice| {
        let count = slice["domainCount"].as_u64().and_then(|count| usize::try_from(count).ok()).unwrap_or(0);
        (0..count).map(move |i| domain(slice, i))
    });
    assignment["domains"] = domains.take(MAX_DOMAINS).collect();
}

fn domain(slice: &Value, i: usize) -> Value {
    let value = |level: &Value| {
        let each = &level["individual"];
        let parts = [&level["universal"], &each["prefix"], &each["roots"][i], &each["suffix"]];
        parts.into_iter().filter_map(Value::as_str).flat_map(|part| part.chars().take(63)).collect::<String>()
    };
    let counts = &slice["podCounts"];
    json!({
        "values": items(&slice["valuesPerLevel"]).iter().take(16).map(value).collect::<Vec<_>>(),
        "count": counts.get("universal").unwrap_or(&counts["individual"][i]).as_i64(),
    })
}
