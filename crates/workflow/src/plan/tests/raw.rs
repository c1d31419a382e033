//! Raw containers, and tasks that need no pod.

use super::*;

fn raw(more: &Value) -> Harness {
    let interface =
        json!({"inputs": {"variables": {"x": {}}}, "outputs": {"variables": {"o0": {"type": {"simple": "INTEGER"}}}}});
    let env = json!([{"key": "LD_PRELOAD", "value": "x"}, {"key": "AWS_REGION", "value": "r"}]);
    let config = json!({"enabled": true, "inputPath": "/data/", "outputPath": "/data"});
    let template =
        json!({"type": "raw-container", "interface": interface, "container": {"dataConfig": config, "env": env}});
    let mut harness = workflow(&json!({"n0": plain()}), &merged(json!({"tasks": {"t": template}}), more));
    harness.config.pods.copier.image = "berth".into();
    harness
}

#[test]
fn the_copier_shares_the_tasks_folders_variables_and_user() {
    let cases = [
        (json!({}), json!([0, false, ["DAC_OVERRIDE"]])),
        (json!({"runAsNonRoot": true}), json!([null, true, []])),
        (json!({"runAsUser": 7}), json!([7, true, []])),
    ];
    for (context, want) in cases {
        let mut harness = raw(&json!({"metadata": {"annotations": {"berth.dev/exit-code": "0"}}}));
        harness.config.pods.default_pod_template_name = "base".into();
        harness.template = Some(json!({"spec": {"securityContext": context}}));
        assert_eq!(harness.settle(), "w-n0-0", "{}", harness.status.message);
        let pod = harness.pod("w-n0-0");
        assert!(pod["metadata"]["annotations"]["berth.dev/exit-code"].is_null());
        assert_eq!(
            pod["spec"]["containers"][0]["volumeMounts"],
            json!([{"name": "flyte-inputs", "mountPath": "/data"}])
        );
        for copier in [&pod["spec"]["initContainers"][0], &pod["spec"]["containers"][1]] {
            let (own, env) = (&copier["securityContext"], copier["env"].to_string());
            assert_eq!(json!([own["runAsUser"], own["runAsNonRoot"], own["capabilities"]["add"]]), want);
            assert!(
                env.contains("AWS_REGION")
                    && !env.contains("LD_PRELOAD")
                    && copier["volumeMounts"][0]["mountPath"] == "/data"
            );
        }
    }
}

#[test]
fn a_raw_container_ends_with_its_upload_and_fails_by_its_exit_code() {
    let cases = [
        ("Running", [Some(0), None], "Running", Some("0"), 1),
        ("Running", [Some(3), None], "Running", Some("3"), 1),
        ("Running", [None, None], "Running", None, 1),
        ("Failed", [Some(3), Some(0)], "Failed RetriesExhausted|Error", None, 1),
        // The store was down, which is not the task's fault.
        ("Failed", [Some(0), Some(1)], "Running", None, 2),
    ];
    for (phase, [own, upload], want, told, pods) in cases {
        let mut harness = raw(&json!({}));
        harness.settle();
        let status = |name, code: Option<i32>| json!({"name": name, "state": {"terminated": code.map(|code| json!({"exitCode": code}))}});
        let status =
            json!({"phase": phase, "containerStatuses": [status("w-n0-0", own), status("berth-upload", upload)]});
        harness.pods.get_mut("w-n0-0").unwrap().status = serde_json::from_value(status).unwrap();
        harness.settle();
        let annotation = harness.pods["w-n0-0"].metadata.annotation("berth.dev/exit-code");
        assert_eq!((&*harness.ending(), annotation, harness.created.len()), (want, told, pods), "{own:?} {upload:?}");
    }
}

#[test]
fn what_this_installation_does_not_run_fails_before_any_pod() {
    let (mut no_copier, mut unlisted) = (raw(&json!({})), raw(&json!({})));
    no_copier.config.pods.copier.image.clear();
    unlisted.config.pods.task_types = Some(vec!["python-task".into()]);
    for (mut harness, want) in
        [(no_copier, "pods.copier.image is not set"), (unlisted, "not in workflow.pods.taskTypes")]
    {
        assert_eq!((harness.settle(), harness.ending()), (String::new(), "Failed UnsupportedTaskType".into()));
        assert!(harness.status.message.ends_with(want), "{}", harness.status.message);
    }
}

#[test]
fn an_echo_task_gives_back_its_input_with_no_pod() {
    let node = task(&json!({"inputBindings": [{"var": "x", "binding": int(3)}]}));
    let mut harness = workflow(&json!({"n0": node}), &json!({"tasks": {"t": {"type": "echo", "container": null}}}));
    harness.settle();
    assert_eq!((&*harness.ending(), harness.created.len()), (r#"Success {"o0":3}"#, 0));
}
