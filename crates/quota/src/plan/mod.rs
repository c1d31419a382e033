//! What one waiting Workload could get, as things stand: flavors, and victims if it needs them. Nothing is changed.

mod combinations;
mod flavors;
mod victims;

use std::{cell::Cell, sync::Arc};

use berth_api::{Amount, Key, kueue::Admission};
use jiff::Timestamp;

use self::{
    combinations::Goal,
    flavors::{Combination, Shortfall},
};
pub(crate) use self::{
    flavors::{Assignment, Fit, could_fit},
    victims::{OFTEN, Victim, opportunists_in_the_way, within_policy},
};
use crate::{
    Cause, Policy,
    demand::Demand,
    ledger::{Holder, Ledger, NodeId, Queue, Slot, Usage, View},
};

pub(crate) struct Planner<'a> {
    pub(crate) ledger: &'a Ledger,
    pub(crate) policy: &'a Policy,
    pub(crate) queue: &'a Queue,
    pub(crate) demand: &'a Demand,
    pub(crate) queued_at: Timestamp,
    pub(crate) may_preempt: bool,
    /// What ordinary Workloads wait for, which an opportunistic one must leave alone.
    pub(crate) awaited: &'a [Awaited],
    /// How much a LocalQueue has used of late.
    pub(crate) recent_usage: Box<dyn Fn(&Key) -> f64 + 'a>,
    /// The preemptors of a ClusterQueue whose claims it may take over, each as the holder that it would be.
    pub(crate) open_claims: Box<ByQueue<'a>>,
    pub(crate) now: Timestamp,
    /// Set to when the first holder that was spared for its guaranteed run time loses that.
    pub(crate) alarm: &'a Cell<Option<Timestamp>>,
    /// The last flavor's request, with the victims that would make room for it. That is often the whole request.
    pub(crate) last_search: Cell<Option<(Usage, Vec<Victim>)>>,
}

type ByQueue<'a> = dyn Fn(&str) -> Vec<&'a Arc<Holder>> + 'a;

/// Room that a waiting Workload of this queue could use.
pub(crate) type Awaited = (NodeId, Slot, Amount);

#[derive(Debug)]
pub(crate) enum Plan {
    Admit(Assignment),
    /// The victims are ordinary Workloads. Opportunistic ones in the way are found once the claim is made.
    Preempt(Assignment, Vec<Victim>),
    /// Not now. `hope` is what it would take, unless it can never fit.
    Wait {
        cause: Cause,
        until: Until,
        hope: Option<Assignment>,
    },
}

/// What must happen before another try is worth making. A change of declarations always is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Until {
    Redeclared,
    /// The holders of one of these slots change, anywhere in the tree.
    Moved(Vec<Slot>),
    AnyChange,
}

impl Planner<'_> {
    /// The whole Workload if that can be had, else the largest part of it that it allows.
    pub(crate) fn plan(&self) -> Plan {
        let mut counts: Vec<_> = self.demand.pod_sets.iter().map(|pod_set| pod_set.count).collect();
        let whole = self.plan_for(&counts);
        let elastic = self.demand.pod_sets.iter().enumerate().find_map(|(i, pod_set)| Some((i, pod_set.min_count?)));
        let (Plan::Wait { .. }, Some((i, mut fewest))) = (&whole, elastic) else { return whole };

        let (mut most, mut best) = (counts[i] - 1, None);
        let mut smallest = whole;
        while fewest <= most {
            counts[i] = fewest + (most - fewest) / 2;
            match self.plan_for(&counts) {
                wait @ Plan::Wait { .. } => (smallest, most) = (wait, counts[i] - 1),
                workable => (best, fewest) = (Some(workable), counts[i] + 1),
            }
        }
        best.unwrap_or(smallest)
    }

    /// Takes up a recorded claim: the same flavors, and whatever victims are still needed.
    pub(crate) fn resume(&self, admission: &Admission) -> Option<(Assignment, Vec<Victim>)> {
        let assignment = self.assign_as(admission)?;
        let has_room = self.ledger.tree.fits(self.queue.node, &assignment.usage, View::Settled);
        let victims = if has_room { Vec::new() } else { self.victims(&assignment.usage)? };
        Some((assignment, victims))
    }

    /// What it would take of each flavor that could ever hold it, whole or at its smallest.
    pub(crate) fn awaits(&self) -> Vec<Awaited> {
        let pod_sets = self.demand.pod_sets.iter();
        let (most, fewest): (Vec<_>, Vec<_>) =
            pod_sets.map(|set| (set.count, set.min_count.unwrap_or(set.count))).unzip();
        let wanted = [most, fewest].into_iter().find_map(|counts| {
            let wanted_with = |chosen: &Combination| {
                let mut wanted = Vec::new();
                self.assign(&counts, chosen, &mut wanted).ok().map(|_| wanted)
            };
            wanted_with(&Combination::new()).or_else(|| wanted_with(&self.search(&counts, Goal::WhenIdle)?))
        });
        wanted.into_iter().flatten().map(|(slot, amount)| (self.queue.node, slot, amount)).collect()
    }

    /// Chooses flavors in turn. Before it would wait or evict with those, it looks for a better combination.
    fn plan_for(&self, counts: &[i32]) -> Plan {
        let assigned = self.assign(counts, &Combination::new(), &mut Vec::new());
        let each_has_victims = matches!(assigned, Ok((Assignment { fit: Fit::Preempt | Fit::Reclaim, .. }, _)));
        let mut plan = self.plan_with(assigned);
        let choices_interact = match &mut plan {
            Plan::Admit(_) | Plan::Wait { until: Until::Redeclared, .. } => false,
            Plan::Wait { until, .. } if each_has_victims => {
                *until = Until::AnyChange;
                true
            }
            Plan::Wait { .. } | Plan::Preempt(..) => counts.len() > 1 || self.has_contradictions(),
        };
        if !choices_interact || self.queue.groups.iter().all(|group| group.flavors.len() < 2) {
            return plan;
        }
        for goal in self.goals_above(&plan) {
            let Some(chosen) = self.search(counts, goal) else { continue };
            match self.plan_with(self.assign(counts, &chosen, &mut Vec::new())) {
                Plan::Wait { .. } if goal == Goal::AfterPreemption => {}
                better => return better,
            }
        }
        plan
    }

    fn plan_with(&self, assigned: Result<(Assignment, Option<Shortfall>), Shortfall>) -> Plan {
        let (mut assignment, shortfall) = match assigned {
            Ok(assigned) => assigned,
            Err((cause, until)) => return Plan::Wait { cause, until, hope: None },
        };
        let Some((cause, until)) = shortfall else { return Plan::Admit(assignment) };
        if matches!(assignment.fit, Fit::Preempt | Fit::Reclaim) {
            // Each flavor was tried alone; the victims must make room in all of them together.
            let known = self.last_search.take().filter(|(usage, _)| *usage == assignment.usage);
            match known.map(|(_, victims)| victims).or_else(|| self.victims(&assignment.usage)) {
                Some(victims) => return Plan::Preempt(assignment, victims),
                None => assignment.fit = Fit::NoVictims,
            }
        }
        if assignment.fit == Fit::Draining && !self.ledger.tree.fits(self.queue.node, &assignment.usage, View::Filled) {
            return Plan::Preempt(assignment, Vec::new());
        }
        Plan::Wait { cause, until, hope: Some(assignment) }
    }
}
