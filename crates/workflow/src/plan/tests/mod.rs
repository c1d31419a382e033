mod bounds;
mod deleted;
mod distributed;
mod events;
mod harness;
mod launch_plans;
mod plugins;
mod pods;
mod raw;
mod recursion;

use berth_flyte::{
    proto::{DynamicJobSpec, LiteralMap, admin::WorkflowClosure},
    status::{NodePhase, Status},
};
use berth_store::Path;
use prost::Message;
use serde_json::{Value, json};

use self::harness::{Harness, int, merged};

fn from(var: &str, node: &str) -> Value {
    json!([{"var": var, "binding": {"promise": {"nodeId": node, "var": "o0"}}}])
}

fn task(more: &Value) -> Value {
    merged(json!({"kind": "task", "task": "t"}), more)
}

fn plain() -> Value {
    task(&json!({}))
}

/// The workflow's output is that of `n0`.
fn workflow(nodes: &Value, more: &Value) -> Harness {
    Harness::new(&merged(json!({"spec": {"nodes": nodes, "outputBindings": from("o0", "n0")}}), more))
}

fn queued() -> Value {
    json!({"metadata": {"labels": {"kueue.x-k8s.io/queue-name": "q"}}})
}

fn map(size: i64, array: &Value) -> Value {
    let list = json!({"collection": {"bindings": (0..size).map(int).collect::<Value>()}});
    json!({"kind": "array", "array": merged(json!({"SubNodeSpec": plain()}), array), "inputBindings": [{"var": "x", "binding": list}]})
}

#[test]
fn user_and_system_retries_are_counted_apart() {
    let (user, system, fatal) = (("RECOVERABLE", "USER"), ("RECOVERABLE", "SYSTEM"), ("NON_RECOVERABLE", "USER"));
    let cases = [
        (1, vec![user], "Failed RetriesExhausted|Boom"),
        (3, vec![fatal], "Failed Boom"),
        (2, vec![system, user, system, system], "Running"),
        (2, vec![system, user, system, user], "Failed RetriesExhausted|Boom"),
        (9, vec![system; 4], "Failed RetriesExhausted|Boom"),
    ];
    for (attempts, failures, want) in cases {
        let mut harness = workflow(&json!({"n0": task(&json!({"retry": {"minAttempts": attempts}}))}), &json!({}));
        let mut pod = harness.settle();
        for (kind, origin) in &failures {
            pod = harness.fail(&pod, kind, origin);
        }
        assert_eq!(harness.ending(), want, "{attempts} attempts, {failures:?}");
    }
}

#[test]
fn an_attempt_times_out_and_is_retried_until_the_node_does() {
    let node = task(&json!({"retry": {"minAttempts": 9}, "executionDeadline": "1m0s", "activeDeadline": "1m30s"}));
    let mut harness = workflow(&json!({"n0": node}), &json!({}));
    assert_eq!((harness.settle(), harness.wake.unwrap().as_second()), ("w-n0-0".into(), 60));
    assert_eq!(
        [harness.after(59), harness.after(1), harness.after(29), harness.after(1)],
        ["w-n0-0", "w-n0-1", "w-n0-1", ""]
    );
    assert_eq!(
        (harness.ending(), harness.status.node_status["n0"].phase),
        ("Failed Timeout".into(), NodePhase::TimedOut)
    );
}

#[test]
fn waiting_for_quota_and_lost_runs_count_against_no_deadline_at_any_level() {
    let limits = json!({"executionDeadline": "60s", "activeDeadline": "60s"});
    let outer =
        merged(json!({"kind": "workflow", "workflow": {"subWorkflowRef": "s"}}), &json!({"activeDeadline": "120s"}));
    let inner = json!({"subWorkflows": {"s": {"nodes": {"a": task(&limits)}, "outputBindings": from("o0", "a")}}});
    let mut harness = workflow(&json!({"n0": outer}), &merged(inner, &queued()));
    assert_eq!(
        [harness.settle(), harness.after(1000), harness.admit(), harness.after(59)],
        ["", "", "w-n0-0-a-0", "w-n0-0-a-0"]
    );
    assert_eq!(harness.preempt(), "");
    assert!(harness.workloads.values().all(|workload| !workload.holds_quota()));
    assert_eq!([harness.after(1000), harness.admit(), harness.after(59)], ["", "w-n0-0-a-1", "w-n0-0-a-1"]);
    harness.succeed("w-n0-0-a-1", 7);
    assert_eq!((harness.ending(), harness.workloads.len()), (r#"Success {"o0":7}"#.into(), 1));
    assert!(harness.pod("w-n0-0-a-1")["metadata"]["labels"]["kueue.x-k8s.io/queue-name"].is_null());
}

#[test]
fn a_status_that_is_behind_a_queued_tasks_running_pod_catches_up_with_it() {
    let mut harness = workflow(&json!({"n0": plain()}), &queued());
    harness.settle();
    let behind = harness.status.clone();
    assert_eq!([harness.admit(), harness.preempt(), harness.admit()], ["w-n0-0", "", "w-n0-1"]);
    harness.status = behind;
    assert_eq!(harness.settle(), "w-n0-1");
}

#[test]
fn a_task_that_grew_after_it_was_queued_is_queued_again() {
    let mut harness = workflow(&json!({"n0": plain()}), &queued());
    harness.settle();
    harness.object =
        workflow(&json!({"n0": task(&json!({"resources": {"requests": {"cpu": "64"}}}))}), &queued()).object;
    assert_eq!([harness.admit(), harness.admit()], ["", "w-n0-0"]);
}

#[test]
fn a_task_whose_flavor_is_gone_is_queued_again() {
    let mut harness = workflow(&json!({"n0": plain()}), &queued());
    harness.settle();
    harness.has_lost_flavor = true;
    assert_eq!(
        (harness.admit(), harness.workloads.values().any(berth_api::kueue::Workload::holds_quota)),
        (String::new(), false)
    );
    harness.has_lost_flavor = false;
    assert_eq!(harness.admit(), "w-n0-0");
}

#[test]
fn pods_ready_is_written_for_kueue_and_where_berths_queue_has_asked_for_it() {
    for (has_own_queue, is_asked, want) in [(true, false, false), (true, true, true), (false, false, true)] {
        let mut harness = workflow(&json!({"n0": plain()}), &queued());
        harness.config.has_own_queue = has_own_queue;
        harness.settle();
        harness.admit();
        for workload in harness.workloads.values_mut() {
            workload.set_pods_ready(false, harness.now);
            if !is_asked {
                workload.status.conditions.remove("PodsReady");
            }
        }
        let ready = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
        harness.pods.get_mut("w-n0-0").unwrap().status = serde_json::from_value(ready).unwrap();
        harness.settle();
        assert_eq!(harness.workloads.values().any(|it| it.status.conditions.is_true("PodsReady")), want);
    }
}

#[test]
fn the_failure_policy_decides_what_still_runs_and_the_failure_node_comes_last() {
    let nodes = json!({"n0": plain(), "n1": plain(), "n2": task(&json!({"inputBindings": from("x", "n0")}))});
    let handler =
        task(&json!({"id": "fn0", "inputBindings": [{"var": "err", "binding": {"scalar": {"noneType": {}}}}]}));
    for (policy, running) in [("", "w-fn0-0"), ("FAIL_AFTER_EXECUTABLE_NODES_COMPLETE", "w-n1-0")] {
        let mut harness = workflow(&nodes, &json!({"spec": {"onFailure": handler, "onFailurePolicy": policy}}));
        harness.settle();
        assert_eq!(harness.fail("w-n0-0", "NON_RECOVERABLE", "USER"), running, "{policy}");
        if !policy.is_empty() {
            assert_eq!(
                (harness.succeed("w-n1-0", 1), harness.status.node_status["n2"].phase),
                ("w-fn0-0".into(), NodePhase::Skipped)
            );
        }
        assert_eq!(harness.ending(), "HandlingFailureNode Boom");
        let given =
            LiteralMap::decode(&*harness.store[&Path::parse("metadata/propeller/p-d-w/fn0/data/inputs.pb").unwrap()]);
        assert_eq!(given.unwrap().to_json(), json!({"err": {"failedNodeId": "n0", "message": "no"}}));
        harness.succeed("w-fn0-0", 1);
        assert_eq!((harness.ending(), &*harness.status.message), ("Failed Boom".into(), "node n0: no"));
    }
}

#[test]
fn parallelism_limits_starts_and_a_map_has_its_own() {
    let nodes = json!({"n0": map(3, &json!({"Parallelism": 2, "MinSuccesses": 2})), "n1": plain(), "n2": plain()});
    let mut harness = workflow(&nodes, &json!({"executionConfig": {"MaxParallelism": 2}}));
    assert_eq!(harness.settle(), "w-n0-0-n0-0 w-n0-0-n1-0 w-n1-0");
    assert_eq!(harness.fail("w-n0-0-n1-0", "NON_RECOVERABLE", "USER"), "w-n0-0-n0-0 w-n0-0-n2-0 w-n1-0");
    assert_eq!(harness.succeed("w-n1-0", 0), "w-n0-0-n0-0 w-n0-0-n2-0 w-n2-0");
    for (pod, output) in [("w-n0-0-n2-0", 2), ("w-n0-0-n0-0", 1), ("w-n2-0", 0)] {
        harness.succeed(pod, output);
    }
    assert_eq!(harness.ending(), r#"Success {"o0":[1,null,2]}"#);

    let mut empty = workflow(&json!({"n0": map(0, &json!({}))}), &json!({}));
    assert_eq!((empty.settle(), empty.ending()), (String::new(), r#"Success {"o0":[]}"#.into()));
    let mut doomed = workflow(&json!({"n0": map(3, &json!({}))}), &json!({}));
    doomed.settle();
    assert_eq!(
        (doomed.fail("w-n0-0-n1-0", "NON_RECOVERABLE", "USER"), doomed.ending()),
        (String::new(), "Failed Boom".into())
    );
}

#[test]
fn a_map_of_ten_thousand_items_has_a_small_status_and_queues_a_part_at_a_time() {
    let mut harness = workflow(&json!({"n0": map(10_000, &json!({}))}), &queued());
    harness.settle();
    assert_eq!((harness.workloads.len(), harness.admit().split(' ').count(), harness.workloads.len()), (256, 256, 512));
    // With every counter as wide as it gets in practice.
    let state = harness.status.node_status.get_mut("n0").unwrap().array_node_status.as_mut().unwrap();
    for column in [
        &mut state.subphase,
        &mut state.subtphase,
        &mut state.subattempts,
        &mut state.subsysfailures,
        &mut state.berth.relaunches,
    ] {
        *column = berth_flyte::CompactArray::new(&vec![15; 10_000]);
    }
    let size = harness.object.body().len() + json!(harness.status).to_string().len();
    assert!(size < 512 << 10, "{size} bytes");
}

#[test]
fn the_items_that_a_failed_map_stops_are_counted_apart() {
    let mut harness = workflow(&json!({"n0": map(3, &json!({}))}), &json!({}));
    let pods = harness.settle();
    harness.fail(pods.split(' ').next().unwrap(), "NON_RECOVERABLE", "USER");
    let node = &harness.status.node_status["n0"];
    assert!(node.error.as_ref().unwrap().message.starts_with("1 of 3 items failed"));
    assert_eq!(node.array_node_status.as_ref().unwrap().berth.stopped, 2);
}

#[test]
fn whatever_part_of_the_status_is_lost_no_pod_is_created_twice() {
    let nodes = json!({"a": plain(), "b": plain(), "m": map(2, &json!({})), "n0": task(&json!({"inputBindings": from("x", "a")}))});
    for lost_at in 0..5 {
        let mut harness = workflow(&nodes, &json!({"executionConfig": {"MaxParallelism": 2}}));
        let mut live = harness.settle();
        for step in 0..5 {
            if step == lost_at {
                harness.status = Status::default();
                assert_eq!(harness.settle(), live, "lost at step {step}");
            }
            live = harness.succeed(live.rsplit(' ').next().unwrap(), 5);
        }
        assert_eq!((harness.ending(), harness.created.len()), (r#"Success {"o0":5}"#.into(), 5));
    }

    // Not even if the pod is gone too. The next one gets a new folder, and no retry is spent.
    let mut harness = workflow(&json!({"n0": plain()}), &json!({}));
    harness.settle();
    (harness.status, harness.pods) = Default::default();
    assert_eq!((harness.settle(), harness.status.node_status["n0"].attempts), ("w-n0-1".into(), 0));
}

#[test]
fn cached_tasks_with_equal_inputs_take_turns_and_run_once() {
    let given = |x, noise| {
        task(&json!({"inputBindings": [{"var": "x", "binding": int(x)}, {"var": "noise", "binding": int(noise)}]}))
    };
    let metadata = json!({"discoverable": true, "cacheSerializable": true, "cacheIgnoreInputVars": ["noise"]});
    let (nodes, cached) = (
        json!({"a": given(1, 1), "b": given(2, 1), "n0": given(1, 2)}),
        json!({"tasks": {"t": {"metadata": metadata}}}),
    );
    let mut harness = workflow(&nodes, &cached);
    assert_eq!(
        [harness.settle(), harness.succeed("w-a-0", 7), harness.succeed("w-b-0", 8)],
        ["w-a-0 w-b-0", "w-b-0", ""]
    );
    assert!(harness.ending() == r#"Success {"o0":7}"# && harness.status.node_status["n0"].cached);
    let key = include_str!("../../../fixtures/cache-key-v1.txt").trim();
    assert!(harness.store.contains_key(&Path::parse(key).unwrap()), "{:?}", harness.store.keys());

    let cases = [
        (json!({"tasks": {"t": {"id": {"version": "2"}}}}), ""),
        (json!({"tasks": {"t": {"metadata": {"discoveryVersion": "2"}}}}), "v-a-0 v-b-0"),
        (json!({"executionConfig": {"OverwriteCache": true}}), "v-a-0 v-b-0"),
    ];
    for (change, want) in cases {
        let mut next = workflow(&nodes, &merged(merged(cached.clone(), &change), &json!({"metadata": {"name": "v"}})));
        next.store.clone_from(&harness.store);
        assert_eq!(next.settle(), want, "{change}");
    }
}

#[test]
fn a_recovery_reuses_the_nodes_and_items_that_had_finished_on_the_same_inputs() {
    let nodes =
        |x| json!({"a": task(&json!({"inputBindings": [{"var": "x", "binding": int(x)}]})), "n0": map(2, &json!({}))});
    let mut failed = workflow(&nodes(1), &json!({}));
    failed.settle();
    failed.succeed("w-a-0", 1);
    failed.succeed("w-n0-0-n0-0", 4);
    failed.fail("w-n0-0-n1-0", "NON_RECOVERABLE", "USER");
    let earlier = json!({"project": "p", "domain": "d", "name": "w"});
    for (x, want) in [(1, "v-n0-0-n1-0"), (2, "v-a-0 v-n0-0-n1-0")] {
        let mut next =
            workflow(&nodes(x), &json!({"metadata": {"name": "v"}, "executionConfig": {"RecoveryExecution": earlier}}));
        next.store.clone_from(&failed.store);
        assert_eq!(next.settle(), want);
        next.succeed("v-n0-0-n1-0", 5);
        assert_eq!(next.ending(), if x == 1 { r#"Success {"o0":[4,5]}"# } else { "Running" });
    }
}

#[test]
fn a_recovery_does_not_reuse_what_an_earlier_execution_of_the_same_name_made_from_other_inputs() {
    let nodes = |x| json!({"n0": task(&json!({"inputBindings": [{"var": "x", "binding": int(x)}]}))});
    let (mut first, mut second) = (workflow(&nodes(1), &json!({})), workflow(&nodes(2), &json!({})));
    first.settle();
    first.succeed("w-n0-0", 1);
    second.store.clone_from(&first.store);
    let pod = second.settle();
    second.fail(&pod, "NON_RECOVERABLE", "USER");
    let recovery = json!({"RecoveryExecution": {"project": "p", "domain": "d", "name": "w"}});
    let mut retry = workflow(&nodes(2), &json!({"metadata": {"name": "v"}, "executionConfig": recovery}));
    retry.store.clone_from(&second.store);
    assert_eq!(retry.settle(), "v-n0-0");
}

#[test]
fn offloaded_inputs_and_closures_are_read_from_the_namespaces_part_of_the_store() {
    let template = Harness::new(&json!({})).object.rest["tasks"].to_value()["t"].take();
    let node = json!({"id": "n0", "inputs": from("x", "start-node"), "taskNode": {"referenceId": {"name": "t"}}});
    let primary =
        json!({"nodes": [{"id": "start-node"}, node, {"id": "end-node"}], "outputs": from("o0", "start-node")});
    let closure = json!({"compiledWorkflow": {"primary": {"template": primary}, "tasks": [{"template": template}]}});
    let closure: WorkflowClosure = serde_json::from_value(closure).unwrap();
    let inputs: LiteralMap = serde_json::from_value(json!({"literals": {"o0": int(3)}})).unwrap();
    let cases = [
        (json!({}), r#"Success {"o0":3}"#),
        (json!({"workflowClosureReference": "s3://b/other/closure"}), "Failed StorageRefused"),
        (json!({"offloadedInputs": "s3://b/ns/missing"}), "Failed DamagedData"),
        (json!({"inputs": {}}), "Failed BadSpecification"),
    ];
    for (change, want) in cases {
        let uris = json!({"spec": null, "tasks": null, "workflowClosureReference": "s3://b/ns/closure", "offloadedInputs": "s3://b/ns/inputs"});
        let mut harness = Harness::new(&merged(uris, &change));
        harness.store =
            [(Path::top("closure"), closure.encode_to_vec()), (Path::top("inputs"), inputs.encode_to_vec())].into();
        harness.settle().split_terminator(' ').for_each(|pod| drop(harness.succeed(pod, 0)));
        assert_eq!(harness.ending(), want, "{change}");
    }
}

#[test]
fn what_a_task_leaves_behind_is_checked() {
    let job = |job: Value| serde_json::from_value::<DynamicJobSpec>(job).unwrap().encode_to_vec();
    let unknown = job(json!({"nodes": [{"id": "dn0", "taskNode": {"referenceId": {"name": "none"}}}]}));
    let cases = [
        ("other", Vec::new(), "Failed RetriesExhausted|OutputsNotFound"),
        ("outputs.pb", vec![0xff], "Failed DamagedData"),
        ("futures.pb", unknown, "Failed DynamicWorkflowBuildFailed"),
        ("futures.pb", job(json!({"outputs": [{"var": "o0", "binding": int(4)}]})), r#"Success {"o0":4}"#),
    ];
    for (file, contents, want) in cases {
        let mut harness = workflow(&json!({"n0": plain()}), &json!({}));
        harness.settle();
        harness.store.insert(Path::parse(&format!("metadata/propeller/p-d-w/n0/data/0/{file}")).unwrap(), contents);
        harness.end("w-n0-0", "unrelated", &());
        assert_eq!(harness.ending(), want, "{file}");
    }
}

#[test]
fn gates_wait_for_their_time_or_their_signal() {
    let gate = |gate: Value| json!({"kind": "gate", "gate": gate, "inputBindings": [{"var": "o0", "binding": int(1)}], "executionDeadline": "60s"});
    let nodes =
        json!({"n0": gate(json!({"approve": {"signalId": "go"}})), "n1": gate(json!({"sleep": {"duration": "30s"}}))});
    let cases = [
        ("true", 29, "Running"),
        ("true", 30, r#"Success {"o0":1}"#),
        ("false", 0, "Failed ReceivedRejectSignal"),
        ("7", 59, "Running"),
        ("7", 60, "Failed RetriesExhausted|TimeoutExpired"),
    ];
    for (signal, seconds, want) in cases {
        let annotations = json!({"berth.dev/signals": format!(r#"{{"version":1,"values":{{"go":{signal}}}}}"#)});
        let mut harness = workflow(&nodes, &json!({"metadata": {"annotations": annotations}}));
        harness.settle();
        harness.after(seconds);
        assert_eq!(harness.ending(), want, "{signal} after {seconds} s");
    }
}
