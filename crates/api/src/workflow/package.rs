use k8s_openapi::ByteString;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Object;

pub type WorkflowPackage = Object<PackageSpec>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PackageSpec {
    /// Of `data`.
    pub format_version: u32,
    pub project: String,
    pub domain: String,
    pub version: String,
    /// The names of its launch plans. Every workflow has one of its own name.
    #[serde(default)]
    pub launch_plans: Vec<String>,
    /// Where the code of a `--fast` package is in the store.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub code: Option<String>,
    /// Its tasks, workflows and launch plans: protobuf, compressed with gzip, in base64.
    #[schemars(with = "String")]
    pub data: ByteString,
}
