//! Searches the combinations of flavors. Choosing them in turn can give one pod set the only room that another has.

use std::cmp::Reverse;

use foldhash::HashSet;
use jiff::Timestamp;

use super::{
    assignment::{Assignment, Combination, Fit},
    nodes::OnNodes,
    planner::{Planner, may_have_right_to, wanted_of},
};
use crate::{
    ledger::{KeptNodes, Usage, View},
    placement::NodeView,
};

/// The most choices that one search tries. The problem is bin packing, and the scheduler waits meanwhile.
const MAX_STEPS: usize = 2048;
/// What a search for victims, or for nodes, counts as.
const VICTIM_SEARCH_STEPS: usize = 32;
/// The most footprints that are listed for one Workload. A resource group can have this many flavors.
const MAX_FOOTPRINTS: usize = 64;

/// How well a combination must fit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Goal {
    NowWithoutBorrowing,
    Now,
    AfterDraining,
    AfterPreemption,
    /// For this and those below, the nodes need hold it only if nothing ran.
    WithinFreeQuota,
    WhenIdle,
    /// Within what is left of the queue's own quota, whoever has borrowed that.
    WithinUnusedQuota,
    WithinRights,
}

/// The flavors that one pod set could have of one resource group, in the queue's order, with what it would take.
struct Options {
    pod_set: usize,
    group: usize,
    flavors: Vec<(usize, Usage)>,
}

struct Backtracking<'a, 'p> {
    planner: &'a Planner<'p>,
    counts: &'a [i32],
    goal: Goal,
    steps_left: usize,
    /// Equal pod sets reach the same usage in many orders. Each is kept with the number of choices still to make.
    dead_ends: HashSet<(usize, Usage)>,
    /// Then it matters which pod set has a flavor, and not only how much of it is taken.
    has_contradictions: bool,
    chosen: Combination,
}

impl Planner<'_> {
    /// Whatever it is given at these counts, it takes at least one of these. None if it can never fit.
    pub(crate) fn least_footprints(&self, counts: &[i32]) -> Vec<Usage> {
        let is_covered = |(pod_set, &count)| self.uncovered(pod_set, count).is_none();
        let all =
            self.options(counts, Goal::WhenIdle).filter(|_| self.demand.pod_sets.iter().zip(counts).all(is_covered));
        let Some(all) = all else { return Vec::new() };
        let mut footprints = vec![Usage::default()];
        for Options { flavors, .. } in all {
            // Leaving a choice out makes the footprints smaller, so the promise above still holds.
            if footprints.len() * flavors.len() <= MAX_FOOTPRINTS.max(flavors.len()) {
                let with_each =
                    |taken: Usage| flavors.iter().map(move |(_, more)| taken.iter().chain(more.iter()).collect());
                footprints = footprints.into_iter().flat_map(with_each).collect();
                footprints.retain(|footprint| self.has_room_for(footprint, Goal::WhenIdle));
            }
        }
        footprints
    }

    /// Whether the search finds flavors that would hold it on an idle tree.
    pub(crate) fn can_ever_fit(&self, counts: &[i32]) -> bool {
        self.search(counts, Goal::WhenIdle).is_some()
    }

    /// The quota to keep for it while it waits. That depends on no other queue's usage, so it does not move about.
    /// Nothing is kept while Reservations leave it too few nodes.
    pub(crate) fn footprint_to_keep(&self) -> Option<Usage> {
        let (counts, goals) = (self.demand.fewest(), [Goal::WithinUnusedQuota, Goal::WithinRights, Goal::WhenIdle]);
        let assignment = self.assignment_of(&counts, &goals.into_iter().find_map(|goal| self.search(&counts, goal))?);
        (!self.is_ruled_out_by_windows(&assignment)).then_some(assignment.usage)
    }

    /// The nodes to keep for it from then on, of flavors whose quota it has or will have.
    pub(crate) fn nodes_to_keep(&self, since: Timestamp) -> Option<KeptNodes> {
        self.assignments_to_keep(&self.demand.fewest()).find_map(|assignment| self.nodes_to_keep_in(&assignment, since))
    }

    /// The most promising first.
    pub(super) fn assignments_to_keep(&self, counts: &[i32]) -> impl Iterator<Item = Assignment> {
        let (goals, mut last) = ([Goal::WithinFreeQuota, Goal::WithinUnusedQuota, Goal::WhenIdle], None);
        let has_choice = self.queue.groups.iter().any(|group| group.flavors.len() > 1);
        let choices = goals.into_iter().filter_map(move |goal| match has_choice {
            true => self.search(counts, goal),
            // The caller will see for itself whether the nodes hold them.
            false => Some(self.options(counts, goal)?.iter().map(|it| ((it.pod_set, it.group), 0)).collect()),
        });
        let distinct = choices.filter(move |chosen| last.replace(chosen.clone()).as_ref() != Some(chosen));
        distinct.map(|chosen| self.assignment_of(counts, &chosen))
    }

    fn assignment_of(&self, counts: &[i32], chosen: &Combination) -> Assignment {
        let mut assignment = Assignment::default();
        for (p, (pod_set, &count)) in self.demand.pod_sets.iter().zip(counts).enumerate() {
            let of_choice = |(&(_, g), &f): (&(usize, usize), &usize)| {
                let group = &self.queue.groups[g];
                wanted_of(group, pod_set, count).into_iter().map(move |(i, amount)| (group.flavors[f].1[i], amount))
            };
            assignment.push(count, chosen.range((p, 0)..(p + 1, 0)).flat_map(of_choice).collect());
        }
        assignment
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
            Backtracking { planner: self, counts, goal, steps_left: MAX_STEPS, dead_ends, has_contradictions, chosen };
        // Resource groups share no quota. They bear on each other only through their labels, nodes and victims.
        let are_joined = goal == Goal::AfterPreemption || has_contradictions || self.ledger.nodes.matter();
        for part in all.chunk_by(|a, b| a.group == b.group || are_joined) {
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
                    let (name, frs) = &group.flavors[f];
                    let usage = wanted.iter().map(|&(i, amount)| (frs[i], amount)).collect();
                    if self.has_room_for(&usage, goal) && self.mismatch(pod_set, name).is_none() {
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
        let (me, projected) = (self.queue.id, &self.projected);
        usage.iter().all(|(fr, amount)| {
            let will_be_free = || projected.has_room(me, fr, amount);
            let is_free = || will_be_free() && self.has_room_now(fr, amount) && !self.is_awaited(fr, amount);
            let could_hold = || amount <= self.ledger.tree.capacity(me, fr);
            let borrows = || self.ledger.trial(View::Projected).borrows(me, fr, amount);
            match goal {
                Goal::NowWithoutBorrowing => !borrows() && is_free(),
                Goal::Now => is_free(),
                Goal::AfterDraining | Goal::WithinFreeQuota => will_be_free(),
                Goal::AfterPreemption => could_hold() && (will_be_free() || self.has_right_to(fr, amount)),
                Goal::WhenIdle => could_hold(),
                Goal::WithinUnusedQuota => could_hold() && !borrows(),
                Goal::WithinRights => could_hold() && may_have_right_to(self.ledger, self.queue, fr, amount),
            }
        })
    }
}

impl Backtracking<'_, '_> {
    /// Chooses a flavor for each of `open`, on top of what is `taken`. Says whether that met the goal.
    fn place(&mut self, open: &[Options], taken: &Usage) -> bool {
        let Some((next, rest)) = open.split_first() else { return self.has_nodes() };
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

    fn has_nodes(&mut self) -> bool {
        let (planner, nodes) = (self.planner, &self.planner.ledger.nodes);
        if !nodes.matter() {
            return true;
        }
        self.steps_left = self.steps_left.saturating_sub(VICTIM_SEARCH_STEPS);
        let assignment = planner.assignment_of(self.counts, &self.chosen);
        let has_room = |view| {
            planner
                .asks(&assignment)
                .is_ok_and(|asks| planner.node_trial(view, &assignment.usage).place(&asks).is_some())
        };
        match self.goal {
            Goal::NowWithoutBorrowing | Goal::Now => has_room(NodeView::Now),
            Goal::AfterDraining => has_room(NodeView::Projected),
            Goal::AfterPreemption => {
                let victims = planner.preemptor.and_then(|it| it.victims(&assignment.usage)).unwrap_or_default();
                planner.on_nodes(&assignment, Fit::Preempt, &victims).is_ok_and(|(it, _)| !matches!(it, OnNodes::Short))
            }
            _ => planner.asks_anywhere(&assignment).is_ok_and(|asks| nodes.why_never(&asks).is_none()),
        }
    }

    fn is_ruled_out(&self, options: &Options, flavor: usize) -> bool {
        let name = |group: usize, flavor: usize| self.planner.queue.groups[group].flavors[flavor].0.as_str();
        let mut others = self.chosen.range((options.pod_set, 0)..(options.pod_set + 1, 0));
        others.any(|(&(_, group), &other)| self.planner.contradicts(name(group, other), name(options.group, flavor)))
    }

    fn has_victims_for(&mut self, usage: &Usage) -> bool {
        let Planner { projected, queue, preemptor, .. } = self.planner;
        if self.goal != Goal::AfterPreemption || projected.fits(queue.id, usage) {
            return true;
        }
        self.steps_left = self.steps_left.saturating_sub(VICTIM_SEARCH_STEPS);
        preemptor.as_ref().is_some_and(|preemptor| preemptor.victims(usage).is_some())
    }
}
