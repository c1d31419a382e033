use std::collections::BTreeMap;

use jiff::SignedDuration;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{Budget, BudgetStatus};
use crate::{Conditions, GoDuration, Object, ResourceList, schema::keyed_by_name};

pub type QueuePolicy = Object<QueuePolicySpec, QueuePolicyStatus>;

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct QueuePolicySpec {
    /// The rules hold in each of these by itself. Their users take turns.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub cluster_queues: Vec<String>,
    pub per_user: PerUser,
    pub run_time: RunTimePolicy,
    /// Who may use a class. One that is not listed is open to all.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(transform = keyed_by_name)]
    pub priority_classes: Vec<PriorityClassRule>,
    pub budget: Option<Budget>,
}

/// The most that one user may hold at a time.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct PerUser {
    #[serde(skip_serializing_if = "ResourceList::is_empty")]
    pub resources: ResourceList,
    pub running_jobs: Option<i32>,
}

#[skip_serializing_none]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct RunTimePolicy {
    /// The limit of work that has none of its own, such as `4h`. It is `maximum` if left out.
    pub default: Option<GoDuration>,
    /// Work with a longer limit is refused.
    pub maximum: Option<GoDuration>,
}

impl RunTimePolicy {
    /// For a Workload with no limit of its own: the default, or else the maximum.
    pub fn fallback(&self) -> Option<SignedDuration> {
        self.default.or(self.maximum).map(|limit| limit.0)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct PriorityClassRule {
    /// Of a WorkloadPriorityClass or a PriorityClass.
    pub name: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub users: Vec<String>,
}

impl PriorityClassRule {
    pub fn allows(&self, user: &str, groups: &[String]) -> bool {
        self.users.iter().any(|listed| listed == user) || self.groups.iter().any(|listed| groups.contains(listed))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct QueuePolicyStatus {
    #[serde(skip_serializing_if = "Conditions::is_empty")]
    pub conditions: Conditions,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub budgets: Vec<BudgetStatus>,
}

/// Which policy holds for each ClusterQueue. Of two that name one it is the older, and then the first by name.
pub fn in_force<'a>(policies: impl IntoIterator<Item = &'a QueuePolicy>) -> BTreeMap<&'a str, &'a QueuePolicy> {
    let mut policies = Vec::from_iter(policies);
    policies.sort_by_key(|&policy| (policy.metadata.created(), &policy.metadata.name));
    let mut by_queue = BTreeMap::new();
    for policy in policies {
        for queue in &policy.spec.cluster_queues {
            by_queue.entry(queue.as_str()).or_insert(policy);
        }
    }
    by_queue
}
