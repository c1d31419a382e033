//! Pods that are deleted as they run.

use super::*;

fn with_deleted_pod(node: &Value, more: &Value) -> Harness {
    let mut harness = workflow(&json!({"n0": node}), more);
    harness.settle();
    harness.pods.get_mut("w-n0-0").unwrap().metadata.deletion_timestamp =
        serde_json::from_value(json!(harness.now)).ok();
    harness
}

#[test]
fn the_task_waits_for_as_long_as_the_pod_may_run_and_its_files_then_decide() {
    let outputs: LiteralMap = serde_json::from_value(json!({"literals": {"o0": int(7)}})).unwrap();
    let cases = [
        ("outputs.pb", outputs.encode_to_vec(), "", r#"Success {"o0":7}"#),
        ("outputs.pb", outputs.encode_to_vec()[..5].to_vec(), "w-n0-1", "Running"),
        ("other", Vec::new(), "w-n0-1", "Running"),
    ];
    for (file, contents, next, ending) in cases {
        let mut harness = with_deleted_pod(&task(&json!({"executionDeadline": "60s"})), &json!({}));
        assert_eq!([harness.settle(), harness.after(86_400)], ["w-n0-0", "w-n0-0"]);
        harness.store.insert(Path::parse(&format!("metadata/propeller/p-d-w/n0/data/0/{file}")).unwrap(), contents);
        harness.pods.clear();
        assert_eq!([harness.settle(), harness.ending()], [next, ending], "{file}");
    }
}

#[test]
fn an_exit_with_0_after_the_signal_to_stop_is_no_success() {
    let mut harness =
        with_deleted_pod(&plain(), &json!({"tasks": {"t": {"interface": null}}, "spec": {"outputBindings": []}}));
    harness.settle();
    assert_eq!([harness.end("w-n0-0", "other", &()), harness.ending()], ["w-n0-1", "Running"]);
}

#[test]
fn neither_the_failure_node_nor_the_workflows_end_comes_while_a_pod_may_run() {
    for (handler, next) in [(task(&json!({"id": "fn0"})), "w-fn0-0"), (Value::Null, "")] {
        let mut harness =
            with_deleted_pod(&plain(), &json!({"spec": {"nodes": {"n1": plain()}, "onFailure": handler}}));
        harness.fail("w-n1-0", "NON_RECOVERABLE", "USER");
        assert_eq!([harness.after(86_400), harness.ending()], ["w-n0-0", "Failing Boom"]);
        harness.pods.remove("w-n0-0");
        assert_eq!(harness.settle(), next);
    }
}

#[test]
fn a_deactivated_task_stays_on_hold_once_its_lost_pod_is_gone() {
    let mut harness = workflow(&json!({"n0": plain()}), &queued());
    harness.settle();
    harness.admit();
    let mut lost = harness.pods["w-n0-0"].clone();
    lost.metadata.deletion_timestamp = serde_json::from_value(json!(harness.now)).ok();
    harness.workloads.values_mut().for_each(|workload| workload.spec.active = false);
    harness.preempt();
    harness.pods.insert("w-n0-0".into(), lost);
    harness.after(86_400);
    harness.pods.clear();
    assert_eq!([harness.settle(), harness.admit()], ["", ""]);
}
