use super::*;

#[test]
fn the_gang_runs_first_and_a_bounded_number_of_opportunists_wait() {
    let mut world = World::new(&queued(1000, Some(2)));
    assert_eq!((world.live().as_str(), world.quota(), world.state()), ("", (0, 2), State::Queuing));
    assert_eq!((world.admit("g").live().as_str(), world.workloads.len()), ("0 1", 1 + WINDOW));
    assert_eq!((world.admit("g-2 g-3").live().as_str(), world.workloads.len()), ("0 1 2+ 3+", 3 + WINDOW));
    assert_eq!(world.edit(&json!({"spec": {"parallelism": 5}})).quota(), (4, 1));
}

#[test]
fn a_displaced_worker_keeps_its_quota_until_it_stops_and_runs_again_later() {
    let mut world = World::new(&queued(4, Some(2)));
    assert_eq!((world.admit("g").admit("g-2 g-3").evict("g-3").live().as_str(), world.quota()), ("0 1 2+ 3+!", (4, 0)));
    assert_eq!(world.exit("worker-3", 143).quota(), (3, 1));
    assert_eq!((world.admit("g-3").live().as_str(), world.job.status.retries), ("0 1 2+ 3+", None));
}

#[test]
fn quota_goes_back_as_the_last_indexes_finish() {
    let mut world = World::new(&queued(4, Some(2)));
    world.admit("g").admit("g-2");
    let steps = [("worker-0", "1 2+ 3", 3), ("worker-1", "2 3", 2), ("worker-2", "3", 1), ("worker-3", "", 0)];
    for (pod, live, held) in steps {
        assert_eq!((world.exit(pod, 0).live().as_str(), world.quota()), (live, (held, 0)), "after {pod}");
    }
    assert!(world.workloads.len() == 1 && world.workload("g").metadata.finalizers.is_empty());
}

#[test]
fn an_evicted_gang_stops_everything_and_asks_again_for_what_is_left() {
    let mut world = World::new(&queued(3, Some(2)));
    assert_eq!((world.admit("g").admit("g-2").evict("g").live().as_str(), world.quota()), ("0! 1! 2+!", (3, 0)));
    assert_eq!(world.exit("worker-0 worker-2", 0).quota(), (2, 0));
    assert_eq!((world.exit("worker-1", 143).quota(), world.state()), ((0, 1), State::Queuing));
    assert_eq!(world.admit("g").live(), "1");
}

#[test]
fn a_job_that_has_ended_holds_the_quota_of_the_pods_that_it_leaves_running() {
    let mut world = World::new(&with_master(queued(2, None)));
    assert_eq!((world.admit("g").live().as_str(), world.quota()), ("m", (3, 0)));
    world.edit(&json!({"metadata": {"annotations": {"aimaster": "ready"}}})).exit("worker-0 worker-1", 0);
    assert_eq!((world.state(), world.quota()), (State::Succeeded, (1, 0)));
    assert_eq!(world.evict("g").exit("aimaster-0", 143).quota(), (0, 0));
}

#[test]
fn pods_that_still_run_half_a_minute_after_the_end_are_stopped() {
    let mut world = World::new(&queued(3, None));
    assert_eq!(world.admit("g").exit("worker-0", 1).state(), State::Failed);
    assert_eq!([world.sleep(29).live(), world.sleep(1).live()], ["1 2", "1! 2!"]);
    assert_eq!(world.exit("worker-1 worker-2", 143).quota(), (0, 0));
}

#[test]
fn pods_give_way_even_when_their_job_has_left_its_queue_or_is_being_deleted() {
    let mut world = World::new(&queued(4, Some(2)));
    world.admit("g").admit("g-2 g-3").exit("worker-0", 1).edit(&json!({"metadata": {"labels": null}}));
    assert_eq!(world.evict("g-2").live(), "1 2+! 3+");

    world.workload("g").evict(&Eviction::new(reason::PREEMPTED, ""), START);
    let pods: Vec<_> = world.pods.values().map(|pod| Member::of(pod, None, false, START)).collect();
    let steps = plan_deleted(&pods, &world.workloads.values().collect::<Vec<_>>(), START).steps;
    assert_eq!(steps, [Step::DeletePod(&world.pods["worker-1"].metadata)]);
}

#[test]
fn a_deactivated_opportunist_is_not_asked_for_again_and_the_gang_runs_its_index() {
    let mut world = World::new(&queued(2, Some(1)));
    world.admit("g").workload("g-1").spec.active = false;
    assert!(!world.settle().workload("g-1").spec.active);
    assert_eq!((world.exit("worker-0", 0).live().as_str(), world.workloads.len()), ("1", 1));
}

#[test]
fn a_larger_template_needs_a_new_admission_and_another_image_does_not() {
    let with = |template: Value| json!({"spec": {"elasticBatchReplicaSpecs": {"Worker": {"template": template}}}});
    let (mut world, mut other_image) = (World::new(&queued(2, None)), template(1));
    other_image["spec"]["containers"][0]["image"] = "new".into();
    assert_eq!(world.admit("g").edit(&with(other_image)).live(), "0 1");
    assert_eq!(world.edit(&with(template(9))).live(), "0! 1!");
    assert_eq!(world.exit("worker-0 worker-1", 143).quota(), (0, 2));
    assert!(world.workload("g").spec.pod_sets[0].template.get().contains('9'));
}

#[test]
fn beside_another_scheduler_only_the_minimum_runs_and_the_job_says_so() {
    let mut world = World::new(&queued(4, Some(2)));
    world.is_elastic = false;
    assert_eq!((world.admit("g").exit("worker-0", 0).live().as_str(), world.quota()), ("1 2", (2, 0)));
    assert_eq!(
        (world.job.status.conditions[0].reason.as_deref(), world.state()),
        (Some("QueueControllerOff"), State::Running)
    );
}

#[test]
fn a_gang_whose_flavor_is_gone_runs_on_until_it_needs_a_pod_and_is_then_queued_again() {
    let mut world = World::new(&queued(3, Some(2)));
    world.admit("g").has_lost_flavor = true;
    assert_eq!(world.settle().live(), "0 1");
    assert_eq!(world.exit("worker-0", 0).live(), "1!");
    assert_eq!((world.exit("worker-1", 143).quota(), world.state()), ((0, 2), State::Queuing));
}
