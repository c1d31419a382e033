//! From flavors to a plan: admit, preempt or wait.

use berth_api::kueue::{Admission, PendingReason, Preference, Search};

use super::{
    assignment::{Assignment, Combination, Fit},
    combinations::Goal,
    flavors::Attempt,
    nodes::OnNodes,
    planner::{Planner, wanted_of},
};
use crate::{
    ledger::{Seniority, View},
    placement::NodeView,
    preempt::Victim,
};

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

    pub(crate) fn waits_for_kept_room(&self) -> bool {
        matches!(self, Self::Wait(reason) if reason.is_for_kept_room())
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
        // A worker cluster may admit all of it, whatever was charged here.
        let (Plan::Wait(_), Some((i, mut fewest)), false) = (&whole, elastic, self.queue.dispatches) else {
            return whole;
        };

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

    /// Takes up a recorded nomination: the same flavors and nodes, and whatever victims are still needed. Nothing if the queue or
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
        let (nodes, mut asks) = (&self.ledger.nodes, self.asks(&assignment).ok()?);
        nodes.confine(&mut asks, &|name| given.iter().find(|given| given.name == name)?.placement());
        // Its nodes were chosen before any that are kept now.
        let planner = Planner { seniority: Seniority::MAX, ..self.clone() };
        let (placement, victims) = match nodes.trial(NodeView::Now).place(&asks) {
            Some(placement) => (placement, victims),
            None => match planner.later(&asks, &assignment.usage, &victims)? {
                OnNodes::Later { placement, victims, .. } => (placement, victims),
                _ => return None,
            },
        };
        Some((assignment.on(placement), victims))
    }

    fn plan_for(&self, counts: &[i32], may_claim: bool) -> Plan {
        if let Some(reason) = self.broken_cap(counts) {
            return Plan::Wait(reason);
        }
        let Attempt { assignment, quota, nodes, reason, victims, .. } = match self.best_attempt(counts) {
            Ok(attempt) => attempt,
            Err(reason) => return Plan::Wait(reason),
        };
        let needs_opportunists = || !self.ledger.trial(View::WithOpportunistic).fits(self.queue.id, &assignment.usage);
        let has_quota = quota >= Fit::Preempt && (quota != Fit::Draining || may_claim || needs_opportunists());
        match nodes.filter(|_| has_quota) {
            Some(OnNodes::Now(placement)) if quota == Fit::Now => Plan::Admit(assignment.on(placement)),
            Some(OnNodes::Now(placement)) => Plan::Preempt(assignment.on(placement), victims.unwrap_or_default()),
            Some(OnNodes::Later { placement, victims, must_claim }) if must_claim || may_claim || quota != Fit::Now => {
                Plan::Preempt(assignment.on(placement), victims)
            }
            _ => Plan::Wait(reason.unwrap_or(PendingReason::QuotaReservedForOther)),
        }
    }

    /// Chooses flavors in turn. Before it would wait or evict with those, it looks for a better combination.
    fn best_attempt(&self, counts: &[i32]) -> Result<Attempt, PendingReason> {
        let mut first = self.assign(counts, &Combination::new());
        let lacks_common_victims = first.as_mut().is_ok_and(|attempt| !self.complete(attempt));
        let share_nodes = self.ledger.nodes.matter() && self.queue.groups.len() > 1;
        let choices_interact = lacks_common_victims || counts.len() > 1 || share_nodes || self.has_contradictions();
        if first.as_ref().is_ok_and(|attempt| attempt.fit == Fit::Now)
            || !choices_interact
            || self.queue.groups.iter().all(|group| group.flavors.len() < 2)
        {
            return first;
        }
        for goal in self.goals_above(first.as_ref().ok()) {
            let Some(chosen) = self.search(counts, goal) else { continue };
            let mut better = self.assign(counts, &chosen);
            let is_workable = better.as_mut().is_ok_and(|it| self.complete(it) && it.fit >= Fit::Preempt);
            if is_workable || goal != Goal::AfterPreemption {
                return better;
            }
        }
        first
    }

    /// Each flavor was tried alone, and the victims and the nodes must do for all of them together. Says false if no
    /// victims free all the quota.
    fn complete(&self, attempt: &mut Attempt) -> bool {
        if matches!(attempt.quota, Fit::Preempt | Fit::Reclaim) && attempt.victims.is_none() {
            attempt.victims = self.preemptor.as_ref().and_then(|it| it.victims(&attempt.assignment.usage));
            if attempt.victims.is_none() {
                (attempt.quota, attempt.fit) = (Fit::NoVictims, attempt.fit.min(Fit::NoVictims));
                return false;
            }
        }
        if attempt.nodes.is_none() && attempt.quota >= Fit::Preempt {
            let found =
                self.on_nodes(&attempt.assignment, attempt.quota, attempt.victims.as_deref().unwrap_or_default());
            let (nodes, reason) = found.unwrap_or_else(|never| (OnNodes::Short, Some(never)));
            let pod_set = || self.demand.pod_sets.last().map(|pod_set| pod_set.name.clone()).unwrap_or_default();
            let reason = reason.map(|reason| PendingReason::NoFlavor { pod_set: pod_set(), flavors: vec![reason] });
            attempt.fit = attempt.quota.min(nodes.fit(self.queue.id));
            (attempt.nodes, attempt.reason) = (Some(nodes), attempt.reason.take().or(reason));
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
