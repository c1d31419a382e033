//! The kind `Forecast`: a question to the manager. It is only ever created as a dry run, and a webhook fills in its status.

use std::collections::BTreeMap;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Estimate;
use crate::{
    Kind, Object, RawJson,
    policy::{self, Budget, BudgetStatus, QueuePolicy},
    schema,
};

pub const KIND: Kind = Kind::new("berth.dev/v1alpha1", "Forecast", "forecasts");

pub type Forecast = Object<ForecastSpec, ForecastStatus>;

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ForecastSpec {
    /// The UIDs of the Workloads whose estimates are wanted.
    pub workloads: Vec<String>,
    /// The UIDs of the LocalQueues whose ClusterQueues' budgets are wanted.
    pub local_queues: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ForecastStatus {
    /// When the estimates were made. Nothing if no manager has answered.
    pub at: Option<Timestamp>,
    /// By UID. A Workload that the scheduler had not seen by then is left out.
    pub estimates: BTreeMap<String, Estimate>,
    pub budgets: Vec<QueueBudget>,
}

/// One ClusterQueue's budget, with nothing of the other queues that its policy names.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct QueueBudget {
    pub cluster_queue: String,
    pub budget: Budget,
    /// Nothing until its use has been counted.
    pub status: Option<BudgetStatus>,
}

impl QueueBudget {
    /// Each that is in force, by the name of its queue.
    pub fn all<'a>(policies: impl IntoIterator<Item = &'a QueuePolicy>) -> Vec<Self> {
        let of = |(queue, policy): (&str, &QueuePolicy)| {
            Some(Self {
                budget: policy.spec.budget.clone()?,
                status: policy.status.budgets.iter().find(|status| status.cluster_queue == queue).cloned(),
                cluster_queue: queue.to_owned(),
            })
        };
        policy::in_force(policies).into_iter().filter_map(of).collect()
    }
}

pub fn crd() -> Value {
    let description = "Asks when Workloads will start. Create it as a dry run, and read the status that comes back.";
    let mut crd = schema::crd::<ForecastSpec, RawJson>(&KIND, description, &[]);
    // With a subresource of its own, the status would be dropped from a create.
    if let Some(version) = crd["spec"]["versions"][0].as_object_mut() {
        version.retain(|key, _| key != "subresources" && key != "additionalPrinterColumns");
    }
    crd
}
