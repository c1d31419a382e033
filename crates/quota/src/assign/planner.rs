//! One Workload and its queue: which flavors it may use, and which quota it may count on.

use berth_api::{
    Amount, Quantity,
    kueue::{BorrowPolicy, FlavorReason, PendingReason, ReclaimWithinCohort},
};
use jiff::Timestamp;

use crate::{
    Policy,
    demand::{Demand, Growth, PodSetDemand, times},
    ledger::{FlavorResource, Group, Ledger, Owner, Queue, QuotaNodeId, Seniority, Trial, View},
    preempt::Preemptor,
    stay::Stay,
};

#[derive(Clone)]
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
    /// It leaves alone the nodes that are kept for Workloads above this.
    pub(crate) seniority: Seniority,
    /// Whether to say that nodes lack room even while the quota does, so that its reason does not come and go.
    pub(crate) lacked_nodes: bool,
    pub(crate) stay: Stay,
    pub(crate) backfill: Backfill,
}

/// The terms on which a Workload may use room that is kept for another.
#[derive(Clone, Copy)]
pub(crate) struct Backfill {
    pub(crate) gone_by: Timestamp,
    /// Whether it agrees to be evicted when the owner can start.
    pub(crate) is_evictable: bool,
}

impl Backfill {
    pub(crate) const NONE: Self = Self { gone_by: Timestamp::MAX, is_evictable: false };

    /// `start` is worked out only for a Workload that has a limit.
    pub(crate) fn ends_by(self, start: impl FnOnce() -> Timestamp) -> bool {
        self.gone_by < Timestamp::MAX && self.gone_by <= start()
    }
}

/// Room that a waiting Workload of this queue could use.
pub(crate) type Awaited = (QuotaNodeId, FlavorResource, Amount);

impl Planner<'_> {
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

    pub(crate) fn may_backfill(&self, owner: &Owner, start: impl FnOnce() -> Timestamp) -> bool {
        (self.backfill.is_evictable && owner.may_evict_backfill(self.ledger, self.queue.id, self.seniority))
            || self.backfill.ends_by(start)
    }

    /// This Workload as one that room has been kept for since then.
    pub(crate) fn as_owner(&self, since: Timestamp, borrows: bool) -> Owner {
        let ceilings = self.preemptor.map(|it| (it.ceilings.own_queue, it.ceilings.reclaim));
        let ceilings = ceilings.unwrap_or((Seniority::MIN, Seniority::MIN));
        let may_preempt = self.demand.may_preempt();
        Owner { queue: self.queue.id, seniority: self.seniority, since, borrows, may_preempt, ceilings }
    }

    /// The cap for each user that it would break with these counts.
    pub(crate) fn broken_cap(&self, counts: &[i32]) -> Option<PendingReason> {
        let (Self { ledger, queue, demand, .. }, user) = (self, &self.demand.user);
        let rules = ledger.policies.of(&queue.name).filter(|_| !user.is_empty() && !demand.is_opportunistic())?;
        let (jobs, wanted) = (demand.growth.is_none().into(), |resource: &str| demand.total(resource, counts));
        ledger.users.broken_cap((&queue.name, rules), user, jobs, wanted, &ledger.names)
    }

    pub(super) fn mismatch(&self, pod_set: &PodSetDemand, flavor: &str) -> Option<FlavorReason> {
        let of_growth = self.demand.growth.as_ref().and_then(|growth| self.rules_out(growth, pod_set, flavor));
        of_growth.or_else(|| pod_set.shape.mismatch(flavor, self.ledger.nodes.flavors.get(flavor)?))
    }

    /// A job grows on its own flavors, and only to a size that the queue could ever hold.
    fn rules_out(&self, growth: &Growth, pod_set: &PodSetDemand, flavor: &str) -> Option<FlavorReason> {
        if !growth.flavors.get(&pod_set.name)?.contains(flavor) {
            return Some(FlavorReason::RunsElsewhere { flavor: flavor.to_owned() });
        }
        self.queue.flavor_resources().filter(|_| pod_set.count > 0).find_map(|fr| {
            let (_, resource) = Some(self.ledger.names.of(fr)).filter(|(of, _)| *of == flavor)?;
            let (key, most) = ((flavor.to_owned(), resource.to_owned()), self.ledger.tree.capacity(self.queue.id, fr));
            let whole = *growth.whole.get(&key).filter(|whole| **whole > most)?;
            let [request, most] = [whole, most].map(|amount| Quantity::of(resource, amount));
            Some(FlavorReason::TooLarge { flavor: key.0, resource: key.1, request, most })
        })
    }

    /// Whether no node can be of both flavors.
    pub(super) fn contradicts(&self, one: &str, other: &str) -> bool {
        let flavors = &self.ledger.nodes.flavors;
        flavors.get(one).zip(flavors.get(other)).is_some_and(|(one, other)| {
            one.spec
                .node_labels
                .iter()
                .any(|(key, value)| other.spec.node_labels.get(key).is_some_and(|its| its != value))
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
    let wanted = |(i, resource): (usize, &String)| Some((i, times(pod_set.per_pod(resource)?, count)));
    group.resources.iter().enumerate().filter_map(wanted).collect()
}
