//! Estimates, and replays of lists of jobs.

use berth_api::{
    forecast::{Basis, Estimate, Unknown},
    kueue::names::annotation,
};
use jiff::SignedDuration;
use serde_json::json;

use super::{
    cluster::{cluster, placing},
    site::{Site, fair, key},
};
use crate::{
    PodDefaults, Policy,
    forecast::{Job, replay},
};

fn one_queue() -> Site {
    let mut site = Site::new(Policy::default());
    site.queue("a", "4", &json!({}));
    site
}

/// The seconds until its start, with their basis, or else why there is none.
fn outlook(site: &Site, estimate: &Estimate) -> Result<(i64, Vec<Basis>), Unknown> {
    let start = estimate.expected_start.ok_or_else(|| estimate.unknown.unwrap())?;
    Ok((start.duration_since(site.now).as_secs(), estimate.basis.iter().copied().collect()))
}

#[test]
fn an_estimate_says_what_it_rests_on_and_invents_nothing() {
    let cases = [
        ("a1=4:100 a9=4", Ok((99, vec![Basis::Limits]))),
        ("a1=4:100?50 a9=4", Ok((49, vec![Basis::StatedRunTimes]))),
        ("a1=4:100?500 a9=4", Ok((99, vec![Basis::Limits]))),
        ("a1=4?100 a2=4:10 a9=4", Ok((108, vec![Basis::Limits, Basis::StatedRunTimes]))),
        // It has outrun its stated time, so only a limit says when it ends.
        ("a1=3:100?1 a2=1?9 a9=4", Ok((98, vec![Basis::Limits, Basis::StatedRunTimes]))),
        ("a1=3?1 a2=1?9 a9=4", Err(Unknown::NoRunTimes)),
        ("a1=4 a9=4:10", Err(Unknown::NoRunTimes)),
        ("a1=4:100 a2=4 a9=4", Err(Unknown::NoRunTimes)),
        ("a1=4:100 a9=5", Err(Unknown::Blocked)),
    ];
    for (workloads, want) in cases {
        let mut site = one_queue();
        site.submit(workloads);
        assert_eq!(outlook(&site, &site.estimates()[&key("a9")]), want, "{workloads}");
        site.restart();
        assert_eq!(outlook(&site, &site.estimates()[&key("a9")]), want, "{workloads}, on a standby");
    }
}

#[test]
fn behind_a_strict_head_that_can_never_fit_it_is_blocked() {
    let mut site = one_queue();
    site.queue("a", "4", &json!({"queueingStrategy": "StrictFIFO"})).submit("a1=5 a9=1");
    assert_eq!(outlook(&site, &site.estimates()[&key("a9")]), Err(Unknown::Blocked));
}

#[test]
fn history_stands_in_for_a_stated_time_and_a_replay_that_is_cut_short_says_so() {
    let mut site = one_queue();
    site.submit("a1=4:900 a9=4");
    let of = |has_time: bool| {
        let all = site.scheduler.forecaster().run(site.now, &|_| Some(SignedDuration::from_secs(60)), &|| has_time);
        outlook(&site, &all[site.workloads[&key("a9")].metadata.uid.as_str()].1)
    };
    assert_eq!([of(true), of(false)], [Ok((59, vec![Basis::History])), Err(Unknown::OutOfTime)]);
}

#[test]
fn a_forecast_knows_guarantees_reservations_pods_and_budgets() {
    let start = |site: &Site| outlook(site, &site.estimates()[&key("a9")]).unwrap().0;
    let mut site = one_queue();
    let spec = json!({annotation::GUARANTEED_RUN_TIME: "10m", "preemption": {"withinClusterQueue": "LowerPriority"}});
    let estimate = &site.queue("a", "4", &spec).submit("a1=4 a9=4^1").estimates()[&key("a9")];
    assert_eq!((start(&site), estimate.guaranteed_until), (600, estimate.expected_start));

    assert_eq!(start(cluster("m1=8").reserve("m", (60, 900), &[]).submit("a9=1")), 899);
    assert_eq!(start(cluster("m1=8").submit("a1=8:100").run_pod("p", "m1", 8, Some("a1")).submit("a9=8")), 99);

    let budget = json!({"budget": {"period": "Day", "resourceHours": {"cpu": 1}}});
    assert_eq!(start(one_queue().policy("a", &budget).submit("a1=4:1000 a9=4")), 86_398);
}

#[test]
fn a_start_that_waits_for_a_reservation_rests_on_no_other_trees_work_however_often_shares_are_sampled() {
    for half_life in [None, Some(SignedDuration::from_mins(10))] {
        let mut site =
            Site::new(Policy { fair_sharing_half_life: half_life, placement: placing().placement, ..fair() });
        site.queue("a", "8", &json!({})).queue("b", "8", &json!({"cohortName": null})).nodes("m1=8 n1=1");
        site.reserve("m", (60, 200_000), &[]).submit("b1=1:100").submit("a9=8");
        assert_eq!(outlook(&site, &site.estimates()[&key("a9")]), Ok((199_998, Vec::new())), "{half_life:?}");
    }
}

#[test]
fn running_work_that_will_overrun_a_reservation_has_its_eviction_in_place_of_an_end() {
    let mut site = cluster("m1=8 n1=8");
    site.start("a1=2@m1 a2=2:9000@m1 a3=2:900@m1 a4=2?900@m1 a5=2@n1").reserve("m", (7200, 9000), &[]).settle();
    let (estimates, minutes) = (site.estimates(), |time: jiff::Timestamp| time.duration_since(site.now).as_mins());
    let of = |name| {
        let Estimate { eviction, expected_end, .. } = &estimates[&key(name)];
        (eviction.as_ref().map(|it| (it.reservation.as_str(), minutes(it.at))), expected_end.is_some())
    };
    let evicted = (Some(("work", 119)), false);
    assert_eq!(["a1", "a2", "a3", "a4", "a5"].map(of), [evicted, evicted, (None, true), (None, true), (None, false)]);
}

#[test]
fn those_that_are_ahead_of_no_one_have_no_position() {
    let mut site = one_queue();
    let estimates = site.submit("a1=4 a2=9 a3=1 a4=1^1").estimates();
    assert_eq!(["a1", "a2", "a3", "a4"].map(|name| estimates[&key(name)].position), [None, None, Some(2), Some(1)]);
}

#[test]
fn a_replay_ends_a_job_at_its_limit_and_restarts_one_that_a_reservation_evicts() {
    let mut written = one_queue();
    written.queue_up("a1=4:30 a2=4");
    let job = |workload: &_| Job { workload: Clone::clone(workload), duration: SignedDuration::from_hours(30) };
    let jobs: Vec<_> = written.workloads.values().map(job).collect();
    let mut site = cluster("m1=8");
    site.reserve("m", (100_000, 101_000), &[]);
    let results = replay(site.scheduler, &jobs, &|_, _| PodDefaults::default());
    let summary = |i: usize| (results[i].timed_out, results[i].reservation_evictions, results[i].waited.as_secs());
    assert_eq!([summary(0), summary(1)], [(true, 0, 0), (false, 1, 1035)]);
}
