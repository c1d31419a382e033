//! The search for victims.
//!
//! A preemptor ends up within the quota of some *owner*: its queue, a cohort above it, or at the least the whole tree.
//! It may reclaim from any borrower outside that owner, and needs a better right against one inside: a higher priority,
//! or under fair sharing a lower share. A closer owner thus opens more victims, but staying within it can cost
//! Workloads of the preemptor's own queue. So each owner is tried, and the one that costs fewest of those is taken.

use std::collections::HashSet;

use berth_api::{Key, kueue::PreemptionReason};

use super::{
    order::EvictionOrder,
    rules::{Preemptor, Victim, reprieve},
};
use crate::{
    Strategy,
    ledger::{Candidate, FlavorResource, QuotaNodeId, Seniority, Trial, Usage, View},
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
    chosen: HashSet<&'a Key>,
}

impl Preemptor<'_> {
    /// A set that makes room for `usage`, and in which every victim is needed. Nothing if it has room.
    pub(crate) fn victims(&self, usage: &Usage) -> Option<Vec<Victim>> {
        let (tree, me) = (&self.ledger.tree, self.queue.id);
        let trial = self.ledger.trial(View::Projected).with(me, usage);
        // By name, since their numbers depend on the order in which objects were seen, and the result must not.
        let mut frs: Vec<_> = usage.keys().collect();
        frs.sort_unstable_by_key(|&fr| self.ledger.names.of(fr));
        let short: Vec<_> = frs.iter().copied().filter(|&fr| trial.free(me, fr) < 0).collect();
        // Under fair sharing it may borrow what it does not preempt for.
        let to_own = if self.strategies.is_some() { &short } else { &frs };
        let owners = tree.path(me).filter(|&id| id == tree.root(me) || self.ceilings.reclaim > Seniority::MIN);
        let cost = |victims: &Vec<Victim>| victims.iter().filter(|victim| victim.queue == me).count();

        let (mut best, may_evict) = (None, &|other: &Candidate| self.may_evict(other, usage, &short));
        for owner in owners.filter(|_| !short.is_empty()) {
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
            best = best.into_iter().chain(search.run()).min_by_key(cost);
            if best.as_ref().is_some_and(|best| cost(best) == 0) {
                break;
            }
        }
        best
    }
}

impl<'a> Search<'a> {
    fn run(mut self) -> Option<Vec<Victim>> {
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
        reprieve(&mut victims, &mut trial, |trial| self.fits(trial) && self.beyond_owner(trial).is_none());
        self.is_justified(&victims, trial).then_some(victims)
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
        while let Some(fr) = self.beyond_owner(&self.trial) {
            let mut order = EvictionOrder::new(self.preemptor, self.may_evict, fr, self.owner);
            while self.beyond_owner(&self.trial) == Some(fr) {
                let (queue, candidate) = order.pop(self.me(), &self.trial).filter(|_| !self.fits(&self.trial))?;
                self.consider(queue, candidate, None);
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
                self.consider(queue, candidate, strategy);
            }
        }
    }

    fn consider(&mut self, queue: QuotaNodeId, candidate: &'a Candidate, strategy: Option<Strategy>) {
        let reason = match strategy {
            _ if queue == self.me() => PreemptionReason::InClusterQueue,
            _ if !self.preemptor.ledger.tree.is_within(queue, self.owner) => PreemptionReason::InCohortReclamation,
            None => PreemptionReason::InCohortReclaimWhileBorrowing,
            Some(_) => PreemptionReason::InCohortFairSharing,
        };
        let victim = Victim { workload: candidate.0.clone(), queue, reason };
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
        self.chosen.insert(&candidate.key);
        self.victims.push(victim);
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
