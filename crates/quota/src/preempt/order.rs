//! The candidates that hold one flavor resource, in the order in which they are evicted.
//!
//! At each cohort the child with the highest share loses first, then the one whose next candidate does, and the
//! preemptor's own queue last. The ledger keeps borrowers in that order, so one is looked at only when its turn comes.

use std::{cmp::Reverse, iter::Peekable};

use foldhash::HashMap;

use super::rules::Preemptor;
use crate::ledger::{Borrower, Candidate, FlavorResource, Lane, QuotaNodeId, Seniority, Share, Trial};

type Cursor<'a, T> = Peekable<Box<dyn Iterator<Item = &'a T> + 'a>>;

pub(super) struct EvictionOrder<'a> {
    preemptor: &'a Preemptor<'a>,
    /// What the ceilings leave open.
    may_evict: &'a dyn Fn(&Candidate) -> bool,
    fr: FlavorResource,
    /// The queue or cohort whose quota the preemptor stays within. It reclaims from those outside it.
    owner: QuotaNodeId,
    queues: HashMap<QuotaNodeId, Cursor<'a, Candidate>>,
    cohorts: HashMap<QuotaNodeId, Children<'a>>,
}

struct Children<'a> {
    /// The trial may have changed these, so they are compared afresh.
    visited: Vec<QuotaNodeId>,
    unvisited: Cursor<'a, Borrower>,
}

/// The next candidate of a subtree. The lowest goes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Next<'a> {
    share: Reverse<Share>,
    is_own: bool,
    candidate: &'a Candidate,
    queue: QuotaNodeId,
}

impl<'a> EvictionOrder<'a> {
    pub(super) fn new(
        preemptor: &'a Preemptor<'a>,
        may_evict: &'a dyn Fn(&Candidate) -> bool,
        fr: FlavorResource,
        owner: QuotaNodeId,
    ) -> Self {
        Self { preemptor, may_evict, fr, owner, queues: HashMap::default(), cohorts: HashMap::default() }
    }

    /// The next candidate at or below `top`, with its queue. `trial` counts the preemptor, and no victim so far.
    pub(super) fn pop(&mut self, top: QuotaNodeId, trial: &Trial) -> Option<(QuotaNodeId, &'a Candidate)> {
        let Next { queue, candidate, .. } = self.peek(top, self.preemptor.ceilings.own_queue, trial)?;
        self.queues.get_mut(&queue)?.next();
        Some((queue, candidate))
    }

    fn peek(&mut self, id: QuotaNodeId, ceiling: Seniority, trial: &Trial) -> Option<Next<'a>> {
        let Self { preemptor, may_evict, fr, .. } = *self;
        let is_mine = preemptor.ledger.tree.is_within(preemptor.queue.id, id);
        let borrows = trial.borrows(id, fr, 0);
        if !is_mine && !borrows {
            return None;
        }
        let share = Reverse(if borrows { self.share(id, trial) } else { Share::default() });
        if !preemptor.ledger.tree.node(id).is_queue {
            return self.peek_cohort(id, ceiling, trial).map(|next| Next { share, ..next });
        }
        let candidates = self.queues.entry(id).or_insert_with(|| {
            let all = candidates(preemptor, id, fr, ceiling).filter(move |candidate| may_evict(candidate));
            (Box::new(all) as Box<dyn Iterator<Item = _>>).peekable()
        });
        Some(Next { share, is_own: is_mine, candidate: candidates.peek()?, queue: id })
    }

    fn peek_cohort(&mut self, id: QuotaNodeId, inherited: Seniority, trial: &Trial) -> Option<Next<'a>> {
        let Preemptor { ledger, queue, ceilings, .. } = self.preemptor;
        let my_side = ledger.tree.path(queue.id).find(|&side| ledger.tree.node(side).parent == Some(id));
        // Where two borrowers meet under fair sharing, only a side that is strictly ahead loses. Two sides with equal
        // shares would otherwise evict each other for ever.
        let (ceiling, to_exceed) = match my_side {
            None => (inherited, None),
            Some(side) if ledger.tree.is_within(self.owner, side) => (ceilings.reclaim, None),
            Some(side) => (ceilings.while_borrowing, ledger.is_fair.then(|| trial.share(side))),
        };
        let may_lose = |share: Reverse<Share>| Some(share.0) > to_exceed;

        let mut children = self.cohorts.remove(&id).unwrap_or_else(|| {
            let others = ledger.candidates.borrowers(id, self.fr, ceiling).filter(move |it| Some(it.id) != my_side);
            Children { visited: Vec::new(), unvisited: (Box::new(others) as Box<dyn Iterator<Item = _>>).peekable() }
        });
        let mut best = None;
        let consider = |this: &mut Self, child, best: &mut Option<Next<'a>>| {
            let next = this.peek(child, ceiling, trial);
            *best = best.iter().copied().chain(next.filter(|next| may_lose(next.share))).min();
            next.is_some()
        };
        children.visited.retain(|&child| consider(self, child, &mut best));
        while let Some(borrower) = children.unvisited.next_if(|it| {
            may_lose(it.share) && best.is_none_or(|best| (it.share, &it.first) < (best.share, best.candidate))
        }) {
            if consider(self, borrower.id, &mut best) {
                children.visited.push(borrower.id);
            }
        }
        self.cohorts.insert(id, children);
        best.into_iter().chain(my_side.and_then(|side| self.peek(side, inherited, trial))).min()
    }

    fn share(&self, id: QuotaNodeId, trial: &Trial) -> Share {
        if self.preemptor.ledger.is_fair { trial.share(id) } else { Share::default() }
    }
}

/// Under admission fair sharing, the LocalQueue that has used most loses first.
fn candidates<'a>(
    preemptor: &Preemptor<'a>,
    queue: QuotaNodeId,
    fr: FlavorResource,
    ceiling: Seniority,
) -> impl Iterator<Item = &'a Candidate> + use<'a> {
    let Preemptor { ledger, local_queues, .. } = *preemptor;
    let mut lanes: Vec<_> = ledger.candidates.lanes(&ledger.queues[queue].name, fr).collect();
    lanes.retain(|(lane, _)| **lane != Lane::Nominated || queue != preemptor.queue.id);
    // The bits of a float that is not negative sort as the float does.
    lanes.sort_by_cached_key(|(lane, candidates)| match lane {
        Lane::Nominated | Lane::Shared => None,
        Lane::LocalQueue(key) => {
            Some((Reverse(local_queues.recent_usage(key).to_bits()), candidates.first().map(|(first, _)| first)))
        }
    });
    let all = lanes.into_iter().flat_map(move |(_, lane)| lane.matching(None, move |lowest| *lowest < ceiling));
    all.map(|(candidate, _)| candidate)
}
