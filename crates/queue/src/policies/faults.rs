//! What keeps a QueuePolicy or a Reservation from doing all that it says, given the rest of the cluster.

use std::sync::Arc;

use berth_api::{
    Labels,
    kueue::ClusterQueue,
    policy::{QueuePolicy, Reservation, ReservationSpec, in_force},
    text::suggestion,
};
use berth_nodes::Node;

use crate::queueing::Queueing;

/// The reason of the faults for which a write is refused. The others may be fixed by an object that comes later.
pub(super) const CONFLICT: &str = "Conflict";

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Fault {
    pub(super) reason: &'static str,
    pub(super) field: &'static str,
    pub(super) message: String,
}

#[derive(Default)]
pub(super) struct Cluster {
    pub(super) queues: Vec<Arc<ClusterQueue>>,
    /// Of both kinds.
    pub(super) classes: Vec<String>,
    pub(super) policies: Vec<Arc<QueuePolicy>>,
    pub(super) reservations: Vec<Arc<Reservation>>,
    /// The name and the labels of each.
    pub(super) nodes: Vec<(String, Labels)>,
    pub(super) has_accounting: bool,
}

impl Cluster {
    pub(super) fn for_policies(this: &Queueing) -> Self {
        let workload_classes = this.stores.workload_classes.each().map(|class| class.metadata.name.clone());
        let pod_classes = this.stores.pod_classes.each().map(|class| class.metadata.name.clone());
        Self {
            queues: this.stores.cluster_queues.all(),
            classes: workload_classes.chain(pod_classes).collect(),
            policies: this.policies.store.all(),
            has_accounting: this.has_accounting,
            ..Self::default()
        }
    }

    pub(super) fn for_reservations(this: &Queueing) -> Self {
        let labels = |node: Arc<Node>| (node.metadata.name.clone(), node.metadata.labels.clone());
        Self {
            queues: this.stores.cluster_queues.all(),
            reservations: this.reservations.all(),
            nodes: this.nodes.each().map(labels).collect(),
            ..Self::default()
        }
    }

    /// `policy` takes the place of the stored one of its name. One that is not stored is the newest.
    pub(super) fn policy_faults(&self, policy: &QueuePolicy) -> Vec<Fault> {
        let (name, spec, mut faults) = (&policy.metadata.name, &policy.spec, Vec::new());
        let stored = in_force(self.policies.iter().map(Arc::as_ref));
        for queue in &spec.cluster_queues {
            if let Some(other) = stored.get(queue.as_str()).filter(|other| other.metadata.name != *name) {
                let message = format!("ClusterQueue {queue} is under QueuePolicy {} already", other.metadata.name);
                faults.push(Fault { reason: CONFLICT, field: "spec.clusterQueues", message });
            }
        }
        faults.extend(self.unknown_queues(&spec.cluster_queues));
        for rule in spec.priority_classes.iter().filter(|rule| !self.classes.contains(&rule.name)) {
            let near = suggestion(&rule.name, self.classes.iter().map(String::as_str));
            let message = format!("there is no WorkloadPriorityClass or PriorityClass {:?}{near}", rule.name);
            faults.push(Fault { reason: "UnknownPriorityClass", field: "spec.priorityClasses", message });
        }

        let queues = self.queues.iter().filter(|queue| spec.cluster_queues.contains(&queue.metadata.name));
        let groups = queues.flat_map(|queue| &queue.spec.resource_groups);
        let covered: Vec<_> = groups.flat_map(|group| &group.covered_resources).map(String::as_str).collect();
        let capped = spec.per_user.resources.keys().map(|resource| ("spec.perUser.resources", resource));
        let budgeted = spec.budget.iter().flat_map(|budget| budget.resource_hours.keys());
        for (field, resource) in capped.chain(budgeted.map(|resource| ("spec.budget.resourceHours", resource))) {
            if !covered.is_empty() && !covered.contains(&resource.as_str()) {
                let near = suggestion(resource, covered.iter().copied());
                let message = format!("none of its queues has quota for {resource:?}{near}");
                faults.push(Fault { reason: "UnknownResource", field, message });
            }
        }
        if spec.budget.is_some() && !self.has_accounting {
            let message = "nothing counts its use, since the controller `accounting` is off".to_owned();
            faults.push(Fault { reason: "AccountingOff", field: "spec.budget", message });
        }
        faults
    }

    pub(super) fn reservation_faults(&self, Reservation { metadata, spec, .. }: &Reservation) -> Vec<Fault> {
        let mut others: Vec<_> =
            self.reservations.iter().filter(|other| other.metadata.name != metadata.name).collect();
        others.sort_by_key(|other| &other.metadata.name);
        let mut faults = Vec::new();
        for other in others.into_iter().filter(|other| spec.conflicts_with(&other.spec)) {
            if let Some(nodes) = self.shared_nodes(spec, &other.spec) {
                let (name, start, end) = (&other.metadata.name, other.spec.start.0, other.spec.end.0);
                let message =
                    format!("Reservation {name} has {nodes} from {start} to {end}, and not for the same queues");
                faults.push(Fault { reason: CONFLICT, field: "spec", message });
            }
        }
        faults.extend(self.unknown_queues(&spec.cluster_queues));
        if !self.nodes.iter().any(|(_, labels)| spec.selects(labels)) {
            faults.push(Fault { reason: "NoNodes", field: "spec.nodeSelector", message: "matches no node".into() });
        }
        faults
    }

    fn shared_nodes(&self, one: &ReservationSpec, other: &ReservationSpec) -> Option<String> {
        let shared = self.nodes.iter().filter(|(_, labels)| one.selects(labels) && other.selects(labels));
        let first = shared.map(|(name, _)| name).min().map(|name| format!("node {name}"));
        first.or_else(|| (one.node_selector == other.node_selector).then(|| "the same nodes".to_owned()))
    }

    fn unknown_queues(&self, names: &[String]) -> Vec<Fault> {
        let known = || self.queues.iter().map(|queue| queue.metadata.name.as_str());
        let fault = |name: &String| Fault {
            reason: "UnknownClusterQueue",
            field: "spec.clusterQueues",
            message: format!("there is no ClusterQueue {name:?}{}", suggestion(name, known())),
        };
        names.iter().filter(|name| known().all(|known| known != *name)).map(fault).collect()
    }
}
