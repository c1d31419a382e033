//! What a type of task provides: its operator's object, and the meaning of that object's status.

use std::error::Error;

use berth_api::{DecodeError, Kind, json::TypeError, kueue::MAX_POD_SETS, syntax};
use berth_flyte::status::Failure;
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::role::Role;

const MAX_PODS: u32 = 10_000;

#[derive(Debug)]
pub(crate) struct Plugin {
    pub(crate) task_type: &'static str,
    pub(crate) kind: Kind,
    /// What to install, for messages.
    pub(crate) operator: &'static str,
    pub(in crate::plan) build: fn(&Request) -> Result<Gang, PluginError>,
    /// From the object's `status`.
    pub(crate) state: fn(&Value) -> JobState,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum JobState {
    /// `note` is empty unless something is holding it up.
    Live {
        is_ready: bool,
        note: String,
    },
    /// The task's own files have the last word.
    Succeeded {
        at: Option<Timestamp>,
    },
    Failed(Failure),
}

impl JobState {
    pub(super) fn live(is_ready: bool) -> Self {
        Self::Live { is_ready, note: String::new() }
    }
}

pub(in crate::plan) struct Request<'a> {
    /// The task's settings for its type.
    pub(in crate::plan) custom: Value,
    /// The task's pod as a template for a role. Its only container is the primary one; the others are sidecars.
    pub(in crate::plan) pod: &'a dyn Fn(&Role) -> Result<Value, PluginError>,
}

impl Request<'_> {
    pub(super) fn settings<T: DeserializeOwned>(&self) -> Result<T, PluginError> {
        Ok(berth_api::decode(&self.custom.to_string())?)
    }
}

#[derive(Debug, thiserror::Error)]
pub(in crate::plan) enum PluginError {
    #[error("its task_config: {0}")]
    Settings(#[from] DecodeError),
    #[error("{0}: {1}")]
    Setting(String, &'static str),
    #[error("it needs at least one worker")]
    NoWorkers,
    #[error("it has more than {MAX_POD_SETS} roles or worker groups")]
    TooManyRoles,
    #[error("role {0} has more than {MAX_PODS} pods")]
    TooManyPods(String),
    #[error("worker group {0:?}: {1}")]
    RoleName(String, syntax::SyntaxError),
    #[error("two of its roles or worker groups are named {0}")]
    SameRoleName(String),
    #[error(transparent)]
    Pod(Box<dyn Error>),
    #[error(transparent)]
    Type(#[from] TypeError),
}

/// The object's `spec`, and the pods that the operator makes of it.
#[derive(Debug, Default)]
pub(crate) struct Gang {
    pub(crate) spec: Value,
    pub(crate) sets: Vec<Set>,
}

/// The pods of one role.
#[derive(Debug, Default)]
pub(crate) struct Set {
    pub(crate) name: String,
    /// The most that run at once.
    pub(crate) count: u32,
    /// Where its template is in the `spec`, as a JSON pointer.
    pub(crate) pointer: String,
    /// The label by which the operator numbers them.
    pub(crate) index_label: Option<&'static str>,
    /// One that the operator adds to each. It is charged for.
    pub(crate) added_container: Option<Value>,
}

impl Set {
    pub(super) fn new(name: &str, count: u32, pointer: impl Into<String>) -> Self {
        Self { name: name.to_lowercase(), count, pointer: pointer.into(), ..Self::default() }
    }
}

impl Gang {
    /// Refuses what no Workload could describe.
    pub(super) fn new(spec: Value, sets: Vec<Set>) -> Result<Self, PluginError> {
        for (index, Set { name, count, .. }) in sets.iter().enumerate() {
            syntax::dns_label(name).map_err(|cause| PluginError::RoleName(name.clone(), cause))?;
            if *count > MAX_PODS {
                return Err(PluginError::TooManyPods(name.clone()));
            }
            if sets[..index].iter().any(|earlier| earlier.name == *name) {
                return Err(PluginError::SameRoleName(name.clone()));
            }
        }
        Ok(Self { spec, sets })
    }

    pub(crate) fn template(&self, set: &Set) -> &Value {
        self.spec.pointer(&set.pointer).unwrap_or(&Value::Null)
    }
}
