//! The Workload: one request for quota.

mod dispatch;
mod nomination;
mod pending;
mod preemption;
mod run_time;
mod similarity;
mod slices;
mod spec;
mod status;
mod transitions;

pub use dispatch::{Dispatch, PreemptionTurn, Prospect, WorkerReason};
pub use nomination::{Nomination, NominationTooLarge};
pub use pending::{FlavorReason, InactiveReason, PendingReason};
pub use preemption::{PreemptedBy, PreemptionReason};
pub use run_time::{PolicyLimit, RunTime, expected_run_time};
pub use slices::{SliceRole, current_slice, is_elastic};
pub use spec::*;
pub use status::*;
pub use transitions::Eviction;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;

use super::names::{annotation, condition, label, reason};
use crate::{Amount, Condition, Key, Object};

pub type Workload = Object<WorkloadSpec, WorkloadStatus>;

impl Workload {
    pub fn local_queue(&self) -> Key {
        Key::new(&self.metadata.namespace, &self.spec.queue_name)
    }

    pub fn priority(&self) -> i32 {
        self.spec.priority.unwrap_or(0)
    }

    pub fn priority_class(&self) -> &str {
        self.spec.priority_class_ref.as_ref().map_or("", |class| &class.name)
    }

    /// Nothing for one that was made by hand, or for a group of pods that nothing else owns.
    pub fn job(&self) -> Option<&OwnerReference> {
        match self.metadata.annotation(crate::pod::names::IS_GROUP_WORKLOAD) {
            Some(_) => self.metadata.owner_references.iter().find(|owner| owner.kind != "Pod"),
            None => self.metadata.controller(),
        }
    }

    pub fn submitter(&self) -> Option<&str> {
        self.metadata.annotation(annotation::SUBMITTER)
    }

    /// Whether it may be restarted on other nodes.
    pub fn is_movable(&self) -> bool {
        self.metadata.label(label::MOVABLE) == Some("true")
    }

    /// The quota set aside for it. That stays on record once it has finished.
    pub fn reservation(&self) -> Option<&Admission> {
        self.status.admission.as_ref().filter(|_| self.status.conditions.is_true(condition::QUOTA_RESERVED))
    }

    pub fn holds_quota(&self) -> bool {
        self.reservation().is_some() && !self.is_finished()
    }

    pub fn is_admitted(&self) -> bool {
        self.reservation().is_some() && self.status.conditions.is_true(condition::ADMITTED)
    }

    pub fn is_finished(&self) -> bool {
        self.status.conditions.is_true(condition::FINISHED)
    }

    /// Stays true from an eviction until the next reservation.
    pub fn eviction(&self) -> Option<&Condition> {
        self.status.conditions.if_true(condition::EVICTED)
    }

    /// The eviction with which the queue gave up on it. One that a person has deactivated is only on hold.
    pub fn deactivation_by_queue(&self) -> Option<&Condition> {
        self.eviction().filter(|eviction| !self.spec.active && eviction.reason.starts_with("DeactivatedDueTo"))
    }

    /// The job that it is a spare worker of, if it runs only on idle quota.
    pub fn opportunist_of(&self) -> Option<Key> {
        self.metadata.label(label::OPPORTUNISTIC).map(|job| Key::new(&self.metadata.namespace, job))
    }

    pub fn times_preempted(&self) -> i32 {
        let counts = self.status.scheduling_stats.iter().flat_map(|stats| &stats.evictions);
        counts.filter(|seen| seen.reason == reason::PREEMPTED).fold(0, |sum, seen| seen.count.saturating_add(sum))
    }

    /// The controllers that keep it out of its queue.
    pub fn gated_by(&self) -> Option<&str> {
        self.metadata.annotation(annotation::ADMISSION_GATED_BY).filter(|gates| !gates.is_empty())
    }

    pub fn has_passed_checks(&self) -> bool {
        self.status.admission_checks.iter().all(|check| check.state == CheckState::Ready)
    }

    pub fn is_placement_delayed(&self) -> bool {
        self.reservation().is_some_and(|it| it.pod_set_assignments.iter().any(PodSetAssignment::is_placement_delayed))
    }

    pub fn checks_in(&self, state: CheckState) -> impl Iterator<Item = &AdmissionCheckState> {
        self.status.admission_checks.iter().filter(move |check| check.state == state)
    }

    /// How many of a pod set's pods no longer need quota.
    pub fn reclaimable(&self, pod_set: &str) -> i32 {
        self.status.reclaimable_pods.iter().find(|pods| pods.name == pod_set).map_or(0, |pods| pods.count)
    }

    /// How many of a pod set's pods still need quota.
    pub fn needed(&self, pod_set: &PodSet) -> i32 {
        pod_set.count.saturating_sub(self.reclaimable(&pod_set.name)).max(0)
    }

    /// The flavor, resource and amount of all that its reservation is still charged for.
    pub fn charges(&self) -> impl Iterator<Item = (&str, &str, Amount)> {
        self.reservation().into_iter().flat_map(|admission| &admission.pod_set_assignments).flat_map(|assignment| {
            let flavors = assignment.flavors.iter();
            flavors
                .map(|(resource, flavor)| (flavor.as_str(), resource.as_str(), self.still_held(assignment, resource)))
        })
    }

    /// What an assignment holds of a resource, less that of the pods that are done.
    pub fn still_held(&self, assignment: &PodSetAssignment, resource: &str) -> Amount {
        let total = assignment.resource_usage.get(resource).map_or(0, |total| total.amount(resource)).max(0);
        let (assigned, charged) = self.charged(assignment);
        if charged < assigned { total * Amount::from(charged) / Amount::from(assigned) } else { total }
    }

    /// How many pods an assignment was made for, and how many of them are still charged.
    pub fn charged(&self, assignment: &PodSetAssignment) -> (i32, i32) {
        let pod_set = self.spec.pod_sets.iter().find(|pod_set| pod_set.name == assignment.name);
        let assigned = assignment.count.or(pod_set.map(|pod_set| pod_set.count)).unwrap_or(0);
        (assigned, pod_set.map_or(assigned, |pod_set| self.needed(pod_set).min(assigned)))
    }
}
