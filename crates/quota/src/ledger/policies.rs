//! The QueuePolicy that holds for each ClusterQueue, and whether its budget is spent.

use std::collections::BTreeMap;

use berth_api::policy::{QueuePolicy, QueuePolicySpec, WhenSpent, in_force};
use jiff::Timestamp;

use super::declarations::replace;

#[derive(Clone, Default)]
pub(crate) struct Policies {
    declared: BTreeMap<String, QueuePolicy>,
    by_queue: BTreeMap<String, QueueRules>,
    now: Timestamp,
    /// Whether they may now say something else of a Workload.
    pub(crate) have_changed: bool,
}

/// All of a policy that bears on one queue's scheduling.
#[derive(Clone, PartialEq)]
pub(crate) struct QueueRules {
    pub(crate) policy: String,
    pub(crate) spec: QueuePolicySpec,
    pub(crate) spent: Option<SpentBudget>,
}

#[derive(Clone, PartialEq)]
pub(crate) struct SpentBudget {
    pub(crate) resource: String,
    pub(crate) since: Timestamp,
    pub(crate) until: Timestamp,
}

impl QueueRules {
    /// Nothing unless the budget is spent, with this consequence.
    pub(crate) fn spent_and(&self, consequence: WhenSpent) -> Option<&SpentBudget> {
        self.spent.as_ref().filter(|_| self.spec.budget.as_ref().is_some_and(|it| it.when_spent == consequence))
    }
}

impl Policies {
    pub(crate) fn set(&mut self, name: &str, policy: Option<&QueuePolicy>) {
        replace(&mut self.declared, name, policy);
        let rules = |(queue, policy): (&str, &QueuePolicy)| {
            let status =
                policy.status.budgets.iter().find(|it| it.cluster_queue == queue && it.period_end.0 > self.now);
            let spent = status.and_then(|status| {
                let spent = status.spent.as_ref()?;
                Some(SpentBudget { resource: spent.resource.clone(), since: spent.at.0, until: status.period_end.0 })
            });
            (queue.to_owned(), QueueRules { policy: policy.metadata.name.clone(), spec: policy.spec.clone(), spent })
        };
        let by_queue = in_force(self.declared.values()).into_iter().map(rules).collect();
        self.have_changed |= self.by_queue != by_queue;
        self.by_queue = by_queue;
    }

    pub(crate) fn of(&self, queue: &str) -> Option<&QueueRules> {
        self.by_queue.get(queue)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.by_queue.is_empty()
    }

    /// Each queue that has a policy, with that.
    pub(crate) fn in_force(&self) -> BTreeMap<&str, &QueuePolicy> {
        in_force(self.declared.values())
    }

    /// For a replay, which counts budgets itself.
    pub(crate) fn spend(&mut self, queue: &str, spent: SpentBudget) {
        if let Some(rules) = self.by_queue.get_mut(queue).filter(|rules| rules.spent.is_none()) {
            (rules.spent, self.have_changed) = (Some(spent), true);
        }
    }

    /// Lets time pass, which ends periods.
    pub(crate) fn advance(&mut self, now: Timestamp) {
        self.now = now;
        for rules in self.by_queue.values_mut() {
            self.have_changed |= rules.spent.take_if(|spent| spent.until <= now).is_some();
        }
    }

    /// When the first budget that is spent starts anew.
    pub(crate) fn next_period(&self) -> Option<Timestamp> {
        self.by_queue.values().filter_map(|rules| Some(rules.spent.as_ref()?.until)).min()
    }
}
