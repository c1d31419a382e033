//! When nothing more arrives and run times are known, each Workload of a random site starts when the forecast says.

use std::collections::BTreeMap;

use berth_api::{Key, kueue::names::annotation};
use fastrand::Rng;
use jiff::{SignedDuration, Timestamp};

use super::{model::Model, outcome::seeds};

type Starts = BTreeMap<Key, Timestamp>;

/// As forecast, and as it turns out.
fn starts(seed: u64) -> (Starts, Starts) {
    let mut rng = Rng::with_seed(seed);
    let model = Model::random(&mut rng);
    let model = if seed.is_multiple_of(2) { model.with_machines(&mut rng) } else { model };
    let mut site = model.site();
    for serial in 0..25 {
        let (name, mut spec) = model.workload(&mut rng, serial);
        spec["maximumExecutionTimeSeconds"].take();
        spec[annotation::EXPECTED_RUN_TIME] = format!("{}s", rng.u32(100..3000)).into();
        site.submit_spec(&name, &spec).release();
    }
    let estimates = site.estimates().into_iter();
    let forecast = estimates.filter_map(|(key, estimate)| Some((key, estimate.expected_start?))).collect();

    let waiting: Vec<_> =
        site.workloads.iter().filter(|(_, it)| !it.holds_quota()).map(|(key, _)| key.clone()).collect();
    site.admissions.clear();
    site.run_until(site.now + SignedDuration::from_hours(48), &|_| true, &|_| false);
    (forecast, site.admissions.into_iter().rev().filter(|(key, _)| waiting.contains(key)).collect())
}

#[test]
fn the_forecast_is_exact_when_nothing_arrives_and_run_times_are_known() {
    let (mut faults, mut compared) = (Vec::new(), 0);
    for seed in seeds(50) {
        let (forecast, actual) = starts(seed);
        faults.extend((forecast != actual).then(|| format!("seed {seed}:\n{forecast:?}\n{actual:?}")));
        compared += actual.len();
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    assert!(compared > 5 * seeds(50).count(), "only {compared} Workloads waited");
}
