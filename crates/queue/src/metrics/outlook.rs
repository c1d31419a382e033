//! The few gauges that the dashboard and the alerts need beside Kueue's. No setting switches them off.

use std::collections::BTreeMap;

use berth_api::{Amount, Quantity, kueue::ResourceGroup};
use berth_quota::QuotaRow;
use berth_runtime::Gauges;
use jiff::Timestamp;

use super::census::Tally;

const WAIT: (&str, &str) = ("berth_queue_longest_wait_seconds", "The longest that a Workload now queued has waited.");
const TEARDOWN: (&str, &str) =
    ("berth_queue_longest_teardown_seconds", "The longest that an evicted or deleted Workload has kept its quota.");
const FULLNESS: (&str, &str) =
    ("berth_queue_fullness_ratio", "Reserved over nominal quota, for the resource and flavor where that is highest.");
const QUOTA: (&str, &str) = ("berth_flavor_quota", "The nominal quota of all ClusterQueues and Cohorts.");
const HELD: (&str, &str) = ("berth_flavor_held", "The quota that Workloads hold, in all ClusterQueues.");

pub(super) fn queue(gauges: &mut Gauges, name: &str, rows: &[QuotaRow], tally: Tally, now: Timestamp) {
    let age = |since: Option<Timestamp>| since.map_or(0.0, |since| now.duration_since(since).as_secs_f64().max(0.0));
    let fullness = rows.iter().map(fullness).fold(0.0, f64::max);
    for (metric, value) in
        [(WAIT, age(tally.waiting_since)), (TEARDOWN, age(tally.leaving_since)), (FULLNESS, fullness)]
    {
        gauges.set(metric, &[("cluster_queue", name)], value);
    }
}

/// With no quota of its own, a queue is full once it holds anything.
#[expect(clippy::cast_precision_loss, reason = "a ratio is a rough figure")]
fn fullness(row: &QuotaRow) -> f64 {
    if row.nominal > 0 { row.reserved as f64 / row.nominal as f64 } else { (row.reserved > 0).into() }
}

/// The quota that is given out and the quota that is held, by flavor and resource.
#[derive(Default)]
pub(super) struct Flavors(BTreeMap<(String, String), [Amount; 2]>);

impl Flavors {
    pub(super) fn add_queue(&mut self, rows: &[QuotaRow]) {
        rows.iter().for_each(|row| self.add(&row.flavor, &row.resource, [row.nominal, row.reserved]));
    }

    pub(super) fn add_cohort(&mut self, groups: &[ResourceGroup]) {
        for flavor in groups.iter().flat_map(|group| &group.flavors) {
            for quota in &flavor.resources {
                self.add(&flavor.name, &quota.name, [quota.nominal_quota.amount(&quota.name), 0]);
            }
        }
    }

    fn add(&mut self, flavor: &str, resource: &str, [quota, held]: [Amount; 2]) {
        let sums = self.0.entry((flavor.to_owned(), resource.to_owned())).or_default();
        *sums = [sums[0].saturating_add(quota), sums[1].saturating_add(held)];
    }

    pub(super) fn report(&self, gauges: &mut Gauges) {
        for ((flavor, resource), sums) in &self.0 {
            for (metric, &sum) in [QUOTA, HELD].into_iter().zip(sums) {
                gauges.set(metric, &[("flavor", flavor), ("resource", resource)], Quantity::of(resource, sum).to_f64());
            }
        }
    }
}
