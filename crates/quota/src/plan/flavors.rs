//! Chooses a flavor for each pod set and resource group.

use std::{cmp::Reverse, collections::BTreeMap};

use berth_api::{
    Amount, Quantity,
    kueue::{Admission, BorrowPolicy, PodSetAssignment, Preference, ReclaimWithinCohort, Search},
};

use super::{Planner, Until};
use crate::{
    Cause, Misfit,
    demand::{Demand, PodSetDemand, times},
    ledger::{Group, Ledger, Queue, Slot, Slots, Usage, View},
};

/// How well a request fits, from worst to best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Fit {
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
pub(super) type Takes = Vec<(Slot, Amount)>;

/// A flavor for each pod set and resource group. All three are given by their positions.
pub(super) type Combination = BTreeMap<(usize, usize), usize>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Assignment {
    /// For each pod set: its count, and what it takes.
    pod_sets: Vec<(i32, Takes)>,
    pub(crate) usage: Usage,
    /// The worst over its flavors.
    pub(crate) fit: Fit,
    pub(crate) borrow_level: u32,
}

impl Assignment {
    /// What it is given in no amount.
    pub(crate) fn unused(&self) -> Vec<Slot> {
        let takes = self.pod_sets.iter().flat_map(|(_, takes)| takes);
        takes.filter(|(_, amount)| *amount == 0).map(|&(slot, _)| slot).collect()
    }

    pub(crate) fn to_admission(&self, queue: &str, demand: &Demand, slots: &Slots) -> Admission {
        let pod_set = |(pod_set, (count, takes)): (&PodSetDemand, &(i32, Takes))| {
            let mut assignment =
                PodSetAssignment { name: pod_set.name.clone(), count: Some(*count), ..Default::default() };
            for &(slot, amount) in takes {
                let (flavor, resource) = slots.names(slot);
                assignment.flavors.insert(resource.to_owned(), flavor.to_owned());
                assignment.resource_usage.insert(resource.to_owned(), Quantity::of(resource, amount));
            }
            assignment
        };
        let pod_set_assignments = demand.pod_sets.iter().zip(&self.pod_sets).map(pod_set).collect();
        Admission { cluster_queue: queue.to_owned(), pod_set_assignments }
    }
}

struct Choice {
    takes: Takes,
    fit: Fit,
    borrow_level: u32,
}

/// Why a Workload must wait, and for what.
pub(super) type Shortfall = (Cause, Until);

impl Planner<'_> {
    /// Gives each pod set in turn its best flavors, or those that are `chosen`. There is a shortfall unless that fits
    /// now, and an error if it would not even on an idle tree. `contended` gathers what it would take of each flavor
    /// that was looked at.
    pub(super) fn assign(
        &self,
        counts: &[i32],
        chosen: &Combination,
        contended: &mut Takes,
    ) -> Result<(Assignment, Option<Shortfall>), Shortfall> {
        let mut assignment =
            Assignment { pod_sets: Vec::new(), usage: Usage::default(), fit: Fit::Now, borrow_level: 0 };
        let mut cause = None;
        for (pod_set, &count) in self.demand.pod_sets.iter().zip(counts) {
            if let Some(resource) = self.uncovered(pod_set, count) {
                return Err((Cause::Uncovered { pod_set: pod_set.name.clone(), resource }, Until::Redeclared));
            }
        }
        for (p, (pod_set, &count)) in self.demand.pod_sets.iter().zip(counts).enumerate() {
            let mut takes: Takes = Vec::new();
            for (g, group) in self.queue.groups.iter().enumerate() {
                let wanted = wanted_of(group, pod_set, count);
                if wanted.is_empty() {
                    continue;
                }
                let order =
                    chosen.get(&(p, g)).map_or_else(|| self.flavor_order(group, pod_set, &wanted), |&f| vec![f]);
                // The labels of the pod set's earlier flavors go into its node selector.
                let (flavors, ruled_out): (Vec<_>, Vec<_>) =
                    order.into_iter().map(|f| &group.flavors[f]).partition(|(name, _)| {
                        !takes.iter().any(|&(slot, _)| self.contradicts(self.ledger.slots.names(slot).0, name))
                    });
                let mut misfits: Vec<_> =
                    ruled_out.iter().map(|(name, _)| Misfit::Affinity { flavor: name.clone() }).collect();
                let choice =
                    self.choose(flavors.into_iter(), pod_set, &wanted, &assignment.usage, &mut misfits, contended);
                let no_flavor = || Cause::NoFlavor { pod_set: pod_set.name.clone(), misfits };
                let Some(choice) = choice else {
                    // An earlier choice may be in the way, and might be another the next time.
                    let until = if assignment.pod_sets.is_empty() && ruled_out.is_empty() {
                        Until::Redeclared
                    } else {
                        Until::AnyChange
                    };
                    return Err((no_flavor(), until));
                };
                if choice.fit < assignment.fit {
                    (assignment.fit, cause) = (choice.fit, Some(no_flavor()));
                }
                assignment.borrow_level = assignment.borrow_level.max(choice.borrow_level);
                choice.takes.iter().for_each(|&(slot, amount)| assignment.usage.add(slot, amount));
                takes.extend(choice.takes);
            }
            assignment.pod_sets.push((count, takes));
        }
        let shortfall = cause.map(|cause| (cause, self.until(assignment.fit, contended)));
        Ok((assignment, shortfall))
    }

    fn until(&self, fit: Fit, contended: &Takes) -> Until {
        // Where others' usage steers the outcome in more ways than by leaving room, any change may matter.
        if self.policy.fair_sharing.is_some() || self.demand.pod_sets.len() > 1 || self.has_contradictions() {
            return Until::AnyChange;
        }
        // What there is room for matters only to one that is about to go, or that could evict whoever borrows it.
        let reclaims = self.queue.terms.spec.preemption.reclaim_within_cohort != ReclaimWithinCohort::Never;
        let all_matter = fit > Fit::NoVictims || (fit == Fit::NoVictims && reclaims);
        let is_short = |slot, amount| {
            View::ALL.into_iter().any(|view| !self.ledger.tree.has_room(self.queue.node, slot, amount, view))
        };
        let awaited = contended.iter().filter(|&&(slot, amount)| all_matter || is_short(slot, amount));
        Until::Moved(awaited.map(|&(slot, _)| slot).collect())
    }

    /// Nothing if the queue or the Workload has changed so that the admission no longer applies.
    pub(super) fn assign_as(&self, admission: &Admission) -> Option<Assignment> {
        let given = &admission.pod_set_assignments;
        if admission.cluster_queue != *self.queue.name || given.len() != self.demand.pod_sets.len() {
            return None;
        }
        let mut pod_sets = Vec::new();
        for (pod_set, given) in self.demand.pod_sets.iter().zip(given) {
            let allowed = pod_set.min_count.unwrap_or(pod_set.count)..=pod_set.count;
            let count =
                given.count.filter(|&count| allowed.contains(&count) && self.uncovered(pod_set, count).is_none())?;
            let mut takes = Vec::new();
            for group in &self.queue.groups {
                for (i, amount) in wanted_of(group, pod_set, count) {
                    let flavor =
                        given.flavors.get(&group.resources[i]).filter(|name| self.misfit(pod_set, name).is_none())?;
                    takes.push((group.flavors.iter().find(|(name, _)| name == flavor)?.1[i], amount));
                }
            }
            pod_sets.push((count, takes));
        }
        let usage = pod_sets.iter().flat_map(|(_, takes)| takes).copied().collect();
        Some(Assignment { pod_sets, usage, fit: Fit::Draining, borrow_level: 0 })
    }

    pub(super) fn misfit(&self, pod_set: &PodSetDemand, flavor: &str) -> Option<Misfit> {
        pod_set.placement.misfit(flavor, self.ledger.flavors.get(flavor)?)
    }

    /// Whether no node can be of both flavors.
    pub(super) fn contradicts(&self, one: &str, other: &str) -> bool {
        let both = self.ledger.flavors.get(one).zip(self.ledger.flavors.get(other));
        both.is_some_and(|(one, other)| {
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

    fn uncovered(&self, pod_set: &PodSetDemand, count: i32) -> Option<String> {
        let is_uncovered =
            |(name, amount): &&(String, Amount)| times(*amount, count) > 0 && !self.queue.terms.spec.covers(name);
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
                one_pod.iter().any(|&(i, amount)| amount > tree.capacity(self.queue.node, group.flavors[f].1[i]))
            });
        }
        order
    }

    /// `so_far` is what earlier pod sets take.
    fn choose<'f>(
        &self,
        flavors: impl Iterator<Item = &'f (String, Vec<Slot>)>,
        pod_set: &PodSetDemand,
        wanted: &[(usize, Amount)],
        so_far: &Usage,
        misfits: &mut Vec<Misfit>,
        contended: &mut Takes,
    ) -> Option<Choice> {
        let fungibility = self.queue.terms.spec.flavor_fungibility;
        let mut best: Option<Choice> = None;
        for (name, slots) in flavors {
            if let Some(misfit) = self.misfit(pod_set, name) {
                misfits.push(misfit);
                continue;
            }
            let takes: Vec<_> = wanted.iter().map(|&(i, amount)| (slots[i], amount)).collect();
            let total = takes.iter().map(|&(slot, amount)| (slot, amount + so_far.get(slot))).collect();
            let Some((fit, borrow_level)) = self.try_flavor(&total, misfits) else { continue };
            contended.extend(total.iter());

            let choice = Choice { takes, fit, borrow_level };
            let good_enough = match fit {
                Fit::Now => true,
                Fit::Preempt | Fit::Reclaim | Fit::Draining => {
                    fungibility.when_can_preempt == Search::MayStopSearch && self.preempts()
                }
                Fit::InUse | Fit::NoVictims => false,
            };
            if good_enough && (borrow_level == 0 || fungibility.when_can_borrow == Search::MayStopSearch) {
                return Some(choice);
            }
            if best.as_ref().is_none_or(|best| self.merit(&choice) > self.merit(best)) {
                best = Some(choice);
            }
        }
        best
    }

    /// Any workable flavor beats one that is not. Among workable ones the queue says what matters more.
    fn merit(&self, choice: &Choice) -> impl Ord + use<> {
        let workable = choice.fit == Fit::Now || (choice.fit >= Fit::Preempt && self.preempts());
        let prefers_own_quota =
            self.queue.terms.spec.flavor_fungibility.preference == Some(Preference::PreemptionOverBorrowing);
        let level = Reverse(choice.borrow_level);
        (workable, (workable && prefers_own_quota).then_some(level), choice.fit, level)
    }

    /// Nothing if the flavor is too small even when idle.
    fn try_flavor(&self, total: &Usage, misfits: &mut Vec<Misfit>) -> Option<(Fit, u32)> {
        let (tree, node) = (&self.ledger.tree, self.queue.node);
        let describe = |slot, amount| {
            let (flavor, resource) = self.ledger.slots.names(slot);
            (flavor.to_owned(), resource.to_owned(), Quantity::of(resource, amount))
        };
        if let Some((slot, amount)) = total.iter().find(|&(slot, amount)| amount > tree.capacity(node, slot)) {
            let (flavor, resource, request) = describe(slot, amount);
            let most = Quantity::of(&resource, tree.capacity(node, slot));
            misfits.push(Misfit::TooLarge { flavor, resource, request, most });
            return None;
        }

        let later = self.view_after_draining();
        let mut fit = Fit::Now;
        for (slot, amount) in total.iter() {
            let has_room = |view| tree.has_room(node, slot, amount, view);
            let here = match [has_room(View::Held) && has_room(View::Filled), has_room(later)] {
                [true, true] if self.is_awaited(slot, amount) => {
                    let (flavor, resource, _) = describe(slot, amount);
                    misfits.push(Misfit::Awaited { flavor, resource });
                    fit = Fit::InUse;
                    continue;
                }
                [true, true] => continue,
                [false, true] => Fit::Draining,
                [_, false] if self.has_right_to(slot, amount) => Fit::NoVictims,
                [_, false] => Fit::InUse,
            };
            let (flavor, resource, request) = describe(slot, amount);
            misfits.push(Misfit::InUse { flavor, resource, request });
            fit = fit.min(here);
        }

        let mut snapshot = tree.snapshot();
        if fit == Fit::NoVictims
            && let Some(victims) = self.victims(total)
        {
            victims.iter().for_each(|victim| snapshot.remove(victim.node, &victim.holder.usage));
            fit = if victims.iter().any(|victim| victim.node == node) { Fit::Preempt } else { Fit::Reclaim };
            self.last_search.set(Some((total.clone(), victims)));
        }
        Some((fit, tree.borrow_level(node, total)))
    }

    /// Opportunistic Workloads give way only to ordinary ones.
    pub(super) fn view_after_draining(&self) -> View {
        if self.demand.opportunist_of.is_some() { View::Filled } else { View::Settled }
    }

    /// Whether taking this much would leave a waiting Workload short, or shorter than it is.
    pub(super) fn is_awaited(&self, slot: Slot, amount: Amount) -> bool {
        let tree = &self.ledger.tree;
        self.awaited.iter().filter(|awaited| awaited.1 == slot).any(|&(waiter, _, needed)| {
            let before = tree.free(waiter, slot, View::Filled);
            let mut snapshot = tree.snapshot_of(View::Filled);
            snapshot.add(self.queue.node, &Usage::from_iter([(slot, amount)]));
            tree.free(waiter, slot, View::Filled) < before.min(needed)
        })
    }

    /// Whether it may think of preempting for this much: it is within the quota of the queue or of a cohort below
    /// the root, or the queue may preempt while it borrows.
    pub(super) fn has_right_to(&self, slot: Slot, amount: Amount) -> bool {
        let (tree, node, rules) = (&self.ledger.tree, self.queue.node, self.queue.terms.spec.preemption);
        amount <= tree.quota(node, slot).nominal
            || tree.lowest_holder(node, slot, amount).is_some_and(|holder| tree.node(holder).parent.is_some())
            || rules.borrow_within_cohort.policy != BorrowPolicy::Never
            || (self.policy.fair_sharing.is_some() && rules.reclaim_within_cohort != ReclaimWithinCohort::Never)
    }
}

/// Whether each pod set, by itself and at its smallest, has room now in some flavor. If not, nothing could admit it.
pub(crate) fn could_fit(ledger: &Ledger, queue: &Queue, demand: &Demand) -> bool {
    let fits = |pod_set: &PodSetDemand, group: &Group| {
        let wanted = wanted_of(group, pod_set, pod_set.min_count.unwrap_or(pod_set.count));
        let has_room = |slots: &[Slot]| {
            wanted.iter().all(|&(i, amount)| ledger.tree.has_room(queue.node, slots[i], amount, View::Held))
        };
        wanted.is_empty() || group.flavors.iter().any(|(_, slots)| has_room(slots))
    };
    demand.pod_sets.iter().all(|pod_set| queue.groups.iter().all(|group| fits(pod_set, group)))
}

/// What a pod set wants of a group's resources, by their position in it.
pub(super) fn wanted_of(group: &Group, pod_set: &PodSetDemand, count: i32) -> Vec<(usize, Amount)> {
    let per_pod = |resource: &String| match resource.as_str() {
        "pods" => Some(1),
        _ => pod_set.per_pod.iter().find(|(name, _)| name == resource).map(|(_, amount)| *amount),
    };
    group.resources.iter().enumerate().filter_map(|(i, resource)| Some((i, times(per_pod(resource)?, count)))).collect()
}
