//! A quick test of whether a waiting Workload could be admitted or could preempt.
//!
//! It may pass where the planner then fails, and never the other way round. Needs merge, and the merged need passes if
//! any of them would, so one test rules out any number of Workloads.

use berth_api::Amount;
use foldhash::HashSet;

use crate::{
    assign::may_have_right_to,
    ledger::{FlavorResource, Ledger, PerResource, Queue, QuotaNodeId, Seniority, Share, Standing, Trial, Usage, View},
    preempt::Ceilings,
    summary_map::Summary,
};

/// Stands for an amount that a Workload's own victims free in full. How much more they could free is not worked out.
const COVERED: Amount = Amount::MIN / 2;

/// What Workloads need of their ClusterQueue: any one of these.
#[derive(Default)]
pub(crate) struct Need(Vec<Request>);

#[derive(Clone)]
struct Request {
    usage: Usage,
    /// What it asks most of, by the queue's capacity. Requests that differ in this are not merged, since the least of
    /// a large request for CPU and a large one for memory would pass where neither does.
    dominant: Option<FlavorResource>,
    /// Nothing if it may not preempt.
    seniority: Option<Seniority>,
    /// Whether quota that is kept for another might be open to it.
    may_backfill: bool,
}

/// What Workloads need of the cohort above their queue: any one of these. It changes only with that queue's usage.
#[derive(PartialEq)]
pub(crate) struct CohortNeed(Vec<Remainder>);

/// What is left of a request once its own queue has given what it can.
#[derive(Clone, PartialEq)]
struct Remainder {
    parts: PerResource<Part>,
    dominant: Option<FlavorResource>,
    has_own_victims: bool,
    /// The least that its side's share could be with it admitted.
    share: Share,
    ceilings: Ceilings,
}

#[derive(Clone, Copy, PartialEq)]
struct Part {
    fr: FlavorResource,
    amount: Amount,
    /// Whether it is within the quota of its side.
    is_owned: bool,
}

/// A Workload that is past its queue's maximum wait, and the quota that is kept for it.
pub(crate) type Overdue<'a> = (Seniority, &'a Usage);

impl Need {
    pub(crate) fn new(footprints: impl IntoIterator<Item = Usage>, ledger: &Ledger, queue: QuotaNodeId) -> Self {
        let portion =
            |&(fr, amount): &(_, Amount)| amount.saturating_mul(1 << 20) / ledger.tree.capacity(queue, fr).max(1);
        let request = |usage: Usage| {
            let dominant = usage.iter().max_by_key(portion).map(|(fr, _)| fr);
            Request { usage, dominant, seniority: None, may_backfill: false }
        };
        Self(footprints.into_iter().map(request).collect())
    }

    /// `seniority` is nothing for a Workload that may not preempt.
    pub(super) fn with_rights(mut self, seniority: Option<Seniority>, may_backfill: bool) -> Self {
        self.0.iter_mut().for_each(|request| (request.seniority, request.may_backfill) = (seniority, may_backfill));
        self
    }

    pub(crate) fn fits(&self, trial: &Trial, queue: QuotaNodeId) -> bool {
        self.0.iter().any(|request| trial.fits(queue, &request.usage))
    }

    /// Quota that is still being released counts for one that could preempt, and if `all_may_claim`, for any.
    pub(crate) fn could_be_met(
        &self,
        ledger: &Ledger,
        queue: &Queue,
        overdue: Option<Overdue>,
        all_may_claim: bool,
    ) -> bool {
        self.0.iter().any(|request| {
            let remainder = request.remainder(ledger, queue);
            let kept =
                overdue.filter(|(seniority, _)| *seniority >= remainder.ceilings.own_queue && !request.may_backfill);
            remainder.has_room(ledger, queue.id, all_may_claim, |fr| kept.map_or(0, |(_, usage)| usage.get(fr)))
                || remainder.could_reclaim_above(ledger, queue.id)
        })
    }

    pub(crate) fn could_evict(&self, ledger: &Ledger, queue: &Queue) -> bool {
        let mut remainders = self.0.iter().map(|request| request.remainder(ledger, queue));
        remainders.any(|remainder| remainder.has_own_victims || remainder.could_reclaim_above(ledger, queue.id))
    }

    /// Whether this could be met whenever `other` could.
    pub(crate) fn covers(&self, other: &Self) -> bool {
        let covers = |mine: &Request, theirs: &Request| {
            mine.usage.keys().eq(theirs.usage.keys())
                && mine.seniority >= theirs.seniority
                && mine.may_backfill >= theirs.may_backfill
                && mine.usage.iter().zip(theirs.usage.iter()).all(|(mine, theirs)| mine <= theirs)
        };
        other.0.iter().all(|theirs| self.0.iter().any(|mine| covers(mine, theirs)))
    }

    /// The need of the queue's cohort, and the best standing that it could have there. Nothing if no change outside
    /// the queue could meet it.
    pub(crate) fn of_cohort(&self, ledger: &Ledger, queue: &Queue) -> Option<(Standing, CohortNeed)> {
        let (mut remainders, mut best) = (Vec::new(), None::<Standing>);
        for request in &self.0 {
            let Some(remainder) = request.remainder(ledger, queue).above(ledger, queue.id) else { continue };
            remainders.push(remainder);
            best = best.into_iter().chain([ledger.standing(queue.id, &request.usage)]).min();
        }
        Some((best?, CohortNeed(remainders)))
    }
}

impl CohortNeed {
    pub(crate) fn could_be_met(&self, ledger: &Ledger, cohort: QuotaNodeId, all_may_claim: bool) -> bool {
        self.0.iter().any(|it| it.has_room(ledger, cohort, all_may_claim, |_| 0) || it.could_reclaim(ledger, cohort))
    }
}

impl Request {
    fn remainder(&self, ledger: &Ledger, queue: &Queue) -> Remainder {
        let ceilings = Ceilings::of(queue.settings.spec.preemption, self.seniority, ledger.is_fair);
        let mut has_own_victims = false;
        let part = |(fr, mut amount)| {
            if ceilings.own_queue > Seniority::MIN && may_have_right_to(ledger, queue, fr, amount) {
                for victim in ledger.candidates.below(&queue.name, fr, ceilings.own_queue, false) {
                    has_own_victims = true;
                    amount -= victim.usage.get(fr);
                    if amount <= 0 {
                        return Part { fr, amount: COVERED, is_owned: false };
                    }
                }
            }
            Part { fr, amount, is_owned: false }
        };
        let parts = self.usage.iter().map(part).collect();
        Remainder { parts, dominant: self.dominant, has_own_victims, share: Share::default(), ceilings }
    }
}

impl Remainder {
    fn has_room(
        &self,
        ledger: &Ledger,
        id: QuotaNodeId,
        may_claim: bool,
        kept: impl Fn(FlavorResource) -> Amount,
    ) -> bool {
        let (projected, current) = (ledger.trial(View::Projected), ledger.trial(View::Current));
        self.parts.iter().all(|part| part.amount + kept(part.fr) <= projected.free(id, part.fr))
            && (may_claim
                || self.has_own_victims
                || !ledger.opportunists.is_empty()
                || self.parts.iter().all(|part| part.amount <= current.free(id, part.fr)))
    }

    /// What is left for the parent of `id`. Nothing if the borrowing limit of `id` is in the way.
    fn above(&self, ledger: &Ledger, id: QuotaNodeId) -> Option<Self> {
        let (projected, current) = (ledger.trial(View::Projected), ledger.trial(View::Current));
        let part = |&Part { fr, amount, is_owned }: &Part| {
            (amount <= projected.below_limit(id, fr)).then(|| Part {
                fr,
                amount: amount - projected.kept_unused(id, fr).max(current.kept_unused(id, fr)),
                is_owned: is_owned || amount <= 0 || !projected.borrows(id, fr, amount),
            })
        };
        let parts = self.parts.iter().map(part).collect::<Option<_>>()?;
        // Its own victims may also free what it does not ask for.
        let more = |fr| {
            let asked = self.parts.iter().find(|part| part.fr == fr);
            asked.map(|part| part.amount).or((!self.has_own_victims).then_some(0))
        };
        let share = if ledger.is_fair { projected.share_with(id, more) } else { Share::default() };
        Some(Self { parts, share, ..*self })
    }

    fn could_reclaim_above(&self, ledger: &Ledger, id: QuotaNodeId) -> bool {
        let parent = ledger.tree.node(id).parent.filter(|_| self.ceilings.reclaim > Seniority::MIN);
        parent.is_some_and(|parent| self.above(ledger, id).is_some_and(|above| above.could_reclaim(ledger, parent)))
    }

    /// Whether there is anyone whom it may evict on another side of this cohort, or of one above.
    fn could_reclaim(&self, ledger: &Ledger, cohort: QuotaNodeId) -> bool {
        let projected = ledger.trial(View::Projected);
        let may_borrow = |part: &Part| ledger.is_fair && part.amount <= projected.free(cohort, part.fr);
        let is_owner = self.parts.iter().all(|part| part.is_owned || may_borrow(part));
        let has_victim = |part: &Part| {
            let first = |ceiling| ledger.candidates.borrowers(cohort, part.fr, ceiling).next();
            (is_owner && part.is_owned && first(self.ceilings.reclaim).is_some())
                || first(self.ceilings.while_borrowing).is_some_and(|it| !ledger.is_fair || it.share.0 > self.share)
        };
        match self.parts.iter().any(has_victim) {
            true => self.parts.iter().all(|part| self.could_free(ledger, cohort, part)),
            false => self.could_reclaim_above(ledger, cohort),
        }
    }

    /// Whether all that it might evict from the tree's borrowers would make room for one part.
    fn could_free(&self, ledger: &Ledger, cohort: QuotaNodeId, Part { fr, amount, .. }: &Part) -> bool {
        let (mut short, ceiling) = (amount - ledger.trial(View::Projected).free(cohort, *fr), self.ceilings.reclaim);
        if short <= 0 {
            return true;
        }
        let mut cohorts: Vec<_> = ledger.tree.path(cohort).collect();
        let mut seen: HashSet<_> = cohorts.iter().copied().collect();
        while let Some(cohort) = cohorts.pop() {
            let borrowers = self.parts.iter().flat_map(|part| ledger.candidates.borrowers(cohort, part.fr, ceiling));
            for id in borrowers.map(|borrower| borrower.id).filter(|&id| seen.insert(id)) {
                let Some(queue) = ledger.queues.get(id) else {
                    cohorts.push(id);
                    continue;
                };
                for victim in ledger.candidates.below(&queue.name, *fr, ceiling, true) {
                    short -= victim.usage.get(*fr);
                    if short <= 0 {
                        return true;
                    }
                }
            }
        }
        false
    }
}

/// A [`SummaryMap`](crate::summary_map::SummaryMap) overwrites these at every level, and a derived `clone_from` allocates.
impl Clone for Need {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }

    fn clone_from(&mut self, source: &Self) {
        self.0.clone_from(&source.0);
    }
}

impl Clone for CohortNeed {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }

    fn clone_from(&mut self, source: &Self) {
        self.0.clone_from(&source.0);
    }
}

/// Requests for the same flavor resources merge into the least of each.
impl Summary for Need {
    fn merge(&mut self, other: &Self) {
        for theirs in &other.0 {
            let is_alike =
                |mine: &&mut Request| mine.dominant == theirs.dominant && mine.usage.keys().eq(theirs.usage.keys());
            match self.0.iter_mut().find(is_alike) {
                Some(mine) => {
                    mine.usage.lower_to(&theirs.usage);
                    mine.seniority = mine.seniority.max(theirs.seniority);
                    mine.may_backfill |= theirs.may_backfill;
                }
                None => self.0.push(theirs.clone()),
            }
        }
    }
}

impl Summary for CohortNeed {
    fn merge(&mut self, other: &Self) {
        let kind = |part: &Part| (part.fr, part.is_owned);
        for theirs in &other.0 {
            let is_alike = |mine: &&mut Remainder| {
                mine.dominant == theirs.dominant && mine.parts.iter().map(kind).eq(theirs.parts.iter().map(kind))
            };
            let Some(mine) = self.0.iter_mut().find(is_alike) else {
                self.0.push(theirs.clone());
                continue;
            };
            for (mine, theirs) in mine.parts.iter_mut().zip(&theirs.parts) {
                mine.amount = mine.amount.min(theirs.amount);
            }
            mine.has_own_victims |= theirs.has_own_victims;
            mine.share = mine.share.min(theirs.share);
            mine.ceilings.reclaim = mine.ceilings.reclaim.max(theirs.ceilings.reclaim);
            mine.ceilings.while_borrowing = mine.ceilings.while_borrowing.max(theirs.ceilings.while_borrowing);
        }
    }
}
