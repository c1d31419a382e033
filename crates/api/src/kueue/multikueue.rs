//! MultiKueue's kinds, and what its controller must know of a kind of job.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::names::{MULTIKUEUE, label};
use crate::{Conditions, Kind, Meta, Object, json};

/// The most workers that a MultiKueueConfig lists, and that a Workload is offered to.
pub const MAX_WORKERS: usize = 20;

pub type MultiKueueCluster = Object<MultiKueueClusterSpec, MultiKueueClusterStatus>;
pub type MultiKueueConfig = Object<MultiKueueConfigSpec>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MultiKueueClusterSpec {
    pub cluster_source: ClusterSource,
}

/// How the worker is reached. It has exactly one field.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("minProperties" = 1, "maxProperties" = 1))]
pub struct ClusterSource {
    pub kube_config: Option<KubeconfigRef>,
    /// Berth does not read these, so the cluster stays inactive.
    pub cluster_profile_ref: Option<ClusterProfileRef>,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct KubeconfigRef {
    /// A Secret in the manager's namespace that has the key `kubeconfig`, or a file in the manager's folder of kubeconfigs.
    #[schemars(length(min = 1, max = 256))]
    pub location: String,
    #[serde(default)]
    pub location_type: LocationType,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum LocationType {
    #[default]
    Secret,
    Path,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
pub struct ClusterProfileRef {
    #[schemars(length(min = 1, max = 256))]
    pub name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct MultiKueueClusterStatus {
    /// `Active` says whether the manager is connected. While it is false, its time is that of the loss.
    #[serde(default, skip_serializing_if = "Conditions::is_empty")]
    pub conditions: Conditions,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MultiKueueConfigSpec {
    /// MultiKueueClusters, the most wanted first.
    #[schemars(length(min = 1, max = MAX_WORKERS), inner(length(max = 256)), extend("x-kubernetes-list-type" = "set"))]
    pub clusters: Vec<String>,
    /// `Automated` has no effect: the manager's quota is always set by hand.
    pub quota_management: Option<QuotaManagement>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
pub enum QuotaManagement {
    Manual,
    Automated,
}

/// Whether a manager has made this object on its worker.
pub fn is_copy(meta: &Meta) -> bool {
    meta.labels.contains_key(label::MULTIKUEUE_ORIGIN)
}

/// The field by which a kind's own controller is told to leave a job alone.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ManagedBy {
    /// Such as `spec.managedBy`.
    pub path: String,
    /// The value that names the kind's own controller, as no value does.
    #[serde(default)]
    pub default: String,
}

impl ManagedBy {
    pub fn in_spec(default: &str) -> Self {
        Self { path: "spec.managedBy".into(), default: default.into() }
    }

    /// The path of the object that has the field, and the field's name.
    pub fn split(&self) -> (Vec<&str>, &str) {
        let (holder, field) = self.path.rsplit_once('.').unwrap_or_default();
        (holder.split('.').collect(), field)
    }

    fn of<'a>(&self, job: &'a Value) -> Option<&'a str> {
        self.path.split('.').fold(job, |value, field| &value[field]).as_str()
    }

    pub fn is_multikueue(&self, job: &Value) -> bool {
        self.of(job) == Some(MULTIKUEUE)
    }

    /// A job that names some other controller stays as it is.
    pub fn leave_to_multikueue(&self, job: &mut Value) -> Result<(), json::TypeError> {
        let (holder, field) = self.split();
        let is_own = self.of(job).is_none_or(|name| name.is_empty() || name == self.default);
        if is_own { json::set(job, &holder, field, MULTIKUEUE) } else { Ok(()) }
    }
}

/// A kind whose jobs can be sent to a worker.
#[derive(Clone, Debug, PartialEq)]
pub struct DispatchedKind {
    pub kind: Kind,
    /// Nothing if it is Berth that starts its pods, and so can keep them from starting on the manager.
    pub managed_by: Option<ManagedBy>,
    /// The merge patch that suspends one of its jobs, if they start suspended.
    pub suspension: Option<Value>,
}

impl DispatchedKind {
    pub fn held_by_berth(kind: Kind) -> Self {
        Self { kind, managed_by: None, suspension: None }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_job_is_left_to_multikueue_unless_it_names_a_third_controller() {
        let field = ManagedBy { path: "spec.runPolicy.managedBy".into(), default: "example.com/own".into() };
        for (named, want) in [(None, true), (Some("example.com/own"), true), (Some("example.com/other"), false)] {
            let mut job = named.map_or(json!({}), |name| json!({"spec": {"runPolicy": {"managedBy": name}}}));
            field.leave_to_multikueue(&mut job).unwrap();
            assert_eq!(field.is_multikueue(&job), want, "{named:?}");
        }
    }
}
