//! Applies QueuePolicies to Workloads: run times, caps for each user, and what follows from a spent budget.

use berth_api::{
    Key,
    kueue::{PendingReason, RunTime},
    policy::WhenSpent,
};

use super::scheduler::Scheduler;
use crate::{
    demand::Demand,
    ledger::{Queue, QueueRules, QuotaNodeId, ReservedWorkload},
    pending::{ClassId, Lane, LaneUse},
};

impl Scheduler {
    fn rules_for(&self, demand: &Demand) -> Option<(&str, &QueueRules)> {
        let queue = &self.local_queues.get(&demand.local_queue)?.cluster_queue;
        Some((queue, self.ledger.policies.of(queue)?))
    }

    /// A waiting Workload's demand, as its queue's policy leaves it.
    pub(super) fn under_policy(&self, demand: Demand, run_time: RunTime) -> Demand {
        let rules = self.rules_for(&demand);
        let is_too_long = rules.is_some_and(|(_, rules)| run_time.exceeds(&rules.spec.run_time));
        let over_budget = rules.filter(|(_, rules)| rules.spent_and(WhenSpent::Opportunistic).is_some());
        Demand { is_too_long, over_budget_in: over_budget.map(|(queue, _)| Key::cluster(queue)), ..demand }
    }

    /// With the limit that it would be given with its admission.
    pub(super) fn limited(&self, demand: &Demand, run_time: RunTime) -> RunTime {
        let rules = self.rules_for(demand).filter(|_| demand.opportunistic_job.is_none());
        rules.map_or(run_time, |(_, rules)| run_time.under(&rules.spec.run_time))
    }

    /// One that was admitted after its queue's budget was spent is opportunistic until the period ends. Nothing is
    /// stored for that, so no write is needed to undo it.
    pub(super) fn under_budget(&self, workload: ReservedWorkload) -> ReservedWorkload {
        if workload.opportunist_of.is_some() && !workload.is_over_budget {
            return workload;
        }
        let spent = self.ledger.policies.of(&workload.queue).and_then(|it| it.spent_and(WhenSpent::Opportunistic));
        let is_over_budget = spent.is_some_and(|spent| spent.since.as_second() <= workload.reserved_at.as_second());
        let opportunist_of = is_over_budget.then(|| Key::cluster(&workload.queue));
        ReservedWorkload { opportunist_of, is_over_budget, ..workload }
    }

    /// Why the policy keeps it out of its queue.
    pub(super) fn refusal(&self, demand: &Demand) -> Option<PendingReason> {
        let (queue, rules) = self.rules_for(demand)?;
        if let Some(maximum) = rules.spec.run_time.maximum.filter(|_| demand.is_too_long) {
            return Some(PendingReason::RunTimeTooLong { policy: rules.policy.clone(), maximum });
        }
        // Pods that a running job adds could not give way by themselves.
        let for_growth = || demand.growth.as_ref().and(rules.spent_and(WhenSpent::Opportunistic));
        let spent = rules.spent_and(WhenSpent::Hold).or_else(for_growth)?;
        let (cluster_queue, resource) = (queue.to_owned(), spent.resource.clone());
        Some(PendingReason::BudgetSpent { cluster_queue, resource, until: spent.until })
    }

    pub(super) fn apply_policies(&mut self) {
        if !std::mem::take(&mut self.ledger.policies.have_changed) {
            return;
        }
        self.pending.reroute(&Key::new("", ""), |_| true);
        let mut keys = self.workloads.known.keys().cloned().collect::<Vec<_>>();
        keys.sort_unstable();
        for key in keys {
            match (self.workloads.pending(&key), self.ledger.workload(&key)) {
                (_, Some(held)) => {
                    let governed = self.under_budget(ReservedWorkload::clone(held));
                    if governed != **held {
                        self.ledger.insert(governed);
                    }
                }
                (Some(pending), None) => {
                    let (class, queued_at) = (self.pending.class(pending.class), pending.sort_key.queued_at);
                    let seen = self.workloads.known[&key].seen.clone();
                    self.wait(&key, seen, Demand::clone(&class.demand), queued_at);
                }
                (None, None) => {}
            }
        }
    }

    /// Takes the classes of users who have reached a cap out of the order, so that they hold up no one, and puts them back.
    pub(super) fn observe_users(&mut self) {
        for (queue, user) in self.ledger.users.settle(self.now()) {
            if self.ledger.policies.of(&queue).is_some() {
                self.pending.changed.extend(self.ledger.queue_id(&queue));
                self.pending.of_user(&user).collect::<Vec<_>>().into_iter().for_each(|id| self.check_cap(id));
            }
        }
    }

    pub(super) fn check_cap(&mut self, id: ClassId) {
        let class = self.pending.class(id);
        let queue = class.route.as_ref().map(|route| &self.ledger.queues[route.queue]);
        let cap = queue.and_then(|queue| self.plain_planner(queue, &class.demand).broken_cap(&class.demand.fewest()));
        self.pending.set_cap(id, cap);
    }

    pub(super) fn lane(&self, queue: &Queue, demand: &Demand) -> Lane {
        Lane {
            local_queue: queue.settings.spec.orders_by_usage().then(|| demand.local_queue.clone()),
            user: self.ledger.policies.of(&queue.name).map(|_| demand.user.clone()),
        }
    }

    /// What orders the lanes of a queue.
    pub(super) fn lane_use(&self, queue: QuotaNodeId) -> impl Fn(&Lane) -> LaneUse {
        let (ledger, queue) = (&self.ledger, &self.ledger.queues[queue]);
        move |Lane { local_queue, user }| LaneUse {
            local_queue: local_queue.as_ref().map_or(0.0, |key| self.local_queues.recent_usage(key)),
            user: user.as_ref().map_or(0.0, |user| ledger.users.recent_use(&ledger.tree, queue, user)),
        }
    }
}
