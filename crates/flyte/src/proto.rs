//! The part of Flyte's protobuf schema that Berth uses, and its JSON form.

use std::{collections::BTreeMap, sync::LazyLock};

use jiff::{SignedDuration, Timestamp};
use prost::{Message, Name};
use prost_reflect::{DescriptorPool, DeserializeOptions, DynamicMessage, MessageDescriptor};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};
use serde_json::Value;

pub use self::core::*;

#[allow(clippy::large_enum_variant, clippy::pedantic, reason = "generated")]
mod core {
    include!(concat!(env!("OUT_DIR"), "/flyteidl.core.rs"));
}

#[allow(clippy::pedantic, reason = "generated")]
pub mod admin {
    include!(concat!(env!("OUT_DIR"), "/flyteidl.admin.rs"));
}

const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.pb"));

#[derive(Debug, thiserror::Error)]
#[error("the schema has no {0}")]
struct UnknownMessage(&'static str);

fn descriptor<T: Name>() -> Result<MessageDescriptor, UnknownMessage> {
    static POOL: LazyLock<DescriptorPool> = LazyLock::new(|| DescriptorPool::decode(DESCRIPTORS).unwrap_or_default());
    POOL.get_message_by_name(&T::full_name()).ok_or(UnknownMessage(T::NAME))
}

/// Gives messages protobuf's JSON mapping. It also reads what Go's own encoder makes of them.
macro_rules! as_json {
    ($($type:ty),*) => {$(
        impl Serialize for $type {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                let descriptor = descriptor::<Self>().map_err(ser::Error::custom)?;
                let message = DynamicMessage::decode(descriptor, &*self.encode_to_vec());
                message.map_err(ser::Error::custom)?.serialize(serializer)
            }
        }

        impl<'de> Deserialize<'de> for $type {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let descriptor = descriptor::<Self>().map_err(de::Error::custom)?;
                let lenient = DeserializeOptions::new().deny_unknown_fields(false);
                let message = DynamicMessage::deserialize_with_options(descriptor, deserializer, &lenient)?;
                message.transcode_to().map_err(de::Error::custom)
            }
        }
    )*};
}

as_json!(Alias, ApproveCondition, Binding, BooleanExpression, DynamicJobSpec, Error, ErrorDocument, ExtendedResources);
as_json!(Identifier, K8sPod, Literal, LiteralMap, LiteralType, SecurityContext, SignalCondition, SleepCondition);
as_json!(KeyValuePair, Resources);
as_json!(TaskTemplate, VariableMap, WorkflowTemplate, admin::LaunchPlan, admin::WorkflowClosure);

/// JSON has no number for NaN or infinity, so those are the strings `NaN`, `inf` and `-inf`.
pub(crate) fn float_to_json(number: f64) -> Value {
    if number.is_finite() { number.into() } else { number.to_string().into() }
}

/// A number, or one of the usual spellings of NaN or infinity.
pub(crate) fn float_from_json(json: &Value) -> Option<f64> {
    let is_word = |text: &&str| !text.contains(|c: char| c.is_ascii_digit());
    json.as_f64().or_else(|| json.as_str().filter(is_word)?.replacen('.', "", 1).parse().ok())
}

/// A `Struct` has only floats. Whole ones become integers, which a pod's ports and ids must be.
pub fn struct_to_json(fields: &prost_types::Struct) -> Value {
    use prost_types::value::Kind;
    fn convert(value: &prost_types::Value) -> Value {
        match &value.kind {
            None | Some(Kind::NullValue(_)) => Value::Null,
            Some(Kind::NumberValue(number)) => {
                number.to_string().parse::<i64>().map_or_else(|_| float_to_json(*number), Value::from)
            }
            Some(Kind::StringValue(text)) => text.as_str().into(),
            Some(Kind::BoolValue(truth)) => (*truth).into(),
            Some(Kind::StructValue(fields)) => struct_to_json(fields),
            Some(Kind::ListValue(list)) => list.values.iter().map(convert).collect(),
        }
    }
    fields.fields.iter().map(|(name, value)| (name.clone(), convert(value))).collect()
}

/// Clamped to protobuf's own range of 10,000 years.
pub fn duration(duration: &prost_types::Duration) -> SignedDuration {
    const LONGEST: i64 = 315_576_000_000;
    SignedDuration::new(duration.seconds.clamp(-LONGEST, LONGEST), duration.nanos)
}

pub fn timestamp(time: Timestamp) -> prost_types::Timestamp {
    prost_types::Timestamp { seconds: time.as_second(), nanos: time.subsec_nanosecond() }
}

impl WorkflowExecutionIdentifier {
    pub fn node(&self, id: &str) -> NodeExecutionIdentifier {
        NodeExecutionIdentifier { node_id: id.to_owned(), execution_id: Some(self.clone()) }
    }

    /// Another execution of the same project and domain.
    pub fn sibling(&self, name: &str) -> Self {
        Self { name: name.to_owned(), ..self.clone() }
    }
}

pub type Variables = BTreeMap<String, Variable>;
static NO_VARIABLES: Variables = Variables::new();

impl TypedInterface {
    pub fn inputs(&self) -> &Variables {
        self.inputs.as_ref().map_or(&NO_VARIABLES, |map| &map.variables)
    }

    pub fn outputs(&self) -> &Variables {
        self.outputs.as_ref().map_or(&NO_VARIABLES, |map| &map.variables)
    }
}

impl TaskTemplate {
    pub fn name(&self) -> &str {
        self.id.as_ref().map_or("", |id| &id.name)
    }

    pub fn inputs(&self) -> &Variables {
        self.interface.as_ref().map_or(&NO_VARIABLES, TypedInterface::inputs)
    }

    pub fn outputs(&self) -> &Variables {
        self.interface.as_ref().map_or(&NO_VARIABLES, TypedInterface::outputs)
    }

    /// Nothing unless it is a raw container, whose inputs and outputs are copied for it.
    pub fn data_config(&self) -> Option<&DataLoadingConfig> {
        let config = match self.target.as_ref()? {
            task_template::Target::Container(container) => &container.data_config,
            task_template::Target::K8sPod(pod) => &pod.data_config,
        };
        config.as_ref().filter(|config| config.enabled)
    }

    pub fn retries(&self) -> u32 {
        self.metadata.as_ref().and_then(|metadata| metadata.retries).map_or(0, |strategy| strategy.retries)
    }
}

impl WorkflowTemplate {
    /// The nodes that call a task, a workflow or a launch plan, also within branches and maps. With each is whether it
    /// is a map's item that has the interface of one item, rather than of the lists.
    pub(crate) fn calls(&mut self) -> Vec<(&mut Node, bool)> {
        let top = self.nodes.iter_mut().chain(&mut self.failure_node);
        let (mut open, mut calls): (Vec<_>, _) = (top.map(|node| (node, false)).collect(), Vec::new());
        while let Some((node, is_item)) = open.pop() {
            if matches!(node.target, Some(node::Target::TaskNode(_) | node::Target::WorkflowNode(_))) {
                calls.push((node, is_item));
                continue;
            }
            match &mut node.target {
                Some(node::Target::ArrayNode(array)) => {
                    let is_item = array.is_original_sub_node_interface == Some(true);
                    open.extend(array.node.as_deref_mut().map(|inner| (inner, is_item)));
                }
                Some(node::Target::BranchNode(branch)) => {
                    let Some(block) = &mut branch.if_else else { continue };
                    let cases = block.case.as_deref_mut().into_iter().chain(&mut block.other);
                    open.extend(cases.filter_map(|case| Some((case.then_node.as_deref_mut()?, false))));
                    if let Some(if_else_block::Default::ElseNode(inner)) = &mut block.default {
                        open.push((inner, false));
                    }
                }
                _ => {}
            }
        }
        calls
    }
}

impl Node {
    pub(crate) fn callee(&mut self) -> Option<(ResourceType, &mut Identifier)> {
        match self.target.as_mut()? {
            node::Target::TaskNode(task) => {
                task.reference.as_mut().map(|task_node::Reference::ReferenceId(id)| (ResourceType::Task, id))
            }
            node::Target::WorkflowNode(call) => Some(match call.reference.as_mut()? {
                workflow_node::Reference::LaunchplanRef(id) => (ResourceType::LaunchPlan, id),
                workflow_node::Reference::SubWorkflowRef(id) => (ResourceType::Workflow, id),
            }),
            _ => None,
        }
    }
}

impl Resources {
    /// As Kubernetes names them.
    pub fn list(entries: &[resources::ResourceEntry]) -> BTreeMap<String, String> {
        use resources::ResourceName;
        let named = |entry: &resources::ResourceEntry| {
            let name = match entry.name() {
                ResourceName::Cpu => "cpu",
                ResourceName::Gpu => crate::names::GPU,
                ResourceName::Memory => "memory",
                ResourceName::Storage => "storage",
                ResourceName::EphemeralStorage => "ephemeral-storage",
                ResourceName::Unknown => "unknown",
            };
            (name.to_owned(), entry.value.clone())
        };
        entries.iter().map(named).collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn both_spellings_are_read_and_unknown_fields_are_skipped() {
        let spec = json!({"containers": [{"ports": [{"containerPort": 8080}], "share": 0.5}]});
        let go = json!({"pod_spec": spec, "primary_container_name": "main", "metadata": null, "newer": 1});
        let pod: K8sPod = serde_json::from_value(go).unwrap();
        assert_eq!(struct_to_json(pod.pod_spec.as_ref().unwrap()), spec);
        assert_eq!(json!(pod)["primaryContainerName"], "main");
    }
}
