//! Resource-seconds. They are added up as quota changes hands, so a job that is shorter than a scrape counts too.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Instant,
};

use berth_api::{Amount, Quantity, kueue::Workload};
use berth_runtime::Gauges;
use parking_lot::Mutex;

use crate::queueing::Queueing;

const SECONDS: (&str, &str) =
    ("berth_resource_seconds", "Quota that Workloads have reserved, times how long they kept it.");

pub(super) fn start(this: &Arc<Queueing>) {
    let meter = Arc::new(Mutex::new(Meter::default()));
    let fed = meter.clone();
    this.stores.workloads.on_change(move |old, new| fed.lock().change(old, new, Instant::now()));
    // Namespaces come and go far more often than queues, and there may be no scrape to clear up after them.
    let (swept, sweeper) = (meter.clone(), this.clone());
    this.stores.namespaces.on_change(move |_, new| {
        if new.is_none() {
            swept.lock().close(|account| sweeper.has_lost(account));
        }
    });
    // Only the leader reports, and from when it began to lead, so that the replicas' series can be summed.
    let (context, this) = (this.context.clone(), this.clone());
    context.tasks.clone().spawn("resource meter", async move {
        context.leading().await;
        meter.lock().reset(Instant::now());
        context.metrics.totals(move |totals| {
            let possible = this.possible_accounts();
            let mut meter = meter.lock();
            meter.report(totals, &possible, Instant::now());
            meter.close(|account| this.has_lost(account));
        });
        context.tasks.stopping().await;
    });
}

impl Queueing {
    /// Those that a LocalQueue could lead to. Each is reported from 0, or `increase` would miss its first use.
    fn possible_accounts(&self) -> BTreeSet<Account> {
        let mut accounts = BTreeSet::new();
        for local in self.stores.local_queues.each() {
            if !self.config.metrics.local_queue_metrics.cover(&local.metadata.labels) {
                continue;
            }
            let Some(queue) = self.stores.cluster_queues.named(&local.spec.cluster_queue) else { continue };
            for flavor in queue.spec.resource_groups.iter().flat_map(|group| &group.flavors) {
                accounts.extend(flavor.resources.iter().map(|quota| Account {
                    queue: queue.metadata.name.clone(),
                    namespace: local.metadata.namespace.clone(),
                    flavor: flavor.name.clone(),
                    resource: quota.name.clone(),
                }));
            }
        }
        accounts
    }

    fn has_lost(&self, Account { queue, namespace, .. }: &Account) -> bool {
        self.stores.cluster_queues.named(queue).is_none() || self.stores.namespaces.named(namespace).is_none()
    }
}

#[derive(Default)]
struct Meter {
    accounts: BTreeMap<Account, Reading>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Account {
    queue: String,
    namespace: String,
    flavor: String,
    resource: String,
}

struct Reading {
    /// Below zero for a moment if changes overtake each other.
    held: Amount,
    since: Instant,
    /// The total until `since`.
    before: f64,
}

impl Reading {
    fn at(&self, resource: &str, now: Instant) -> f64 {
        self.before + Quantity::of(resource, self.held.max(0)).to_f64() * now.duration_since(self.since).as_secs_f64()
    }
}

impl Meter {
    fn change(&mut self, old: Option<&Workload>, new: Option<&Workload>, now: Instant) {
        for (workload, sign) in [(old, -1), (new, 1)] {
            // Until a replacement is admitted, most of what it shows is its base's.
            let counts = |it: &&&Workload| it.holds_quota() && (it.is_admitted() || it.base_key().is_none());
            workload.iter().filter(counts).for_each(|it| self.charge(it, sign, now));
        }
    }

    fn charge(&mut self, workload: &Workload, sign: Amount, now: Instant) {
        let Some(admission) = workload.reservation() else { return };
        for (flavor, resource, amount) in workload.charges().filter(|(.., amount)| *amount > 0) {
            let account = Account {
                queue: admission.cluster_queue.clone(),
                namespace: workload.metadata.namespace.clone(),
                flavor: flavor.to_owned(),
                resource: resource.to_owned(),
            };
            let reading = self.accounts.entry(account).or_insert(Reading { held: 0, since: now, before: 0.0 });
            *reading = Reading { held: reading.held + sign * amount, since: now, before: reading.at(resource, now) };
        }
    }

    fn reset(&mut self, now: Instant) {
        self.close(|_| true);
        self.accounts.values_mut().for_each(|reading| (reading.since, reading.before) = (now, 0.0));
    }

    fn report(&self, totals: &mut Gauges, possible: &BTreeSet<Account>, now: Instant) {
        let used = self.accounts.iter().map(|(account, reading)| (account, reading.at(&account.resource, now)));
        let unused =
            possible.iter().filter(|account| !self.accounts.contains_key(account)).map(|account| (account, 0.0));
        for (Account { queue, namespace, flavor, resource }, total) in used.chain(unused) {
            let labels =
                [("cluster_queue", &**queue), ("namespace", namespace), ("flavor", flavor), ("resource", resource)];
            totals.set(SECONDS, &labels, total);
        }
    }

    /// Drops these accounts, except where something is still held.
    fn close(&mut self, is_chosen: impl Fn(&Account) -> bool) {
        self.accounts.retain(|account, reading| reading.held != 0 || !is_chosen(account));
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use serde_json::json;

    use super::{super::tests::workload, *};

    #[test]
    fn quota_counts_for_as_long_as_it_is_held() {
        let holder = |done: u32, conditions: &[_]| {
            let assignment = json!({"flavors": {"cpu": "spot"}, "resourceUsage": {"cpu": "2"}, "count": 4});
            let mut holder = workload(conditions);
            holder.status.admission = serde_json::from_value(json!({"podSetAssignments": [assignment]})).unwrap();
            holder.spec = serde_json::from_value(json!({"podSets": [{"count": 4, "template": {}}]})).unwrap();
            holder.status.reclaimable_pods = serde_json::from_value(json!([{"name": "main", "count": done}])).unwrap();
            Some(holder)
        };
        let (reserved, finished) = (("QuotaReserved", true, "", 0), ("Finished", true, "", 0));
        let steps = [
            // (what happens, to whom, CPU-seconds ten seconds later)
            ("admitted", "a", holder(0, &[reserved]), 20.0),
            ("seen again", "a", holder(0, &[reserved]), 40.0),
            ("three of four pods are done", "a", holder(3, &[reserved]), 45.0),
            ("another waits", "b", holder(0, &[]), 50.0),
            ("it is admitted", "b", holder(0, &[reserved]), 75.0),
            ("finished", "a", holder(3, &[reserved, finished]), 95.0),
            ("deleted", "b", None, 95.0),
        ];
        let (mut meter, mut now, mut known) = (Meter::default(), Instant::now(), BTreeMap::new());
        for (case, name, workload, want) in steps {
            meter.close(|_| true);
            meter.change(known.insert(name, workload.clone()).flatten().as_ref(), workload.as_ref(), now);
            now += Duration::from_secs(10);
            let totals: Vec<_> = meter.accounts.values().map(|reading| reading.at("cpu", now)).collect();
            assert_eq!(totals, [want], "{case}");
        }
        meter.reset(now);
        assert!(meter.accounts.is_empty());
    }
}
