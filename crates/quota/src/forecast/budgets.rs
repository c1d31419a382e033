//! Counts the queues' budgets during a replay, as the accounting does on a cluster.

use berth_api::{
    after,
    policy::{Period, QueuePolicy},
};
use jiff::{SignedDuration, Timestamp};

use crate::{Scheduler, ledger::SpentBudget};

pub(super) struct Budgets(Vec<Account>);

/// One resource of one queue's budget.
struct Account {
    queue: String,
    resource: String,
    period: Period,
    /// These two are in unit-seconds.
    allowed: f64,
    used: f64,
    as_of: Timestamp,
}

impl Budgets {
    pub(super) fn new(scheduler: &Scheduler, now: Timestamp) -> Self {
        let mut accounts = Vec::new();
        for (queue, QueuePolicy { spec, status, .. }) in scheduler.policies() {
            let Some(budget) = &spec.budget else { continue };
            let stored = status.budgets.iter().find(|it| it.cluster_queue == queue);
            accounts.extend(budget.resource_hours.iter().map(|(resource, hours)| Account {
                queue: queue.to_owned(),
                resource: resource.clone(),
                period: budget.period,
                allowed: hours.to_f64() * 3600.0,
                used: stored.and_then(|it| it.used.get(resource)).map_or(0.0, |hours| hours.to_f64() * 3600.0),
                as_of: stored.map_or(now, |it| it.as_of.0.min(now)),
            }));
        }
        Self(accounts)
    }

    /// Call it before anything starts or ends at that time.
    pub(super) fn advance(&mut self, scheduler: &mut Scheduler, now: Timestamp) {
        for account in &mut self.0 {
            let (start, until) = account.period.around(now);
            if account.as_of < start {
                (account.used, account.as_of) = (0.0, start);
            }
            let elapsed = now.duration_since(std::mem::replace(&mut account.as_of, now));
            account.used += scheduler.units_admitted(&account.queue, &account.resource) * elapsed.as_secs_f64();
            if account.used >= account.allowed {
                scheduler.spend(&account.queue, SpentBudget { resource: account.resource.clone(), since: now, until });
            }
        }
    }

    /// When a budget runs out as things stand, or its period ends.
    pub(super) fn next_change(&self, scheduler: &Scheduler) -> Option<Timestamp> {
        let of_account = |Account { queue, resource, period, allowed, used, as_of }: &Account| {
            let seconds = ((allowed - used) / scheduler.units_admitted(queue, resource)).ceil();
            let left = SignedDuration::try_from_secs_f64(seconds).ok().filter(SignedDuration::is_positive);
            left.map_or(Timestamp::MAX, |left| after(*as_of, left)).min(period.around(*as_of).1)
        };
        self.0.iter().map(of_account).min()
    }
}
