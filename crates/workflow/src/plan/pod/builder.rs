//! What every part of a pod is built from.

use berth_api::{QuantityError, json as edit};
use berth_flyte::{execution::Settings, proto::LiteralMap, status::NodeStatus};
use serde_json::Value;

use crate::plan::{observed::Observed, plugin::Role, scope::Task};

// Arguments, variables and secrets are repeated, so a small task can make a pod that is far too large to store.
pub(super) const MAX_CONTAINERS: usize = 64;
pub(super) const MAX_BYTES: usize = 1 << 20;

pub(in crate::plan) struct PodBuilder<'a> {
    pub(in crate::plan) observed: &'a Observed<'a>,
    pub(in crate::plan) settings: &'a Settings,
    pub(in crate::plan) task: &'a Task<'a>,
    pub(in crate::plan) status: &'a NodeStatus,
    pub(in crate::plan) name: &'a str,
    pub(in crate::plan) inputs: &'a LiteralMap,
    /// Of a distributed task.
    pub(in crate::plan) role: Option<&'a Role>,
}

#[derive(Debug, thiserror::Error)]
pub(in crate::plan) enum PodError {
    #[error("there is no PodTemplate {0}")]
    NoTemplate(String),
    #[error("the task has neither a container nor a pod")]
    NoTarget,
    #[error("the pod has no container {0:?}, which is named as the primary one")]
    NoPrimary(String),
    #[error("it has more than {MAX_CONTAINERS} containers")]
    TooManyContainers,
    #[error("its pod comes to more than 1 MiB")]
    TooLarge,
    #[error("an argument comes to more than 128 KiB")]
    ArgumentTooLong,
    #[error("there is no input {0:?}")]
    NoInput(String),
    #[error("input {0} cannot be written on a command line")]
    InputNotText(String),
    #[error("resource {0}: {1}")]
    Quantity(String, QuantityError),
    #[error("secret {group:?} {key:?}: both a group and a key are needed")]
    IncompleteSecret { group: String, key: String },
    #[error("a task may not mount the volume {0} itself")]
    ReservedVolume(&'static str),
    #[error("spec.{0}: must be a list of objects")]
    NotContainers(String),
    #[error("{0}: {1}")]
    Field(String, serde_json::Error),
    #[error(transparent)]
    Type(#[from] edit::TypeError),
    #[error(transparent)]
    Affinity(#[from] berth_nodes::AffinityError),
}

/// Each is an object.
pub(super) fn containers<'a>(
    pod: &'a mut Value,
    list: &str,
) -> Result<impl Iterator<Item = &'a mut Value> + use<'a>, PodError> {
    let all = edit::object(pod, &["spec"])?.get_mut(list).filter(|all| !all.is_null());
    let mismatch = || PodError::NotContainers(list.to_owned());
    let all = all.map(|all| all.as_array_mut().filter(|all| all.iter().all(Value::is_object)).ok_or_else(mismatch));
    Ok(all.transpose()?.into_iter().flatten())
}
