//! Shows a job's slices to the rest of the scheduler as Workloads that share nothing: the current one whole, its
//! replacement for the growth alone, and one that is superseded not at all. So no quota counts twice.
//!
//! The job's controller withdraws a replacement before it lets the base give anything up. So a base still holds all that
//! an admission counted on when that lands.

use std::{collections::BTreeMap, sync::Arc};

use berth_api::{
    Amount, Key,
    kueue::{Admission, SliceRole, Workload, current_slice},
    pod::PodSpec,
};

use super::{reassignments::Reassignment, scheduler::Scheduler};
use crate::{
    PodDefaults, PodInfo,
    demand::{Demand, Growth, Obstacle, times},
};

impl Scheduler {
    /// `defaults` gives what the API server would add to a pod of this Workload.
    pub fn set_workload(&mut self, key: &Key, workload: Option<&Workload>, defaults: &dyn Fn(&PodSpec) -> PodDefaults) {
        let left = self.workloads.slices.jobs.remove(key);
        if let Some(slices) = left.as_ref().and_then(|job| self.workloads.slices.of_job.get_mut(job)) {
            slices.retain(|slice| slice.metadata.key() != *key);
            self.workloads.slices.bases.remove(key);
        }
        let slice = workload.filter(|workload| workload.is_slice() && !workload.is_finished());
        let joined = slice.map(Workload::pods_key);
        if let Some((slice, job)) = slice.zip(joined.as_ref()) {
            self.workloads.slices.of_job.entry(job.clone()).or_default().push(Arc::new(slice.clone()));
            self.workloads.slices.jobs.insert(key.clone(), job.clone());
        } else {
            self.observe_workload(key, workload, defaults, &|demand| demand);
        }
        for job in left.iter().filter(|job| joined.as_ref() != Some(job)).chain(&joined) {
            self.observe_slices(job, defaults);
        }
    }

    pub(super) fn under_current_slice(&self, mut pod: PodInfo) -> PodInfo {
        if let Some((owner, _)) = &mut pod.owner
            && let Some(current) = self.workloads.slices.current.get(owner)
        {
            owner.clone_from(current);
        }
        pod
    }

    fn observe_slices(&mut self, job: &Key, defaults: &dyn Fn(&PodSpec) -> PodDefaults) {
        let slices = self.workloads.slices.of_job.remove(job).unwrap_or_default();
        let current = current_slice(&slices);
        let now = current.map(|slice| slice.metadata.key());
        let before = match &now {
            Some(key) => self.workloads.slices.current.insert(job.clone(), key.clone()),
            None => self.workloads.slices.current.remove(job),
        };
        self.ledger.nodes.hand_over_pods(before.as_ref().unwrap_or(job), now.as_ref().unwrap_or(job));

        // Only one can have the base's quota, and one whose admission may be on its way keeps it.
        let base = current.filter(|base| base.is_admitted());
        let replacements = slices.iter().filter(|slice| base.is_some_and(|base| slice.replaces(base)));
        let grows =
            replacements.max_by_key(|it| (it.holds_quota(), self.ledger.workload(&it.metadata.key()).is_some()));
        for slice in &slices {
            let key = slice.metadata.key();
            self.workloads.slices.bases.remove(&key);
            match (slice.role_among(&slices), base.filter(|_| grows.is_some_and(|it| Arc::ptr_eq(it, slice)))) {
                (SliceRole::Current, _) => self.observe_workload(&key, Some(slice), defaults, &|demand| demand),
                (SliceRole::Superseded | SliceRole::Past, _) => self.observe_workload(&key, None, defaults, &|it| it),
                (SliceRole::Replacement, Some(base)) => {
                    self.workloads.slices.bases.insert(key.clone(), base.clone());
                    self.observe_workload(&key, Some(&slice.growth_over(base)), defaults, &|it| added(it, slice, base));
                }
                (SliceRole::Replacement, None) => self.observe_workload(&key, Some(slice), defaults, &held_back),
            }
        }
        if !slices.is_empty() {
            self.workloads.slices.of_job.insert(job.clone(), slices);
        }
    }

    /// What is written for an admission that the scheduler has decided. That of a growth gains what its base holds.
    pub(super) fn in_full(&self, key: &Key, admission: Admission) -> Admission {
        let Some(base) = self.workloads.slices.bases.get(key) else { return admission };
        let mut base = Workload::clone(base);
        if let Some(Reassignment::Ready(moved)) = self.reassignments.open.get(&base.metadata.key()) {
            base.status.admission = Some(moved.clone());
        }
        base.grown_by(admission)
    }
}

fn held_back(demand: Demand) -> Demand {
    Demand { obstacle: Some(Obstacle::NotRequeued), ..demand }
}

/// The new pods get the flavors of those that run, and the same charge, so that all the places of a pod set are equal.
fn added(mut demand: Demand, replacement: &Workload, base: &Workload) -> Demand {
    let shrinks = replacement.spec.pod_sets.iter().any(|it| replacement.needed(it) < base.pods_held(&it.name));
    if shrinks || base.eviction().is_some() || base.metadata.is_deleting() || !base.spec.active {
        return held_back(demand);
    }
    let (mut flavors, mut whole) = (BTreeMap::new(), BTreeMap::<_, Amount>::new());
    for pod_set in &mut demand.pod_sets {
        let Some(held) = base.assignment(&pod_set.name) else { continue };
        let assigned = Amount::from(base.charged(held).0);
        if assigned > 0 {
            let usage = held.resource_usage.iter().filter(|(resource, _)| *resource != "pods");
            pod_set.per_pod = usage.map(|(name, total)| (name.clone(), total.amount(name).max(0) / assigned)).collect();
        }
        for (resource, flavor) in &held.flavors {
            let more = times(pod_set.per_pod(resource).unwrap_or(0), pod_set.count);
            *whole.entry((flavor.clone(), resource.clone())).or_default() += base.still_held(held, resource) + more;
        }
        flavors.insert(pod_set.name.clone(), held.flavors.values().cloned().collect());
    }
    // It would count as having started with its base, and so could not be taken back as backfill.
    Demand { growth: Some(Arc::new(Growth { base: base.metadata.key(), flavors, whole })), is_movable: false, ..demand }
}
