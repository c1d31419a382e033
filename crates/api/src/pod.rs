//! The parts of pods, and of the objects around them, that decide quota and placement.
//!
//! These are views for reading. A template is never written back through them, since they drop what they do not know.

use std::fmt;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::{
    Amount, Key, Labels, Meta, Object, Requirement, ResourceList, Unread, kueue::names::label, object::null_as_default,
};

/// The marks of queued pods.
pub mod names {
    pub const ADMISSION_GATE: &str = "kueue.x-k8s.io/admission";
    /// Both are set and lifted together, since Berth does not place by topology.
    pub const GATES: [&str; 2] = [ADMISSION_GATE, "kueue.x-k8s.io/topology"];
    /// On the pods of a queued job, until their pod set has a free place.
    pub const QUOTA_GATE: &str = "berth.dev/quota";
    /// On such a pod: an owner of it is being deleted, so it may start while the job is stopping.
    pub const CLEANS_UP: &str = "berth.dev/cleans-up";
    pub const FINALIZER: &str = "kueue.x-k8s.io/managed";

    /// A label, or an annotation, which wins.
    pub const GROUP_NAME: &str = "kueue.x-k8s.io/pod-group-name";
    /// A label. The rest are annotations.
    pub const GROUP_POD_INDEX: &str = "kueue.x-k8s.io/pod-group-pod-index";
    pub const GROUP_TOTAL_COUNT: &str = "kueue.x-k8s.io/pod-group-total-count";
    pub const GROUP_FAST_ADMISSION: &str = "kueue.x-k8s.io/pod-group-fast-admission";
    pub const GROUP_SERVING: &str = "kueue.x-k8s.io/pod-group-serving";
    pub const RETRIABLE_IN_GROUP: &str = "kueue.x-k8s.io/retriable-in-group";
    pub const ROLE_HASH: &str = "kueue.x-k8s.io/role-hash";
    pub const SUSPENDING_PARENT: &str = "kueue.x-k8s.io/pod-suspending-parent";
    /// On a group's Workload.
    pub const IS_GROUP_WORKLOAD: &str = "kueue.x-k8s.io/is-group-workload";

    /// A label of the pods that a FlyteWorkflow makes: its name.
    pub const WORKFLOW: &str = "berth.dev/workflow";
}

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
    name: String,
}

impl PodSpec {
    /// Whether it waits for admission.
    pub fn is_gated(&self) -> bool {
        self.scheduling_gates.iter().any(|gate| gate.name == names::ADMISSION_GATE)
    }

    /// Whether it could have been made from the template.
    pub fn has_containers_of(&self, template: &Self) -> bool {
        template.containers.iter().all(|container| container.namesake(&self.containers).is_some())
    }

    /// Whether it asks for more of something that the template states. Pods gain sidecars and LimitRange defaults,
    /// and those do not count.
    pub fn raises_requests_of(&self, template: &Self) -> bool {
        let raises = |now: &[Container], stated: &[Container]| {
            stated.iter().any(|stated| stated.namesake(now).is_some_and(|now| now.resources.raises(&stated.resources)))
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

    pub fn namesake<'a>(&self, containers: &'a [Self]) -> Option<&'a Self> {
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

/// The kind and key of the queued Deployment or StatefulSet that made a pod. They follow from the pod's name and labels,
/// so they outlast an orphaning, and a copy under another name has none.
pub fn parent_of(pod: &Meta) -> Option<(&'static str, Key)> {
    let (kind, name) = match pod.annotation(names::SUSPENDING_PARENT)? {
        "statefulset" => {
            let name = pod.label("statefulset.kubernetes.io/pod-name").filter(|name| *name == pod.name)?;
            ("StatefulSet", name.rsplit_once('-')?.0)
        }
        "deployment" => ("Deployment", pod.controller()?.name.rsplit_once('-')?.0),
        _ => return None,
    };
    Some((kind, Key::new(&pod.namespace, name)))
}

pub type LimitRange = Object<LimitRangeSpec>;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub struct LimitRangeSpec {
    #[serde(default, deserialize_with = "null_as_default")]
    pub limits: Vec<Limit>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Limit {
    /// `Container`, `Pod` or `PersistentVolumeClaim`.
    pub r#type: String,
    pub min: ResourceList,
    pub max: ResourceList,
    pub default: ResourceList,
    pub default_request: ResourceList,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct RuntimeClass {
    pub metadata: Meta,
    pub overhead: Overhead,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Overhead {
    pub pod_fixed: ResourceList,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PriorityClass {
    pub metadata: Meta,
    pub value: i32,
    pub global_default: bool,
}

/// A pod, with its spec as raw JSON.
pub type Pod = Object<crate::RawJson, PodStatus>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodStatus {
    pub phase: String,
    pub reason: String,
    pub message: String,
    pub conditions: Vec<PodCondition>,
    pub container_statuses: Vec<ContainerStatus>,
    /// In the order of the spec.
    pub init_container_statuses: Vec<ContainerStatus>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ContainerStatus {
    pub name: String,
    pub restart_count: u32,
    ready: bool,
    pub state: ContainerState,
    last_state: ContainerState,
}

impl ContainerStatus {
    /// Nothing unless it has ended and not been restarted.
    pub fn exit_code(&self) -> Option<i32> {
        self.state.terminated.as_ref().map(|end| end.exit_code)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
pub struct ContainerState {
    pub waiting: Option<Waiting>,
    pub terminated: Option<Termination>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Waiting {
    pub reason: String,
    pub message: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Termination {
    pub exit_code: i32,
    pub reason: String,
    pub message: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodCondition {
    pub r#type: String,
    pub status: String,
    pub reason: String,
    pub message: String,
    pub last_transition_time: Option<Time>,
}

impl Pod {
    pub fn has_ended(&self) -> bool {
        matches!(self.status.phase.as_str(), "Succeeded" | "Failed")
    }

    pub fn has_gate(&self, name: &str) -> bool {
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        struct Gates {
            scheduling_gates: Vec<SchedulingGate>,
        }
        // Most pods have none, and are spared the decoding.
        self.spec.get().contains(name)
            && self.spec.read::<Gates>().is_ok_and(|spec| spec.scheduling_gates.iter().any(|gate| gate.name == name))
    }

    /// Whether it waits for its own admission, or for a place in its job's. It then uses no quota.
    pub fn is_gated(&self) -> bool {
        self.has_gate(names::ADMISSION_GATE) || self.has_gate(names::QUOTA_GATE)
    }

    /// Whether the condition of this type is true.
    pub fn is(&self, r#type: &str) -> bool {
        self.status.conditions.iter().any(|condition| condition.r#type == r#type && condition.status == "True")
    }

    /// Empty until it is scheduled.
    pub fn node_name(&self) -> String {
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        struct Binding {
            node_name: String,
        }
        self.spec.read::<Binding>().unwrap_or_default().node_name
    }

    /// Whether it is not `Ready` only because some of its containers have finished their work.
    pub fn is_winding_down(&self) -> bool {
        let has_finished = |status: &ContainerStatus| status.exit_code() == Some(0);
        let containers = &self.status.container_statuses;
        containers.iter().any(has_finished) && containers.iter().all(|status| status.ready || has_finished(status))
    }

    /// How each container that is not ready last ended. Sidecars are left out, since the kubelet kills them at the end.
    pub fn exit_codes(&self) -> Vec<i32> {
        let code = |status: &ContainerStatus| {
            let end = status.state.terminated.as_ref().or(status.last_state.terminated.as_ref());
            end.filter(|_| !status.ready).map(|end| end.exit_code)
        };
        let is_sidecar = |i: usize| {
            self.spec.read::<PodSpec>().is_ok_and(|spec| spec.init_containers.get(i).is_some_and(Container::is_sidecar))
        };
        let init = self.status.init_container_statuses.iter().enumerate();
        let init = init.filter_map(|(i, status)| code(status).filter(|_| !is_sidecar(i)));
        init.chain(self.status.container_statuses.iter().filter_map(code)).collect()
    }

    /// Whether it is queued by itself, and not as part of a job.
    pub fn is_managed(&self) -> bool {
        self.metadata.label(label::MANAGED) == Some("true")
    }

    pub fn group_name(&self) -> Option<&str> {
        let is_name = |name: &&str| !name.is_empty();
        let meta = &self.metadata;
        meta.annotation(names::GROUP_NAME).filter(is_name).or(meta.label(names::GROUP_NAME).filter(is_name))
    }

    /// The group that it is queued with, which is also the key of their Workload.
    pub fn group(&self) -> Option<Key> {
        self.group_name().filter(|_| self.is_managed()).map(|name| Key::new(&self.metadata.namespace, name))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn containers_that_are_done_or_are_sidecars_are_not_faults() {
        let ended = |field: &str, code: i32| json!({field: {"terminated": {"exitCode": code}}});
        let (done, ready) = (ended("state", 0), json!({"ready": true, "lastState": {"terminated": {"exitCode": 9}}}));
        let cases = [
            // (the sidecar and the init container, the others, winding down, exit codes)
            (json!([]), json!([ready, done]), true, vec![0]),
            (json!([]), json!([ended("lastState", 3), done]), false, vec![3, 0]),
            (json!([ended("state", 137), ended("state", 2)]), json!([{}]), false, vec![2]),
        ];
        for (init, main, is_winding_down, codes) in cases {
            let spec = json!({"initContainers": [{"restartPolicy": "Always"}, {}]});
            let pod: Value =
                json!({"spec": spec, "status": {"initContainerStatuses": init, "containerStatuses": main}});
            let pod: Pod = crate::decode(&pod.to_string()).unwrap();
            assert_eq!((pod.is_winding_down(), pod.exit_codes()), (is_winding_down, codes), "{init} {main}");
        }
    }
}
