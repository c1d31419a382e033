//! The nodes and the flavors, for metrics and the commands.

use std::collections::BTreeMap;

use berth_api::{Amount, Key, kueue::Capacity};

use super::{
    flavors::{CapacityReason, Flavor},
    info::PodState,
    node::{Node, NodeView, Slot, Tenure},
    nodes::Nodes,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FlavorReport {
    pub capacity: Capacity,
    pub why: CapacityReason,
    pub nodes: usize,
    /// The nodes that are left out, since they lack the label of a level of its Topology.
    pub without_levels: Vec<String>,
    /// By resource.
    pub accelerators: BTreeMap<String, Accelerators>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Accelerators {
    pub total: Amount,
    /// On nodes that take new pods.
    pub usable: Amount,
    pub free: Amount,
    /// Free, on nodes that are partly used.
    pub stranded: Amount,
    /// These two are of the free ones.
    pub most_on_a_node: Amount,
    pub most_in_a_rack: Amount,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeReport {
    pub name: String,
    pub rack: Option<String>,
    pub flavors: Vec<String>,
    pub is_schedulable: bool,
    pub resources: BTreeMap<String, NodeResource>,
    /// Those that hold quota, with what each takes here.
    pub workloads: Vec<(Key, BTreeMap<String, Amount>)>,
    pub other_pods: Vec<(Key, BTreeMap<String, Amount>)>,
    /// The Workloads that have claimed room here, or for which it is kept.
    pub kept_for: Vec<Key>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NodeResource {
    pub allocatable: Amount,
    /// 0 if no new pod can have it.
    pub free: Amount,
}

impl Node {
    fn is_schedulable(&self) -> bool {
        self.spec.as_ref().is_some_and(|spec| spec.is_schedulable)
    }

    fn is_of(&self, flavor: &Flavor) -> bool {
        self.has_labels(&flavor.spec.node_labels) && flavor.levels.iter().flatten().all(|key| self.label(key).is_some())
    }

    /// Nothing if no new pod can have it.
    fn unused(&self, slot: &Slot) -> Option<Amount> {
        (self.is_schedulable() && slot.is_healthy).then(|| slot.free(NodeView::Current).max(0).into())
    }

    fn named(&self, amounts: impl Iterator<Item = i64>) -> BTreeMap<String, Amount> {
        let taken = self.slots.iter().zip(amounts).filter(|(_, amount)| *amount > 0);
        taken.map(|(slot, amount)| (slot.name.to_string(), amount.into())).collect()
    }
}

impl Nodes {
    pub(crate) fn flavor_reports(&self) -> BTreeMap<String, FlavorReport> {
        let report = |(name, &(capacity, why)): (&String, _)| {
            let flavor = self.flavors.get(name)?;
            let labelled = self.all.iter().filter(|node| node.has_labels(&flavor.spec.node_labels));
            let (nodes, left_out): (Vec<_>, Vec<_>) = labelled.partition(|node| node.is_of(flavor));
            let mut without_levels: Vec<_> = left_out.iter().map(|node| node.name.to_string()).collect();
            without_levels.sort();
            let accelerators = self.accelerators(&nodes);
            Some((name.clone(), FlavorReport { capacity, why, nodes: nodes.len(), without_levels, accelerators }))
        };
        self.capacities.iter().filter_map(report).collect()
    }

    fn accelerators(&self, nodes: &[&Node]) -> BTreeMap<String, Accelerators> {
        let (mut sums, mut racks) = (BTreeMap::<&str, Accelerators>::new(), BTreeMap::<_, Amount>::new());
        for node in nodes {
            for slot in node.slots.iter().filter(|slot| self.is_accelerator[slot.resource]) {
                let (sum, allocatable) = (sums.entry(&slot.name).or_default(), Amount::from(slot.allocatable));
                sum.total += allocatable;
                let Some(free) = node.unused(slot) else { continue };
                let in_rack = racks.entry((slot.resource, self.rack(node).unwrap_or(&node.name))).or_default();
                *in_rack += free;
                sum.usable += allocatable;
                sum.free += free;
                sum.stranded += if free < allocatable { free } else { 0 };
                sum.most_on_a_node = sum.most_on_a_node.max(free);
                sum.most_in_a_rack = sum.most_in_a_rack.max(*in_rack);
            }
        }
        sums.into_iter().map(|(name, sum)| (name.to_owned(), sum)).collect()
    }

    /// By name.
    pub(crate) fn node_reports(&self) -> Vec<NodeReport> {
        let mut reports: Vec<_> =
            self.all.iter().filter(|it| it.spec.is_some()).map(|it| self.node_report(it)).collect();
        reports.sort_by(|a, b| a.name.cmp(&b.name));
        reports
    }

    fn node_report(&self, node: &Node) -> NodeReport {
        let resource = |slot: &Slot| {
            let (allocatable, free) = (slot.allocatable.into(), node.unused(slot).unwrap_or(0));
            (slot.name.to_string(), NodeResource { allocatable, free })
        };
        let (claims, holders): (Vec<_>, Vec<_>) = node.occupants.iter().partition(|it| it.tenure == Tenure::Claimed);
        let is_held = |(workload, _): &(Key, _)| holders.iter().any(|holder| holder.workload == *workload);
        let others =
            node.pods.iter().filter(|pod| pod.state != PodState::Pinned && !pod.owner.as_ref().is_some_and(is_held));
        let mut report = NodeReport {
            name: node.name.to_string(),
            rack: self.rack(node).map(str::to_owned),
            flavors: self.flavors.iter().filter(|(_, it)| node.is_of(it)).map(|(name, _)| name.clone()).collect(),
            is_schedulable: node.is_schedulable(),
            resources: node.slots.iter().map(resource).collect(),
            workloads: holders.iter().map(|it| (it.workload.clone(), node.named(it.amounts.iter().copied()))).collect(),
            other_pods: others.map(|pod| (pod.key.clone(), node.named(node.amounts(&pod.requests, 1)))).collect(),
            kept_for: claims.iter().map(|claim| claim.workload.clone()).collect(),
        };
        report.workloads.sort();
        report.other_pods.sort();
        report
    }
}
