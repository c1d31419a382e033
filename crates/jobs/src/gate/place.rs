//! What an admission leaves room for: a number of places in each pod set, and the size of one.

use std::{collections::BTreeMap, sync::Arc};

use berth_api::{
    Amount, Quantity,
    devices::DeviceError,
    kueue::{ClusterQueue, Workload},
    pod::{PodSpec, PodTemplate},
};
use berth_devices::Inventory;
use berth_quota::{ChargeError, PodDefaults, ResourcePolicy};

use crate::state::Jobs;

pub(crate) type Charge = BTreeMap<String, Amount>;

/// Init containers and sidecars bring requests for these. A queue that has no quota for one does not limit it.
const INCIDENTAL: [&str; 3] = ["cpu", "memory", "ephemeral-storage"];

pub(crate) struct Places<'a> {
    pub(crate) workload: &'a Workload,
    pub(crate) policy: &'a ResourcePolicy,
    pub(crate) inventory: Arc<Inventory>,
    pub(crate) queue: Option<Arc<ClusterQueue>>,
}

impl Jobs {
    pub(crate) fn places<'a>(&'a self, workload: &'a Workload) -> Places<'a> {
        Places {
            workload,
            policy: &self.config.resources,
            inventory: self.inventory.get(),
            queue: self.stores.cluster_queue_of(workload),
        }
    }
}

impl Places<'_> {
    pub(crate) fn count(&self, pod_set: &str) -> usize {
        self.workload.pods_held(pod_set).try_into().unwrap_or(0)
    }

    /// What one pod of the set is charged for a resource.
    fn size(&self, pod_set: &str, resource: &str) -> Option<Amount> {
        let assignment = self.workload.assignment(pod_set)?;
        let (assigned, _) = self.workload.charged(assignment);
        Some(assignment.resource_usage.get(resource)?.amount(resource) / Amount::from(assigned.max(1)))
    }

    fn is_unlimited(&self, resource: &str) -> bool {
        let is_covered = self.queue.as_ref().is_none_or(|queue| queue.spec.covers(resource));
        !is_covered && (self.policy.ignores_undeclared() || INCIDENTAL.contains(&resource))
    }

    fn has_claims_of(&self, pod_set: &str, pod: &PodSpec) -> bool {
        let template = self.workload.spec.pod_sets.iter().find(|it| it.name == pod_set).map(|it| &it.template);
        template
            .and_then(|it| it.read::<PodTemplate>().ok())
            .is_some_and(|it| it.spec.resource_claims == pod.resource_claims)
    }

    /// The pod's requests that are above a place's.
    pub(crate) fn excess(&self, pod_set: &str, pod: &PodSpec) -> Result<Charge, ChargeError> {
        let mut devices = self.inventory.of_pod(&self.workload.metadata.namespace, pod);
        // Claims that were charged do not become uncharged while, say, their driver restarts.
        devices.obstacle.take_if(|why| {
            *why == DeviceError::NotConfigured || (why.is_temporary() && self.has_claims_of(pod_set, pod))
        });
        let mut charge = self.policy.charge(pod, &PodDefaults { devices, ..PodDefaults::default() })?;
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

#[cfg(test)]
mod tests {
    use berth_devices::{Matches, Objects};
    use serde_json::{Value, from_value, json};

    use super::*;

    #[test]
    fn a_claim_that_cannot_be_charged_now_passes_only_if_its_pod_set_has_it() {
        let claiming = |field: &str, name: &str| json!({"resourceClaims": [{"name": "gpu", field: name}]});
        let own = claiming("resourceClaimTemplateName", "own");
        let workload = from_value(json!({"spec": {"podSets": [{"template": {"spec": own}}]}})).unwrap();
        let empty = Arc::new(Inventory::new(&[], &Objects::default(), &mut Matches::default()));
        let passes = |inventory: &Arc<Inventory>, pod: &Value| {
            let (policy, inventory) = (&ResourcePolicy::default(), inventory.clone());
            let places = Places { workload: &workload, policy, inventory, queue: None };
            places.excess("main", &from_value(pod.clone()).unwrap()).is_ok()
        };
        assert!(passes(&empty, &own));
        for other in [claiming("resourceClaimTemplateName", "other"), claiming("resourceClaimName", "own")] {
            assert!(!passes(&empty, &other), "{other}");
            assert!(passes(&Arc::default(), &other), "with no mappings, a claim that a webhook adds is let through");
        }
    }
}
