//! What keeps one workflow from taking more than its part of the manager or the queue.

use berth_api::kueue::Eviction;
use berth_workload::Step;
use jiff::Timestamp;
use serde_json::json;

use super::{flow, map, plain, queued};
use crate::{
    observe::Children,
    plan::{
        InUse,
        sweep::{Stage, sweep},
    },
};

#[test]
fn a_map_of_sub_workflows_also_queues_a_part_at_a_time() {
    let call = json!({"kind": "workflow", "workflow": {"subWorkflowRef": "inner"}});
    let more = super::merged(queued(), &json!({"subWorkflows": {"inner": {"nodes": {"n0": plain()}}}}));
    let mut bench = flow(&json!({"n0": plain(), "n1": map(600, &json!({"SubNodeSpec": call}))}), &more);
    bench.settle();
    assert_eq!((bench.ending().as_str(), bench.workloads.len()), ("Running", 1 + 256));
}

#[test]
fn a_pod_that_is_too_large_fails_its_task() {
    let input = json!([{"var": "x", "binding": {"scalar": {"primitive": {"stringValue": "x".repeat(100_000)}}}}]);
    for (words, want) in [(5, "Running"), (11, "Failed BadTaskSpecification")] {
        let task = json!({"tasks": {"t": {"container": {"args": vec!["{{.inputs.x}}"; words]}}}});
        let mut bench = flow(&json!({"n0": super::task(&json!({"inputBindings": input}))}), &task);
        bench.settle();
        assert_eq!(bench.ending(), want);
    }
}

#[test]
fn a_task_fails_when_the_queue_gives_up_on_it_and_waits_when_a_person_holds_it() {
    for (cause, want) in [("", "Running"), ("AdmissionCheck", "Failed DeactivatedDueToAdmissionCheck")] {
        let mut bench = flow(&json!({"n0": plain()}), &queued());
        bench.settle();
        for workload in bench.workloads.values_mut() {
            workload.spec.active = false;
            workload
                .evict(&Eviction { cause: cause.into(), ..Eviction::new("Deactivated", "") }, Timestamp::UNIX_EPOCH);
        }
        bench.settle();
        assert_eq!(bench.ending(), want);
    }
}

#[test]
fn a_stalled_workflow_reports_ready_pods_and_gives_up_quota_that_it_cannot_use() {
    let mut bench = flow(&json!({"n0": plain()}), &queued());
    bench.settle();
    bench.admit();
    let steps = |bench: &super::Bench, seconds| {
        let (pods, workloads) = (bench.pods.values().cloned(), bench.workloads.values().cloned());
        let now = bench.now + jiff::SignedDuration::from_secs(seconds);
        let children = Children::new(pods.map(Into::into).collect(), workloads.map(Into::into).collect(), now);
        sweep(&children, &InUse::default(), Stage::Stalled, now).workloads
    };
    for pod in bench.pods.values_mut() {
        pod.status =
            serde_json::from_value(json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}))
                .unwrap();
    }
    assert!(matches!(&steps(&bench, 60)[..], [Step::SetStatus(next, _)] if next.holds_quota()));
    bench.pods.clear();
    assert!(steps(&bench, 59).is_empty());
    assert!(matches!(&steps(&bench, 60)[..], [Step::Discard(_)]));
}

#[test]
fn a_workflow_that_is_stalled_or_marked_as_ended_still_gives_way() {
    for stage in [Stage::Stalled, Stage::Orphaned] {
        let (mut bench, now) = (flow(&json!({"n0": plain()}), &queued()), Timestamp::UNIX_EPOCH);
        bench.settle();
        bench.admit();
        let swept = |bench: &super::Bench| {
            let (pods, workloads) = (bench.pods.values().cloned(), bench.workloads.values().cloned());
            let children = Children::new(pods.map(Into::into).collect(), workloads.map(Into::into).collect(), now);
            sweep(&children, &InUse::default(), stage, now)
        };
        let deletes =
            |bench: &super::Bench| swept(bench).pods.iter().filter(|it| it.body()["preconditions"].is_object()).count();
        assert_eq!(deletes(&bench), 0);
        bench.workloads.values_mut().for_each(|workload| workload.evict(&Eviction::new("Preempted", ""), now));
        assert_eq!((deletes(&bench), swept(&bench).workloads.len()), (1, 0));
        bench.pods.clear();
        assert!(matches!(&swept(&bench).workloads[..], [Step::SetStatus(next, _)] if !next.holds_quota()));
    }
}
