//! Whether the nodes of some flavors would hold a Workload's pods: now, once others have left, or not as things stand.

use berth_api::{Key, kueue::FlavorReason};

use super::{
    assignment::{Assignment, Fit},
    planner::Planner,
};
use crate::{
    ledger::{KeptNodes, QuotaNodeId, Usage},
    placement::{Ask, Loss, NodeTrial, NodeView, Placed},
    preempt::{Victim, loss_of_opportunist, moves},
};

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
        let (nodes, asks) = (&self.ledger.nodes, self.asks(assignment)?);
        let has_quota = quota >= Fit::Preempt;
        let place_now = |mut trial: NodeTrial| nodes.could_hold(&asks, NodeView::Now).then(|| trial.place(&asks))?;
        if asks.is_empty() || !(has_quota || self.lacked_nodes) {
            return nodes.why_never(&asks).map_or(Ok((OnNodes::Now(Vec::new()), None)), Err);
        }
        if let Some(placement) = place_now(self.node_trial(NodeView::Now, &assignment.usage)) {
            return Ok((OnNodes::Now(placement), None));
        }
        if let Some(never) = nodes.why_never(&asks) {
            return Err(never);
        }
        let flavor = asks.iter().map(Ask::flavor).next().unwrap_or_default();
        let reason = match self.kept_nodes(&assignment.usage).next().and_then(|_| place_now(nodes.trial(NodeView::Now)))
        {
            Some(_) => FlavorReason::NodesKept { flavor },
            None => FlavorReason::NoRoomOnNodes { flavor },
        };
        let may_wait = has_quota && self.demand.opportunist_of.is_none();
        let later = may_wait.then(|| self.later(&asks, &assignment.usage, victims)).flatten();
        Ok((later.unwrap_or(OnNodes::Short), Some(reason)))
    }

    pub(super) fn asks(&self, assignment: &Assignment) -> Result<Vec<Ask>, FlavorReason> {
        match self.ledger.nodes.matter() {
            true => self.ledger.nodes.asks(&assignment.pod_sets(self.demand, &self.ledger.names)),
            false => Ok(Vec::new()),
        }
    }

    /// The cheapest way first: room that is being released, that of opportunistic Workloads, moves, and then preemption.
    pub(super) fn later(&self, asks: &[Ask], usage: &Usage, for_quota: &[Victim]) -> Option<OnNodes> {
        let (ledger, trial) = (self.ledger, |view| self.node_trial(view, usage));
        if !for_quota.is_empty() || ledger.nodes.could_hold(asks, NodeView::Projected) {
            let mut after = trial(NodeView::WithOpportunistic);
            for_quota.iter().for_each(|victim| drop(after.remove(&victim.workload.key)));
            let cleared = match ledger.opportunists.is_empty() {
                true => after.place(asks).map(|placement| (placement, Vec::new())),
                false => after.clear(asks, &mut |key: &Key| loss_of_opportunist(ledger, key)),
            };
            if let Some((placement, opportunists)) = cleared {
                let must_claim = self.preemptor.is_some() || !opportunists.is_empty();
                return Some(OnNodes::Later { placement, victims: for_quota.to_vec(), must_claim });
            }
        }
        let may_move = self.demand.may_preempt && for_quota.is_empty() && ledger.movable > 0;
        let moved = may_move.then(|| moves(ledger, asks, &trial(NodeView::Projected), &trial(NodeView::Now))).flatten();
        let (placement, victims) =
            moved.or_else(|| self.preemptor.as_ref()?.victims_on_nodes(usage, asks, &trial(NodeView::Projected)))?;
        Some(OnNodes::Later { placement, victims, must_claim: true })
    }

    /// With the nodes that it must leave for others.
    pub(super) fn node_trial(&self, view: NodeView, usage: &Usage) -> NodeTrial<'_> {
        let mut trial = self.ledger.nodes.trial(view);
        self.kept_nodes(usage).for_each(|kept| trial.add(&kept.placement));
        trial
    }

    /// Those of Workloads that go before it, but for borrowers that it could evict as soon as they had started.
    fn kept_nodes(&self, usage: &Usage) -> impl Iterator<Item = &KeptNodes> {
        let (tree, me) = (&self.ledger.tree, self.queue.id);
        let owner =
            self.preemptor.filter(|_| !self.ledger.kept.is_empty() && self.projected.borrow_level(me, usage) == 0);
        let could_reclaim = move |kept: &KeptNodes| {
            kept.borrows_in == Some(tree.root(me)) && owner.is_some_and(|it| kept.seniority < it.ceilings.reclaim)
        };
        self.ledger.kept.values().filter(move |kept| self.seniority < kept.seniority && !could_reclaim(kept))
    }

    /// The nodes that the fewest Workloads must leave before it has room. Nothing unless it would have the quota then.
    pub(super) fn nodes_to_keep_in(&self, assignment: &Assignment) -> Option<KeptNodes> {
        let (ledger, me, usage) = (self.ledger, self.queue.id, &assignment.usage);
        let mut loss = |key: &Key| {
            let workload = ledger.workload(key)?;
            Some(Loss { size: 1, count: ledger.nodes.size(key).0, ..ledger.loss(workload, 0) })
        };
        let asks = self.asks(assignment).ok().filter(|asks| !asks.is_empty())?;
        let (placement, in_the_way) = self.node_trial(NodeView::Projected, usage).clear(&asks, &mut loss)?;
        let mut then = self.projected.clone();
        for workload in in_the_way.iter().filter_map(|key| ledger.workload(key)) {
            if let Some(queue) = ledger.queue_id(&workload.queue) {
                then.remove(queue, &workload.usage);
            }
        }
        let borrows_in = (then.borrow_level(me, usage) > 0).then(|| ledger.tree.root(me));
        then.fits(me, usage).then_some(KeptNodes { seniority: self.seniority, borrows_in, placement })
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
