//! QueuePolicies and Reservations: what is left of each budget, and the waits that they cause.

use berth_api::{
    GoDuration, Quantity,
    forecast::QueueBudget,
    kueue::{Workload, names::label},
    policy::{Reservation, WhenSpent},
};
use jiff::Timestamp;

use crate::{
    finding::Finding,
    model::Model,
    views::{BudgetRow, Cause, ReservationRow, State},
    words::{hours, measure, moment, span},
};

impl<'a> Model<'a> {
    /// Of every queue, or for a caller who may not read the policies, of those that the manager has told of.
    pub(crate) fn budgets(&self) -> Vec<BudgetRow> {
        let all = match self.snapshot.answer().filter(|_| !self.snapshot.has_all(&["QueuePolicy"])) {
            Some(answer) => answer.budgets.clone(),
            None => QueueBudget::all(self.snapshot.policies.values().map(AsRef::as_ref)),
        };
        let mut rows = Vec::new();
        for QueueBudget { cluster_queue, budget, status } in all {
            let status = status.filter(|status| status.period_end.0 > self.now);
            for (resource, hours) in budget.resource_hours {
                let (hours, status) = (hours.to_f64(), status.as_ref());
                let used = status.map(|status| status.used.get(&resource).map_or(0.0, Quantity::to_f64));
                rows.push(BudgetRow {
                    cluster_queue: cluster_queue.clone(),
                    left: used.map(|used| (hours - used).max(0.0)),
                    as_of: status.map(|status| status.as_of.0),
                    period_end: status.map(|status| status.period_end.0),
                    when_spent: budget.when_spent,
                    resource,
                    hours,
                    used,
                });
            }
        }
        rows
    }

    /// Those that have not ended, soonest first.
    pub(crate) fn reservations(&self) -> Vec<ReservationRow> {
        let row = |Reservation { metadata, spec, .. }: &Reservation| {
            let nodes = self.snapshot.nodes.values().filter(|node| spec.selects(&node.metadata.labels));
            ReservationRow {
                name: metadata.name.clone(),
                start: spec.start.0,
                end: spec.end.0,
                nodes: self.snapshot.has_all(&["Node"]).then(|| nodes.count()),
                cluster_queues: spec.cluster_queues.clone(),
            }
        };
        let open = self.snapshot.reservations.values().filter(|reservation| reservation.spec.end.0 > self.now);
        let mut rows: Vec<_> = open.map(|reservation| row(reservation)).collect();
        rows.sort_by_key(|row| row.start);
        rows
    }

    pub(crate) fn budget_details(&self, workload: &Workload) -> Vec<String> {
        let queue = self.snapshot.cluster_queue_of(workload);
        let sentence = |row: BudgetRow| {
            let (all, until) = (hours(&row.resource, row.hours), moment(row.period_end?));
            Some(match row.left? {
                left if left > 0.0 => {
                    format!("ClusterQueue {queue} has {} left of its {all}, until {until}", hours(&row.resource, left))
                }
                _ if row.when_spent == WhenSpent::Opportunistic => {
                    format!("ClusterQueue {queue} has spent its {all}, and runs only on idle quota until {until}")
                }
                _ => format!("ClusterQueue {queue} has none left of its {all}"),
            })
        };
        self.budgets().into_iter().filter(|row| row.cluster_queue == queue).filter_map(sentence).collect()
    }

    pub(crate) fn budget_spent(&self, queue: &str, resource: &str, until: Timestamp) -> Finding<'a> {
        let reason = format!("ClusterQueue {queue} has spent its budget of {resource} until {}", moment(until));
        let left = span(until.as_second() - self.now.as_second());
        Finding::new(State::Waiting, Cause::BudgetSpent, reason)
            .remedy(format!("The next period's budget opens by itself in {left}"))
            .remedy("An administrator can raise the budget in the queue's QueuePolicy".to_owned())
    }

    pub(crate) fn reserved(&self, flavor: &str, name: &str, start: Timestamp, end: Timestamp) -> Finding<'a> {
        let reason = format!(
            "The nodes of flavor {flavor} that it could use are kept by Reservation {name}, from {} until {}",
            moment(start),
            moment(end)
        );
        let before = Some(start.as_second() - self.now.as_second()).filter(|seconds| *seconds > 0).map(span);
        let limit = |left| {
            format!(
                "It could run before then with a limit ({}) that, with its grace period, is under {left}",
                label::MAX_EXEC_TIME_SECONDS
            )
        };
        Finding::new(State::Waiting, Cause::Reserved, reason)
            .remedy("It starts by itself when the Reservation ends, or when other nodes have room".to_owned())
            .remedy(before.map(limit))
    }
}

/// `resource` is nothing for the number of running jobs.
pub(crate) fn user_limit<'a>(policy: &str, resource: Option<&str>, most: &Quantity, is_too_large: bool) -> Finding<'a> {
    let most = match resource {
        Some(resource) => measure(resource, most.to_f64()),
        None => format!("{most} running job{}", if most.millis() == 1000 { "" } else { "s" }),
    };
    let rule = format!("QueuePolicy {policy} allows each user {most} in this queue");
    let finding = match is_too_large {
        true => Finding::new(State::Blocked, Cause::UserLimit, format!("{rule}, and it alone needs more"))
            .remedy(resource.map(|_| format!("Ask for at most {most}, or use another queue"))),
        false => {
            Finding::new(State::Waiting, Cause::UserLimit, format!("{rule}, and it would take its submitter past that"))
                .remedy("It starts by itself when enough of its submitter's other work has ended".to_owned())
        }
    };
    finding.remedy(format!("An administrator can raise perUser in QueuePolicy {policy}"))
}

pub(crate) fn run_time_too_long<'a>(policy: &str, maximum: GoDuration) -> Finding<'a> {
    let most = span(maximum.0.as_secs());
    let reason = format!("Its limit is longer than the {most} that QueuePolicy {policy} allows");
    Finding::new(State::Blocked, Cause::RunTimeTooLong, reason)
        .remedy(format!("Give it a limit of at most {} seconds, or use another queue", maximum.0.as_secs()))
        .remedy(format!("An administrator can raise runTime.maximum in QueuePolicy {policy}"))
}
