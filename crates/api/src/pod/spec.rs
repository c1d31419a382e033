//! What a pod or its template asks for, and where it may run.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::{Amount, Labels, Requirement, ResourceList, Unread, object::null_as_default};

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct PodTemplate {
    #[serde(deserialize_with = "null_as_default")]
    pub metadata: TemplateMeta,
    pub spec: PodSpec,
}

#[serde_with::apply(_ => #[serde(deserialize_with = "null_as_default")])]
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct TemplateMeta {
    pub labels: Labels,
    pub annotations: Labels,
}

#[serde_with::apply(_ => #[serde(deserialize_with = "null_as_default")])]
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSpec {
    pub containers: Vec<Container>,
    pub init_containers: Vec<Container>,
    pub resources: Option<Resources>,
    pub overhead: ResourceList,
    pub runtime_class_name: String,
    pub priority_class_name: String,
    pub resource_claims: Vec<Unread>,
    pub node_selector: Labels,
    pub affinity: Affinity,
    pub tolerations: Vec<Toleration>,
    pub node_name: String,
    pub scheduling_gates: Vec<SchedulingGate>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct SchedulingGate {
    pub(super) name: String,
}

impl PodSpec {
    pub fn has_gate(&self, name: &str) -> bool {
        self.scheduling_gates.iter().any(|gate| gate.name == name)
    }

    /// Whether it could have been made from the template.
    pub fn has_containers_of(&self, template: &Self) -> bool {
        template.containers.iter().all(|container| container.same_name_in(&self.containers).is_some())
    }

    /// Whether it asks for more of something that the template states. Pods gain sidecars and LimitRange defaults,
    /// and those do not count.
    pub fn raises_requests_of(&self, template: &Self) -> bool {
        let raises = |now: &[Container], stated: &[Container]| {
            stated
                .iter()
                .any(|stated| stated.same_name_in(now).is_some_and(|now| now.resources.raises(&stated.resources)))
        };
        raises(&self.containers, &template.containers)
            || raises(&self.init_containers, &template.init_containers)
            || self.resources.as_ref().zip(template.resources.as_ref()).is_some_and(|(now, stated)| now.raises(stated))
    }

    /// Whether the pod, or any of its containers, has a request or a limit for the resource that is not zero.
    pub fn asks_for(&self, resource: &str) -> bool {
        let all = self.containers.iter().chain(&self.init_containers).map(|container| &container.resources);
        let lists = all.chain(&self.resources).flat_map(|resources| [&resources.requests, &resources.limits]);
        lists.filter_map(|list| list.get(resource)).any(|quantity| quantity.nanos() != 0)
    }

    /// The terms of the required node affinity, of which one must match.
    pub fn required_node_terms(&self) -> &[NodeSelectorTerm] {
        let node_affinity = self.affinity.node_affinity.as_ref();
        node_affinity.and_then(|affinity| affinity.required.as_ref()).map_or(&[], |node| &node.node_selector_terms)
    }
}

#[serde_with::apply(_ => #[serde(deserialize_with = "null_as_default")])]
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Container {
    pub name: String,
    pub resources: Resources,
    pub restart_policy: String,
}

impl Container {
    /// Whether an init container keeps running beside the others.
    pub fn is_sidecar(&self) -> bool {
        self.restart_policy == "Always"
    }

    pub fn same_name_in<'a>(&self, containers: &'a [Self]) -> Option<&'a Self> {
        containers.iter().find(|container| container.name == self.name)
    }
}

#[serde_with::apply(_ => #[serde(deserialize_with = "null_as_default")])]
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Resources {
    pub requests: ResourceList,
    pub limits: ResourceList,
}

impl Resources {
    /// In thousandths. A limit stands in for a missing request.
    pub fn request(&self, resource: &str) -> Option<Amount> {
        Some(self.requests.get(resource).or(self.limits.get(resource))?.millis())
    }

    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.requests.keys().chain(self.limits.keys())
    }

    fn raises(&self, stated: &Self) -> bool {
        stated.names().any(|resource| self.request(resource) > stated.request(resource))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Affinity {
    node_affinity: Option<NodeAffinity>,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
struct NodeAffinity {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    required: Option<NodeSelector>,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
struct NodeSelector {
    #[serde(default, deserialize_with = "null_as_default")]
    node_selector_terms: Vec<NodeSelectorTerm>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeSelectorTerm {
    #[serde(default, deserialize_with = "null_as_default")]
    pub match_expressions: Vec<Requirement>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Taint {
    pub key: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub value: String,
    /// `NoSchedule`, `PreferNoSchedule` or `NoExecute`.
    pub effect: String,
    #[schemars(with = "Option<crate::schema::DateTime>")]
    pub time_added: Option<String>,
}

impl fmt::Display for Taint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { key, value, effect, .. } = self;
        if value.is_empty() { write!(f, "{key}:{effect}") } else { write!(f, "{key}={value}:{effect}") }
    }
}

#[serde_with::apply(String => #[serde(skip_serializing_if = "String::is_empty")])]
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Toleration {
    pub key: String,
    /// `Equal`, which is the default, or `Exists`.
    pub operator: String,
    pub value: String,
    pub effect: String,
    pub toleration_seconds: Option<i64>,
}

impl Toleration {
    pub fn tolerates(&self, taint: &Taint) -> bool {
        let numbers = || taint.value.parse::<i64>().ok().zip(self.value.parse::<i64>().ok());
        (self.effect.is_empty() || self.effect == taint.effect)
            && (self.key.is_empty() || self.key == taint.key)
            && match self.operator.as_str() {
                "" | "Equal" => self.value == taint.value,
                "Exists" => true,
                "Gt" => numbers().is_some_and(|(taint, bound)| taint > bound),
                "Lt" => numbers().is_some_and(|(taint, bound)| taint < bound),
                _ => false,
            }
    }
}
