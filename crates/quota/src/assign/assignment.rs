//! The flavors and the nodes that a Workload's pod sets are given.

use std::{collections::BTreeMap, sync::Arc};

use berth_api::{
    Amount, Quantity,
    kueue::{Admission, PodSetAssignment},
};

use crate::{
    demand::{Demand, PodSetDemand},
    ledger::{FlavorResource, Ledger, Names, Queue, QuotaNodeId, Usage},
    placement::{Placed, PodShape},
    preempt::Victim,
};

/// How well a request fits, from worst to best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fit {
    /// It must borrow what is in use, and may not preempt for that.
    InUse,
    /// It has a right to the quota, but no one may be evicted.
    NoVictims,
    Preempt,
    /// Its victims are all in other queues.
    Reclaim,
    /// It fits once the evictions under way are over, and opportunistic Workloads have given way.
    Draining,
    Now,
}

impl Fit {
    pub(super) fn with_victims(victims: &[Victim], queue: QuotaNodeId) -> Self {
        if victims.iter().any(|victim| victim.queue == queue) { Self::Preempt } else { Self::Reclaim }
    }
}

/// Unlike a usage, it keeps zeros: a resource that is asked for in no amount still gets a flavor.
pub(super) type Takes = Vec<(FlavorResource, Amount)>;

/// A flavor for each pod set and resource group. All three are given by their positions.
pub(super) type Combination = BTreeMap<(usize, usize), usize>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Assignment {
    /// For each pod set: its count, and what it takes.
    pod_sets: Vec<(i32, Takes)>,
    pub(crate) usage: Usage,
    /// For the pod sets that need room on nodes.
    pub(crate) placement: Vec<Placed>,
}

impl Assignment {
    pub(super) fn push(&mut self, count: i32, takes: Takes) {
        for &(fr, amount) in &takes {
            self.usage.add(fr, amount);
        }
        self.pod_sets.push((count, takes));
    }

    pub(super) fn on(self, placement: Vec<Placed>) -> Self {
        Self { placement, ..self }
    }

    /// The shape, the flavors and the count of each pod set so far.
    pub(super) fn pod_sets(&self, demand: &Demand, names: &Names) -> Vec<(Arc<PodShape>, Vec<String>, i64)> {
        let of = |(pod_set, (count, takes)): (&PodSetDemand, &(i32, Takes))| {
            let mut flavors: Vec<_> = takes.iter().map(|&(fr, _)| names.of(fr).0).collect();
            flavors.dedup();
            (pod_set.shape.clone(), flavors.into_iter().map(str::to_owned).collect(), i64::from(*count))
        };
        demand.pod_sets.iter().zip(&self.pod_sets).map(of).collect()
    }

    /// The names of the pod sets whose nodes are yet to be provisioned, with their partners.
    pub(super) fn delayed<'a>(&self, demand: &'a Demand, queue: &Queue, names: &Names) -> Vec<&'a str> {
        let is_delayed = |(fr, _): &(_, _)| queue.delayed_flavors.iter().any(|flavor| flavor == names.of(*fr).0);
        let sets = demand
            .pod_sets
            .iter()
            .zip(&self.pod_sets)
            .filter(|(_, (count, takes))| *count > 0 && takes.iter().any(is_delayed));
        let with_partners = |(own, _): (&'a PodSetDemand, _)| {
            demand.pod_sets.iter().filter(|other| other.name == own.name || other.shape.is_partner_of(&own.shape))
        };
        sets.flat_map(with_partners).map(|pod_set| pod_set.name.as_str()).collect()
    }

    /// What it is given in no amount.
    pub(crate) fn unused(&self) -> Vec<FlavorResource> {
        let takes = self.pod_sets.iter().flat_map(|(_, takes)| takes);
        takes.filter(|(_, amount)| *amount == 0).map(|&(fr, _)| fr).collect()
    }

    pub(crate) fn to_admission(&self, queue: &str, demand: &Demand, ledger: &Ledger) -> Admission {
        let names = &ledger.names;
        let delayed = ledger.queue(queue).map(|queue| self.delayed(demand, queue, names)).unwrap_or_default();
        let pod_set = |(pod_set, (count, takes)): (&PodSetDemand, &(i32, Takes))| {
            let mut assignment =
                PodSetAssignment { name: pod_set.name.clone(), count: Some(*count), ..Default::default() };
            for &(fr, amount) in takes {
                let (flavor, resource) = names.of(fr);
                assignment.flavors.insert(resource.to_owned(), flavor.to_owned());
                assignment.resource_usage.insert(resource.to_owned(), Quantity::of(resource, amount));
            }
            let placed = self.placement.iter().find(|placed| placed.shape.name == pod_set.name);
            assignment.topology_assignment = placed.and_then(|placed| Some(placed.assignment.as_ref()?.encode()));
            if placed.is_none() && *count > 0 && pod_set.shape.is_pinned(true) && delayed.contains(&&*pod_set.name) {
                assignment.delay_placement();
            }
            assignment
        };
        let pod_set_assignments = demand.pod_sets.iter().zip(&self.pod_sets).map(pod_set).collect();
        Admission { cluster_queue: queue.to_owned(), pod_set_assignments }
    }
}
