//! The containers that copy a raw container's inputs and outputs.

use berth_api::ResourceList;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct Config {
    pub(crate) image: String,
    pub(crate) image_pull_policy: PullPolicy,
    pub(crate) resources: ResourceList,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum PullPolicy {
    Always,
    IfNotPresent,
    Never,
}

impl Default for Config {
    fn default() -> Self {
        let amount = |(name, amount): (&str, &str)| (name.to_owned(), amount.parse().unwrap_or_default());
        Self {
            image: String::new(),
            image_pull_policy: PullPolicy::IfNotPresent,
            resources: [("cpu", "250m"), ("memory", "128Mi")].map(amount).into(),
        }
    }
}
