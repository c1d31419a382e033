//! From flavors to a plan: admit, preempt or wait.

use berth_api::kueue::{PendingReason, Preference, Search};

use super::{
    assignment::{Assignment, Combination, Fit},
    combinations::Goal,
    flavors::Attempt,
    planner::Planner,
};
use crate::{ledger::View, preempt::Victim};

#[derive(Debug)]
pub(crate) enum Plan {
    Admit(Assignment),
    /// The victims are ordinary Workloads. Opportunistic ones in the way are found once it is nominated.
    Preempt(Assignment, Vec<Victim>),
    Wait(PendingReason),
}

impl Plan {
    /// Nothing if it waits.
    pub(crate) fn assignment(&self) -> Option<&Assignment> {
        match self {
            Self::Admit(assignment) | Self::Preempt(assignment, _) => Some(assignment),
            Self::Wait(_) => None,
        }
    }

    pub(crate) fn victims(&self) -> &[Victim] {
        if let Self::Preempt(_, victims) = self { victims } else { &[] }
    }
}

impl Planner<'_> {
    /// The whole Workload if that can be had, else the largest part of it that it allows.
    ///
    /// One that `may_claim` takes quota that is being released, rather than wait for it. If a preemptor waited,
    /// each after it would count on the same quota, and they would go one victim at a time.
    pub(crate) fn plan(&self, may_claim: bool) -> Plan {
        let mut counts = self.demand.counts();
        let whole = self.plan_for(&counts, may_claim);
        let elastic = self.demand.pod_sets.iter().enumerate().find_map(|(i, pod_set)| Some((i, pod_set.min_count?)));
        let (Plan::Wait(_), Some((i, mut fewest))) = (&whole, elastic) else { return whole };

        let (mut most, mut best) = (counts[i] - 1, None);
        let mut smallest = whole;
        while fewest <= most {
            counts[i] = fewest + (most - fewest) / 2;
            match self.plan_for(&counts, may_claim) {
                wait @ Plan::Wait(_) => (smallest, most) = (wait, counts[i] - 1),
                workable => (best, fewest) = (Some(workable), counts[i] + 1),
            }
        }
        best.unwrap_or(smallest)
    }

    fn plan_for(&self, counts: &[i32], may_claim: bool) -> Plan {
        let Attempt { assignment, fit, reason, victims, .. } = match self.best_attempt(counts) {
            Ok(attempt) => attempt,
            Err(reason) => return Plan::Wait(reason),
        };
        let needs_opportunists = || !self.ledger.trial(View::WithOpportunistic).fits(self.queue.id, &assignment.usage);
        match (reason, victims) {
            (None, _) => Plan::Admit(assignment),
            (_, Some(victims)) => Plan::Preempt(assignment, victims),
            _ if fit == Fit::Draining && (may_claim || needs_opportunists()) => Plan::Preempt(assignment, Vec::new()),
            (Some(reason), None) => Plan::Wait(reason),
        }
    }

    /// Chooses flavors in turn. Before it would wait or evict with those, it looks for a better combination.
    fn best_attempt(&self, counts: &[i32]) -> Result<Attempt, PendingReason> {
        let mut first = self.assign(counts, &Combination::new());
        let lacks_common_victims = first.as_mut().is_ok_and(|attempt| !self.find_victims(attempt));
        let choices_interact = lacks_common_victims || counts.len() > 1 || self.has_contradictions();
        if first.as_ref().is_ok_and(|attempt| attempt.fit == Fit::Now)
            || !choices_interact
            || self.queue.groups.iter().all(|group| group.flavors.len() < 2)
        {
            return first;
        }
        for goal in self.goals_above(first.as_ref().ok()) {
            let Some(chosen) = self.search(counts, goal) else { continue };
            let mut better = self.assign(counts, &chosen);
            let is_workable = better.as_mut().is_ok_and(|it| self.find_victims(it) && it.fit >= Fit::Preempt);
            if is_workable || goal != Goal::AfterPreemption {
                return better;
            }
        }
        first
    }

    /// Each flavor was tried alone, and the victims must make room in all of them together. Says false if they cannot.
    fn find_victims(&self, attempt: &mut Attempt) -> bool {
        if matches!(attempt.fit, Fit::Preempt | Fit::Reclaim) && attempt.victims.is_none() {
            attempt.victims = self.preemptor.as_ref().and_then(|it| it.victims(&attempt.assignment.usage));
            if attempt.victims.is_none() {
                attempt.fit = Fit::NoVictims;
                return false;
            }
        }
        true
    }

    /// The goals that would be a gain over an attempt that does not fit now, best first.
    fn goals_above(&self, attempt: Option<&Attempt>) -> Vec<Goal> {
        let fungibility = self.queue.settings.spec.flavor_fungibility;
        let mut goals = Vec::new();
        if fungibility.when_can_borrow == Search::TryNextFlavor {
            goals.push(Goal::NowWithoutBorrowing);
        }
        let workable = attempt.filter(|attempt| attempt.fit >= Fit::Preempt);
        if let Some(workable) = workable.filter(|_| self.preemptor.is_some()) {
            if fungibility.when_can_preempt == Search::MayStopSearch {
                return Vec::new();
            }
            if fungibility.preference == Some(Preference::PreemptionOverBorrowing) && workable.borrow_level == 0 {
                return goals;
            }
        }
        goals.push(Goal::Now);
        if workable.is_none_or(|workable| workable.fit < Fit::Draining) {
            goals.push(Goal::AfterDraining);
        }
        if workable.is_none() && self.preemptor.is_some() {
            goals.push(Goal::AfterPreemption);
        }
        if attempt.is_none() {
            goals.push(Goal::WhenIdle);
        }
        goals
    }
}
