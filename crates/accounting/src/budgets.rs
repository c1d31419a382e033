//! `status.budgets` of each QueuePolicy. The scheduler holds a queue by what is written there.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use berth_api::{
    Key, Quantity, kinds,
    policy::{Budget, BudgetStatus, QueuePolicy, Spent, in_force},
};
use berth_runtime::{Change, Controller, Gauges, Outcome, Priority, RateLimit, Source, Store, write_all};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde_json::json;

use crate::{accounting::Accounting, tracker::Reading};

const WHOLE: (&str, &str) = ("berth_budget_allowed_seconds", "A queue's budget for one period, in resource-seconds.");
const LEFT: (&str, &str) = ("berth_budget_left_seconds", "What is left of it in this period, in resource-seconds.");

/// How old `used` may be while it rises, and once it has stopped rising.
const WHILE_RISING: SignedDuration = SignedDuration::from_mins(1);
const WHEN_IDLE: SignedDuration = SignedDuration::from_secs(10);
/// Changes to Workloads that come within this time share one count.
const GATHER: Duration = Duration::from_secs(1);

struct Budgets {
    this: Arc<Accounting>,
    policies: Store<QueuePolicy>,
}

/// Returns the function to call when usage has changed.
pub(crate) fn start(this: &Arc<Accounting>) -> impl Fn() + Send + Sync + use<> {
    let (context, all) = (&this.context, || Key::cluster("all"));
    let budgets =
        Arc::new(Budgets { this: this.clone(), policies: context.watch(Source::optional(kinds::QUEUE_POLICY)) });
    let controller =
        Controller::new(context, "budgets", RateLimit::workers(1)).related(&budgets.policies, move |_| [all()]);
    let queue = controller.queue();
    controller.run(budgets.clone(), |budgets, _| budgets.reconcile());
    context.metrics.gauges(move |gauges| budgets.report(gauges));
    move || queue.add_after(all(), GATHER)
}

impl Budgets {
    /// Each ClusterQueue that has a budget, and what it has used. Nothing until the records have been read.
    fn count<'a>(&self, policies: &'a [Arc<QueuePolicy>], now: Timestamp) -> Option<Vec<Counted<'a>>> {
        let tracker = self.this.tracker.get()?;
        let count = |(queue, policy): (&'a str, &'a QueuePolicy)| {
            let budget = policy.spec.budget.as_ref()?;
            let (start, end) = budget.period.around(now);
            let readings = tracker.lock().readings(queue, &(start.as_second()..end.as_second()), now.as_second());
            Some(Counted { policy: &policy.metadata.name, queue, budget, readings })
        };
        Some(in_force(policies.iter().map(Arc::as_ref)).into_iter().filter_map(count).collect())
    }

    async fn reconcile(self: Arc<Self>) -> Outcome {
        let (policies, now) = (self.policies.all(), whole_second(Timestamp::now()));
        let Some(counts) = self.count(&policies, now) else { return Ok(None) };
        let (mut changes, mut wakes) = (Vec::new(), Vec::new());
        for policy in &policies {
            let mut wanted = Vec::new();
            for counted in counts.iter().filter(|counted| counted.policy == policy.metadata.name) {
                let stored = policy.status.budgets.iter().find(|stored| stored.cluster_queue == counted.queue);
                let (status, wake) = counted.plan(stored, now);
                wanted.push(status);
                wakes.push(wake);
            }
            if wanted != policy.status.budgets {
                changes.push(Change::merge(&policy.metadata, json!({"status": {"budgets": wanted}})).to_status());
            }
        }
        let (writer, store) = (&self.this.context.writer, &self.policies);
        write_all(
            changes
                .into_iter()
                .map(|change| async move { writer.send(store, change, Priority::Urgent).await.map(drop) }),
        )
        .await?;
        Ok(wakes.into_iter().min())
    }

    fn report(&self, gauges: &mut Gauges) {
        let policies = self.policies.all();
        for counted in self.count(&policies, Timestamp::now()).into_iter().flatten() {
            for (resource, whole, reading) in counted.resources() {
                let labels = [("cluster_queue", counted.queue), ("resource", resource)];
                gauges.set(WHOLE, &labels, whole);
                gauges.set(LEFT, &labels, (whole - reading.unit_seconds).max(0.0));
            }
        }
    }
}

struct Counted<'a> {
    policy: &'a str,
    queue: &'a str,
    budget: &'a Budget,
    readings: BTreeMap<String, Reading>,
}

fn whole_second(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second()).unwrap_or(time)
}

#[expect(clippy::cast_possible_truncation, reason = "it saturates")]
fn hours(unit_seconds: f64) -> Quantity {
    let millis = (unit_seconds / 3.6).round() as i128;
    // Thousandths of a byte-hour would only be harder to read.
    Quantity::from_millis(if millis > 1_000_000_000 { millis - millis % 1000 } else { millis })
}

impl Counted<'_> {
    /// Each with its budget in unit-seconds.
    fn resources(&self) -> impl Iterator<Item = (&str, f64, Reading)> {
        self.budget.resource_hours.iter().map(|(resource, hours)| {
            (resource.as_str(), hours.to_f64() * 3600.0, self.readings.get(resource).copied().unwrap_or_default())
        })
    }

    /// The status that it should have, and when to count again.
    fn plan(&self, stored: Option<&BudgetStatus>, now: Timestamp) -> (BudgetStatus, Timestamp) {
        let (start, end) = self.budget.period.around(now);
        let stored = stored.filter(|stored| (stored.period_start.0, stored.period_end.0) == (start, end));
        let is_spent = |(_, whole, reading): &(&str, f64, Reading)| reading.unit_seconds >= whole * (1.0 - 1e-9);
        let spent: Vec<_> = self.resources().filter(is_spent).map(|(resource, ..)| resource).collect();
        let earlier = stored.and_then(|stored| stored.spent.clone()).filter(|it| spent.contains(&it.resource.as_str()));
        let fresh = BudgetStatus {
            cluster_queue: self.queue.to_owned(),
            period_start: Time(start),
            period_end: Time(end),
            as_of: Time(now),
            used: self.resources().map(|(resource, _, it)| (resource.to_owned(), hours(it.unit_seconds))).collect(),
            spent: earlier.or(spent.first().map(|&resource| Spent { resource: resource.to_owned(), at: Time(now) })),
        };

        let is_rising = self.resources().any(|(.., reading)| reading.held > 0.0);
        let after = |time: Timestamp, wait| time.saturating_add(wait).unwrap_or(end);
        let stale_at = |status: &BudgetStatus| after(status.as_of.0, if is_rising { WHILE_RISING } else { WHEN_IDLE });
        let still_serves = |stored: &&BudgetStatus| {
            stored.spent == fresh.spent
                && stored.used.keys().eq(fresh.used.keys())
                && (stored.used == fresh.used || now < stale_at(stored))
        };
        let status = stored.filter(still_serves).unwrap_or(&fresh).clone();

        let refresh = (is_rising || status.used != fresh.used).then(|| stale_at(&status));
        let refresh = refresh.map(|at| if at > now { at } else { after(now, WHILE_RISING) });
        let runs_out = self.resources().filter(|_| fresh.spent.is_none()).filter_map(|(_, whole, reading)| {
            let left = SignedDuration::try_from_secs_f64(((whole - reading.unit_seconds) / reading.held).ceil());
            Some(after(now, left.ok()?))
        });
        (status, runs_out.chain(refresh).fold(end, Timestamp::min))
    }
}

#[cfg(test)]
mod tests {
    use berth_api::usage::DAY;

    use super::*;

    #[test]
    fn a_status_is_written_at_once_when_it_matters_and_otherwise_rarely() {
        let steps = [
            // (what happens, second, budget in GPU-hours, GPU-seconds used, GPUs held, the status, the next count)
            ("it is new", 0, "1", 0.0, 0.0, "0 at 0", DAY),
            ("a job starts", 30, "1", 0.0, 10.0, "0 at 0", 60),
            ("it drifts", 48, "1", 180.0, 10.0, "0 at 0", 60),
            ("a minute is over", 66, "1", 360.0, 10.0, "100m at 66", 126),
            ("a large job starts", 70, "1", 400.0, 200.0, "100m at 66", 86),
            ("it is spent", 86, "1", 3600.0, 200.0, "1 at 86, spent at 86", 146),
            ("the jobs end", 90, "1", 4500.0, 0.0, "1 at 86, spent at 86", 96),
            ("it is idle", 96, "1", 4500.0, 0.0, "1250m at 96, spent at 86", DAY),
            ("it is at rest", 5000, "1", 4500.0, 0.0, "1250m at 96, spent at 86", DAY),
            ("it is raised", 5001, "2", 4500.0, 0.0, "1250m at 5001", DAY),
            ("it is lowered", 5002, "0.5", 4500.0, 0.0, "1250m at 5002, spent at 5002", DAY),
            ("the period turns", DAY, "0.5", 0.0, 0.0, "0 at 86400", 2 * DAY),
            ("there is none", DAY + 1, "0", 0.0, 0.0, "0 at 86401, spent at 86401", 2 * DAY),
        ];
        let mut stored = None;
        for (case, second, whole, unit_seconds, held, want, want_wake) in steps {
            let budget = serde_json::from_value(json!({"period": "Day", "resourceHours": {"gpu": whole}})).unwrap();
            let readings = [("gpu".to_owned(), Reading { unit_seconds, held })].into();
            let counted = Counted { policy: "", queue: "vision", budget: &budget, readings };
            let (status, wake) = counted.plan(stored.as_ref(), Timestamp::from_second(second).unwrap());
            let spent = status.spent.as_ref().map_or(String::new(), |it| format!(", spent at {}", it.at.0.as_second()));
            let said = format!("{} at {}{spent}", status.used["gpu"], status.as_of.0.as_second());
            assert_eq!((said.as_str(), wake.as_second()), (want, want_wake), "{case}");
            stored = Some(status);
        }
    }
}
