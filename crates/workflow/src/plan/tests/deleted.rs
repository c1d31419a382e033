//! Pods that are deleted as they run.

use super::*;

fn with_deleted_pod(node: &Value, more: &Value) -> Bench {
    let mut bench = flow(&json!({"n0": node}), more);
    bench.settle();
    bench.pods.get_mut("w-n0-0").unwrap().metadata.deletion_timestamp = serde_json::from_value(json!(bench.now)).ok();
    bench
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
        let mut bench = with_deleted_pod(&task(&json!({"executionDeadline": "60s"})), &json!({}));
        assert_eq!([bench.settle(), bench.after(86_400)], ["w-n0-0", "w-n0-0"]);
        bench.store.insert(Path::parse(&format!("metadata/propeller/p-d-w/n0/data/0/{file}")).unwrap(), contents);
        bench.pods.clear();
        assert_eq!([bench.settle(), bench.ending()], [next, ending], "{file}");
    }
}

#[test]
fn an_exit_with_0_after_the_signal_to_stop_is_no_success() {
    let mut bench =
        with_deleted_pod(&plain(), &json!({"tasks": {"t": {"interface": null}}, "spec": {"outputBindings": []}}));
    bench.settle();
    assert_eq!([bench.end("w-n0-0", "other", &()), bench.ending()], ["w-n0-1", "Running"]);
}

#[test]
fn neither_the_failure_node_nor_the_workflows_end_comes_while_a_pod_may_run() {
    for (handler, next) in [(task(&json!({"id": "fn0"})), "w-fn0-0"), (Value::Null, "")] {
        let mut bench = with_deleted_pod(&plain(), &json!({"spec": {"nodes": {"n1": plain()}, "onFailure": handler}}));
        bench.fail("w-n1-0", "NON_RECOVERABLE", "USER");
        assert_eq!([bench.after(86_400), bench.ending()], ["w-n0-0", "Failing Boom"]);
        bench.pods.remove("w-n0-0");
        assert_eq!(bench.settle(), next);
    }
}

#[test]
fn a_deactivated_task_stays_on_hold_once_its_lost_pod_is_gone() {
    let mut bench = flow(&json!({"n0": plain()}), &queued());
    bench.settle();
    bench.admit();
    let mut lost = bench.pods["w-n0-0"].clone();
    lost.metadata.deletion_timestamp = serde_json::from_value(json!(bench.now)).ok();
    bench.workloads.values_mut().for_each(|workload| workload.spec.active = false);
    bench.preempt();
    bench.pods.insert("w-n0-0".into(), lost);
    bench.after(86_400);
    bench.pods.clear();
    assert_eq!([bench.settle(), bench.admit()], ["", ""]);
}
