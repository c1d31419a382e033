//! What keeps one workflow from taking more than its part of the manager or the queue.

use berth_api::kueue::Eviction;
use berth_workload::Step;
use jiff::Timestamp;
use serde_json::json;

use super::{map, plain, queued, workflow};
use crate::plan::{
    children::Children,
    cleanup::{Stage, plan_cleanup},
    output::InUse,
};

#[test]
fn a_map_of_sub_workflows_also_queues_a_part_at_a_time() {
    let call = json!({"kind": "workflow", "workflow": {"subWorkflowRef": "inner"}});
    let more = super::merged(queued(), &json!({"subWorkflows": {"inner": {"nodes": {"n0": plain()}}}}));
    let mut harness = workflow(&json!({"n0": plain(), "n1": map(600, &json!({"SubNodeSpec": call}))}), &more);
    harness.settle();
    assert_eq!((harness.ending().as_str(), harness.workloads.len()), ("Running", 1 + 256));
}

#[test]
fn a_pod_that_is_too_large_fails_its_task() {
    let input = json!([{"var": "x", "binding": {"scalar": {"primitive": {"stringValue": "x".repeat(100_000)}}}}]);
    for (words, want) in [(5, "Running"), (11, "Failed BadTaskSpecification")] {
        let task = json!({"tasks": {"t": {"container": {"args": vec!["{{.inputs.x}}"; words]}}}});
        let mut harness = workflow(&json!({"n0": super::task(&json!({"inputBindings": input}))}), &task);
        harness.settle();
        assert_eq!(harness.ending(), want);
    }
}

#[test]
fn a_task_fails_when_the_queue_gives_up_on_it_and_waits_when_a_person_holds_it() {
    for (cause, want) in [("", "Running"), ("AdmissionCheck", "Failed DeactivatedDueToAdmissionCheck")] {
        let mut harness = workflow(&json!({"n0": plain()}), &queued());
        harness.settle();
        for workload in harness.workloads.values_mut() {
            workload.spec.active = false;
            workload
                .evict(&Eviction { cause: cause.into(), ..Eviction::new("Deactivated", "") }, Timestamp::UNIX_EPOCH);
        }
        harness.settle();
        assert_eq!(harness.ending(), want);
    }
}

#[test]
fn a_stalled_workflow_reports_ready_pods_and_gives_up_quota_that_it_cannot_use() {
    let mut harness = workflow(&json!({"n0": plain()}), &queued());
    harness.settle();
    harness.admit();
    let steps = |harness: &super::Harness, seconds| {
        let (pods, workloads) = (harness.pods.values().cloned(), harness.workloads.values().cloned());
        let now = harness.now + jiff::SignedDuration::from_secs(seconds);
        let children = Children::new(pods.map(Into::into).collect(), workloads.map(Into::into).collect(), now);
        plan_cleanup(&children, &InUse::default(), Stage::InBackoff, now).workloads
    };
    for pod in harness.pods.values_mut() {
        pod.status =
            serde_json::from_value(json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}))
                .unwrap();
    }
    assert!(matches!(&steps(&harness, 60)[..], [Step::SetStatus(next, _)] if next.holds_quota()));
    harness.pods.clear();
    assert!(steps(&harness, 59).is_empty());
    assert!(matches!(&steps(&harness, 60)[..], [Step::Discard(_)]));
}

#[test]
fn a_workflow_that_is_stalled_or_marked_as_ended_still_gives_way() {
    for stage in [Stage::InBackoff, Stage::Orphaned] {
        let (mut harness, now) = (workflow(&json!({"n0": plain()}), &queued()), Timestamp::UNIX_EPOCH);
        harness.settle();
        harness.admit();
        let cleanup = |harness: &super::Harness| {
            let (pods, workloads) = (harness.pods.values().cloned(), harness.workloads.values().cloned());
            let children = Children::new(pods.map(Into::into).collect(), workloads.map(Into::into).collect(), now);
            plan_cleanup(&children, &InUse::default(), stage, now)
        };
        let deletes = |harness: &super::Harness| {
            cleanup(harness).pods.iter().filter(|it| it.body()["preconditions"].is_object()).count()
        };
        assert_eq!(deletes(&harness), 0);
        harness.workloads.values_mut().for_each(|workload| workload.evict(&Eviction::new("Preempted", ""), now));
        assert_eq!((deletes(&harness), cleanup(&harness).workloads.len()), (1, 0));
        harness.pods.clear();
        assert!(matches!(&cleanup(&harness).workloads[..], [Step::SetStatus(next, _)] if !next.holds_quota()));
    }
}
