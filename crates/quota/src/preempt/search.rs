//! The search for victims.
//!
//! A preemptor ends up within the quota of some *owner*: its queue, a cohort above it, or at the least the whole tree.
//! It may reclaim from any borrower outside that owner, and needs a better right against one inside: a higher priority,
//! or under fair sharing a lower share. A closer owner thus opens more victims, but staying within it can cost
//! Workloads of the preemptor's own queue. So each owner is tried, and the one that costs fewest of those is taken.
//!
//! Where nodes lack room, those are cleared first, under the same rules. The quota that is still short comes after.

use std::sync::Arc;

use berth_api::{Key, kueue::PreemptionReason};
use foldhash::HashSet;

use super::{
    order::EvictionOrder,
    rules::{Ceilings, Preemptor, Victim, reprieve},
};
use crate::{
    Strategy,
    ledger::{Candidate, FlavorResource, QuotaNodeId, ReservedWorkload, Seniority, Trial, Usage, View},
    placement::{Ask, Evictions, Loss, NodeTrial, Occupant, Placed, Wanted},
};

struct Search<'a> {
    preemptor: &'a Preemptor<'a>,
    may_evict: &'a dyn Fn(&Candidate) -> bool,
    usage: &'a Usage,
    short: &'a [FlavorResource],
    /// What must end up within the owner's quota.
    to_own: &'a [FlavorResource],
    owner: QuotaNodeId,
    /// With the preemptor admitted, and the victims gone.
    trial: Trial<'a>,
    victims: Vec<Victim>,
    chosen: HashSet<Key>,
}

/// A placement, if one was asked for, and the victims.
type Found = (Vec<Placed>, Vec<Victim>);

impl Preemptor<'_> {
    /// A set that makes room for `usage`, and in which every victim is needed. Nothing if it has room.
    pub(crate) fn victims(&self, usage: &Usage) -> Option<Vec<Victim>> {
        self.search(usage, None).map(|(_, victims)| victims)
    }

    /// The same for pods that lack room in `nodes`, and where they go.
    pub(crate) fn victims_on_nodes(&self, usage: &Usage, asks: &[Ask], nodes: &NodeTrial) -> Option<Found> {
        let (Self { ledger, queue, ceilings, .. }, candidates) = (self, &self.ledger.candidates);
        let is_borrowed =
            |fr| ledger.tree.path(queue.id).any(|id| candidates.borrowers(id, fr, ceilings.reclaim).next().is_some());
        let has_own = |fr| candidates.below(&queue.name, fr, ceilings.own_queue, false).next().is_some();
        let (has_own, is_borrowed) = (queue.flavor_resources().any(has_own), usage.keys().any(is_borrowed));
        let found = (has_own || is_borrowed).then(|| self.search(usage, Some((asks, nodes))))?;
        // The cheapest nodes may have borrowers whose eviction turns out not to be justified.
        let own_only = Ceilings { reclaim: Seniority::MIN, while_borrowing: Seniority::MIN, ..*ceilings };
        found.or_else(|| {
            (has_own && is_borrowed).then(|| Self { ceilings: own_only, ..*self }.search(usage, Some((asks, nodes))))?
        })
    }

    fn search(&self, usage: &Usage, nodes: Option<(&[Ask], &NodeTrial)>) -> Option<Found> {
        let (tree, me) = (&self.ledger.tree, self.queue.id);
        let trial = self.ledger.trial(View::Projected).with(me, usage);
        // By name, since their numbers depend on the order in which objects were seen, and the result must not.
        let mut frs: Vec<_> = usage.keys().collect();
        frs.sort_unstable_by_key(|&fr| self.ledger.names.of(fr));
        let short: Vec<_> = frs.iter().copied().filter(|&fr| trial.free(me, fr) < 0).collect();
        // Under fair sharing it may borrow what it does not preempt for.
        let to_own = if self.strategies.is_some() && nodes.is_none() { &short } else { &frs };
        let owners = tree.path(me).filter(|&id| id == tree.root(me) || self.ceilings.reclaim > Seniority::MIN);
        let cost = |(_, victims): &Found| victims.iter().filter(|victim| victim.queue == me).count();

        let (mut best, may_evict) = (None, &|other: &Candidate| self.may_evict(other, usage, &short));
        for owner in owners.filter(|_| !short.is_empty() || nodes.is_some()) {
            let (victims, chosen) = Default::default();
            let search = Search {
                preemptor: self,
                may_evict,
                usage,
                short: &short,
                to_own,
                owner,
                trial: trial.clone(),
                victims,
                chosen,
            };
            best = best.into_iter().chain(search.run(nodes)).min_by_key(cost);
            if best.as_ref().is_some_and(|best| cost(best) == 0) {
                break;
            }
        }
        best
    }
}

impl Search<'_> {
    fn run(mut self, nodes: Option<(&[Ask], &NodeTrial)>) -> Option<Found> {
        let (mut placement, mut cleared) = (Vec::new(), None::<(NodeTrial, Wanted)>);
        if let Some((asks, nodes)) = nodes {
            let mut nodes = nodes.clone();
            placement = nodes.clear(asks, &mut self)?.0;
            cleared = Some((nodes, self.preemptor.ledger.nodes.wanted(&placement)));
        }
        self.get_within_owner()?;
        match self.preemptor.strategies {
            Some(strategies) => strategies.iter().for_each(|&strategy| self.make_room(Some(strategy))),
            None => self.make_room(None),
        }
        if !self.fits(&self.trial) {
            return None;
        }

        let (mut victims, mut trial) = (std::mem::take(&mut self.victims), self.trial.clone());
        if self.preemptor.strategies.is_none() {
            victims.sort_by_key(|it| (it.reason == PreemptionReason::InClusterQueue, Candidate(it.workload.clone())));
        }
        if let Some((nodes, _)) = &mut cleared {
            victims.iter().for_each(|victim| drop(nodes.remove(&victim.workload.key)));
        }
        reprieve(&mut victims, &mut trial, |victim, trial| {
            self.fits(trial)
                && self.beyond_owner(trial).is_none()
                && cleared.as_mut().is_none_or(|(nodes, wanted)| nodes.spare(&victim.workload.key, wanted))
        });
        self.is_justified(&victims, trial).then_some((placement, victims))
    }

    fn me(&self) -> QuotaNodeId {
        self.preemptor.queue.id
    }

    fn fits(&self, trial: &Trial) -> bool {
        trial.covers(self.me(), self.usage)
    }

    fn is_whole_tree(&self) -> bool {
        self.preemptor.ledger.tree.node(self.owner).parent.is_none()
    }

    /// A flavor resource that the preemptor borrows from outside the owner.
    fn beyond_owner(&self, trial: &Trial) -> Option<FlavorResource> {
        let tree = &self.preemptor.ledger.tree;
        let up_to_owner = || tree.path(self.me()).take_while(|&id| Some(id) != tree.node(self.owner).parent);
        let mut frs = self.to_own.iter().copied().filter(|_| !self.is_whole_tree());
        frs.find(|&fr| up_to_owner().all(|id| trial.borrows(id, fr, 0)))
    }

    /// Evicts from its own queue until it is within the owner. Nothing if it cannot, or fits before it has to reclaim.
    fn get_within_owner(&mut self) -> Option<()> {
        let has_reclaimed = self.victims.iter().any(|victim| victim.reason == PreemptionReason::InCohortReclamation);
        while let Some(fr) = self.beyond_owner(&self.trial) {
            let mut order = EvictionOrder::new(self.preemptor, self.may_evict, fr, self.owner);
            while self.beyond_owner(&self.trial) == Some(fr) {
                let (queue, candidate) =
                    order.pop(self.me(), &self.trial).filter(|_| has_reclaimed || !self.fits(&self.trial))?;
                self.consider(queue, &candidate.0, None);
            }
        }
        Some(())
    }

    fn make_room(&mut self, strategy: Option<Strategy>) {
        let root = self.preemptor.ledger.tree.root(self.me());
        for &fr in self.short {
            let mut order = EvictionOrder::new(self.preemptor, self.may_evict, fr, self.owner);
            while self.trial.free(self.me(), fr) < 0
                && let Some((queue, candidate)) = order.pop(root, &self.trial)
            {
                self.consider(queue, &candidate.0, strategy);
            }
        }
    }

    fn consider(&mut self, queue: QuotaNodeId, candidate: &Arc<ReservedWorkload>, strategy: Option<Strategy>) {
        let reason = match strategy {
            _ if queue == self.me() => PreemptionReason::InClusterQueue,
            _ if !self.preemptor.ledger.tree.is_within(queue, self.owner) => PreemptionReason::InCohortReclamation,
            None => PreemptionReason::InCohortReclaimWhileBorrowing,
            Some(_) => PreemptionReason::InCohortFairSharing,
        };
        if self.chosen.contains(&candidate.key) {
            return;
        }
        self.trial.remove(queue, &candidate.usage);
        if reason == PreemptionReason::InCohortFairSharing
            && strategy == Some(Strategy::LessThanOrEqualToFinalShare)
            && self.is_ahead_of(queue, &self.trial)
        {
            return self.trial.add(queue, &candidate.usage);
        }
        self.chosen.insert(candidate.key.clone());
        self.victims.push(Victim::new(candidate, queue, reason));
    }

    /// Whether the preemptor's side of their common cohort has a higher share than this queue's.
    fn is_ahead_of(&self, queue: QuotaNodeId, trial: &Trial) -> bool {
        let (mine, theirs) = self.preemptor.ledger.tree.fork(self.me(), queue);
        trial.share(mine) > trial.share(theirs)
    }

    /// Checks the final victims. A reprieve on the preemptor's side raises its share, which can undo the case against
    /// the others, so that is made again.
    fn is_justified(&self, victims: &[Victim], mut trial: Trial) -> bool {
        use PreemptionReason::{InCohortFairSharing, InCohortReclaimWhileBorrowing, InCohortReclamation};
        let evicted_for = |reason| victims.iter().filter(move |victim| victim.reason == reason);
        // With nothing to reclaim, there is no call to stay within this owner.
        if !self.is_whole_tree() && evicted_for(InCohortReclamation).next().is_none() {
            return false;
        }
        let mut of_borrowers = evicted_for(InCohortFairSharing).chain(evicted_for(InCohortReclaimWhileBorrowing));
        if of_borrowers.any(|victim| self.preemptor.would_be_undone_by(victim, &trial)) {
            return false;
        }
        let needs_final_share =
            !self.preemptor.strategies.unwrap_or_default().contains(&Strategy::LessThanInitialShare);
        evicted_for(InCohortFairSharing).rev().all(|victim| {
            let overshoots = self.is_ahead_of(victim.queue, &trial);
            trial.add(victim.queue, &victim.workload.usage);
            let (mine, theirs) = self.preemptor.ledger.tree.fork(self.me(), victim.queue);
            trial.share(mine) < trial.share(theirs) && !(overshoots && needs_final_share)
        })
    }
}

/// A Workload loses its nodes under the rules by which it would lose its quota.
impl Search<'_> {
    fn loss_of(&self, key: &Key) -> Option<Loss> {
        let (Preemptor { ledger, ceilings, .. }, me) = (self.preemptor, self.me());
        let workload = ledger.candidate(key).filter(|it| self.preemptor.may_evict(it, self.usage, self.short))?;
        let queue = ledger.queue(&workload.queue).filter(|it| ledger.tree.root(it.id) == ledger.tree.root(me))?;
        let ceiling = if queue.id == me {
            ceilings.own_queue
        } else {
            let (mine, theirs) = ledger.tree.fork(me, queue.id);
            let their_side =
                || ledger.tree.path(queue.id).take_while(|&id| Some(id) != ledger.tree.node(theirs).parent);
            let is_borrowed = |fr| workload.usage.get(fr) > 0 && their_side().all(|id| self.trial.borrows(id, fr, 0));
            match ledger.tree.is_within(queue.id, self.owner) {
                _ if queue.inactive.is_some() || !self.usage.keys().any(is_borrowed) => return None,
                false => ceilings.reclaim,
                true if ledger.is_fair && self.trial.share(theirs) <= self.trial.share(mine) => return None,
                true => ceilings.while_borrowing,
            }
        };
        // Those of its own queue go last, and then the lowest priority first.
        let rank = (i64::from(queue.id == me) << 32) + i64::from(workload.priority);
        (workload.seniority() < ceiling).then(|| ledger.loss(workload, rank))
    }
}

impl Evictions for Search<'_> {
    fn loss(&self, occupant: &Occupant) -> Option<Loss> {
        self.loss_of(&occupant.workload)
    }

    fn take(&mut self, key: &Key) -> bool {
        if self.loss_of(key).is_none() {
            return false;
        }
        let Preemptor { ledger, strategies, .. } = *self.preemptor;
        if let Some((workload, queue)) = ledger.workload(key).and_then(|it| Some((it, ledger.queue_id(&it.queue)?))) {
            self.consider(queue, workload, strategies.and_then(<[_]>::last).copied());
        }
        self.chosen.contains(key)
    }

    fn give_back(&mut self, key: &Key) {
        if let Some(i) = self.victims.iter().rposition(|victim| victim.workload.key == *key) {
            let victim = self.victims.remove(i);
            self.trial.add(victim.queue, &victim.workload.usage);
            self.chosen.remove(key);
        }
    }
}
