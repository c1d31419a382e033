//! What a launch plan sets for the work that it starts.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{go_json::is_default, proto::admin::LaunchPlanSpec};

#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PlanSettings {
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    pub environment: BTreeMap<String, String>,
    pub service_account: String,
    pub raw_output_prefix: String,
    /// 0 means no limit.
    pub max_parallelism: u32,
    pub interruptible: Option<bool>,
    pub overwrite_cache: bool,
}

impl PlanSettings {
    pub(crate) fn of(plan: &LaunchPlanSpec) -> Self {
        let plan = plan.clone();
        let identity = plan.security_context.and_then(|context| context.run_as);
        let older = plan.auth_role.unwrap_or_default().kubernetes_service_account;
        Self {
            labels: plan.labels.unwrap_or_default().values,
            annotations: plan.annotations.unwrap_or_default().values,
            environment: plan.envs.into_iter().flat_map(|all| all.values).map(|it| (it.key, it.value)).collect(),
            service_account: identity.map_or(older, |identity| identity.k8s_service_account),
            raw_output_prefix: plan.raw_output_data_config.unwrap_or_default().output_location_prefix,
            max_parallelism: plan.max_parallelism.try_into().unwrap_or(0),
            interruptible: plan.interruptible,
            overwrite_cache: plan.overwrite_cache,
        }
    }

    /// Those of a plan that runs within this one. As in Flyte, the caller's win where both are set.
    pub fn calling(&self, child: &Self) -> Self {
        let merged = |own: &BTreeMap<String, String>, child: &BTreeMap<String, String>| {
            child.clone().into_iter().chain(own.clone()).collect()
        };
        let chosen = |own: &String, child: &String| if own.is_empty() { child.clone() } else { own.clone() };
        Self {
            labels: merged(&self.labels, &child.labels),
            annotations: merged(&self.annotations, &child.annotations),
            environment: merged(&self.environment, &child.environment),
            service_account: chosen(&self.service_account, &child.service_account),
            raw_output_prefix: chosen(&self.raw_output_prefix, &child.raw_output_prefix),
            max_parallelism: child.max_parallelism,
            interruptible: self.interruptible.or(child.interruptible),
            overwrite_cache: self.overwrite_cache || child.overwrite_cache,
        }
    }
}
