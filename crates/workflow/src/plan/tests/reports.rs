//! What flyteadmin is told.

use berth_flyte::proto::{DynamicJobSpec, WorkflowExecutionIdentifier};
use berth_flyteadmin::proto::event::node_execution_event::TargetMetadata;
use serde_json::{Value, json};

use super::{bench::Bench, flow, map, plain, queued, task};
use crate::plan::{Topic, pause};

fn reported(nodes: &Value, more: &Value) -> Bench {
    let mut bench = flow(nodes, more);
    bench.reported_as = Some(WorkflowExecutionIdentifier::default().sibling("w"));
    bench.settle();
    bench
}

/// The events since the last call. `n0#1` is a run of a task, and `2#1` one of an item.
fn told(bench: &mut Bench) -> String {
    let brief = |report: crate::plan::Report| match report.topic {
        Topic::Workflow(event) => format!("{:?}", event.phase()),
        Topic::Node(event) => format!("{} {:?}", report.node, event.phase()),
        Topic::Task(event) => {
            let items = event.metadata.iter().flat_map(|metadata| &metadata.external_resources);
            let items: Vec<_> =
                items.map(|it| format!(" {}#{}={:?}", it.index, it.retry_attempt, it.phase())).collect();
            format!("{}#{} {:?}{}", report.node, event.retry_attempt, event.phase(), items.concat())
        }
        other => format!("{} {other:?}", report.node),
    };
    bench.reports.drain(..).map(brief).collect::<Vec<_>>().join(", ")
}

#[test]
fn each_run_of_a_task_is_reported_whether_it_is_retried_or_relaunched() {
    let mut bench = reported(&json!({"n0": task(&json!({"retry": {"minAttempts": 2}}))}), &queued());
    assert_eq!(told(&mut bench), "Running, start-node Succeeded, n0 Queued, n0#0 WaitingForResources");
    bench.admit();
    bench.preempt();
    assert_eq!(told(&mut bench), "n0 Running, n0#0 Running, n0#0 Aborted, n0#1 WaitingForResources");
    bench.admit();
    bench.fail("w-n0-1", "RECOVERABLE", "USER");
    assert_eq!(told(&mut bench), "n0#1 Running, n0#1 Failed, n0#2 WaitingForResources");
    bench.admit();
    bench.succeed("w-n0-2", 1);
    assert_eq!(
        told(&mut bench),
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
    let mut bench = reported(&nodes, &json!({"subWorkflows": {"s": {"nodes": {"a": plain()}}}}));
    told(&mut bench);
    bench.fail("w-n0-0", "NON_RECOVERABLE", "USER");
    let stopped = "n1 Stopped, n1-0-a Stopped, n2 Stopped, w-n2-0 Orphaned";
    assert_eq!(told(&mut bench), format!("n0#0 Failed, n0 Failed, Failing, {stopped}, Failed"));
}

#[test]
fn a_mapped_task_is_one_task_whose_items_are_reported_as_they_change() {
    let retried = json!({"SubNodeSpec": {"retry": {"minAttempts": 2}}});
    let mut bench = reported(&json!({"n0": map(3, &retried)}), &json!({}));
    assert!(told(&mut bench).ends_with("n0#0 Running 0#0=Running 1#0=Running 2#0=Running"));
    bench.succeed("w-n0-0-n0-0", 1);
    bench.fail("w-n0-0-n1-0", "RECOVERABLE", "USER");
    let want = "n0#0 Running 0#0=Succeeded, n0#0 Running 1#0=Failed 1#1=Queued, n0#0 Running 1#1=Running";
    assert_eq!(told(&mut bench), want);
    bench.fail("w-n0-0-n1-1", "RECOVERABLE", "USER");
    assert_eq!(told(&mut bench), "n0#0 Running 1#1=Failed 2#0=Aborted, n0#0 Failed, n0 Failed, Failing, Failed");
}

#[test]
fn a_dynamic_task_is_reported_with_its_graph_which_may_call_a_launch_plan() {
    let mut bench = reported(&json!({"n0": plain()}), &json!({}));
    told(&mut bench);
    let outputs = json!([{"var": "o0", "binding": {"promise": {"nodeId": "dn0", "var": "any"}}}]);
    let job =
        json!({"nodes": [{"id": "dn0", "workflowNode": {"launchplanRef": {"name": "plan"}}}], "outputs": outputs});
    bench.end("w-n0-0", "futures.pb", &serde_json::from_value::<DynamicJobSpec>(job).unwrap());
    let graph = bench.reports.iter().find_map(|report| match &report.topic {
        Topic::Node(event) if let Some(TargetMetadata::TaskNodeMetadata(task)) = &event.target_metadata => {
            task.dynamic_workflow.clone()?.compiled_workflow?.primary
        }
        _ => None,
    });
    let edges = graph.unwrap().connections.unwrap().downstream;
    assert_eq!([&edges["start-node"].ids, &edges["dn0"].ids], [&["dn0"], &["end-node"]]);
    assert_eq!(told(&mut bench), "n0 Running, n0#0 Succeeded, n0 DynamicRunning, n0-0-dn0 Queued, n0-0-dn0 Running");
}

#[test]
fn an_outage_counts_against_no_gate_and_an_eviction_meanwhile_spends_no_retry() {
    let gate = json!({"kind": "gate", "gate": {"approve": {"signalId": "go"}}, "executionDeadline": "60s"});
    let mut bench = reported(&json!({"n0": plain(), "n1": gate}), &queued());
    bench.admit();
    bench.after(59);
    pause(&mut bench.status.node_status, bench.now);
    bench.status.berth.yielded.extend(std::mem::take(&mut bench.pods).into_keys());
    assert_eq!((bench.after(1000), bench.ending()), ("w-n0-1".into(), "Running".into()));
    assert_eq!(bench.status.node_status["n0"].attempts, 0);
    bench.after(1);
    assert_eq!(bench.ending(), "Failed RetriesExhausted|TimeoutExpired");
}
