//! Nodes and pods, as the scheduler is told of them.

use std::collections::BTreeMap;

use berth_api::{
    Amount, Key, Labels, ResourceList,
    kueue::names::label,
    pod::{Pod, PodSpec, Taint},
};

use super::constraints::repels;
use crate::{PodDefaults, requests::node_requests};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeInfo {
    pub labels: Labels,
    pub taints: Vec<Taint>,
    pub allocatable: ResourceList,
    /// It is ready and not cordoned.
    pub is_schedulable: bool,
    /// By resource.
    pub sick: BTreeMap<String, Sickness>,
}

/// What a node's health means for the pods that use one of its resources.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Sickness {
    PreferNoSchedule,
    NoSchedule,
    NoExecute,
}

/// A pod that is on a node, or on its way to one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PodInfo {
    pub node: String,
    pub requests: BTreeMap<String, Amount>,
    /// Its Workload, and its pod set if it names one.
    pub owner: Option<(Key, String)>,
    pub state: PodState,
    /// It will be there for as long as its node is.
    pub is_daemon: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum PodState {
    /// Not bound yet. Its node is the hostname that it selects.
    Pinned,
    Bound,
    Terminating,
    /// It takes no room, and shows that its place was not lost.
    Succeeded,
}

impl NodeInfo {
    /// Whether a new pod may go there, if it has room and the pod selects it.
    pub fn takes(&self, pod: &PodSpec) -> bool {
        let is_in_the_way =
            |(resource, sickness): (&String, &Sickness)| *sickness >= Sickness::NoSchedule && pod.asks_for(resource);
        let tolerations = [pod.tolerations.clone(), pod.device_tolerations()].concat();
        self.is_schedulable
            && !self.sick.iter().any(is_in_the_way)
            && !self.taints.iter().any(|taint| repels(taint, &tolerations))
    }
}

impl PodInfo {
    /// Nothing for a pod that bears on no node.
    pub fn of(pod: &Pod) -> Option<Self> {
        let (meta, workload) = (&pod.metadata, pod.workload());
        if pod.has_ended() && (workload.is_none() || pod.status.phase != "Succeeded") {
            return None;
        }
        let spec: PodSpec = pod.spec.read().ok()?;
        let (node, state) = match &spec.node_name {
            node if node.is_empty() => {
                let is_on_its_way = workload.is_some() && !pod.is_gated() && !meta.is_deleting() && !pod.has_ended();
                (spec.node_selector.get(label::HOSTNAME).filter(|_| is_on_its_way)?, PodState::Pinned)
            }
            node if pod.has_ended() => (node, PodState::Succeeded),
            node if meta.is_deleting() => (node, PodState::Terminating),
            node => (node, PodState::Bound),
        };
        Some(Self {
            node: node.clone(),
            requests: node_requests(&spec, &PodDefaults::default()).unwrap_or_default(),
            owner: workload.map(|key| (key, meta.label(label::POD_SET).unwrap_or_default().to_owned())),
            state,
            // A static pod's mirror is owned by its Node.
            is_daemon: meta.controller().is_some_and(|owner| ["DaemonSet", "Node"].contains(&owner.kind.as_str())),
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pod_counts_once_it_is_bound_or_pinned_and_until_it_ends() {
        let own = json!({"labels": {label::POD_SET: "main"}, "annotations": {"kueue.x-k8s.io/workload": "w"}});
        let deleted = json!({"deletionTimestamp": "2030-01-01T00:00:00Z"});
        let (bound, pinned) = (json!({"nodeName": "n"}), json!({"nodeSelector": {label::HOSTNAME: "n"}}));
        let gated = json!({"nodeSelector": {label::HOSTNAME: "n"}, "schedulingGates": [{"name": "berth.dev/quota"}]});
        let cases = [
            (json!({}), &bound, "Running", Some(PodState::Bound)),
            (deleted, &bound, "Running", Some(PodState::Terminating)),
            (json!({}), &bound, "Succeeded", None),
            (json!({}), &pinned, "Pending", None),
            (own.clone(), &pinned, "Pending", Some(PodState::Pinned)),
            (own.clone(), &gated, "Pending", None),
            (own.clone(), &bound, "Succeeded", Some(PodState::Succeeded)),
            (own, &bound, "Failed", None),
        ];
        for (metadata, spec, phase, want) in cases {
            let pod = json!({"metadata": metadata, "spec": spec, "status": {"phase": phase}});
            let info = PodInfo::of(&berth_api::decode(&pod.to_string()).unwrap());
            assert_eq!(info.map(|info| info.state), want, "{pod}");
        }
    }
}
