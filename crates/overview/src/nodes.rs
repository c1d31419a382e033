//! What `berth nodes` shows, and whether each flavor's nodes limit admission.

use std::collections::{BTreeMap, HashSet};

use berth_api::{
    Amount, Key,
    kueue::{Capacity, names::annotation},
};
use berth_quota::{Accelerators, CapacityReason, FlavorReport, NodeReport, NodeResource};

use crate::{
    hardware::problem,
    model::Model,
    views::{AcceleratorRow, Amounts, FlavorRow, NodeRow, NodeWork, Nodes, ReservationRow},
    words::{natural_order, units},
};

impl Nodes {
    /// Drops the names of other namespaces' work. The figures still count it.
    pub fn keep_namespace(&mut self, namespace: &str) {
        for node in &mut self.nodes {
            node.work.retain(|work| work.namespace == namespace);
            node.kept_for.retain(|work| work.namespace == namespace);
        }
    }
}

impl Model<'_> {
    pub(crate) fn flavors(&self) -> Vec<FlavorRow> {
        let row = |(name, report): (&String, &FlavorReport)| {
            let flavor = self.snapshot.flavors.get(&Key::cluster(name))?;
            let mut why = match report.why {
                CapacityReason::Annotation => format!("its annotation {} says so", annotation::CAPACITY),
                CapacityReason::Topology => "it has a Topology".to_owned(),
                CapacityReason::Provisioning => "a queue has its nodes provisioned".to_owned(),
                CapacityReason::NoNodes => "it has no nodes".to_owned(),
                CapacityReason::Autoscaler => "cluster-autoscaler or Karpenter runs".to_owned(),
                CapacityReason::HasNodes if self.snapshot.runs_autoscaler(self.now).is_none() => {
                    "it has nodes, unless an autoscaler runs, which you may not look up".to_owned()
                }
                CapacityReason::HasNodes => "it has nodes, and no autoscaler is known to run".to_owned(),
            };
            if let Err(error) = flavor.capacity() {
                why = format!("{why}; its annotation {} has no effect: {error}", annotation::CAPACITY);
            }
            Some(FlavorRow {
                name: name.clone(),
                capacity: report.capacity,
                why,
                left_out: report.without_levels.clone(),
            })
        };
        self.replay.flavors.iter().filter_map(row).collect()
    }

    /// Nothing unless the caller may read all that runs on them.
    pub fn nodes(&self) -> Option<Nodes> {
        if !self.snapshot.has_node_usage() {
            return None;
        }
        let reservations = self.reservations();
        let mut nodes: Vec<_> = self.replay.nodes.iter().map(|node| self.node_row(node, &reservations)).collect();
        let is_reserved = |node: &&NodeRow| node.reservations.iter().any(|it| it.start <= self.now);
        let reserved = nodes.iter().filter(is_reserved).map(|node| node.name.as_str()).collect();
        let mut accelerators = Vec::new();
        for (flavor, report) in &self.replay.flavors {
            for (resource, amounts) in &report.accelerators {
                accelerators.push(self.accelerator_row(flavor, report.capacity, resource, amounts, &reserved));
            }
        }
        nodes.sort_by_cached_key(|node| (node.rack.as_deref().map(natural_order), natural_order(&node.name)));
        Some(Nodes { accelerators, nodes })
    }

    fn accelerator_row(
        &self,
        flavor: &String,
        capacity: Capacity,
        resource: &str,
        all: &Accelerators,
        reserved: &HashSet<&str>,
    ) -> AcceleratorRow {
        let nodes = || self.replay.nodes.iter().filter(|node| node.flavors.contains(flavor));
        let open = || nodes().filter(|node| node.kept_for.is_empty() && !reserved.contains(&*node.name));
        let free = |node: &NodeReport| node.resources.get(resource).map_or(0, |it| it.free);
        let most = open().map(free).max().unwrap_or(0);
        let mut by_rack = BTreeMap::<_, usize>::new();
        for node in open().filter(|node| most > 0 && free(node) == most) {
            *by_rack.entry(node.rack.as_ref()).or_default() += 1;
        }
        let in_a_rack = by_rack.iter().filter(|(rack, _)| rack.is_some()).map(|(_, pods)| *pods).max();
        AcceleratorRow {
            flavor: flavor.clone(),
            resource: resource.to_owned(),
            capacity,
            total: units(resource, all.total),
            usable: units(resource, all.usable),
            free: units(resource, all.free),
            stranded: units(resource, all.stranded),
            largest_pod: units(resource, most),
            largest_pods: by_rack.values().sum(),
            largest_pods_in_a_rack: nodes().any(|node| node.rack.is_some()).then(|| in_a_rack.unwrap_or(0)),
        }
    }

    fn node_row(&self, node: &NodeReport, reservations: &[ReservationRow]) -> NodeRow {
        let offered = || node.resources.iter().filter(|(_, it)| it.allocatable > 0);
        let amounts = |amount: fn(&NodeResource) -> Amount| {
            offered().map(|(resource, it)| (resource.clone(), units(resource, amount(it)))).collect()
        };
        let is_accelerator = |resource: &&String| self.snapshot.policy.placement.is_accelerator(resource);
        let workloads = node.workloads.iter().map(|(key, requests)| ("Workload", key, Some(requests)));
        let pods = node.other_pods.iter().map(|(key, requests)| ("Pod", key, Some(requests)));
        let sickness = self.sick.get(node.name.as_str()).map(problem);
        let selects = |row: &&ReservationRow| {
            let reservation = self.snapshot.reservations.get(&Key::cluster(&row.name));
            let node = self.snapshot.nodes.get(&Key::cluster(&node.name));
            reservation.zip(node).is_some_and(|(it, node)| it.spec.selects(&node.metadata.labels))
        };
        NodeRow {
            reservations: reservations.iter().filter(selects).cloned().collect(),
            name: node.name.clone(),
            rack: node.rack.clone(),
            flavors: node.flavors.clone(),
            problem: sickness.or_else(|| (!node.is_schedulable).then(|| "not ready".to_owned())),
            accelerators: offered().map(|(resource, _)| resource).filter(is_accelerator).cloned().collect(),
            allocatable: amounts(|it| it.allocatable),
            free: amounts(|it| it.free),
            work: self.by_job(workloads.chain(pods)),
            kept_for: self.by_job(node.kept_for.iter().map(|key| ("Workload", key, None))),
        }
    }

    /// Adds up Workloads and pods under the jobs that they are part of.
    fn by_job<'k>(
        &self,
        parts: impl Iterator<Item = (&'static str, &'k Key, Option<&'k BTreeMap<String, Amount>>)>,
    ) -> Vec<NodeWork> {
        let mut jobs = BTreeMap::<_, Amounts>::new();
        for (kind, key, requests) in parts {
            let (key, job_kind) = self.work(kind, key).map_or((key, kind), |work| (&work.key, work.kind));
            let sums = jobs.entry((key.clone(), job_kind, kind == "Workload")).or_default();
            for (resource, amount) in requests.into_iter().flatten().filter(|(_, amount)| **amount > 0) {
                *sums.entry(resource.clone()).or_default() += units(resource, *amount);
            }
        }
        let work = |((key, kind, queued), requests): ((Key, &str, bool), Amounts)| NodeWork {
            namespace: key.namespace().to_owned(),
            kind: kind.to_owned(),
            name: key.name().to_owned(),
            queued,
            requests,
        };
        jobs.into_iter().map(work).collect()
    }
}
