//! The flavors that a Workload's pod sets are given.

use std::collections::BTreeMap;

use berth_api::{
    Amount, Quantity,
    kueue::{Admission, PodSetAssignment},
};

use crate::{
    demand::{Demand, PodSetDemand},
    ledger::{FlavorResource, Names, Usage},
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

/// Unlike a usage, it keeps zeros: a resource that is asked for in no amount still gets a flavor.
pub(super) type Takes = Vec<(FlavorResource, Amount)>;

/// A flavor for each pod set and resource group. All three are given by their positions.
pub(super) type Combination = BTreeMap<(usize, usize), usize>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Assignment {
    /// For each pod set: its count, and what it takes.
    pod_sets: Vec<(i32, Takes)>,
    pub(crate) usage: Usage,
}

impl Assignment {
    pub(super) fn push(&mut self, count: i32, takes: Takes) {
        for &(fr, amount) in &takes {
            self.usage.add(fr, amount);
        }
        self.pod_sets.push((count, takes));
    }

    /// What it is given in no amount.
    pub(crate) fn unused(&self) -> Vec<FlavorResource> {
        let takes = self.pod_sets.iter().flat_map(|(_, takes)| takes);
        takes.filter(|(_, amount)| *amount == 0).map(|&(fr, _)| fr).collect()
    }

    pub(crate) fn to_admission(&self, queue: &str, demand: &Demand, names: &Names) -> Admission {
        let pod_set = |(pod_set, (count, takes)): (&PodSetDemand, &(i32, Takes))| {
            let mut assignment =
                PodSetAssignment { name: pod_set.name.clone(), count: Some(*count), ..Default::default() };
            for &(fr, amount) in takes {
                let (flavor, resource) = names.of(fr);
                assignment.flavors.insert(resource.to_owned(), flavor.to_owned());
                assignment.resource_usage.insert(resource.to_owned(), Quantity::of(resource, amount));
            }
            assignment
        };
        let pod_set_assignments = demand.pod_sets.iter().zip(&self.pod_sets).map(pod_set).collect();
        Admission { cluster_queue: queue.to_owned(), pod_set_assignments }
    }
}
