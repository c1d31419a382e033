//! Raw containers, which have their inputs and outputs as files. This is what the copier in their pods decides.

pub mod inputs;
pub mod outputs;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::proto::VariableMap;

/// What the manager tells the copier. Both are the same binary, so it has no version.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Job {
    /// The URI of the node's `inputs.pb`.
    pub inputs: String,
    pub input_folder: String,
    /// A `LiteralMapFormat`.
    pub format: i32,
    pub outputs: VariableMap,
    pub output_folder: String,
    /// The URIs of the folder for `outputs.pb` or `error.pb`, and of the one for files.
    pub run_folder: String,
    pub raw_data: String,
    pub store_options: BTreeMap<String, String>,
    /// A file that stays empty until the task's container has ended.
    pub exit_code_file: String,
}
