//! What flyteadmin is told.

use berth_flyte::proto::{DynamicJobSpec, WorkflowExecutionIdentifier};
use berth_flyteadmin::proto::event::node_execution_event::TargetMetadata;
use serde_json::{Value, json};

use super::{harness::Harness, map, plain, queued, task, workflow};
use crate::plan::{
    output::{AdminEvent, EventKind},
    status::pause,
};

fn reported(nodes: &Value, more: &Value) -> Harness {
    let mut harness = workflow(nodes, more);
    harness.reported_as = Some(WorkflowExecutionIdentifier::default().sibling("w"));
    harness.settle();
    harness
}

/// The events since the last call. `n0#1` is a run of a task, and `2#1` one of an item.
fn events(harness: &mut Harness) -> String {
    let brief = |AdminEvent { node, kind, .. }| match kind {
        EventKind::Workflow(event) => format!("{:?}", event.phase()),
        EventKind::Node(event) => format!("{node} {:?}", event.phase()),
        EventKind::Task(event) => {
            let items = event.metadata.iter().flat_map(|metadata| &metadata.external_resources);
            let items: Vec<_> =
                items.map(|it| format!(" {}#{}={:?}", it.index, it.retry_attempt, it.phase())).collect();
            format!("{node}#{} {:?}{}", event.retry_attempt, event.phase(), items.concat())
        }
        other => format!("{node} {other:?}"),
    };
    harness.events.drain(..).map(brief).collect::<Vec<_>>().join(", ")
}

#[test]
fn each_run_of_a_task_is_reported_whether_it_is_retried_or_relaunched() {
    let mut harness = reported(&json!({"n0": task(&json!({"retry": {"minAttempts": 2}}))}), &queued());
    assert_eq!(events(&mut harness), "Running, start-node Succeeded, n0 Queued, n0#0 WaitingForResources");
    harness.admit();
    harness.preempt();
    assert_eq!(events(&mut harness), "n0 Running, n0#0 Running, n0#0 Aborted, n0#1 WaitingForResources");
    harness.admit();
    harness.fail("w-n0-1", "RECOVERABLE", "USER");
    assert_eq!(events(&mut harness), "n0#1 Running, n0#1 Failed, n0#2 WaitingForResources");
    harness.admit();
    harness.succeed("w-n0-2", 1);
    assert_eq!(
        events(&mut harness),
        "n0#2 Running, n0#2 Succeeded, n0 Succeeded, end-node Succeeded, Succeeding, Succeeded"
    );
}

#[test]
fn what_a_failure_stops_is_wound_up_before_the_end() {
    let nodes = json!({
        "n0": plain(),
        "n1": {"kind": "workflow", "workflow": {"subWorkflowRef": "s"}},
        "n2": {"kind": "workflow", "workflow": {"launchPlanRefId": {"name": "plan"}}},
    });
    let mut harness = reported(&nodes, &json!({"subWorkflows": {"s": {"nodes": {"a": plain()}}}}));
    events(&mut harness);
    harness.fail("w-n0-0", "NON_RECOVERABLE", "USER");
    let stopped = "n1 Stopped, n1-0-a Stopped, n2 Stopped, w-n2-0 Orphaned";
    assert_eq!(events(&mut harness), format!("n0#0 Failed, n0 Failed, Failing, {stopped}, Failed"));
}

#[test]
fn a_mapped_task_is_one_task_whose_items_are_reported_as_they_change() {
    let retried = json!({"SubNodeSpec": {"retry": {"minAttempts": 2}}});
    let mut harness = reported(&json!({"n0": map(3, &retried)}), &json!({}));
    assert!(events(&mut harness).ends_with("n0#0 Running 0#0=Running 1#0=Running 2#0=Running"));
    harness.succeed("w-n0-0-n0-0", 1);
    harness.fail("w-n0-0-n1-0", "RECOVERABLE", "USER");
    let want = "n0#0 Running 0#0=Succeeded, n0#0 Running 1#0=Failed 1#1=Queued, n0#0 Running 1#1=Running";
    assert_eq!(events(&mut harness), want);
    harness.fail("w-n0-0-n1-1", "RECOVERABLE", "USER");
    assert_eq!(events(&mut harness), "n0#0 Running 1#1=Failed 2#0=Aborted, n0#0 Failed, n0 Failed, Failing, Failed");
}

#[test]
fn a_dynamic_task_is_reported_with_its_graph_which_may_call_a_launch_plan() {
    let mut harness = reported(&json!({"n0": plain()}), &json!({}));
    events(&mut harness);
    let outputs = json!([{"var": "o0", "binding": {"promise": {"nodeId": "dn0", "var": "any"}}}]);
    let job =
        json!({"nodes": [{"id": "dn0", "workflowNode": {"launchplanRef": {"name": "plan"}}}], "outputs": outputs});
    harness.end("w-n0-0", "futures.pb", &serde_json::from_value::<DynamicJobSpec>(job).unwrap());
    let graph = harness.events.iter().find_map(|event| match &event.kind {
        EventKind::Node(event) if let Some(TargetMetadata::TaskNodeMetadata(task)) = &event.target_metadata => {
            task.dynamic_workflow.clone()?.compiled_workflow?.primary
        }
        _ => None,
    });
    let edges = graph.unwrap().connections.unwrap().downstream;
    assert_eq!([&edges["start-node"].ids, &edges["dn0"].ids], [&["dn0"], &["end-node"]]);
    assert_eq!(
        events(&mut harness),
        "n0 Running, n0#0 Succeeded, n0 DynamicRunning, n0-0-dn0 Queued, n0-0-dn0 Running"
    );
}

#[test]
fn an_outage_counts_against_no_gate_and_an_eviction_meanwhile_spends_no_retry() {
    let gate = json!({"kind": "gate", "gate": {"approve": {"signalId": "go"}}, "executionDeadline": "60s"});
    let mut harness = reported(&json!({"n0": plain(), "n1": gate}), &queued());
    harness.admit();
    harness.after(59);
    pause(&mut harness.status.node_status, harness.now);
    harness.status.berth.evicted_pods.extend(std::mem::take(&mut harness.pods).into_keys());
    assert_eq!((harness.after(1000), harness.ending()), ("w-n0-1".into(), "Running".into()));
    assert_eq!(harness.status.node_status["n0"].attempts, 0);
    harness.after(1);
    assert_eq!(harness.ending(), "Failed RetriesExhausted|TimeoutExpired");
}
