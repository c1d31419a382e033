//! What the manager decides.

use berth_api::kueue::{Eviction, names::reason};
use berth_runtime::ApiError;

use super::*;

type Answer = fn(&mut Workload, Timestamp);

#[test]
fn each_dispatcher_nominates_in_its_own_way() {
    let incremental = json!({"dispatcherName": "kueue.x-k8s.io/multikueue-dispatcher-incremental", "incrementalDispatcherConfig": {"stepSize": 1}});
    let cases = [
        (json!({}), "", 0, "Pending a,b,c"),
        (json!({}), "b", 0, "Pending a,c"),
        (incremental.clone(), "", 299, "Pending a"),
        (incremental.clone(), "", 300, "Pending a,b"),
        (incremental.clone(), "", 600, "Pending a,b,c"),
        (incremental, "a", 0, "Pending a,b"),
        (json!({"dispatcherName": "example.com/ours"}), "", 0, "Pending"),
    ];
    for (config, away, second, want) in cases {
        let mut site = Site::new(&config);
        if !away.is_empty() {
            site.cut_off(away, Some(at(0)));
        }
        assert_eq!(site.at(second).outcome(), want, "{config} without {away:?} at {second}");
    }
}

#[test]
fn only_a_worker_that_an_outside_dispatcher_has_named_can_win() {
    let mut site = Site::offered();
    site.config = parse(&json!({"dispatcherName": "example.com/ours"}));
    site.workload.status.nominated_cluster_names = vec!["c".into()];
    assert_eq!(site.copy("a", admit).outcome(), "Pending c");
    assert_eq!(site.copy("c", admit).outcome(), "Ready on c");
}

#[test]
fn the_worker_that_admitted_it_first_gets_it() {
    let mut site = Site::offered();
    assert_eq!(site.at(1).copy("c", admit).at(2).copy("b", admit).outcome(), "Ready on c");
    assert!(site.workload.is_admitted() && site.workload.status.nominated_cluster_names.is_empty());
}

#[test]
fn a_job_that_would_run_here_too_is_rejected() {
    let mut site = Site::new(&json!({}));
    site.object.spec = (&json!({})).into();
    assert_eq!(site.outcome(), "Rejected");
}

#[test]
fn it_keeps_its_quota_only_while_a_worker_may_yet_admit_it() {
    let cases: [(&str, Answer, i64, &str); 5] = [
        ("all say never", lack_queue, 0, "Retry"),
        ("one is full", wait_for_quota, 86_400, "Pending"),
        ("one is vague", wait_in_words, 899, "Pending"),
        ("one stays vague", wait_in_words, 900, "Retry"),
        ("one stays silent", |_, _| {}, 900, "Retry"),
    ];
    for (case, answer, second, want) in cases {
        let mut site = Site::offered();
        let outcome = site.copy("a", lack_queue).copy("b", lack_queue).copy("c", answer).at(second).outcome();
        assert!(outcome.starts_with(want), "{case}: {outcome}");
        let check = &site.workload.status.admission_checks[0];
        assert!(check.message.contains("a: LocalQueue main does not exist. b: "), "{case}: {}", check.message);
        assert_eq!(check.requeue_after_seconds, (want == "Retry").then_some(10), "{case}");
    }
}

#[test]
fn a_long_wait_outlasts_a_restart_and_a_short_outage() {
    let mut site = Site::offered();
    site.copy("a", wait_for_quota).copy("b", lack_queue).copy("c", lack_queue).at(5000).decide();
    let (before, workers) = (site.workload.clone(), site.workers.clone());
    for worker in WORKERS {
        site.cut_off(worker, None).decide();
        assert_eq!(site.workload, before, "a restart writes nothing");
    }
    site.workers = workers;
    assert_eq!(site.cut_off("a", Some(at(5000))).decide(), Some(5900));
    assert_eq!(site.at(5899).outcome(), "Pending a,b,c");
    assert!(site.at(5900).outcome().starts_with("Retry"));
}

#[test]
fn one_worker_at_a_time_may_preempt() {
    let turn = |site: &mut Site| {
        site.decide();
        site.workload.dispatch().and_then(|it| it.preemption).map(|turn| turn.cluster).unwrap_or_default()
    };
    let mut site = Site::offered();
    assert_eq!(turn(site.copy("b", ask_to_preempt).at(1).copy("a", ask_to_preempt)), "b");
    site.copy("b", |copy, now| set_gate(copy, "Open", now)).copy("b", wait_for_quota);
    assert_eq!(turn(site.at(300)), "b");
    assert_eq!(turn(site.at(301)), "");
    assert_eq!(turn(&mut site), "", "b's gate is still open");
    assert_eq!(turn(site.copy("b", |copy, now| set_gate(copy, "Closed", now))), "a");
    assert_eq!(
        turn(site.copy("a", |copy, now| set_gate(copy, "Open", now)).copy("c", wait_for_quota).at(9000)),
        "a",
        "no other asks"
    );
}

#[test]
fn a_job_that_its_worker_stops_queues_again() {
    let cases: [(Answer, _, _); 5] = [
        (|_, _| {}, "Ready on a", None),
        (|copy, now| copy.evict(&Eviction::new(reason::PREEMPTED, ""), now), "Retry on a", None),
        (|copy, now| copy.evict(&Eviction::new(reason::NODE_FAILURES, ""), now), "Retry on a", Some(10)),
        (|copy, now| copy.finish(reason::OUT_OF_SYNC, "", now), "Retry on a", Some(10)),
        (|copy, _| copy.metadata.name = "another".into(), "Retry on a", Some(10)),
    ];
    for (i, (event, want, delay)) in cases.into_iter().enumerate() {
        let mut site = Site::running();
        assert_eq!(site.at(100).copy("a", event).outcome(), want, "{i}");
        assert_eq!(site.workload.status.admission_checks[0].requeue_after_seconds, delay, "{i}");
    }
}

#[test]
fn an_evicted_job_keeps_its_worker_until_it_has_stopped_there() {
    let mut site = Site::running();
    site.workload.evict(&Eviction::new(reason::PREEMPTED, ""), site.now);
    assert_eq!(site.copy("a", |copy, _| copy.spec.active = false).outcome(), "Pending on a");
    assert_eq!(site.copy("a", |copy, now| copy.wait(reason::PENDING, "", now)).outcome(), "Pending");
}

#[test]
fn a_worker_is_lost_by_the_stored_time() {
    let mut site = Site::running();
    assert_eq!(site.cut_off("a", None).at(9000).outcome(), "Ready on a", "it has not been tried yet");
    assert_eq!(site.cut_off("a", Some(at(8101))).decide(), Some(9001));
    assert_eq!(site.at(9001).outcome(), "Retry on a");
}

#[test]
fn a_job_that_ended_on_a_lost_worker_is_finished_unless_it_runs_elsewhere() {
    for (worker, want) in [(None, true), (Some("a"), true), (Some("b"), false)] {
        let mut site = Site::running();
        site.workload.status.cluster_name = worker.map(str::to_owned);
        site.copy("a", |copy, now| copy.finish("Succeeded", "", now)).at(100).decide();
        assert_eq!(site.workload.is_finished(), want, "{worker:?}");
    }
}

#[test]
fn a_worker_that_refuses_to_stop_a_job_is_quoted() {
    let mut site = Site::running();
    site.workload.evict(&Eviction::new(reason::PREEMPTED, ""), site.now);
    site.copies("a").refusal =
        Some(ApiError::Refused { request: "PATCH".into(), code: 403, message: "forbidden".into() });
    assert_eq!(site.outcome(), "Pending on a");
    assert_eq!(site.workload.dispatch().unwrap().refusal.unwrap(), "PATCH: forbidden");
}
