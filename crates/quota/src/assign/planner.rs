//! One Workload and its queue: which flavors it may use, and which quota it may count on.

use berth_api::{
    Amount,
    kueue::{Admission, BorrowPolicy, FlavorReason, ReclaimWithinCohort},
};

use super::assignment::Assignment;
use crate::{
    Policy,
    demand::{Demand, PodSetDemand, times},
    ledger::{FlavorResource, Group, Ledger, Queue, QuotaNodeId, Trial, View},
    preempt::{Preemptor, Victim},
};

pub(crate) struct Planner<'a> {
    pub(crate) ledger: &'a Ledger,
    pub(crate) policy: &'a Policy,
    pub(crate) queue: &'a Queue,
    pub(crate) demand: &'a Demand,
    /// Nothing if it could evict no one at all.
    pub(crate) preemptor: Option<Preemptor<'a>>,
    /// The ledger once the evictions under way are over, with any reservations that bind this Workload.
    pub(crate) projected: Trial<'a>,
    /// What ordinary Workloads wait for, which an opportunistic one must leave alone.
    pub(crate) awaited: &'a [Awaited],
}

/// Room that a waiting Workload of this queue could use.
pub(crate) type Awaited = (QuotaNodeId, FlavorResource, Amount);

impl Planner<'_> {
    /// Takes up a recorded nomination: the same flavors, and whatever victims are still needed. Nothing if the queue or
    /// the Workload has changed so that it no longer applies.
    pub(crate) fn resume(&self, admission: &Admission) -> Option<(Assignment, Vec<Victim>)> {
        let given = &admission.pod_set_assignments;
        if admission.cluster_queue != *self.queue.name || given.len() != self.demand.pod_sets.len() {
            return None;
        }
        let mut assignment = Assignment::default();
        for (pod_set, given) in self.demand.pod_sets.iter().zip(given) {
            let allowed = pod_set.fewest()..=pod_set.count;
            let count =
                given.count.filter(|&count| allowed.contains(&count) && self.uncovered(pod_set, count).is_none())?;
            let mut takes = Vec::new();
            for group in &self.queue.groups {
                for (i, amount) in wanted_of(group, pod_set, count) {
                    let flavor =
                        given.flavors.get(&group.resources[i]).filter(|name| self.mismatch(pod_set, name).is_none())?;
                    takes.push((group.flavors.iter().find(|(name, _)| name == flavor)?.1[i], amount));
                }
            }
            assignment.push(count, takes);
        }
        let has_room = self.projected.fits(self.queue.id, &assignment.usage);
        let victims = if has_room { Vec::new() } else { self.preemptor.as_ref()?.victims(&assignment.usage)? };
        Some((assignment, victims))
    }

    /// Whether each pod set, by itself and at its smallest, has room now in some flavor. If not, nothing could admit it.
    pub(crate) fn could_fit(&self) -> bool {
        let (current, queue, demand) = (self.ledger.trial(View::Current), self.queue, self.demand);
        let fits = |pod_set: &PodSetDemand, group: &Group| {
            let wanted = wanted_of(group, pod_set, pod_set.fewest());
            let has_room = |frs: &[_]| wanted.iter().all(|&(i, amount)| current.has_room(queue.id, frs[i], amount));
            wanted.is_empty() || group.flavors.iter().any(|(_, frs)| has_room(frs))
        };
        demand.pod_sets.iter().all(|pod_set| queue.groups.iter().all(|group| fits(pod_set, group)))
    }

    pub(super) fn mismatch(&self, pod_set: &PodSetDemand, flavor: &str) -> Option<FlavorReason> {
        pod_set.placement.mismatch(flavor, self.ledger.declarations.flavors.get(flavor)?)
    }

    /// Whether no node can be of both flavors.
    pub(super) fn contradicts(&self, one: &str, other: &str) -> bool {
        let flavors = &self.ledger.declarations.flavors;
        flavors.get(one).zip(flavors.get(other)).is_some_and(|(one, other)| {
            one.node_labels.iter().any(|(key, value)| other.node_labels.get(key).is_some_and(|its| its != value))
        })
    }

    /// Whether the flavor that a pod set gets of one resource group can rule out a flavor of another.
    pub(super) fn has_contradictions(&self) -> bool {
        let groups = &self.queue.groups;
        groups.iter().enumerate().any(|(g, group)| {
            let mut earlier = groups[..g].iter().flat_map(|earlier| &earlier.flavors);
            earlier.any(|(one, _)| group.flavors.iter().any(|(other, _)| self.contradicts(one, other)))
        })
    }

    /// A resource that it requests and the queue has no quota for.
    pub(super) fn uncovered(&self, pod_set: &PodSetDemand, count: i32) -> Option<String> {
        let is_uncovered =
            |(name, amount): &&(String, Amount)| times(*amount, count) > 0 && !self.queue.settings.spec.covers(name);
        let uncovered =
            pod_set.per_pod.iter().find(is_uncovered).filter(|_| !self.policy.resources.ignores_undeclared());
        uncovered.map(|(name, _)| name.clone())
    }

    /// The positions of a group's flavors, in the order in which they are tried.
    pub(super) fn flavor_order(&self, group: &Group, pod_set: &PodSetDemand, wanted: &[(usize, Amount)]) -> Vec<usize> {
        let timed_out = group.flavors.iter().position(|(name, _)| self.demand.timed_out_on.contains(name));
        let mut order: Vec<_> = (0..group.flavors.len()).collect();
        order.rotate_left(timed_out.map_or(0, |i| i + 1));
        // No pods fit anywhere, but the job may add some, and they will be tied to this flavor.
        if wanted.iter().all(|(_, amount)| *amount == 0) {
            let (tree, one_pod) = (&self.ledger.tree, wanted_of(group, pod_set, 1));
            order.sort_by_key(|&f| {
                one_pod.iter().any(|&(i, amount)| amount > tree.capacity(self.queue.id, group.flavors[f].1[i]))
            });
        }
        order
    }

    /// Whether there is room at this moment. There must be in `projected` too.
    pub(super) fn has_room_now(&self, fr: FlavorResource, amount: Amount) -> bool {
        let has_room = |view| self.ledger.trial(view).has_room(self.queue.id, fr, amount);
        has_room(View::Current) && has_room(View::WithOpportunistic)
    }

    /// Whether it may preempt for this much now. A cohort's quota counts only as far as that cohort leaves it unused.
    pub(super) fn has_right_to(&self, fr: FlavorResource, amount: Amount) -> bool {
        let (tree, me) = (&self.ledger.tree, self.queue.id);
        amount <= tree.quota(me, fr).subtree
            || self.projected.owner(me, fr, amount).is_some_and(|owner| tree.node(owner).parent.is_some())
            || preempts_while_borrowing(self.ledger, self.queue)
    }

    /// Whether taking this much would leave a waiting Workload short, or shorter than it is.
    pub(super) fn is_awaited(&self, fr: FlavorResource, amount: Amount) -> bool {
        if self.awaited.is_empty() {
            return false;
        }
        let before = self.ledger.trial(View::WithOpportunistic);
        let mut after = before.clone();
        after.change(self.queue.id, fr, amount);
        let mut of_resource = self.awaited.iter().filter(|awaited| awaited.1 == fr);
        of_resource.any(|&(queue, _, needed)| after.free(queue, fr) < before.free(queue, fr).min(needed))
    }
}

/// Whether a queue could ever preempt for this much: it is within the quota of the queue or of a cohort below the
/// root, or the queue may preempt while it borrows.
pub(crate) fn may_have_right_to(ledger: &Ledger, queue: &Queue, fr: FlavorResource, amount: Amount) -> bool {
    let mut owners = ledger.tree.path(queue.id).filter(|&id| id == queue.id || ledger.tree.node(id).parent.is_some());
    owners.any(|id| amount <= ledger.tree.quota(id, fr).subtree) || preempts_while_borrowing(ledger, queue)
}

fn preempts_while_borrowing(ledger: &Ledger, queue: &Queue) -> bool {
    let rules = queue.settings.spec.preemption;
    rules.borrow_within_cohort.policy != BorrowPolicy::Never
        || (ledger.is_fair && rules.reclaim_within_cohort != ReclaimWithinCohort::Never)
}

/// What a pod set wants of a group's resources, by their position in it.
pub(super) fn wanted_of(group: &Group, pod_set: &PodSetDemand, count: i32) -> Vec<(usize, Amount)> {
    let per_pod = |resource: &String| match resource.as_str() {
        "pods" => Some(1),
        _ => pod_set.per_pod.iter().find(|(name, _)| name == resource).map(|(_, amount)| *amount),
    };
    group.resources.iter().enumerate().filter_map(|(i, resource)| Some((i, times(per_pod(resource)?, count)))).collect()
}
