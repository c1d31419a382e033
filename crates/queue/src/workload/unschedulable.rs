//! What to do about admitted pods that kube-scheduler finds no node for. It knows constraints that Berth does not, and
//! a pod of no queue can take their room first.

use berth_api::{
    kinds,
    kueue::{
        Eviction, Named, TopologyAssignment, Workload,
        names::{label, reason},
    },
    pod::{Pod, PodSpec},
};
use jiff::{SignedDuration, Timestamp};

/// kube-scheduler may only be behind, or be making room itself.
const GRACE: SignedDuration = SignedDuration::from_secs(30);

/// The schema allows no more.
const MAX_UNHEALTHY_NODES: usize = 8;

pub(super) struct Unschedulable {
    pub(super) pods: Vec<UnschedulablePod>,
    /// Whether the scheduler agrees that some unpinned pod has no room anywhere.
    pub(super) lacks_nodes: bool,
}

#[derive(Clone)]
pub(super) struct UnschedulablePod {
    uid: String,
    /// The node that it is pinned to.
    host: Option<String>,
    /// When this leader first saw it so. The condition's own time is that of its gating, which can be long ago.
    since: Timestamp,
}

#[derive(Debug, Default, PartialEq)]
pub(super) struct Remedy {
    /// The scheduler moves the pods that are pinned to these.
    pub(super) unhealthy_nodes: Vec<Named>,
    pub(super) eviction: Option<Eviction>,
    pub(super) wake: Option<Timestamp>,
}

pub(super) fn is_unschedulable(pod: &Pod) -> bool {
    let mut conditions = pod.status.conditions.iter();
    conditions.any(|it| it.r#type == "PodScheduled" && it.status == "False" && it.reason == "Unschedulable")
        && !pod.has_ended()
        && !pod.metadata.is_deleting()
}

impl UnschedulablePod {
    /// Nothing for a bare pod, which no one would make again, or for one whose place has moved already.
    pub(super) fn of(pod: &Pod, workload: &Workload, earlier: &[Self], now: Timestamp) -> Option<Self> {
        pod.metadata.controller()?;
        let mut pod_sets = workload.reservation()?.pod_set_assignments.iter();
        let pod_set =
            pod_sets.find(|pod_set| pod.metadata.label(label::POD_SET).is_none_or(|it| it == pod_set.name))?;
        let host = match pod_set.placement().filter(TopologyAssignment::is_by_host) {
            None => None,
            Some(placement) => {
                let host = pod.spec.read::<PodSpec>().ok()?.node_selector.remove(label::HOSTNAME)?;
                Some(placement.domains.iter().any(|domain| domain.values.contains(&host)).then_some(host)?)
            }
        };
        // After a reassignment, the job's controller has the whole grace again to remove it.
        let is_listed = workload.status.unhealthy_nodes.iter().any(|node| Some(&node.name) == host.as_ref());
        let known = earlier.iter().find(|known| known.uid == pod.metadata.uid && !is_listed);
        Some(Self { uid: pod.metadata.uid.clone(), host, since: known.map_or(now, |known| known.since) })
    }
}

pub(super) fn remedy(workload: &Workload, seen: &Unschedulable, now: Timestamp) -> Remedy {
    let mut unhealthy_nodes = workload.status.unhealthy_nodes.clone();
    unhealthy_nodes.retain(|node| seen.pods.iter().any(|pod| pod.host.as_ref() == Some(&node.name)));
    // The selector of a pod that is its own Workload cannot change.
    let is_lone_pod = workload.metadata.controller_key(&kinds::POD).is_some();
    let evict = |why: &str| {
        let message = format!("A pod has been unschedulable for {GRACE:#}{why}");
        Remedy { eviction: Some(Eviction::new(reason::NODE_FAILURES, message)), ..Remedy::default() }
    };
    for pod in seen.pods.iter().filter(|pod| pod.since + GRACE <= now) {
        match &pod.host {
            Some(host) if is_lone_pod => return evict(&format!(" on {host}")),
            Some(host) if unhealthy_nodes.iter().any(|node| node.name == *host) => {}
            Some(host) => unhealthy_nodes.push(Named { name: host.clone() }),
            None if seen.lacks_nodes => return evict(", and no node has room for it"),
            None => {}
        }
    }
    unhealthy_nodes.truncate(MAX_UNHEALTHY_NODES);
    // The nodes can change with no change to the Workload, so a pod that is overdue is looked at again too.
    let next_look = |pod: &UnschedulablePod| if pod.since + GRACE > now { pod.since + GRACE } else { now + GRACE };
    Remedy { unhealthy_nodes, eviction: None, wake: seen.pods.iter().map(next_look).min() }
}

#[cfg(test)]
mod tests {
    use berth_api::Meta;
    use serde_json::json;

    use super::*;
    use crate::lost_nodes::tests::admitted_on;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn pod_on(host: char) -> Pod {
        let metadata = json!({"uid": host, "ownerReferences": [Meta::default().as_controller(&kinds::JOB)]});
        let pod = json!({"metadata": metadata, "spec": {"nodeSelector": {label::HOSTNAME: host}}});
        berth_api::decode(&pod.to_string()).unwrap()
    }

    /// Such as `ab 60`, for the nodes that are listed and the second of the next look. The pods were first seen at 0.
    fn outcome(workload: &Workload, pods: &[Pod], lacks_nodes: bool, second: i64) -> String {
        let observe = |earlier: &[_], now| -> Vec<_> {
            pods.iter().filter_map(|pod| UnschedulablePod::of(pod, workload, earlier, now)).collect()
        };
        let seen = Unschedulable { pods: observe(&observe(&[], at(0)), at(second)), lacks_nodes };
        let Remedy { unhealthy_nodes, eviction, wake } = remedy(workload, &seen, at(second));
        let parts = [
            unhealthy_nodes.into_iter().map(|node| node.name).collect(),
            eviction.map(|eviction| eviction.reason.to_owned()).unwrap_or_default(),
            wake.map(|wake| wake.as_second().to_string()).unwrap_or_default(),
        ];
        parts.into_iter().filter(|part: &String| !part.is_empty()).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn after_30_seconds_a_pinned_pods_node_is_listed_and_an_unpinned_pod_with_no_room_evicts() {
        let cases = [
            // (case, its nodes, those listed, those of its unschedulable pods, lacks nodes, second, outcome)
            ("pinned, early", "ab", "", "a", false, 29, "30"),
            ("pinned", "abc", "", "aab", false, 30, "ab 60"),
            ("pinned, while another set lacks nodes", "a", "", "a", true, 30, "a 60"),
            ("listed already", "ab", "a", "a", false, 40, "a 70"),
            ("bound since it was listed", "ab", "ab", "b", false, 40, "b 70"),
            ("its place has moved", "b", "", "a", true, 30, ""),
            ("more than can be listed", "abcdefghi", "", "abcdefghi", false, 30, "abcdefgh 60"),
            ("unpinned, early", "", "", "a", true, 29, "30"),
            ("unpinned, with room", "", "", "a", false, 45, "75"),
            ("unpinned, with no room", "", "", "a", true, 30, "NodeFailures"),
        ];
        for (case, nodes, listed, pods, lacks_nodes, second, want) in cases {
            let pods: Vec<_> = pods.chars().map(pod_on).collect();
            assert_eq!(outcome(&admitted_on(nodes, listed), &pods, lacks_nodes, second), want, "{case}");
        }
    }

    #[test]
    fn a_pod_that_is_its_own_workload_is_evicted_only_if_something_will_replace_it() {
        let mut bare = pod_on('a');
        bare.metadata.owner_references.clear();
        for nodes in ["a", ""] {
            let mut workload = admitted_on(nodes, "");
            workload.metadata.owner_references = vec![Meta::default().as_controller(&kinds::POD)];
            let outcomes = [pod_on('a'), bare.clone()].map(|pod| outcome(&workload, &[pod], true, 30));
            assert_eq!(outcomes, ["NodeFailures", ""], "{nodes:?}");
        }
    }
}
