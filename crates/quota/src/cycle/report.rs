//! The scheduler's state, for statuses, metrics and the commands. It is as of the last cycle or refresh.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use berth_api::{
    Amount, Key,
    kueue::{InactiveReason, PendingReason},
};
use foldhash::HashMap;
use jiff::Timestamp;

use super::scheduler::Scheduler;
use crate::{
    FlavorReport, NodeReport,
    demand::{Obstacle, times},
    ledger::{FlavorResource, Queue, QuotaNodeId, Tally, Users, View},
    pending::{Class, ClassId, LaneUse, SortKey},
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// Waiting, and not set aside: next to be tried, preempting, or behind a preemptor or the head of a strict queue.
    pub active: usize,
    /// Waiting, and known not to fit.
    pub inadmissible: usize,
    pub reserving: i32,
    pub admitted: i32,
}

/// One resource of one flavor.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QuotaRow {
    pub flavor: String,
    pub resource: String,
    /// For a cohort, all that its subtree pools.
    pub nominal: Amount,
    pub borrowing_limit: Option<Amount>,
    pub lending_limit: Option<Amount>,
    pub reserved: Amount,
    /// The part of `reserved` that admitted Workloads hold.
    pub used: Amount,
}

#[derive(Clone, Debug, PartialEq)]
pub struct QueueReport {
    pub inactive: Option<InactiveReason>,
    pub counts: Counts,
    /// Flavors in the order of the spec, and resources by name.
    pub rows: Vec<QuotaRow>,
    /// Its cohort, and each above that.
    pub cohorts: Vec<String>,
    /// Only under fair sharing. Infinite for a borrower of weight 0.
    pub share: Option<f64>,
    /// What the waiting Workloads ask for, of the resources that the queue covers.
    pub pending: BTreeMap<String, Amount>,
    /// Preemptions that were planned and then passed over, since the queue last changed.
    pub preemption_skips: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub struct LocalQueueReport {
    /// Whether its ClusterQueue is active. Nothing if that is missing.
    pub cluster_queue: Option<Result<(), InactiveReason>>,
    pub counts: Counts,
    pub rows: Vec<QuotaRow>,
    /// Only under admission fair sharing: its recent usage by resource, and when that was last sampled.
    pub consumed: Option<(BTreeMap<String, f64>, Timestamp)>,
    pub recent_usage: f64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct CohortReport {
    /// Its parent, and each above that.
    pub cohorts: Vec<String>,
    pub share: Option<f64>,
    pub rows: Vec<QuotaRow>,
    pub admitted: i32,
}

/// What a ClusterQueue could take of one resource of one flavor, with all that it may borrow.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Room {
    pub now: Amount,
    /// If nothing ran.
    pub most: Amount,
}

impl Scheduler {
    pub fn cluster_queues(&self) -> impl Iterator<Item = &str> {
        self.ledger.queues.iter().map(|queue| &*queue.name)
    }

    pub fn cluster_queue(&self, name: &str) -> Option<QueueReport> {
        let (queue, tally) = (self.ledger.queue(name)?, self.ledger.tally(name));
        let classes = || self.local_queues.open_to(name).flat_map(|key| self.pending.of_local_queue(key));
        let covered = queue.groups.iter().flat_map(|group| &group.resources);
        let mut pending: BTreeMap<_, Amount> = covered.map(|resource| (resource.clone(), 0)).collect();
        for class in classes().map(|id| self.pending.class(id)) {
            let size =
                Amount::try_from(class.members.len() + class.nominated + class.in_backoff).unwrap_or(Amount::MAX);
            for pod_set in &class.demand.pod_sets {
                for (resource, amount) in &pod_set.per_pod {
                    if let Some(sum) = pending.get_mut(resource) {
                        *sum = sum.saturating_add(times(*amount, pod_set.count).saturating_mul(size));
                    }
                }
            }
        }
        Some(QueueReport {
            inactive: queue.inactive.clone(),
            counts: self.counts(Some(queue), &tally, classes()),
            rows: self.rows(queue, &tally),
            cohorts: self.ancestors(queue.id),
            share: self.share(queue.id),
            pending,
            preemption_skips: self.heads.queues.get(&queue.id).map_or(0, |head| head.preemption_skips),
        })
    }

    pub fn local_queues(&self) -> impl Iterator<Item = &Key> {
        self.local_queues.keys()
    }

    pub fn local_queue(&self, key: &Key) -> Option<LocalQueueReport> {
        let (local, tally) = (self.local_queues.get(key)?, self.ledger.local_tally(key));
        let queue = self.ledger.queue(&local.cluster_queue);
        Some(LocalQueueReport {
            cluster_queue: queue.map(|queue| queue.inactive.clone().map_or(Ok(()), Err)),
            counts: self.counts(queue, &tally, self.pending.of_local_queue(key).filter(|_| !local.stopped)),
            rows: queue.map(|queue| self.rows(queue, &tally)).unwrap_or_default(),
            consumed: self.local_queues.consumed(key),
            recent_usage: self.local_queues.recent_usage(key),
        })
    }

    /// Of every cohort that is declared or named.
    pub fn cohorts(&self) -> BTreeMap<String, CohortReport> {
        let (tree, mut tallies) = (&self.ledger.tree, BTreeMap::<_, Tally>::new());
        for queue in &self.ledger.queues {
            let tally = self.ledger.tally(&queue.name);
            for cohort in tree.path(queue.id).skip(1) {
                let below = tallies.entry(cohort).or_default();
                below.admitted += tally.admitted;
                below.reserved.add_all(&tally.reserved, 1);
                below.used.add_all(&tally.used, 1);
            }
        }
        let report = |(name, &id): (&String, _)| {
            let below = tallies.remove(&id).unwrap_or_default();
            let rows = tree.node(id).quotas.keys().map(|&fr| self.row(id, fr, &below)).collect();
            let (cohorts, share) = (self.ancestors(id), self.share(id));
            (name.clone(), CohortReport { cohorts, share, rows, admitted: below.admitted })
        };
        self.ledger.cohorts.iter().map(report).collect()
    }

    pub fn cohort_share(&self, name: &str) -> Option<f64> {
        self.share(*self.ledger.cohorts.get(name)?)
    }

    /// Whether a ClusterQueue names the flavor, or a Workload holds it or is being given it.
    pub fn uses_flavor(&self, flavor: &str) -> bool {
        self.ledger.uses_flavor(flavor)
    }

    pub fn flavors(&self) -> BTreeMap<String, FlavorReport> {
        self.ledger.nodes.flavor_reports()
    }

    /// By name.
    pub fn nodes(&self) -> Vec<NodeReport> {
        let mut reports = self.ledger.nodes.node_reports();
        for workload in self.ledger.kept.keys() {
            for name in self.kept_nodes(workload) {
                if let Ok(i) = reports.binary_search_by(|report| report.name.cmp(&name)) {
                    reports[i].kept_for.push(workload.clone());
                }
            }
        }
        reports
    }

    /// The nodes on which the first pod set of a Workload is booked, pinned or not, with their numbers of pods.
    #[cfg(test)]
    pub(crate) fn booked(&self, workload: &Key) -> Vec<(&str, i64)> {
        let nodes = &self.ledger.nodes;
        nodes.held(workload)[0].places.iter().map(|&(id, count)| (nodes.name(id), count)).collect()
    }

    /// Those that are left to come free for a waiting Workload.
    pub fn kept_nodes(&self, workload: &Key) -> Vec<String> {
        let places =
            self.ledger.kept.get(workload).into_iter().flat_map(|kept| &kept.placement).flat_map(|it| &it.places);
        Vec::from_iter(places.map(|&(id, _)| self.ledger.nodes.name(id).to_owned()).collect::<BTreeSet<_>>())
    }

    /// Whether a Workload that holds quota has pods that are not pinned, and have no room anywhere.
    pub fn lacks_nodes(&self, workload: &Key) -> bool {
        self.ledger.nodes.lacks_nodes(workload)
    }

    pub fn pending_workloads(&self) -> impl Iterator<Item = &Key> {
        self.workloads.known.iter().filter(|(_, known)| known.pending.is_some()).map(|(key, _)| key)
    }

    /// Nothing unless the queue has that quota.
    pub fn room(&self, queue: &str, flavor: &str, resource: &str) -> Option<Room> {
        let (queue, fr) = (self.ledger.queue(queue)?, self.ledger.names.find(flavor, resource)?);
        let now = self.ledger.trial(View::Current).free(queue.id, fr).max(0);
        queue
            .flavor_resources()
            .any(|listed| listed == fr)
            .then(|| Room { now, most: self.ledger.tree.capacity(queue.id, fr) })
    }

    /// The ordinary Workloads that wait for each ClusterQueue, in the order in which they are tried.
    pub fn order(&self) -> BTreeMap<Arc<str>, Vec<Key>> {
        let mut by_queue = BTreeMap::<&Arc<str>, Vec<_>>::new();
        for pending in self.workloads.known.values().filter_map(|known| known.pending.as_ref()) {
            let class = self.pending.class(pending.class);
            let local = self.local_queues.get(&class.demand.local_queue).filter(|local| !local.stopped);
            if let Some(local) = local.filter(|_| !class.demand.is_opportunistic()) {
                by_queue.entry(&local.cluster_queue).or_default().push((&pending.sort_key, class));
            }
        }
        by_queue.into_iter().map(|(queue, waiting)| (queue.clone(), self.order_of(queue, waiting))).collect()
    }

    /// All that wait for one ClusterQueue, each with its LocalQueue: in the order above, and then the opportunistic.
    pub fn waiting_in(&self, queue: &str) -> Vec<(Key, Key)> {
        let open: BTreeSet<_> = self.local_queues.open_to(queue).collect();
        let pending = self.workloads.known.values().filter_map(|known| known.pending.as_ref());
        let (opportunistic, ordinary) = pending
            .map(|pending| (&pending.sort_key, self.pending.class(pending.class)))
            .filter(|(it, class)| open.contains(&class.demand.local_queue) && self.ledger.workload(&it.key).is_none())
            .partition(|(_, class)| class.demand.is_opportunistic());
        let with_local_queue = |key| {
            let local_queue = self.pending.class(self.workloads.pending(&key)?.class).demand.local_queue.clone();
            Some((key, local_queue))
        };
        [ordinary, opportunistic]
            .into_iter()
            .flat_map(|it| self.order_of(queue, it))
            .filter_map(with_local_queue)
            .collect()
    }

    /// From 1 in each ClusterQueue. Those that are ahead of no one have none.
    pub(crate) fn positions(&self) -> impl Iterator<Item = (Key, usize)> {
        self.order().into_iter().flat_map(move |(queue, keys)| {
            let is_strict = self.ledger.queue(&queue).is_some_and(Queue::is_strict);
            let is_ahead = move |key: &Key| {
                let Some(class) = self.workloads.pending(key).map(|it| self.pending.class(it.class)) else {
                    return false;
                };
                let never_fits = || self.pending_reason(key).is_some_and(|reason| reason.never_fits());
                let keeps_its_place = matches!(
                    self.open_queue(&class.demand),
                    Ok(_) | Err(PendingReason::ClusterQueueInactive { .. } | PendingReason::BudgetSpent { .. })
                );
                self.ledger.workload(key).is_none() && keeps_its_place && (is_strict || !never_fits())
            };
            keys.into_iter().filter(is_ahead).zip(1..)
        })
    }

    /// Each admission adds to its user's recent use, so users take turns.
    fn order_of(&self, queue: &str, mut waiting: Vec<(&SortKey, &Class)>) -> Vec<Key> {
        waiting.sort_unstable_by_key(|(key, _)| *key);
        let (queue, mut users) = (self.ledger.queue(queue), HashMap::default());
        let mut use_of = |Class { demand, route, .. }: &Class| {
            let Some(queue) = queue else { return LaneUse { local_queue: 0.0, user: 0.0 } };
            let (lane, tree) = (self.lane(queue, demand), &self.ledger.tree);
            let mut used = self.lane_use(queue.id)(&lane);
            if let Some(user) = lane.user {
                let usage = route.as_ref().and_then(|route| route.awaits.first());
                let ahead = users.entry(user).or_insert(0.0);
                used.user += *ahead;
                *ahead += usage.map_or(0.0, |usage| Users::use_of(tree, queue, usage));
            }
            used
        };
        let mut ordered: Vec<_> = waiting.into_iter().map(|(key, class)| (use_of(class).order(key), key)).collect();
        ordered.sort_by(|a, b| a.0.cmp(&b.0));
        ordered.into_iter().map(|(_, key)| key.key.clone()).collect()
    }

    fn counts(&self, queue: Option<&Queue>, tally: &Tally, classes: impl Iterator<Item = ClassId>) -> Counts {
        let mut counts = Counts { reserving: tally.reserving, admitted: tally.admitted, ..Counts::default() };
        let active_from = queue.and_then(|queue| self.active_behind_preemptor(queue));
        for (id, class) in classes.map(|id| (id, self.pending.class(id))) {
            let is_inadmissible = match self.pending.reasons.get(id).map(|explanation| &explanation.reason) {
                _ if class.demand.obstacle == Some(Obstacle::NotRequeued) => true,
                None | Some(PendingReason::WaitingForPodsReady) => false,
                Some(
                    PendingReason::ClusterQueueInactive { .. }
                    | PendingReason::NoClusterQueue { .. }
                    | PendingReason::NamespaceNotSelected { .. },
                ) => true,
                Some(_) => {
                    let came_behind = |from| class.members.first_key().is_some_and(|first| first.arrival >= from);
                    !queue.is_some_and(Queue::is_strict) && !active_from.is_some_and(came_behind)
                }
            };
            *(if is_inadmissible { &mut counts.inadmissible } else { &mut counts.active }) += class.members.len();
            counts.active += class.nominated;
            counts.inadmissible += class.in_backoff;
        }
        counts
    }

    /// Kueue tries no one behind a preemptor, so whoever comes later stays active there, as does everyone once quota
    /// is released. This is the first arrival for which that holds.
    fn active_behind_preemptor(&self, queue: &Queue) -> Option<u64> {
        let preemptor = &self.nominations.oldest_in(&queue.name)?.reservation.owner;
        let released_after = self.nominations.released_after.get(&self.ledger.tree.root(queue.id));
        Some(if released_after >= Some(&preemptor.reserved_at) { 0 } else { preemptor.arrival })
    }

    fn rows(&self, queue: &Queue, tally: &Tally) -> Vec<QuotaRow> {
        let of_flavor = |(_, frs): &(String, Vec<FlavorResource>)| {
            let mut rows: Vec<_> = frs.iter().map(|&fr| self.row(queue.id, fr, tally)).collect();
            rows.sort_by(|a, b| a.resource.cmp(&b.resource));
            rows
        };
        queue.groups.iter().flat_map(|group| &group.flavors).flat_map(of_flavor).collect()
    }

    fn row(&self, id: QuotaNodeId, fr: FlavorResource, tally: &Tally) -> QuotaRow {
        let ((flavor, resource), quota) = (self.ledger.names.of(fr), self.ledger.tree.quota(id, fr));
        QuotaRow {
            flavor: flavor.to_owned(),
            resource: resource.to_owned(),
            nominal: quota.subtree,
            borrowing_limit: quota.borrowing_limit,
            lending_limit: quota.lending_limit,
            reserved: tally.reserved.get(fr),
            used: tally.used.get(fr),
        }
    }

    fn ancestors(&self, id: QuotaNodeId) -> Vec<String> {
        self.ledger.tree.path(id).skip(1).map(|above| self.ledger.tree.node(above).name.to_string()).collect()
    }

    fn share(&self, id: QuotaNodeId) -> Option<f64> {
        self.ledger.is_fair.then(|| self.ledger.trial(View::Current).share(id).value())
    }
}
