//! The scheduler's state, for statuses and metrics.

use std::collections::BTreeMap;

use berth_api::{Amount, Key};
use jiff::Timestamp;

use super::{Scheduler, line::ClassView};
use crate::{
    Cause, Inactive,
    demand::{Demand, Obstacle, times},
    ledger::{NodeId, Slot, Tally, View},
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// Waiting, and not set aside: next to be tried, preempting, or behind a preemptor or the head of a strict line.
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
    pub inactive: Option<Inactive>,
    pub counts: Counts,
    /// Flavors in the order of the spec, and resources by name.
    pub rows: Vec<QuotaRow>,
    /// Its cohort, and each above that.
    pub cohorts: Vec<String>,
    /// Only under fair sharing. Infinite for a borrower of weight 0.
    pub share: Option<f64>,
    /// What the waiting Workloads ask for, of the resources that the queue covers.
    pub pending: BTreeMap<String, Amount>,
    /// Preemptions that had to be planned again, the last time that the queue was served.
    pub preemption_skips: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub struct LocalQueueReport {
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

impl Scheduler {
    pub fn cluster_queue(&self, name: &str) -> Option<QueueReport> {
        let (queue, tally) = (self.ledger.queues.get(name)?, self.ledger.tally(name));
        let covered = queue.groups.iter().flat_map(|group| &group.resources);
        let mut pending: BTreeMap<_, Amount> = covered.map(|resource| (resource.clone(), 0)).collect();
        for (demand, members, _) in self.waiting(name) {
            for pod_set in &demand.pod_sets {
                for (resource, amount) in &pod_set.per_pod {
                    let all = times(*amount, pod_set.count).saturating_mul(members.try_into().unwrap_or(Amount::MAX));
                    pending.entry(resource.clone()).and_modify(|sum| *sum = sum.saturating_add(all));
                }
            }
        }
        Some(QueueReport {
            inactive: queue.inactive.clone(),
            counts: self.counts(name, &tally, |_| true),
            rows: self.rows(name, &tally),
            cohorts: self.ancestors(queue.node),
            share: self.share(queue.node),
            pending,
            preemption_skips: self.preemption_skips.get(name).copied().unwrap_or(0),
        })
    }

    pub fn local_queue(&self, key: &Key) -> Option<LocalQueueReport> {
        let (local, tally) = (self.locals.get(key)?, self.ledger.local_tally(key));
        let sampled_at = local.sampled_at.or(self.last_sample).filter(|_| self.policy.usage_sharing.is_some());
        Some(LocalQueueReport {
            counts: self.counts(&local.cluster_queue, &tally, |demand| demand.local_queue == *key),
            rows: self.rows(&local.cluster_queue, &tally),
            consumed: sampled_at.map(|at| (local.consumed.clone(), at)),
            recent_usage: self.recent_usage(key),
        })
    }

    /// Every cohort that is declared or named.
    pub fn cohorts(&self) -> impl Iterator<Item = &str> {
        self.ledger.cohort_nodes.keys().map(String::as_str)
    }

    pub fn cohort(&self, name: &str) -> Option<CohortReport> {
        let (tree, &node) = (&self.ledger.tree, self.ledger.cohort_nodes.get(name)?);
        let mut below = Tally::default();
        for tally in tree.queues(node).into_iter().map(|queue| self.ledger.tally(&tree.node(queue).name)) {
            below.admitted += tally.admitted;
            below.reserved.add_all(&tally.reserved, 1);
            below.used.add_all(&tally.used, 1);
        }
        let rows = tree.quotas(node).map(|(slot, _)| self.row(node, slot, &below)).collect();
        Some(CohortReport { cohorts: self.ancestors(node), share: self.share(node), rows, admitted: below.admitted })
    }

    /// Whether a ClusterQueue names the flavor, or a Workload holds it or is being given it.
    pub fn uses_flavor(&self, flavor: &str) -> bool {
        self.ledger.uses_flavor(flavor)
    }

    /// A ClusterQueue's cohort, and each above that.
    pub fn cohorts_above(&self, cluster_queue: &str) -> Vec<String> {
        self.ledger.queues.get(cluster_queue).map(|queue| self.ancestors(queue.node)).unwrap_or_default()
    }

    /// The Workloads that wait, in one namespace or in all.
    pub fn waiters(&self, namespace: Option<&str>) -> Vec<Key> {
        let waiters = self.workloads.iter().filter(|(_, known)| known.waiter.is_some()).map(|(key, _)| key);
        waiters.filter(|key| namespace.is_none_or(|namespace| key.namespace() == namespace)).cloned().collect()
    }

    /// Each demand, with how many have it and whether they are inadmissible.
    fn waiting<'a>(&'a self, queue: &'a str) -> impl Iterator<Item = (&'a Demand, usize, bool)> {
        let claimants = self.claims.keys().map(|key| (key, false));
        let apart = claimants.chain(self.benched.iter().map(|(_, key)| (key, true)));
        let apart = apart.filter_map(|(key, parked)| Some((&*self.waiter(key)?.demand, 1, parked)));
        let apart = apart.filter(move |(demand, ..)| *self.line_of(&demand.local_queue) == *queue);
        let classes = self.lines.get(queue).into_iter().flat_map(super::Line::census);
        let active_from = self.active_behind_preemptor(queue);
        let counted = move |class: ClassView<'a>| {
            (class.demand, class.members.len(), self.is_inadmissible(queue, &class, active_from))
        };
        classes.map(counted).chain(apart)
    }

    /// Kueue tries no one behind a preemptor, so whoever comes later stays active there, as does everyone once quota
    /// is released. This is the first arrival for which that holds.
    fn active_behind_preemptor(&self, queue: &str) -> Option<u64> {
        let claims = self.claims.iter().filter(|(_, claim)| *claim.queue == *queue);
        claims
            .filter_map(
                |(key, claim)| if claim.has_seen_release { Some(0) } else { Some(self.waiter(key)?.place.arrival) },
            )
            .min()
    }

    fn is_inadmissible(&self, queue: &str, class: &ClassView, active_from: Option<u64>) -> bool {
        let came_behind = |from| class.members.iter().all(|place| place.arrival >= from);
        match class.parked_for {
            _ if class.demand.obstacle == Some(Obstacle::NotRequeued) => true,
            None => false,
            Some(Cause::ClusterQueueInactive(..) | Cause::NoClusterQueue(_) | Cause::NamespaceNotSelected(_)) => true,
            Some(_) => !self.is_strict(queue) && !active_from.is_some_and(came_behind),
        }
    }

    fn counts(&self, queue: &str, tally: &Tally, counted: impl Fn(&Demand) -> bool) -> Counts {
        let mut counts = Counts { reserving: tally.reserving, admitted: tally.admitted, ..Counts::default() };
        for (_, members, parked) in self.waiting(queue).filter(|(demand, ..)| counted(demand)) {
            *(if parked { &mut counts.inadmissible } else { &mut counts.active }) += members;
        }
        counts
    }

    fn rows(&self, queue: &str, tally: &Tally) -> Vec<QuotaRow> {
        let Some(queue) = self.ledger.queues.get(queue) else { return Vec::new() };
        let of_flavor = |(_, slots): &(String, Vec<Slot>)| {
            let mut rows: Vec<_> = slots.iter().map(|&slot| self.row(queue.node, slot, tally)).collect();
            rows.sort_by(|a, b| a.resource.cmp(&b.resource));
            rows
        };
        queue.groups.iter().flat_map(|group| &group.flavors).flat_map(of_flavor).collect()
    }

    fn row(&self, node: NodeId, slot: Slot, tally: &Tally) -> QuotaRow {
        let ((flavor, resource), quota) = (self.ledger.slots.names(slot), self.ledger.tree.quota(node, slot));
        QuotaRow {
            flavor: flavor.to_owned(),
            resource: resource.to_owned(),
            nominal: quota.subtree,
            borrowing_limit: quota.borrowing_limit,
            lending_limit: quota.lending_limit,
            reserved: tally.reserved.get(slot),
            used: tally.used.get(slot),
        }
    }

    fn ancestors(&self, node: NodeId) -> Vec<String> {
        self.ledger.tree.path(node).skip(1).map(|above| self.ledger.tree.node(above).name.to_string()).collect()
    }

    fn share(&self, node: NodeId) -> Option<f64> {
        self.policy.fair_sharing.as_ref().map(|_| self.ledger.tree.share(node, View::Held).value())
    }
}
