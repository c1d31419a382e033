//! The `visibility.kueue.x-k8s.io` group. It stores nothing, and its two versions have the same fields.

use serde::Serialize;

use crate::{Key, Meta};

pub const GROUP: &str = "visibility.kueue.x-k8s.io";
pub const VERSIONS: [&str; 2] = ["v1beta1", "v1beta2"];

pub fn api_services() -> [Key; 2] {
    VERSIONS.map(|version| Key::cluster(&format!("{version}.{GROUP}")))
}

/// An item of a `PendingWorkloadsSummary`. Positions start at 0.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PendingWorkload {
    pub metadata: Meta,
    pub priority: i32,
    pub local_queue_name: String,
    pub position_in_cluster_queue: usize,
    pub position_in_local_queue: usize,
}
