//! Holds the pods of a Workload to the nodes that its admission names.
//!
//! A `topologyAssignment` lists domains, which are usually nodes, each with a number of places. A pod is pinned to one
//! by a node selector, in the write that creates or ungates it. Nothing else is stored: the pods' selectors say which
//! places are taken.

mod domains;
#[cfg(test)]
mod tests;

use std::{collections::HashMap, sync::Arc, time::Duration};

use berth_api::{
    kueue::{PodSet, PodSetUpdate, Workload, names::label},
    pod::{Pod, PodTemplate, names},
};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use self::domains::Domains;
pub use self::domains::{Hosts, StartError};
use crate::{InjectError, LivePods, PodSetInfo, reserved, template};

/// When to look again at a pod that waits for a node. Its place is being moved, which wakes its job sooner, unless the
/// node recovers first.
pub const NODE_RETRY: Duration = Duration::from_secs(2);

/// The places of a Workload's pinned pod sets, and which of them are free.
#[derive(Default)]
pub struct Pins(HashMap<String, Domains>);

impl Pins {
    /// `pods` are those that carry the Workload's name.
    pub fn new(workload: &Workload, pods: &[Arc<Pod>], now: Timestamp) -> Self {
        let occupants = pods.iter().map(Arc::as_ref).filter(move |pod| {
            // A pod that is being deleted can no longer be bound to a node.
            let never_starts = || pod.metadata.is_deleting() && pod.node_name().is_empty();
            !LivePods::one(pod, now).have_stopped() && !never_starts()
        });
        let domains = |pod_set: &PodSet| {
            let own = occupants.clone().filter(|pod| pod.metadata.label(label::POD_SET) == Some(&pod_set.name));
            Some((pod_set.name.clone(), Domains::new(workload, pod_set, own)?))
        };
        Self(workload.spec.pod_sets.iter().filter_map(domains).collect())
    }

    /// Gives a pod's JSON all that its admission adds, and a place if its pod set is pinned.
    pub fn start(&mut self, pod: &mut Value, info: &PodSetInfo, hosts: Hosts) -> Result<(), StartError> {
        info.inject_pod(pod)?;
        let read = PodTemplate::deserialize(&*pod).unwrap_or_default();
        template::add(pod, &PodSetUpdate { tolerations: read.spec.device_tolerations(), ..PodSetUpdate::default() })?;
        if let Some(domains) = self.0.get_mut(&info.update.name) {
            domains.pin(pod, &read, info, hosts)?;
            // The scheduler chose its node with the Reservations in view.
            if domains.is_by_host() && pod["metadata"]["annotations"][names::UNPINNED].is_null() {
                return Ok(());
            }
        }
        Ok(reserved::require(pod, &info.unreserved).map_err(InjectError::from)?)
    }
}

/// The pods that are pinned where their Workload has no place for them any more. Of those that share a domain, the
/// ones that are bound stay, and then the oldest.
pub fn misplaced<'a>(workload: &Workload, pods: &'a [Arc<Pod>]) -> Vec<&'a Pod> {
    let mut misplaced = Vec::new();
    for assignment in workload.reservation().into_iter().flat_map(|admission| &admission.pod_set_assignments) {
        let Some(placement) = assignment.placement() else { continue };
        let is_pinned = |pod: &&Pod| {
            let meta = &pod.metadata;
            meta.label(label::POD_SET) == Some(&assignment.name)
                && !(meta.is_deleting() || pod.has_ended() || pod.is_gated())
                && !meta.annotations.contains_key(names::UNPINNED)
        };
        let mut by_domain = HashMap::<_, Vec<_>>::new();
        for pod in pods.iter().map(Arc::as_ref).filter(is_pinned) {
            if let Some(values) = domains::selected(&placement.levels, pod) {
                by_domain.entry(values).or_default().push(pod);
            }
        }
        let mut places = HashMap::<_, usize>::new();
        for domain in &placement.domains {
            *places.entry(&domain.values).or_default() += usize::try_from(domain.count).unwrap_or(0);
        }
        for (values, mut pods) in by_domain {
            let places = places.get(&values).copied().unwrap_or(0);
            if pods.len() > places {
                pods.sort_by_cached_key(|pod| (pod.node_name().is_empty(), pod.metadata.created(), pod.metadata.key()));
                misplaced.extend(pods.split_off(places));
            }
        }
    }
    misplaced.sort_by(|a, b| a.metadata.name.cmp(&b.metadata.name));
    misplaced
}
