//! Whether the nodes of some flavors would hold a Workload's pods: now, once others have left, or not as things stand.

use berth_api::{after, kueue::FlavorReason};
use jiff::{SignedDuration, Timestamp};

use super::{
    assignment::{Assignment, Fit},
    planner::Planner,
};
use crate::{
    ledger::{KeptNodes, Owner, QuotaNodeId, Usage},
    placement::{Ask, Loss, NodeTrial, NodeView, Occupancy, Occupant, Placed},
    preempt::{Victim, loss_of_opportunist, moves},
};

/// In the choice of nodes to keep, a Workload whose end is not known counts as running for this long.
const UNKNOWN_RUN_TIME: SignedDuration = SignedDuration::from_hours(24);

#[derive(Debug)]
pub(super) enum OnNodes {
    /// Empty if no pod set needs room on nodes, or if the quota is lacking anyway.
    Now(Vec<Placed>),
    Later {
        placement: Vec<Placed>,
        /// With those that must go for the quota.
        victims: Vec<Victim>,
        /// Whether the room would go to others, or never come free, if it only waited.
        must_claim: bool,
    },
    Short,
}

impl Planner<'_> {
    /// `quota` says how the quota fits, and `victims` who must go for that. The reason is given unless there is room now.
    /// It is an error if the nodes would not hold the pods even if nothing ran.
    pub(super) fn on_nodes(
        &self,
        assignment: &Assignment,
        quota: Fit,
        victims: &[Victim],
    ) -> Result<(OnNodes, Option<FlavorReason>), FlavorReason> {
        let (nodes, anywhere) = (&self.ledger.nodes, self.asks_anywhere(assignment)?);
        let (has_quota, usage) = (quota >= Fit::Preempt, &assignment.usage);
        if anywhere.is_empty() || !(has_quota || self.lacked_nodes) {
            return nodes.why_never(&anywhere).map_or(Ok((OnNodes::Now(Vec::new()), None)), Err);
        }
        let outside_windows = nodes.outside_windows(&anywhere, self.occupancy());
        let asks = outside_windows.as_deref().unwrap_or(&anywhere);
        if nodes.could_hold(&anywhere, NodeView::Now) {
            // Best of all are nodes that no Reservation could ever take from it.
            let at_worst = Occupancy { until: self.stay.gone_by(self.ledger.now), ..self.occupancy() };
            let (safest, mut trial) = (nodes.outside_windows(asks, at_worst), self.node_trial(NodeView::Now, usage));
            if let Some(placement) = safest.as_deref().into_iter().chain([asks]).find_map(|asks| trial.place(asks)) {
                return Ok((OnNodes::Now(placement), None));
            }
        }
        if let Some(never) = nodes.why_never(&anywhere) {
            return Err(never);
        }
        let may_wait = has_quota && !self.demand.is_opportunistic();
        let later = may_wait.then(|| self.later(asks, usage, victims)).flatten();
        Ok((later.unwrap_or(OnNodes::Short), Some(self.why_no_room(&anywhere, outside_windows.as_deref(), usage))))
    }

    fn why_no_room(&self, anywhere: &[Ask], outside_windows: Option<&[Ask]>, usage: &Usage) -> FlavorReason {
        let (nodes, flavor) = (&self.ledger.nodes, anywhere.iter().map(Ask::flavor).next().unwrap_or_default());
        let place = |asks, view| nodes.could_hold(anywhere, view).then(|| nodes.trial(view).place(asks))?;
        if nodes.could_hold(anywhere, NodeView::Now)
            && self.kept_nodes(usage).next().is_some()
            && nodes.trial(NodeView::Now).holds(outside_windows.unwrap_or(anywhere))
        {
            return FlavorReason::NodesKept { flavor };
        }
        let but_for_windows = outside_windows.and_then(|outside| {
            let when_idle = || place(outside, NodeView::Idle).is_none().then(|| place(anywhere, NodeView::Idle))?;
            place(anywhere, NodeView::Now).or_else(when_idle)
        });
        match but_for_windows
            .and_then(|it| nodes.windows_against(self.occupancy()).find(|window| window.has_any_of(&it)))
        {
            Some(window) => {
                let (start, end) = (window.spec.start.0, window.spec.end.0);
                FlavorReason::Reserved { flavor, reservation: window.name.clone(), start, end }
            }
            None => FlavorReason::NoRoomOnNodes { flavor },
        }
    }

    pub(crate) fn occupancy(&self) -> Occupancy<'_> {
        let from = self.ledger.now;
        Occupancy { queue: &self.queue.name, from, until: self.stay.needs_nodes_until(from) }
    }

    pub(super) fn is_ruled_out_by_windows(&self, assignment: &Assignment) -> bool {
        let nodes = &self.ledger.nodes;
        let asks = nodes.windows_against(self.occupancy()).next().and_then(|_| self.asks(assignment).ok());
        asks.is_some_and(|asks| !nodes.trial(NodeView::Idle).holds(&asks))
    }

    /// For nodes that no Reservation needs before it has ended.
    pub(super) fn asks(&self, assignment: &Assignment) -> Result<Vec<Ask>, FlavorReason> {
        let anywhere = self.asks_anywhere(assignment)?;
        Ok(self.ledger.nodes.outside_windows(&anywhere, self.occupancy()).unwrap_or(anywhere))
    }

    pub(super) fn asks_anywhere(&self, assignment: &Assignment) -> Result<Vec<Ask>, FlavorReason> {
        let Self { ledger, demand, queue, .. } = self;
        if !ledger.nodes.matter() || queue.dispatches {
            return Ok(Vec::new());
        }
        let (mut pod_sets, delayed) =
            (assignment.pod_sets(demand, &ledger.names), assignment.delayed(demand, queue, &ledger.names));
        if !delayed.is_empty() {
            // Flavors that rule a placement out would do so after the provisioning too.
            ledger.nodes.asks(&pod_sets)?;
        }
        pod_sets.retain(|(shape, ..)| !delayed.contains(&shape.name.as_str()));
        ledger.nodes.asks(&pod_sets)
    }

    /// The cheapest way first: room that is being released, that of opportunistic Workloads, moves, and then preemption.
    pub(super) fn later(&self, asks: &[Ask], usage: &Usage, for_quota: &[Victim]) -> Option<OnNodes> {
        let (ledger, trial) = (self.ledger, |view| self.node_trial(view, usage));
        if !for_quota.is_empty() || ledger.nodes.could_hold(asks, NodeView::Projected) {
            let mut after = trial(NodeView::WithOpportunistic);
            for_quota.iter().for_each(|victim| drop(after.remove(&victim.workload.key)));
            let cleared = match ledger.opportunists.is_empty() {
                true => after.place(asks).map(|placement| (placement, Vec::new())),
                false => after.clear(asks, &mut |it: &Occupant| loss_of_opportunist(ledger, &it.workload)),
            };
            if let Some((placement, opportunists)) = cleared {
                let must_claim = self.preemptor.is_some() || !opportunists.is_empty();
                return Some(OnNodes::Later { placement, victims: for_quota.to_vec(), must_claim });
            }
        }
        let may_move = self.demand.may_preempt() && for_quota.is_empty() && !ledger.movable.is_empty();
        let moved = may_move
            .then(|| moves(ledger, asks, &trial(NodeView::Projected), &trial(NodeView::Now), self.demand.base()))
            .flatten();
        let (placement, victims) =
            moved.or_else(|| self.preemptor.as_ref()?.victims_on_nodes(usage, asks, &trial(NodeView::Projected)))?;
        Some(OnNodes::Later { placement, victims, must_claim: true })
    }

    /// With the nodes that it must leave for others.
    pub(super) fn node_trial(&self, view: NodeView, usage: &Usage) -> NodeTrial<'_> {
        let mut trial = self.ledger.nodes.trial(view);
        trial.gone_by = self.stay.gone_by(self.ledger.now);
        trial.add_all(self.kept_nodes(usage).map(|kept| &*kept.placement));
        trial
    }

    /// Those of Workloads that go before it, but for those that it may backfill, and for borrowers that it could evict
    /// as soon as they had started.
    fn kept_nodes(&self, usage: &Usage) -> impl Iterator<Item = &KeptNodes> + Clone {
        let (tree, me) = (&self.ledger.tree, self.queue.id);
        let owner =
            self.preemptor.filter(|_| !self.ledger.kept.is_empty() && self.projected.borrow_level(me, usage) == 0);
        let could_reclaim = move |KeptNodes { owner: other, .. }: &KeptNodes| {
            other.borrows
                && tree.root(other.queue) == tree.root(me)
                && owner.is_some_and(|it| other.seniority < it.ceilings.reclaim)
        };
        self.ledger.kept.values().filter(move |kept| self.must_leave(kept) && !could_reclaim(kept))
    }

    fn must_leave(&self, kept: &KeptNodes) -> bool {
        self.seniority < kept.owner.seniority && !self.may_backfill(&kept.owner, || kept.start)
    }

    /// The nodes that come free first, and then those that the fewest Workloads must leave. Nothing unless it would have
    /// the quota then.
    pub(super) fn nodes_to_keep_in(&self, assignment: &Assignment, since: Timestamp) -> Option<KeptNodes> {
        let (ledger, me, usage) = (self.ledger, self.queue.id, &assignment.usage);
        let owner = self.as_owner(since, self.projected.borrow_level(me, usage) > 0);
        let unknown = after(ledger.now, UNKNOWN_RUN_TIME);
        let mut loss = |occupant: &Occupant| {
            if self.demand.base() == Some(&occupant.workload) {
                return None;
            }
            // This is asked of every Workload on the nodes, and most need no look at the ledger.
            if let Some(end) = occupant.end.filter(|end| *end >= ledger.now && ledger.movable.is_empty()) {
                return Some(Loss { rank: end.as_second(), size: 1, ..Loss::NONE });
            }
            let workload = ledger.workload(&occupant.workload)?;
            let end = workload.expected_end().filter(|end| *end >= ledger.now).or_else(|| workload.gone_by());
            let loss = ledger.loss(workload, end.unwrap_or(unknown).as_second());
            Some(match owner.takes_back(ledger, workload) {
                true => Loss { rank: ledger.now.as_second(), size: 0, count: 0, ..loss },
                false => Loss { size: 1, count: loss.size, ..loss },
            })
        };
        let asks = self.asks(assignment).ok().filter(|asks| !asks.is_empty())?;
        let (placement, in_the_way) = self.node_trial(NodeView::Projected, usage).clear(&asks, &mut loss)?;
        let then = ledger.once_gone(&in_the_way);
        let owner = Owner { borrows: then.borrow_level(me, usage) > 0, ..owner };
        let start = then.fits(me, usage).then(|| ledger.start_on_nodes(&placement, &owner))?;
        Some(KeptNodes { owner, usage: usage.clone(), placement, start })
    }
}

impl OnNodes {
    pub(super) fn fit(&self, queue: QuotaNodeId) -> Fit {
        match self {
            Self::Now(_) => Fit::Now,
            Self::Later { victims, .. } if victims.is_empty() => Fit::Draining,
            Self::Later { victims, .. } => Fit::with_victims(victims, queue),
            Self::Short => Fit::NoVictims,
        }
    }
}
