//! Chooses a flavor for each pod set and resource group in turn.

use std::cmp::Reverse;

use berth_api::{
    Amount, Quantity,
    kueue::{FlavorReason, PendingReason, Preference, Search},
};

use super::{
    assignment::{Assignment, Combination, Fit, Takes},
    nodes::OnNodes,
    planner::{Planner, wanted_of},
};
use crate::{
    demand::PodSetDemand,
    ledger::{FlavorResource, Usage},
    preempt::Victim,
};

/// Flavors that would hold a Workload, if only once others have left.
pub(super) struct Attempt {
    pub(super) assignment: Assignment,
    /// The worst over its flavors, of the quota alone.
    pub(super) quota: Fit,
    /// The same with the nodes.
    pub(super) fit: Fit,
    pub(super) borrow_level: u32,
    /// Nothing if it fits now.
    pub(super) reason: Option<PendingReason>,
    /// These two are known only if one flavor takes the whole request. The victims are those for the quota.
    pub(super) victims: Option<Vec<Victim>>,
    pub(super) nodes: Option<OnNodes>,
}

struct Choice {
    takes: Takes,
    /// With what earlier pod sets take of the same flavor resources.
    total: Usage,
    quota: Fit,
    fit: Fit,
    borrow_level: u32,
    victims: Option<Vec<Victim>>,
    nodes: Option<OnNodes>,
}

/// The choice that is being made: a flavor of one resource group, for one pod set.
struct Turn<'a> {
    pod_set: &'a PodSetDemand,
    count: i32,
    wanted: &'a [(usize, Amount)],
    /// What it takes of earlier groups.
    takes: &'a Takes,
    /// Only then are all its flavors known, and with them its nodes.
    is_last: bool,
}

impl Planner<'_> {
    /// Gives each pod set its best flavors, or those that are `chosen`. It is an error if those would not hold it even
    /// on an idle tree.
    pub(super) fn assign(&self, counts: &[i32], chosen: &Combination) -> Result<Attempt, PendingReason> {
        for (pod_set, &count) in self.demand.pod_sets.iter().zip(counts) {
            if let Some(resource) = self.uncovered(pod_set, count) {
                return Err(PendingReason::Uncovered { pod_set: pod_set.name.clone(), resource });
            }
        }
        let (assignment, borrow_level, reason, victims, nodes) = Default::default();
        let mut attempt = Attempt { assignment, quota: Fit::Now, fit: Fit::Now, borrow_level, reason, victims, nodes };
        let mut searched = Usage::default();
        for (p, (pod_set, &count)) in self.demand.pod_sets.iter().zip(counts).enumerate() {
            let mut takes: Takes = Vec::new();
            attempt.nodes = None;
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
                        !takes.iter().any(|&(fr, _)| self.contradicts(self.ledger.names.of(fr).0, name))
                    });
                let mut reasons: Vec<_> =
                    ruled_out.iter().map(|(name, _)| FlavorReason::Affinity { flavor: name.clone() }).collect();
                let is_last = self.queue.groups[g + 1..].iter().all(|it| wanted_of(it, pod_set, count).is_empty());
                let turn = Turn { pod_set, count, wanted: &wanted, takes: &takes, is_last };
                let choice = self.choose(&flavors, &turn, &attempt, &mut reasons);
                let no_flavor = || PendingReason::NoFlavor { pod_set: pod_set.name.clone(), flavors: reasons };
                let Some(choice) = choice else { return Err(no_flavor()) };
                if choice.fit < attempt.fit {
                    (attempt.fit, attempt.reason) = (choice.fit, Some(no_flavor()));
                }
                attempt.borrow_level = attempt.borrow_level.max(choice.borrow_level);
                attempt.quota = attempt.quota.min(choice.quota);
                (searched, attempt.victims, attempt.nodes) = (choice.total, choice.victims, choice.nodes);
                takes.extend(choice.takes);
            }
            attempt.assignment.push(count, takes);
        }
        if searched != attempt.assignment.usage {
            (attempt.victims, attempt.nodes) = (None, None);
        }
        Ok(attempt)
    }

    /// `so_far` has the earlier pod sets.
    fn choose(
        &self,
        flavors: &[&(String, Vec<FlavorResource>)],
        turn: &Turn,
        so_far: &Attempt,
        reasons: &mut Vec<FlavorReason>,
    ) -> Option<Choice> {
        let fungibility = self.queue.settings.spec.flavor_fungibility;
        let mut best: Option<Choice> = None;
        for (name, frs) in flavors {
            if let Some(mismatch) = self.mismatch(turn.pod_set, name) {
                reasons.push(mismatch);
                continue;
            }
            let (takes, before) = (turn.wanted.iter().map(|&(i, amount)| (frs[i], amount)).collect(), reasons.len());
            let Some(mut choice) = self.try_flavor(takes, &so_far.assignment.usage, reasons) else { continue };
            match self.try_nodes(&mut choice, turn, so_far) {
                Ok(reason) => reasons.extend(reason),
                // Free quota would be of no use.
                Err(never) => {
                    reasons.splice(before.., [never]);
                    continue;
                }
            }
            let is_good_enough = match choice.fit {
                Fit::Now => true,
                Fit::Preempt | Fit::Reclaim | Fit::Draining => {
                    fungibility.when_can_preempt == Search::MayStopSearch && self.preemptor.is_some()
                }
                Fit::InUse | Fit::NoVictims => false,
            };
            if is_good_enough && (choice.borrow_level == 0 || fungibility.when_can_borrow == Search::MayStopSearch) {
                return Some(choice);
            }
            if best.as_ref().is_none_or(|best| self.merit(&choice) > self.merit(best)) {
                best = Some(choice);
            }
        }
        best
    }

    /// Places this pod set and the earlier ones together. Returns why they do not fit now, or as an error, ever.
    fn try_nodes(
        &self,
        choice: &mut Choice,
        turn: &Turn,
        so_far: &Attempt,
    ) -> Result<Option<FlavorReason>, FlavorReason> {
        if !turn.is_last || !self.ledger.nodes.matter() {
            return Ok(None);
        }
        let mut assignment = so_far.assignment.clone();
        assignment.push(turn.count, [&turn.takes[..], &choice.takes].concat());
        let victims = choice.victims.as_deref().unwrap_or_default();
        let (nodes, reason) = self.on_nodes(&assignment, choice.quota.min(so_far.quota), victims)?;
        choice.fit = choice.quota.min(nodes.fit(self.queue.id));
        choice.nodes = Some(nodes);
        Ok(reason)
    }

    /// Any workable flavor beats one that is not. Among workable ones the queue says what matters more.
    fn merit(&self, choice: &Choice) -> impl Ord + use<> {
        let workable = choice.fit == Fit::Now || (choice.fit >= Fit::Preempt && self.preemptor.is_some());
        let prefers_own_quota =
            self.queue.settings.spec.flavor_fungibility.preference == Some(Preference::PreemptionOverBorrowing);
        let level = Reverse(choice.borrow_level);
        (workable, (workable && prefers_own_quota).then_some(level), choice.fit, level)
    }

    /// Nothing if the flavor is too small even when idle.
    fn try_flavor(&self, takes: Takes, so_far: &Usage, reasons: &mut Vec<FlavorReason>) -> Option<Choice> {
        let (tree, me) = (&self.ledger.tree, self.queue.id);
        let total: Usage = takes.iter().map(|&(fr, amount)| (fr, amount + so_far.get(fr))).collect();
        let describe = |fr, amount| {
            let (flavor, resource) = self.ledger.names.of(fr);
            (flavor.to_owned(), resource.to_owned(), Quantity::of(resource, amount))
        };
        if let Some((fr, amount)) = total.iter().find(|&(fr, amount)| amount > tree.capacity(me, fr)) {
            let (flavor, resource, request) = describe(fr, amount);
            let most = Quantity::of(&resource, tree.capacity(me, fr));
            reasons.push(FlavorReason::TooLarge { flavor, resource, request, most });
            return None;
        }

        let mut fit = Fit::Now;
        for (fr, amount) in total.iter() {
            let here = match (self.has_room_now(fr, amount), self.projected.has_room(me, fr, amount)) {
                (true, true) if self.is_awaited(fr, amount) => {
                    let (flavor, resource, _) = describe(fr, amount);
                    reasons.push(FlavorReason::Awaited { flavor, resource });
                    fit = Fit::InUse;
                    continue;
                }
                (true, true) => continue,
                (false, true) => Fit::Draining,
                (_, false) if self.has_right_to(fr, amount) => Fit::NoVictims,
                (_, false) => Fit::InUse,
            };
            let (flavor, resource, request) = describe(fr, amount);
            reasons.push(FlavorReason::InUse { flavor, resource, request });
            fit = fit.min(here);
        }

        let victims = self.preemptor.as_ref().filter(|_| fit == Fit::NoVictims).and_then(|it| it.victims(&total));
        let mut trial = self.projected.clone();
        if let Some(victims) = &victims {
            victims.iter().for_each(|victim| trial.remove(victim.queue, &victim.workload.usage));
            fit = Fit::with_victims(victims, me);
        }
        Some(Choice {
            borrow_level: trial.borrow_level(me, &total),
            takes,
            total,
            quota: fit,
            fit,
            victims,
            nodes: None,
        })
    }
}
