//! Pods on nodes that have died. Their phase stays `Running`, since no kubelet is left to change it.

use std::collections::BTreeSet;

use berth_api::{Key, kueue::Workload, pod::Pod};
use berth_nodes::Outage;

use crate::{
    finding::Finding,
    model::Model,
    views::{Cause, State},
    words::some_of,
};

impl<'a> Model<'a> {
    pub(crate) fn on_lost_nodes(&self, pods: &[&Pod], workload: Option<&Workload>) -> Option<Finding<'a>> {
        let (mut lost, mut others) = (Vec::new(), 0);
        for pod in pods.iter().filter(|pod| !pod.has_ended()) {
            match self.death_of_node(pod) {
                Some(death) => lost.push((pod, death)),
                None => others += i64::from(!pod.metadata.is_deleting()),
            }
        }
        // A pod on a dead node can take long to go, and matters no more once it has been replaced.
        let places = |workload: &Workload| -> i64 {
            let assignments = workload.reservation().into_iter().flat_map(|it| &it.pod_set_assignments);
            assignments.map(|assignment| i64::from(workload.charged(assignment).1)).sum()
        };
        let is_whole = others >= workload.map_or(0, places);
        lost.retain(|(pod, _)| !(is_whole && pod.metadata.is_deleting()));

        let Some((pod, death)) = lost.first() else { return workload.and_then(leaving_nodes) };
        let reason = format!("Pod {} is on node {}, which {death}", pod.metadata.name, pod.node_name());
        let nodes: BTreeSet<_> = lost.iter().map(|(pod, _)| pod.node_name()).collect();
        let all = (lost.len() > 1).then(|| format!("{} of its pods are on lost nodes: {}", lost.len(), some_of(nodes)));
        let remedy = "It goes on if the node comes back. Otherwise Kubernetes deletes the pod, by default after 5 minutes, \
                      and its controller, if it has one, makes another";
        Some(Finding::new(State::Starting, Cause::NodesLost, reason).detail(all).remedy(remedy.to_owned()))
    }

    /// What has become of a pod's node, if it has died.
    fn death_of_node(&self, pod: &Pod) -> Option<&'static str> {
        if !self.snapshot.has_all(&["Node"]) {
            // Only the node controller makes a pod unready whose containers and readiness gates are ready.
            let is_marked = pod.status.conditions.iter().any(|it| match (it.r#type.as_str(), it.status.as_str()) {
                ("Ready", "False") => pod.is("ContainersReady") && it.reason != "ReadinessGatesNotReady",
                ("DisruptionTarget", "True") => it.reason == "DeletionByPodGC",
                _ => false,
            });
            return is_marked.then_some("has stopped reporting");
        }
        let name = Some(pod.node_name()).filter(|name| !name.is_empty())?;
        match self.sick.get(name.as_str()).and_then(|node| node.outage) {
            Some(Outage::NotReady) => Some("is not ready"),
            Some(Outage::Unreachable) => Some("is unreachable"),
            _ => (!self.snapshot.nodes.contains_key(&Key::cluster(&name))).then_some("no longer exists"),
        }
    }
}

fn leaving_nodes<'a>(workload: &Workload) -> Option<Finding<'a>> {
    let nodes = &workload.status.unhealthy_nodes;
    let reason = format!("Its pods cannot start on {}", some_of(nodes.iter().map(|node| node.name.clone())));
    let remedy = "Berth gives those pods other nodes. If there is no room, the job is evicted and waits again";
    (!nodes.is_empty()).then(|| Finding::new(State::Starting, Cause::NodesLost, reason).remedy(remedy.to_owned()))
}
