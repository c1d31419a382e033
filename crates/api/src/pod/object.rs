use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde::Deserialize;

use super::{Container, PodSpec, SchedulingGate, names, replica};
use crate::{
    Key, Labels, Meta, Object,
    kueue::names::{annotation, label},
};

/// The kind and key of the queued Deployment, StatefulSet or LeaderWorkerSet that made a pod. They follow from the pod's
/// name and labels, so they outlast an orphaning, and a copy under another name has none.
pub fn parent_of(pod: &Meta) -> Option<(&'static str, Key)> {
    let ordinal_name = pod.label("statefulset.kubernetes.io/pod-name").filter(|name| *name == pod.name);
    let (kind, name) = match pod.annotation(names::SUSPENDING_PARENT)? {
        "statefulset" => ("StatefulSet", ordinal_name?.rsplit_once('-')?.0),
        replica::FRAMEWORK => {
            ("LeaderWorkerSet", ordinal_name.and(replica::of(pod)).and(pod.label(replica::SET_NAME))?)
        }
        "deployment" => ("Deployment", pod.controller()?.name.rsplit_once('-')?.0),
        _ => return None,
    };
    Some((kind, Key::new(&pod.namespace, name)))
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
    pub finished_at: Option<Time>,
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
        let gates = [names::QUOTA_GATE, names::ADMISSION_GATE, names::TOPOLOGY_GATE, names::ELASTIC_GATE];
        gates.iter().any(|gate| self.has_gate(gate))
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

    pub fn node_selector(&self) -> Labels {
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        struct Selecting {
            node_selector: Labels,
        }
        self.spec.read::<Selecting>().unwrap_or_default().node_selector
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

    /// The Workload that it belongs to. A copy for debugging has neither an owner nor labels, and belongs to none.
    /// Under workload slices it is the job's first, which may be gone.
    pub fn workload(&self) -> Option<Key> {
        let meta = &self.metadata;
        let is_copy = meta.controller().is_none() && !meta.labels.contains_key(label::POD_SET);
        let name = meta.annotation(annotation::WORKLOAD).filter(|_| !is_copy)?;
        Some(Key::new(&meta.namespace, meta.annotation(annotation::SLICE_NAME).unwrap_or(name)))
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
