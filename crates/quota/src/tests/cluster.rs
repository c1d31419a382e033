//! A site with Nodes. CPUs stand in for accelerators, so that Workloads are written as in every other test.

use berth_api::kueue::{
    Admission, ClusterQueueSpec, Domain, PodSetAssignment, TopologyAssignment, Workload, names::label,
};
use serde_json::{Value, from_value, json};

use super::site::{Site, key, pod_set};
use crate::{NodeInfo, PlacementPolicy, PodInfo, PodState, Policy};

pub(super) fn placing() -> Policy {
    let placement = PlacementPolicy { accelerators: vec!["cpu".to_owned()], ..PlacementPolicy::default() };
    Policy { placement, ..Policy::default() }
}

/// One queue, `a`, with more quota than these nodes hold. Higher priorities preempt.
pub(super) fn cluster(nodes: &str) -> Site {
    let mut site = Site::new(placing());
    site.queue("a", "1000", &json!({"preemption": {"withinClusterQueue": "LowerPriority"}})).nodes(nodes);
    site
}

/// The same, with a Topology of blocks, racks and hosts.
pub(super) fn racks(nodes: &str) -> Site {
    let mut site = cluster(nodes);
    site.topology("all", &["block", "rack", label::HOSTNAME]).flavor("default", &json!({"topologyName": "all"}));
    site
}

/// `count` pods of `cpu` each, with this `topologyRequest`.
pub(super) fn asking(name: &str, cpu: u32, count: i32, request: &Value) -> Value {
    let mut pods = pod_set(name, count, &json!({"cpu": cpu}));
    pods["topologyRequest"] = request.clone();
    pods
}

impl Site {
    /// Each is `NAME=CPU`. The first letter of its name is its rack, and racks from `x` on are in a second block.
    pub(super) fn nodes(&mut self, nodes: &str) -> &mut Self {
        for (name, cpu) in nodes.split_whitespace().map(|node| node.split_once('=').unwrap()) {
            let labels = json!({label::HOSTNAME: name, "rack": &name[..1], "block": (name >= "x").to_string()});
            let (labels, allocatable) =
                (from_value(labels).unwrap(), from_value(json!({"cpu": cpu, "memory": 8})).unwrap());
            self.set_node(name, Some(NodeInfo { labels, allocatable, is_schedulable: true, ..NodeInfo::default() }));
        }
        self
    }

    pub(super) fn change_nodes(&mut self, names: &str, change: impl Fn(&mut NodeInfo)) -> &mut Self {
        for name in names.split_whitespace() {
            let mut node = self.nodes[name].clone();
            change(&mut node);
            self.set_node(name, Some(node));
        }
        self.settle()
    }

    pub(super) fn cordon(&mut self, names: &str) -> &mut Self {
        self.change_nodes(names, |node| node.is_schedulable = false)
    }

    /// A pod of no queue, or one of the pod set `main` of a Workload.
    pub(super) fn run_pod(&mut self, name: &str, node: &str, cpu: i128, of: Option<&str>) -> &mut Self {
        let (requests, owner) = ([("cpu".to_owned(), cpu * 1000)].into(), of.map(|of| (key(of), "main".to_owned())));
        self.set_pod(
            name,
            Some(PodInfo { node: node.into(), requests, owner, state: PodState::Bound, is_daemon: false }),
        );
        self.settle()
    }

    pub(super) fn end_pod(&mut self, name: &str, state: Option<PodState>) -> &mut Self {
        self.set_pod(name, state.map(|state| PodInfo { state, ..self.pods[name].clone() }));
        self.settle()
    }

    /// Stores each `WORKLOAD@NODE,NODE...` as admitted there, whatever the packing would choose.
    pub(super) fn start(&mut self, workloads: &str) -> &mut Self {
        for (text, nodes) in workloads.split_whitespace().map(|each| each.split_once('@').unwrap()) {
            let (key, nodes) = (key(text.split_once('=').unwrap().0), nodes.split(',').collect::<Vec<_>>());
            let requests = self.queue_up(text).scheduler.requests(&key).remove(0).resources;
            let count = self.workloads[&key].spec.pod_sets[0].count;
            let domains = nodes
                .iter()
                .map(|&node| Domain { values: vec![node.into()], count: count / i32::try_from(nodes.len()).unwrap() });
            let pods = PodSetAssignment {
                name: "main".into(),
                flavors: [("cpu".into(), "default".into())].into(),
                resource_usage: requests,
                count: Some(count),
                topology_assignment: Some(
                    TopologyAssignment { levels: vec![label::HOSTNAME.into()], domains: domains.collect() }.encode(),
                ),
                ..PodSetAssignment::default()
            };
            let admission = Admission { cluster_queue: text[..1].into(), pod_set_assignments: vec![pods] };
            self.change(key.name(), |workload, now| workload.reserve(admission, &ClusterQueueSpec::default(), now));
        }
        self
    }

    pub(super) fn make_movable(&mut self, names: &str) -> &mut Self {
        let label =
            |workload: &mut Workload, _| drop(workload.metadata.labels.insert(label::MOVABLE.into(), "true".into()));
        names.split_whitespace().fold(self, |site, name| site.change(name, label))
    }

    /// Its assignments: each domain, with `*COUNT` if that is not 1, and `;` between pod sets.
    pub(super) fn nodes_of(&self, name: &str) -> String {
        let sets = self.workloads[&key(name)].reservation().into_iter().flat_map(|it| &it.pod_set_assignments);
        let describe = |set: &PodSetAssignment| {
            let domains = set.placement().into_iter().flat_map(|assignment| assignment.domains);
            let domains = domains
                .map(|it| it.values.join("/") + &if it.count > 1 { format!("*{}", it.count) } else { String::new() });
            domains.collect::<Vec<_>>().join(" ")
        };
        sets.map(describe).collect::<Vec<_>>().join("; ")
    }
}
