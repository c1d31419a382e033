//! One run of a workflow: the settings that a FlyteWorkflow has beside its graphs, and how a new one is made.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::{
    compile::Registration,
    dataclass,
    files::FindLocal,
    go_json::{is_default, null_as_default},
    graph::Definition,
    launch_plan::PlanSettings,
    library::Embedded,
    literal,
    names::{self, FINALIZER, label},
    notification::Notifications,
    proto::{
        Binding, Literal, LiteralMap, LiteralType, SecurityContext, WorkflowTemplate, admin::LaunchPlanSpec,
        parameter::Behavior,
    },
    time,
    value_error::ValueError,
};

#[serde_with::apply(_ => #[serde(deserialize_with = "null_as_default")])]
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Settings {
    pub inputs: Option<LiteralMap>,
    pub offloaded_inputs: String,
    pub workflow_closure_reference: String,
    pub execution_id: ExecutionId,
    pub execution_config: ExecutionConfig,
    #[serde(rename = "node-defaults")]
    pub node_defaults: NodeDefaults,
    pub security_context: SecurityContext,
    pub raw_output_data_config: RawOutput,
    pub service_account_name: String,
    #[serde(rename = "berth")]
    pub embedded: Option<Embedded>,
}

impl Settings {
    /// The part that a launch plan within the execution can add to.
    pub fn as_plan(&self) -> PlanSettings {
        let identity = self.security_context.run_as.as_ref().map(|it| &it.k8s_service_account);
        let account = identity.filter(|name| !name.is_empty()).unwrap_or(&self.service_account_name);
        PlanSettings {
            environment: self.execution_config.environment_variables.clone(),
            service_account: account.clone(),
            raw_output_prefix: self.raw_output_data_config.output_location_prefix.clone(),
            interruptible: self.execution_config.interruptible,
            overwrite_cache: self.execution_config.overwrite_cache,
            ..PlanSettings::default()
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ExecutionId {
    pub project: String,
    pub domain: String,
    pub name: String,
}

#[serde_with::apply(_ => #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct ExecutionConfig {
    /// 0 means no limit.
    pub max_parallelism: u32,
    pub interruptible: Option<bool>,
    pub overwrite_cache: bool,
    pub environment_variables: BTreeMap<String, String>,
    /// The execution whose finished nodes are reused.
    pub recovery_execution: ExecutionId,
    pub task_resources: TaskResources,
}

/// By Go's names for them, such as `CPU`. `"0"` means that it is not set.
#[serde_with::apply(_ => #[serde(deserialize_with = "null_as_default")])]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct TaskResources {
    requests: BTreeMap<String, String>,
    limits: BTreeMap<String, String>,
}

impl TaskResources {
    /// The default request and the ceiling of a resource, by its name in Kubernetes.
    pub fn of(&self, resource: &str) -> [Option<&str>; 2] {
        let name = match resource {
            "cpu" => "CPU",
            "memory" => "Memory",
            "ephemeral-storage" => "EphemeralStorage",
            names::GPU => "GPU",
            _ => return [None; 2],
        };
        [&self.requests, &self.limits].map(|list| list.get(name).map(String::as_str).filter(|amount| *amount != "0"))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct NodeDefaults {
    pub interruptible: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct RawOutput {
    pub output_location_prefix: String,
}

/// The signals that an execution has been sent, kept as JSON in one annotation.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Signals {
    version: u32,
    pub values: Map<String, Value>,
}

#[derive(Debug, thiserror::Error)]
pub enum SignalError {
    #[error("{annotation}: version {0} is not known", annotation = Signals::ANNOTATION)]
    Version(u32),
    #[error("{annotation}: {0}", annotation = Signals::ANNOTATION)]
    Malformed(#[from] serde_json::Error),
    #[error(transparent)]
    Value(#[from] ValueError),
}

impl Signals {
    pub const ANNOTATION: &str = "berth.dev/signals";

    pub fn read(annotation: Option<&str>) -> Result<Self, SignalError> {
        match annotation.map(serde_json::from_str::<Self>).transpose()? {
            None => Ok(Self { version: 1, values: Map::new() }),
            Some(signals @ Self { version: 1, .. }) => Ok(signals),
            Some(Self { version, .. }) => Err(SignalError::Version(version)),
        }
    }

    /// Nothing if it has not been sent.
    pub fn get(&self, id: &str, r#type: &LiteralType) -> Result<Option<Literal>, SignalError> {
        Ok(self.values.get(id).map(|json| literal::from_json(json, r#type)).transpose()?)
    }
}

#[derive(Debug, thiserror::Error)]
pub enum InputError {
    #[error("input {0} is fixed by the launch plan")]
    Fixed(String),
    #[error("there is no input {name}; the workflow takes {}", if .known.is_empty() { "none".into() } else { .known.join(", ") })]
    Unknown { name: String, known: Vec<String> },
    #[error("input {name} ({wanted}) is missing")]
    Missing { name: String, wanted: String },
    #[error("input {name}: {cause}")]
    Invalid { name: String, cause: ValueError },
}

/// A compiled launch plan, which lacks only its inputs.
#[derive(Debug)]
pub struct CompiledLaunchPlan {
    pub definition: Definition,
    pub(crate) registration: Registration,
    pub(crate) plan: LaunchPlanSpec,
    pub(crate) workflow: WorkflowTemplate,
    pub(crate) embedded: Option<Embedded>,
}

impl CompiledLaunchPlan {
    /// Those that a user may give.
    fn open_inputs(&self) -> BTreeMap<&str, LiteralType> {
        let is_fixed = |name: &str| self.plan.fixed_inputs.iter().any(|fixed| fixed.literals.contains_key(name));
        let all = self.workflow.interface.iter().flat_map(crate::proto::TypedInterface::inputs);
        let open = all.filter(|(name, _)| !is_fixed(name));
        open.map(|(name, variable)| (name.as_str(), variable.r#type.clone().unwrap_or_default())).collect()
    }

    /// Those that are `None` if they are left out, though a task's own default, which no package has, may be another.
    pub fn optional_without_default(&self) -> impl Iterator<Item = &str> {
        let has_parameter = |name: &str| {
            self.plan
                .default_inputs
                .iter()
                .any(|all| all.parameters.get(name).is_some_and(|it| matches!(it.behavior, Some(Behavior::Default(_)))))
        };
        self.open_inputs()
            .into_iter()
            .filter(move |(name, it)| it.is_optional() && !has_parameter(name))
            .map(|(name, _)| name)
    }

    /// `typed` is from the command line and wins over `given`, which wins over the defaults.
    pub fn inputs(
        &self,
        given: Map<String, Value>,
        typed: &[(String, String)],
        now: Timestamp,
    ) -> Result<LiteralMap, InputError> {
        self.inputs_with_files(given, typed, now, |_| None)
    }

    /// The URI of each local file that `find` knows starts with `file://`, and is for the caller to replace.
    pub fn inputs_with_files(
        &self,
        mut given: Map<String, Value>,
        typed: &[(String, String)],
        now: Timestamp,
        find: FindLocal,
    ) -> Result<LiteralMap, InputError> {
        let (open, mut inputs) = (self.open_inputs(), self.plan.fixed_inputs.clone().unwrap_or_default());
        for (name, text) in typed {
            given.insert(name.clone(), open.get(&**name).map_or(Value::Null, |r#type| literal::typed(text, r#type)));
        }
        if let Some(name) = given.keys().find(|name| !open.contains_key(name.as_str())) {
            let known: Vec<_> = open.iter().map(|(name, r#type)| format!("{name} ({type})")).collect();
            return Err(match inputs.literals.contains_key(name) {
                true => InputError::Fixed(name.clone()),
                false => InputError::Unknown { name: name.clone(), known },
            });
        }
        for (name, r#type) in open {
            if let Some(json) = given.get_mut(name) {
                time::fix_relative_times(json, &r#type, now);
            }
            let parameter = self.plan.default_inputs.as_ref().and_then(|defaults| defaults.parameters.get(name));
            let value = match (given.get(name), parameter.and_then(|parameter| parameter.behavior.as_ref())) {
                (Some(json), _) => self
                    .read_input(name, json, &r#type, find)
                    .map_err(|cause| InputError::Invalid { name: name.to_owned(), cause })?,
                (None, Some(Behavior::Default(value))) => value.clone(),
                (None, _) if r#type.is_optional() => Literal::none(),
                (None, _) => return Err(InputError::Missing { name: name.to_owned(), wanted: r#type.to_string() }),
            };
            inputs.literals.insert(name.to_owned(), value);
        }
        Ok(inputs)
    }

    fn read_input(
        &self,
        name: &str,
        json: &Value,
        r#type: &LiteralType,
        find: FindLocal,
    ) -> Result<Literal, ValueError> {
        let (value, graph) = (literal::with_files(json, r#type, find)?, &self.definition.spec);
        let bindings = graph.nodes.values().chain(&graph.on_failure).flat_map(|node| &node.input_bindings);
        for promise in bindings.flat_map(Binding::promises) {
            if promise.node_id == names::START_NODE
                && promise.var == name
                && !promise.attr_path.is_empty()
                && let Some(field) = dataclass::absent_field(&value, r#type, &promise.attr_path)
            {
                return Err(ValueError::UnknownDefault(field));
            }
        }
        Ok(value)
    }

    /// The FlyteWorkflow, with no name: [`rename`] gives it one.
    pub fn object(&self, inputs: &LiteralMap) -> Result<Value, serde_json::Error> {
        let (plan, Registration { project, domain, .. }) = (PlanSettings::of(&self.plan), &self.registration);
        let mut labels = plan.labels;
        let workflow = self.workflow.id.as_ref().map_or("", |id| &id.name);
        let own = [("project", &**project), ("domain", domain), (label::WORKFLOW_NAME, workflow)];
        labels.extend(own.map(|(key, value)| (key.to_owned(), names::sanitize(value))));
        let mut annotations = plan.annotations;
        if let Some(notifications) = Notifications::of(&self.plan) {
            annotations.insert(Notifications::ANNOTATION.into(), serde_json::to_string(&notifications)?);
        }
        let config = ExecutionConfig {
            max_parallelism: plan.max_parallelism,
            interruptible: plan.interruptible,
            overwrite_cache: plan.overwrite_cache,
            environment_variables: plan.environment,
            ..ExecutionConfig::default()
        };
        let rest = json!({
            "metadata": {"labels": labels, "annotations": annotations},
            "inputs": serde_json::to_value(inputs)?,
            "executionId": {"project": project, "domain": domain},
            "workflowMeta": {"eventVersion": 2},
            "executionConfig": config,
            "node-defaults": {"interruptible": self.workflow.metadata_defaults.unwrap_or_default().interruptible},
            "securityContext": {"run_as": {"k8s_service_account": plan.service_account}},
            "rawOutputDataConfig": {"output_location_prefix": plan.raw_output_prefix},
        });
        let own = self.embedded.as_ref().map(|embedded| json!({"berth": embedded}));
        let parts = [serde_json::to_value(&self.definition)?, rest, own.unwrap_or_default()];
        Ok(parts
            .iter()
            .filter_map(Value::as_object)
            .flatten()
            .map(|(key, value)| (key.clone(), value.clone()))
            .collect())
    }
}

/// Makes an object a new execution of this name. Its `metadata` and `executionId` must be objects or missing.
pub fn rename(object: &mut Value, name: &str, now: Timestamp) {
    let metadata = &mut object["metadata"];
    metadata["name"] = name.into();
    // With the finalizer from the start, an abort is recorded even while no controller runs.
    metadata["finalizers"] = json!([FINALIZER]);
    metadata["annotations"][names::STANDALONE] = "true".into();
    metadata["labels"][label::EXECUTION_ID] = name.into();
    metadata["labels"][label::SHARD_KEY] = names::shard_key(name).to_string().into();
    object["executionId"]["name"] = name.into();
    object["acceptedAt"] = now.strftime("%FT%TZ").to_string().into();
    object["status"] = json!({"phase": 0});
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn signals_of_version_1_are_read() {
        let signals = Signals::read(Some(include_str!("../fixtures/signals-v1.json"))).unwrap();
        assert_eq!(json!(signals.values), json!({"go": true, "amount": 41}));
        assert_eq!(
            Signals::read(Some(r#"{"version":2,"values":{}}"#)).unwrap_err().to_string(),
            "berth.dev/signals: version 2 is not known"
        );
    }
}
