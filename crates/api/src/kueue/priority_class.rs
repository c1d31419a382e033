use schemars::JsonSchema;
use serde::Deserialize;

use crate::Meta;

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
pub struct WorkloadPriorityClass {
    #[schemars(skip)]
    pub metadata: Meta,
    /// Workloads with a higher value are admitted first. A change reaches the Workloads that exist.
    pub value: i32,
    #[schemars(length(max = 2048))]
    pub description: Option<String>,
}
