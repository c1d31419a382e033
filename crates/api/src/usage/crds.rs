use serde_json::{Value, json};

use super::page::RecordSpec;
use crate::{
    Kind,
    schema::{self, column},
};

/// The record itself, which outlives its namespace.
pub const CLUSTER_USAGE_RECORD: Kind = Kind::new("berth.dev/v1alpha1", "ClusterUsageRecord", "clusterusagerecords");
/// Its copy, which a role in that namespace can read.
pub const USAGE_RECORD: Kind = Kind::new("berth.dev/v1alpha1", "UsageRecord", "usagerecords");

pub fn crds() -> Vec<Value> {
    let crd = |kind, scope: &str, description| {
        let mut crd =
            schema::crd::<RecordSpec, RecordSpec>(kind, description, &[column("As-Of", "date", ".spec.asOf")]);
        crd["spec"]["scope"] = scope.into();
        let version = &mut crd["spec"]["versions"][0];
        // A record has no status.
        version["subresources"] = json!({});
        if let Some(fields) = version["schema"]["openAPIV3Schema"]["properties"].as_object_mut() {
            fields.remove("status");
        }
        crd
    };
    vec![
        crd(&CLUSTER_USAGE_RECORD, "Cluster", "Part of what one namespace has used. `berth usage` prints it."),
        crd(&USAGE_RECORD, "Namespaced", "A copy of a ClusterUsageRecord, for the users of its namespace."),
    ]
}
