//! The Workloads that could be preempted, and the queues and cohorts that borrow, kept in the order in which they lose.

use std::{
    cmp::{Ordering, Reverse},
    collections::{BTreeMap, BTreeSet},
    ops::Deref,
    sync::Arc,
};

use berth_api::Key;
use foldhash::HashMap;
use jiff::{SignedDuration, Timestamp};

use super::{
    declarations::Queue,
    reserved::{Phase, ReservedWorkload, Seniority},
    share::Share,
    tree::{QuotaNodeId, QuotaTree, View},
    trial::Trial,
    usage::FlavorResource,
};
use crate::summary_map::SummaryMap;

/// Nominations go first, as nothing runs on them. Then the lowest priority, then the one that has had least time.
#[derive(Clone, Debug)]
pub(crate) struct Candidate(pub(crate) Arc<ReservedWorkload>);

impl Deref for Candidate {
    type Target = ReservedWorkload;

    fn deref(&self) -> &ReservedWorkload {
        &self.0
    }
}

impl Ord for Candidate {
    fn cmp(&self, other: &Self) -> Ordering {
        let order = |it: &Self| (it.phase != Phase::Nominated, it.priority, Reverse((it.reserved_at, it.queued_at)));
        order(self).cmp(&order(other)).then_with(|| other.key.cmp(&self.key))
    }
}

impl PartialOrd for Candidate {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Candidate {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Candidate {}

/// A part of a queue's Workloads that is ordered by itself.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Lane {
    Nominated,
    /// For a queue that does not go by its LocalQueues' usage.
    Shared,
    LocalQueue(Key),
}

/// A child of a cohort that is over its own quota.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Borrower {
    /// Zero without fair sharing.
    pub(crate) share: Reverse<Share>,
    pub(crate) first: Candidate,
    pub(crate) id: QuotaNodeId,
}

/// What a queue's settings say of its candidates.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Rules {
    guaranteed_run_time: Option<SignedDuration>,
    orders_by_usage: bool,
}

type Lanes = BTreeMap<Lane, SummaryMap<Candidate, Seniority>>;

#[derive(Clone, Default)]
pub(crate) struct Candidates {
    /// By ClusterQueue name.
    rules: HashMap<Arc<str>, Rules>,
    workloads: HashMap<Arc<str>, BTreeMap<FlavorResource, Lanes>>,
    /// Those that are within their guaranteed run time, by its end.
    guaranteed: BTreeSet<(Timestamp, Candidate)>,
    now: Timestamp,
    /// By cohort.
    borrowers: HashMap<(QuotaNodeId, FlavorResource), SummaryMap<Borrower, Seniority>>,
    /// Each node's entries in `borrowers`.
    borrowing: HashMap<QuotaNodeId, Vec<(FlavorResource, Borrower)>>,
}

impl Candidates {
    pub(crate) fn lanes(
        &self,
        queue: &str,
        fr: FlavorResource,
    ) -> impl Iterator<Item = (&Lane, &SummaryMap<Candidate, Seniority>)> + use<'_> {
        self.workloads.get(queue).and_then(|by_resource| by_resource.get(&fr)).into_iter().flatten()
    }

    /// Those of a queue that are below the ceiling, lane by lane.
    pub(crate) fn below(
        &self,
        queue: &str,
        fr: FlavorResource,
        ceiling: Seniority,
        with_nominated: bool,
    ) -> impl Iterator<Item = &Candidate> + use<'_> {
        let lanes = self.lanes(queue, fr).filter(move |(lane, _)| with_nominated || **lane != Lane::Nominated);
        lanes.flat_map(move |(_, lane)| lane.matching(None, move |lowest| *lowest < ceiling)).map(|(it, _)| it)
    }

    /// The children of a cohort that borrow, and have a candidate below the ceiling.
    pub(crate) fn borrowers(
        &self,
        cohort: QuotaNodeId,
        fr: FlavorResource,
        ceiling: Seniority,
    ) -> impl Iterator<Item = &Borrower> {
        let borrowers = self.borrowers.get(&(cohort, fr)).into_iter();
        borrowers.flat_map(move |all| all.matching(None, move |lowest| *lowest < ceiling)).map(|(borrower, _)| borrower)
    }

    pub(super) fn includes(&self, workload: &ReservedWorkload) -> bool {
        let rules = self.rules.get(&workload.queue).copied().unwrap_or_default();
        !workload.leaving
            && workload.opportunist_of.is_none()
            && guaranteed_until(workload, rules).is_none_or(|end| end <= self.now)
    }

    /// `sign` is 1 to add and -1 to take away.
    pub(super) fn count(&mut self, workload: &Arc<ReservedWorkload>, sign: i32) {
        if workload.leaving || workload.opportunist_of.is_some() {
            return;
        }
        let rules = self.rules.get(&workload.queue).copied().unwrap_or_default();
        let candidate = Candidate(workload.clone());
        if let Some(end) = guaranteed_until(workload, rules).filter(|end| *end > self.now) {
            match sign {
                1 => self.guaranteed.insert((end, candidate)),
                _ => self.guaranteed.remove(&(end, candidate)),
            };
            return;
        }
        let (lane, seniority) = match workload.phase {
            // An equal priority is enough to take a nomination over.
            Phase::Nominated => (Lane::Nominated, Seniority::new(i64::from(workload.priority) - 1, workload.queued_at)),
            _ if rules.orders_by_usage => (Lane::LocalQueue(workload.local_queue.clone()), workload.seniority()),
            _ => (Lane::Shared, workload.seniority()),
        };
        let by_resource = self.workloads.entry(workload.queue.clone()).or_default();
        for fr in workload.usage.keys() {
            let lanes = by_resource.entry(fr).or_default();
            let candidates = lanes.entry(lane.clone()).or_default();
            match sign {
                1 => candidates.insert(candidate.clone(), seniority),
                _ => candidates.remove(&candidate),
            }
            if candidates.is_empty() {
                lanes.remove(&lane);
            }
        }
    }

    /// Ends the guaranteed run times that are over, and returns the queues of those Workloads.
    pub(super) fn advance(&mut self, now: Timestamp) -> BTreeSet<Arc<str>> {
        self.now = self.now.max(now);
        let mut queues = BTreeSet::new();
        while self.next_end().is_some_and(|end| end <= self.now)
            && let Some((_, candidate)) = self.guaranteed.pop_first()
        {
            self.count(&candidate.0, 1);
            queues.insert(candidate.queue.clone());
        }
        queues
    }

    pub(crate) fn next_end(&self) -> Option<Timestamp> {
        self.guaranteed.first().map(|(end, _)| *end).filter(|end| *end < Timestamp::MAX)
    }

    /// For new trees. The borrowers must then be indexed again.
    pub(super) fn reset<'a>(&mut self, queues: &[Queue], workloads: impl Iterator<Item = &'a Arc<ReservedWorkload>>) {
        let rules_of = |Queue { name, settings, .. }: &Queue| {
            let (guaranteed_run_time, orders_by_usage) =
                (settings.guaranteed_run_time, settings.spec.orders_by_usage());
            (name.clone(), Rules { guaranteed_run_time, orders_by_usage })
        };
        let rules = queues.iter().map(rules_of).filter(|(_, rules)| *rules != Rules::default()).collect();
        if self.rules != rules {
            let workloads: Vec<_> = workloads.filter(|it| self.rules.get(&it.queue) != rules.get(&it.queue)).collect();
            workloads.iter().for_each(|workload| self.count(workload, -1));
            self.rules = rules;
            workloads.iter().for_each(|workload| self.count(workload, 1));
        }
        self.workloads.retain(|_, by_resource| by_resource.values().any(|lanes| !lanes.is_empty()));
        self.borrowers.clear();
        self.borrowing.clear();
    }

    /// Brings the entries of a queue, and of each cohort above it, up to date.
    pub(super) fn index_borrowers(&mut self, tree: &QuotaTree, queue: &Queue, is_fair: bool) {
        let projected = Trial::new(tree, View::Projected);
        for id in tree.path(queue.id).filter(|&id| id != queue.id || queue.inactive.is_none()) {
            let Some(parent) = tree.node(id).parent else { break };
            for (fr, borrower) in self.borrowing.remove(&id).unwrap_or_default() {
                self.borrowers.entry((parent, fr)).or_default().remove(&borrower);
            }
            let share = Reverse(if is_fair { projected.share(id) } else { Share::default() });
            for &fr in tree.node(id).quotas.keys().filter(|&&fr| projected.borrows(id, fr, 0)) {
                let front = if id == queue.id { self.front_of_queue(queue, fr) } else { self.front_of_cohort(id, fr) };
                if let Some((first, lowest)) = front {
                    let borrower = Borrower { share, first, id };
                    self.borrowers.entry((parent, fr)).or_default().insert(borrower.clone(), lowest);
                    self.borrowing.entry(id).or_default().push((fr, borrower));
                }
            }
        }
    }

    /// The first candidate, and the lowest seniority of any.
    fn front_of_queue(&self, queue: &Queue, fr: FlavorResource) -> Option<(Candidate, Seniority)> {
        let fronts = self.lanes(&queue.name, fr).filter_map(|(_, lane)| Some((lane.first()?.0, *lane.summary()?)));
        let (first, lowest) = fronts.reduce(|a, b| (a.0.min(b.0), a.1.min(b.1)))?;
        Some((first.clone(), lowest))
    }

    fn front_of_cohort(&self, cohort: QuotaNodeId, fr: FlavorResource) -> Option<(Candidate, Seniority)> {
        let borrowers = self.borrowers.get(&(cohort, fr))?;
        Some((borrowers.first()?.0.first.clone(), *borrowers.summary()?))
    }
}

fn guaranteed_until(workload: &ReservedWorkload, rules: Rules) -> Option<Timestamp> {
    let run_time = rules.guaranteed_run_time?;
    match workload.phase {
        Phase::Nominated => None,
        // The time counts from when the reservation is written.
        Phase::Assumed => Some(Timestamp::MAX),
        // That is stored cut down to the second, so one is added.
        Phase::QuotaReserved | Phase::Admitted => {
            let start = Timestamp::from_second(workload.reserved_at.as_second().saturating_add(1));
            Some(start.and_then(|start| start.checked_add(run_time)).unwrap_or(Timestamp::MAX))
        }
    }
}
