use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Conditions, Labels, Object, schema::DateTime};

pub type Reservation = Object<ReservationSpec, ReservationStatus>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ReservationSpec {
    #[schemars(with = "DateTime")]
    pub start: Time,
    #[schemars(with = "DateTime")]
    pub end: Time,
    /// The labels of its nodes. `{}` reserves every node.
    pub node_selector: Labels,
    /// Who may run there meanwhile. For maintenance, no one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cluster_queues: Vec<String>,
}

impl Default for ReservationSpec {
    fn default() -> Self {
        let never = Time(Timestamp::UNIX_EPOCH);
        Self { start: never.clone(), end: never, node_selector: Labels::new(), cluster_queues: Vec::new() }
    }
}

impl ReservationSpec {
    /// Whether work of this queue that runs from `now` to `until` must stay off its nodes.
    pub fn excludes(&self, cluster_queue: &str, now: Timestamp, until: Timestamp) -> bool {
        let (start, end) = (self.start.0, self.end.0);
        !self.admits(cluster_queue) && start < end && now < end && (until > start || now >= start)
    }

    pub fn admits(&self, cluster_queue: &str) -> bool {
        self.cluster_queues.iter().any(|listed| listed == cluster_queue)
    }

    pub fn selects(&self, node_labels: &Labels) -> bool {
        self.node_selector.iter().all(|(key, value)| node_labels.get(key) == Some(value))
    }

    /// Whether, on a node that both select, one would keep out a queue that the other keeps the node for.
    pub fn conflicts_with(&self, other: &Self) -> bool {
        let keeps_out = |one: &Self, other: &Self| other.cluster_queues.iter().any(|queue| !one.admits(queue));
        self.start.0 < other.end.0 && other.start.0 < self.end.0 && (keeps_out(self, other) || keeps_out(other, self))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ReservationStatus {
    #[serde(skip_serializing_if = "Conditions::is_empty")]
    pub conditions: Conditions,
}
