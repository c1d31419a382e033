use super::*;

fn ready(patch: Value) -> World {
    let mut world = World::new(&with_master(patch));
    assert_eq!((world.live().as_str(), world.has_service, world.state()), ("m", true, State::Running));
    assert_eq!(world.edit(&json!({"metadata": {"annotations": {"aimaster": "ready"}}})).live(), "m 0 1 2 3");
    world
}

#[test]
fn the_success_policy_says_whether_its_success_ends_the_job() {
    let all = "worker-0 worker-1 worker-2 worker-3";
    let cases = [
        (None, "aimaster-0", 0, State::Running),
        (Some(""), "aimaster-0", 0, State::Succeeded),
        (None, all, 0, State::Succeeded),
        (None, "aimaster-0", 137, State::Failed),
    ];
    for (policy, pods, code, want) in cases {
        assert_eq!(
            ready(json!({"spec": {"successPolicy": policy}})).exit(pods, code).state(),
            want,
            "{policy:?}: {pods}"
        );
    }
    assert_eq!(World::new(&with_master(json!({}))).exit("aimaster-0", 1).state(), State::Failed);
}

#[test]
fn it_has_not_succeeded_if_it_exits_cleanly_when_it_is_stopped() {
    let (mut world, suspend) = (ready(json!({"spec": {"successPolicy": ""}})), |on| json!({"spec": {"suspend": on}}));
    world.edit(&suspend(true)).exit("aimaster-0", 0).exit("worker-0 worker-1 worker-2 worker-3", 143);
    assert_eq!(world.edit(&suspend(false)).live(), "m 0 1 2 3");
}

#[test]
fn under_error_monitoring_it_decides_what_restarts() {
    let mut world = ready(
        json!({"metadata": {"annotations": {"pai.ai/enable-error-monitoring": "true"}}, "spec": {"backoffLimit": 0}}),
    );
    let ask =
        |key: &str, value: &str| json!({"metadata": {"annotations": {format!("kubedl.io/immediately-{key}"): value}}});
    assert_eq!(
        (world.exit("worker-0", 0).exit("worker-1", 1).sleep(600).live().as_str(), world.state()),
        ("m 2 3", State::Restarting)
    );
    assert_eq!(world.edit(&ask("restart-pod", "oops")).live(), "m 2 3");
    assert_eq!(world.edit(&ask("restart-pod", r#"{"worker":[0,1,3]}"#)).live(), "m 1 2 3!");
    assert_eq!(world.exit("worker-3", 143).sleep(1).edit(&ask("start-worker", "true")).live(), "m 1! 2! 3!");
    assert_eq!(
        (world.exit("worker-1 worker-2 worker-3", 143).live().as_str(), world.state()),
        ("m 1 2 3", State::Running)
    );
    let answers = ["restart-pod", "start-worker"]
        .map(|key| world.job.metadata.annotation(&format!("kubedl.io/immediately-{key}")));
    assert_eq!(answers, [Some(""), Some("false")]);
}
