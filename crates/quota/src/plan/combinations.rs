//! Searches the combinations of flavors. Choosing them in turn can give one pod set the only room that another has.

use std::{cmp::Reverse, collections::HashSet};

use berth_api::kueue::{Preference, Search};

use super::{
    Fit, Plan, Planner,
    flavors::{Combination, wanted_of},
};
use crate::ledger::{Usage, View};

/// The most choices that one search tries. The problem is bin packing, and the scheduler waits meanwhile.
const MAX_STEPS: usize = 2048;
/// What a search for victims counts as.
const VICTIM_SEARCH_STEPS: usize = 32;

/// How well a combination must fit, from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Goal {
    NowWithoutBorrowing,
    Now,
    AfterDraining,
    AfterPreemption,
    WhenIdle,
}

/// The flavors that one pod set could have of one resource group, in the queue's order, with what it would take.
struct Options {
    pod_set: usize,
    group: usize,
    flavors: Vec<(usize, Usage)>,
}

struct Backtracking<'a, 'p> {
    planner: &'a Planner<'p>,
    goal: Goal,
    steps_left: usize,
    /// Equal pod sets reach the same usage in many orders. Each is kept with the number of choices still to make.
    dead_ends: HashSet<(usize, Usage)>,
    /// Then it matters which pod set has a flavor, and not only how much of it is taken.
    has_contradictions: bool,
    chosen: Combination,
}

impl Planner<'_> {
    /// The goals that would be a gain over a plan that does not admit at once, best first.
    pub(super) fn goals_above(&self, plan: &Plan) -> Vec<Goal> {
        let fungibility = self.queue.terms.spec.flavor_fungibility;
        let mut goals = Vec::new();
        if fungibility.when_can_borrow == Search::TryNextFlavor {
            goals.push(Goal::NowWithoutBorrowing);
        }
        let workable = match plan {
            Plan::Admit(assignment) | Plan::Preempt(assignment, _) => Some(assignment),
            Plan::Wait { hope, .. } => hope.as_ref().filter(|hope| hope.fit == Fit::Draining),
        };
        if let Some(assignment) = workable.filter(|_| self.preempts()) {
            if fungibility.when_can_preempt == Search::MayStopSearch {
                return Vec::new();
            }
            if fungibility.preference == Some(Preference::PreemptionOverBorrowing) && assignment.borrow_level == 0 {
                return goals;
            }
        }
        goals.push(Goal::Now);
        if workable.is_none_or(|assignment| assignment.fit < Fit::Draining) {
            goals.push(Goal::AfterDraining);
        }
        if workable.is_none() && self.preempts() {
            goals.push(Goal::AfterPreemption);
        }
        if matches!(plan, Plan::Wait { hope: None, .. }) {
            goals.push(Goal::WhenIdle);
        }
        goals
    }

    /// Nothing if no combination meets the goal, or none was found in time.
    pub(super) fn search(&self, counts: &[i32], goal: Goal) -> Option<Combination> {
        let mut all = self.options(counts, goal)?;
        // The hardest to place go first, so that dead ends show early.
        let size = |options: &Options| options.flavors[0].1.iter().map(|(_, amount)| amount).collect::<Vec<_>>();
        all.sort_by_cached_key(|options| (options.group, options.flavors.len(), Reverse(size(options))));

        let (dead_ends, chosen) = Default::default();
        let has_contradictions = self.has_contradictions();
        let mut search =
            Backtracking { planner: self, goal, steps_left: MAX_STEPS, dead_ends, has_contradictions, chosen };
        // Resource groups share no quota. They bear on each other only through their labels, and the victims they need.
        for part in all.chunk_by(|a, b| a.group == b.group || goal == Goal::AfterPreemption || has_contradictions) {
            search.dead_ends.clear();
            if !search.place(part, &Usage::default()) {
                return None;
            }
        }
        Some(search.chosen)
    }

    /// Nothing if some pod set has no flavor even by itself.
    fn options(&self, counts: &[i32], goal: Goal) -> Option<Vec<Options>> {
        let mut all = Vec::new();
        for (p, (pod_set, &count)) in self.demand.pod_sets.iter().zip(counts).enumerate() {
            for (g, group) in self.queue.groups.iter().enumerate() {
                let wanted = wanted_of(group, pod_set, count);
                if wanted.is_empty() {
                    continue;
                }
                let mut flavors = Vec::new();
                for f in self.flavor_order(group, pod_set, &wanted) {
                    let (name, slots) = &group.flavors[f];
                    let usage = wanted.iter().map(|&(i, amount)| (slots[i], amount)).collect();
                    if self.has_room_for(&usage, goal) && self.misfit(pod_set, name).is_none() {
                        flavors.push((f, usage));
                    }
                }
                if flavors.is_empty() {
                    return None;
                }
                all.push(Options { pod_set: p, group: g, flavors });
            }
        }
        Some(all)
    }

    /// Whether the quota allows it. For a preemption, victims must be found as well.
    fn has_room_for(&self, usage: &Usage, goal: Goal) -> bool {
        let (tree, node) = (&self.ledger.tree, self.queue.node);
        usage.iter().all(|(slot, amount)| {
            let has_room = |view| tree.has_room(node, slot, amount, view);
            let is_free = || View::ALL.into_iter().all(has_room) && !self.is_awaited(slot, amount);
            let could_hold = || amount <= tree.capacity(node, slot);
            match goal {
                Goal::NowWithoutBorrowing => !tree.borrows(node, slot, amount) && is_free(),
                Goal::Now => is_free(),
                Goal::AfterDraining => has_room(self.view_after_draining()),
                Goal::AfterPreemption => could_hold() && (has_room(View::Settled) || self.has_right_to(slot, amount)),
                Goal::WhenIdle => could_hold(),
            }
        })
    }
}

impl Backtracking<'_, '_> {
    /// Chooses a flavor for each of `open`, on top of what is `taken`. Says whether that met the goal.
    fn place(&mut self, open: &[Options], taken: &Usage) -> bool {
        let Some((next, rest)) = open.split_first() else { return true };
        for (flavor, usage) in &next.flavors {
            if self.steps_left == 0 {
                return false;
            }
            self.steps_left -= 1;
            let mut total = taken.clone();
            total.add_all(usage, 1);
            if !self.planner.has_room_for(&total, self.goal) || self.is_ruled_out(next, *flavor) {
                continue;
            }
            if !self.has_contradictions && !self.dead_ends.insert((rest.len(), total.clone())) {
                continue;
            }
            self.chosen.insert((next.pod_set, next.group), *flavor);
            if self.has_victims_for(&total) && self.place(rest, &total) {
                return true;
            }
            self.chosen.remove(&(next.pod_set, next.group));
        }
        false
    }

    fn is_ruled_out(&self, options: &Options, flavor: usize) -> bool {
        let name = |group: usize, flavor: usize| self.planner.queue.groups[group].flavors[flavor].0.as_str();
        let mut others = self.chosen.range((options.pod_set, 0)..(options.pod_set + 1, 0));
        others.any(|(&(_, group), &other)| self.planner.contradicts(name(group, other), name(options.group, flavor)))
    }

    fn has_victims_for(&mut self, usage: &Usage) -> bool {
        let Planner { ledger, queue, .. } = self.planner;
        if self.goal != Goal::AfterPreemption || ledger.tree.fits(queue.node, usage, View::Settled) {
            return true;
        }
        self.steps_left = self.steps_left.saturating_sub(VICTIM_SEARCH_STEPS);
        self.planner.victims(usage).is_some()
    }
}
