//! What an admission leaves room for: a number of places in each pod set, and the size of one.

use std::{collections::BTreeMap, sync::Arc};

use berth_api::{
    Amount, Quantity,
    kueue::{ClusterQueue, PodSetAssignment, Workload},
    pod::PodSpec,
};
use berth_quota::{ChargeError, PodDefaults, ResourcePolicy};

use crate::state::Jobs;

pub(crate) type Charge = BTreeMap<String, Amount>;

/// Init containers and sidecars bring requests for these. A queue that has no quota for one does not limit it.
const INCIDENTAL: [&str; 3] = ["cpu", "memory", "ephemeral-storage"];

pub(crate) struct Places<'a> {
    pub(crate) workload: &'a Workload,
    pub(crate) policy: &'a ResourcePolicy,
    pub(crate) queue: Option<Arc<ClusterQueue>>,
}

impl Jobs {
    pub(crate) fn places<'a>(&'a self, workload: &'a Workload) -> Places<'a> {
        Places { workload, policy: &self.config.resources, queue: self.stores.cluster_queue_of(workload) }
    }
}

impl Places<'_> {
    fn assignment(&self, pod_set: &str) -> Option<&PodSetAssignment> {
        self.workload.reservation()?.pod_set_assignments.iter().find(|assignment| assignment.name == pod_set)
    }

    pub(crate) fn count(&self, pod_set: &str) -> usize {
        let charged = self.assignment(pod_set).map_or(0, |assignment| self.workload.charged(assignment).1);
        charged.try_into().unwrap_or(0)
    }

    /// What one pod of the set is charged for a resource.
    fn size(&self, pod_set: &str, resource: &str) -> Option<Amount> {
        let assignment = self.assignment(pod_set)?;
        let (assigned, _) = self.workload.charged(assignment);
        Some(assignment.resource_usage.get(resource)?.amount(resource) / Amount::from(assigned.max(1)))
    }

    fn is_unlimited(&self, resource: &str) -> bool {
        let is_covered = self.queue.as_ref().is_none_or(|queue| queue.spec.covers(resource));
        !is_covered && (self.policy.ignores_undeclared() || INCIDENTAL.contains(&resource))
    }

    /// The pod's requests that are above a place's.
    pub(crate) fn excess(&self, pod_set: &str, pod: &PodSpec) -> Result<Charge, ChargeError> {
        let mut charge = self.policy.charge(pod, &PodDefaults::default())?;
        charge.retain(|resource, amount| match self.size(pod_set, resource) {
            Some(size) => *amount > size,
            None => *amount > 0 && !self.is_unlimited(resource),
        });
        Ok(charge)
    }

    /// Such as `requests 8 cpu, and pod set main is charged 1 for each pod`.
    pub(crate) fn describe(&self, pod_set: &str, excess: &Charge) -> String {
        let (mut requested, mut charged) = (Vec::new(), Vec::new());
        for (resource, &amount) in excess {
            requested.push(format!("{} {resource}", Quantity::of(resource, amount)));
            charged.push(Quantity::of(resource, self.size(pod_set, resource).unwrap_or(0)).to_string());
        }
        let (requested, charged) = (requested.join(" and "), charged.join(" and "));
        format!("requests {requested}, and pod set {pod_set} is charged {charged} for each pod")
    }
}
