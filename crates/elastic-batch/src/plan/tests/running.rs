use super::*;

#[test]
fn each_index_succeeds_once_though_its_pod_is_deleted() {
    let mut world = World::new(&json!({"spec": {"parallelism": 2}}));
    assert_eq!((world.exit("worker-1", 0).live().as_str(), world.state()), ("0 2", State::Running));
    assert!(world.pods.remove("worker-1").unwrap().metadata.finalizers.is_empty());
    assert_eq!(world.exit("worker-0 worker-2", 0).live(), "3");
    assert_eq!(world.exit("worker-3", 0).state(), State::Succeeded);
    assert_eq!(
        (world.job.status.succeeded_indexes.to_string().as_str(), world.job.status.of(Role::Worker).succeeded),
        ("0-3", 4)
    );
}

#[test]
fn only_some_failures_under_exit_code_are_retried() {
    let exited = |phase, code| json!({"phase": phase, "containerStatuses": [{"name": "main", "state": {"terminated": {"exitCode": code}}}]});
    let cases = [
        ("ExitCode", exited("Failed", 130), State::Restarting),
        ("ExitCode", exited("Failed", 138), State::Restarting),
        ("ExitCode", exited("Running", 143), State::Restarting),
        ("ExitCode", json!({"phase": "Failed", "reason": "Evicted"}), State::Restarting),
        ("ExitCode", exited("Failed", 139), State::Failed),
        ("ExitCode", exited("Failed", 1), State::Failed),
        ("Never", exited("Failed", 137), State::Failed),
        ("OnFailure", exited("Running", 1), State::Running),
        ("OnFailure", exited("Failed", 137), State::Failed),
        (
            "Always",
            json!({"phase": "Running", "containerStatuses": [{"name": "main", "restartCount": 2}]}),
            State::Running,
        ),
        (
            "Always",
            json!({"phase": "Running", "containerStatuses": [{"name": "main", "restartCount": 3}]}),
            State::Failed,
        ),
    ];
    for (policy, status, want) in cases {
        let spec = json!({"backoffLimit": 3, "elasticBatchReplicaSpecs": {"Worker": {"restartPolicy": policy}}});
        assert_eq!(World::new(&json!({"spec": spec})).report("worker-0", &status).state(), want, "{policy}: {status}");
    }
}

#[test]
fn retries_back_off_and_end_at_the_limit() {
    let mut world = World::new(&json!({"spec": {"backoffLimit": 2}}));
    for delay in [2, 4] {
        assert_eq!(world.exit("worker-0", 137).sleep(delay - 1).live(), "1 2 3");
        assert_eq!((world.sleep(1).live().as_str(), world.state()), ("0 1 2 3", State::Running));
    }
    assert_eq!(world.exit("worker-0", 137).state(), State::Failed);
    assert_eq!((world.job.status.retries, world.job.status.of(Role::Worker).failed, world.pods.len()), (Some(2), 3, 4));
}

#[test]
fn a_failure_that_cannot_be_retried_is_not_hidden_by_one_that_can() {
    let mut world = World::new(&json!({}));
    world.pod("worker-0").status = berth_api::decode(r#"{"phase": "Failed", "reason": "Evicted"}"#).unwrap();
    assert_eq!(world.exit("worker-1", 1).state(), State::Failed);
}

#[test]
fn a_move_or_a_lost_node_spends_no_retry() {
    let mut world = World::new(&json!({"spec": {"backoffLimit": 0}}));
    world.sick = "worker-1";
    assert_eq!(world.settle().live(), "0 1! 2 3");
    world.sick = "worker-2";
    assert_eq!(world.exit("worker-1", 143).live(), "0 1 2! 3");
    world.sick = "";
    assert_eq!((world.sleep(30).sleep(9999).live().as_str(), world.state()), ("0 1 2! 3", State::Running));
    world.pod("worker-2").metadata.deletion_grace_period_seconds = Some(0);
    assert!(world.settle().pods.remove("worker-2").unwrap().metadata.finalizers.is_empty());
    assert_eq!(world.settle().live(), "0 1 2 3");
    assert_eq!((world.job.status.retries, world.job.status.of(Role::Worker).failed), (None, 0));
}

#[test]
fn a_shard_that_was_finished_on_a_node_that_was_cut_off_does_not_run_again() {
    let mut world = World::new(&json!({}));
    world.pod("worker-0").metadata.deletion_timestamp = serde_json::from_value(json!(START)).ok();
    assert!(!world.settle().sleep(9999).pod("worker-0").metadata.finalizers.is_empty());
    assert_eq!(world.exit("worker-0", 0).live(), "1 2 3");
}

#[test]
fn a_pod_that_the_cluster_ends_is_replaced_with_no_retry() {
    let mut world = World::new(&json!({"spec": {"backoffLimit": 0}}));
    world.report(
        "worker-0",
        &json!({"phase": "Failed", "conditions": [{"type": "DisruptionTarget", "status": "True"}]}),
    );
    assert_eq!((world.live().as_str(), world.state()), ("0 1 2 3", State::Running));
}

#[test]
fn a_pod_is_known_without_its_labels_and_its_main_container_beside_an_injected_one() {
    let mut world = World::new(&json!({}));
    world.pod("worker-0").metadata.labels.clear();
    let containers = json!([{"name": "injected"}, {"name": "main", "state": {"terminated": {"exitCode": 137}}}]);
    assert_eq!(
        world.report("worker-0", &json!({"phase": "Running", "containerStatuses": containers})).live(),
        "0! 1 2 3"
    );
}

#[test]
fn a_later_failure_does_not_prolong_an_earlier_ones_backoff() {
    assert_eq!(World::new(&json!({})).exit("worker-0", 137).sleep(1).exit("worker-1", 137).sleep(1).live(), "0 1 2 3");
}

#[test]
fn scaling_and_suspension_change_the_pace_and_not_the_work() {
    let mut world = World::new(&json!({}));
    assert_eq!(world.exit("worker-0", 0).edit(&json!({"spec": {"parallelism": 1}})).live(), "1 2! 3!");
    assert_eq!(world.exit("worker-2 worker-3", 143).edit(&json!({"spec": {"suspend": true}})).live(), "1!");
    assert_eq!((world.exit("worker-1", 143).state(), &world.job.status.start_time), (State::Suspended, &None));
    assert_eq!(world.edit(&json!({"spec": {"suspend": false, "parallelism": 9}})).live(), "1 2 3");
    assert_eq!(
        world.edit(&json!({"spec": {"elasticBatchReplicaSpecs": {"Worker": {"replicas": 3}}}})).live(),
        "1 2 3!"
    );
}

#[test]
fn the_deadline_and_then_the_ttl_pass_with_no_event() {
    for (policy, want) in [("None", ("1 2 3", 4)), ("Running", ("1! 2! 3!", 4)), ("All", ("1! 2! 3!", 3))] {
        let mut world = World::new(
            &json!({"spec": {"activeDeadlineSeconds": 5, "ttlSecondsAfterFinished": 5, "cleanPodPolicy": policy}}),
        );
        world.exit("worker-0", 0).report("worker-1", &json!({"phase": "Pending"}));
        assert_eq!([world.sleep(4).state(), world.sleep(1).state()], [State::Running, State::Failed]);
        assert_eq!((world.live().as_str(), world.pods.len()), want, "{policy}");
        assert_eq!([world.sleep(4).settle().is_deleted, world.sleep(1).is_deleted], [false, true]);
    }
}

#[test]
fn an_orphan_is_adopted_and_a_pod_of_an_earlier_job_is_waited_for() {
    let mut world = World::new(&json!({}));
    world.pod("worker-0").metadata.owner_references.clear();
    world.pod("worker-1").metadata.owner_references[0].uid = "earlier".to_owned();
    world.exit("worker-1", 0);
    assert_eq!((world.pod("worker-0").metadata.owner_references.len(), world.live().as_str()), (1, "0 2 3"));
    world.pods.remove("worker-1");
    assert_eq!(world.settle().live(), "0 1 2 3");
}
