use serde_json::{Value, json};

use super::harness::{Harness, int, merged};

/// Of the task `t` at the node `n0`, with these changes to each and to the object.
fn harness(task: &Value, node: &Value, object: &Value) -> Harness {
    let node = merged(json!({"kind": "task", "task": "t", "inputBindings": [{"var": "X", "binding": int(3)}]}), node);
    Harness::new(&merged(json!({"spec": {"id": "p:d:w", "nodes": {"n0": node}}, "tasks": {"t": task}}), object))
}

fn pod(mut harness: Harness) -> Value {
    assert_eq!(harness.settle(), "w-n0-0", "{}", harness.status.message);
    harness.created.remove(0)
}

#[test]
fn placeholders_are_filled_however_they_are_spelled() {
    let data = "s3://b/ns/metadata/propeller/p-d-w/n0/data";
    let cases = [
        ("{{.input}}", format!("{data}/inputs.pb")),
        ("{{ $OutputPrefix }}/x {{.inputPrefix}}", format!("{data}/0/x {data}")),
        ("{{.prevCheckpointPrefix}}", "\"\"".into()),
        ("{{.perRetryUniqueKey}} in {{.namespace}}", "w_n0_0 in ns".into()),
        ("{{{ .Inputs.X }}}", "{3}".into()),
        ("{{.other}} {{input}} }} {{", "{{.other}} {{input}} }} {{".into()),
        ("", String::new()),
    ];
    let args = json!({"container": {"args": cases.iter().map(|(text, _)| *text).collect::<Value>()}});
    let filled = pod(harness(&args, &json!({}), &json!({})))["spec"]["containers"][0]["args"].take();
    assert_eq!(filled, cases.into_iter().map(|(_, want)| want).collect::<Value>());
}

#[test]
fn resources_come_from_the_node_the_task_and_the_defaults_and_stay_under_the_ceiling() {
    let asks = |field: &str, cpu: &str| json!({"container": {"resources": {field: [{"name": "CPU", "value": cpu}]}}});
    let platform =
        json!({"executionConfig": {"TaskResources": {"Requests": {"CPU": "2"}, "Limits": {"CPU": "4", "GPU": "0"}}}});
    let cases = [
        (json!({}), json!({}), json!({}), ["1", "1"]),
        (json!({}), json!({}), platform.clone(), ["2", "2"]),
        (asks("limits", "3"), json!({}), json!({}), ["3", "3"]),
        (asks("limits", "3"), json!({"resources": {"requests": {"cpu": "500m"}}}), json!({}), ["500m", "3"]),
        (asks("requests", "8"), json!({}), platform, ["4", "4"]),
    ];
    for (task, node, object, want) in cases {
        let resources = pod(harness(&task, &node, &object))["spec"]["containers"][0]["resources"].take();
        assert_eq!([&resources["requests"]["cpu"], &resources["limits"]["cpu"]], want, "{task} {node} {object}");
    }
}

#[test]
fn a_pod_task_is_laid_over_its_template_and_gets_its_secrets() {
    let own = json!({"containers": [{"name": "main", "image": "own", "args": ["a"], "ports": [{"containerPort": 80}]}, {"name": "side"}]});
    let secrets = json!([{"group": "G", "key": "File"}, {"group": "g", "key": "k", "mountRequirement": "ENV_VAR", "envVar": "ALIAS"}]);
    let task = json!({
        "container": null, "k8sPod": {"podSpec": own}, "config": {"primary_container_name": "main"},
        "metadata": {"podTemplateName": "base"}, "securityContext": {"secrets": secrets},
    });
    let forged = json!({"annotations": {"kueue.x-k8s.io/workload": "theirs"}, "labels": {"team": "execution"}});
    let object = json!({"metadata": forged, "securityContext": {"run_as": {"k8s_service_account": "runner"}}});
    let mut missing = harness(&task, &json!({}), &object);
    missing.settle();
    assert_eq!(missing.status.message, "node n0: there is no PodTemplate base");

    let mut harness = harness(&task, &json!({}), &object);
    let containers = json!([{"name": "default", "image": "base", "args": ["b"]}, {"name": "primary", "workingDir": "/p"}, {"name": "extra"}]);
    harness.template =
        Some(json!({"metadata": {"labels": {"team": "template", "tier": "1"}}, "spec": {"containers": containers}}));
    let Value::Object(pod) = pod(harness) else { panic!() };
    let (meta, spec) = (&pod["metadata"], &pod["spec"]);
    let brief = |it: &Value| json!([it["name"], it["image"], it["args"], it["workingDir"]]);
    let want = json!([["extra", null, null, null], ["main", "own", ["a"], "/p"], ["side", "base", ["b"], null]]);
    assert_eq!(spec["containers"].as_array().unwrap().iter().map(brief).collect::<Value>(), want);
    assert_eq!(
        [&meta["labels"]["team"], &meta["labels"]["tier"], &spec["serviceAccountName"]],
        ["execution", "1", "runner"]
    );
    assert!(meta["annotations"]["kueue.x-k8s.io/workload"].is_null());

    let main = &spec["containers"][1];
    let variable = |name: &str| main["env"].as_array().unwrap().iter().find(|it| it["name"] == name).unwrap();
    assert_eq!(
        [variable("_FSEC_G_K"), variable("ALIAS")].map(|it| &it["valueFrom"]["secretKeyRef"]["key"]),
        ["k", "k"]
    );
    assert_eq!(main["volumeMounts"][0]["mountPath"], "/etc/flyte/secrets/g");
    assert_eq!(spec["volumes"][0]["secret"]["items"], json!([{"key": "File", "path": "file"}]));
    assert_eq!(main["ports"], json!([{"containerPort": 80}]));
}

#[test]
fn the_last_attempt_of_an_interruptible_task_is_not_interruptible() {
    let mut harness = harness(&json!({}), &json!({}), &json!({"node-defaults": {"interruptible": true}}));
    harness.config.pods.interruptible.node_selector.insert("pool".into(), "spot".into());
    for _ in 0..4 {
        harness.settle();
        harness.pods.clear();
    }
    let on_spot: Vec<_> = harness.created.iter().map(|pod| pod["spec"]["nodeSelector"]["pool"] == "spot").collect();
    assert_eq!(on_spot, [true, true, true, false]);
    harness.settle();
    assert_eq!(harness.ending(), "Failed RetriesExhausted|ResourceDeletedExternally");
}

#[test]
fn a_pod_of_any_shape_is_an_error_and_not_a_panic() {
    let main = |more: Value| json!({"containers": [merged(json!({"name": "main"}), &more)]});
    let shapes = [
        json!({}),
        json!({"containers": 1}),
        json!({"containers": [1]}),
        main(json!({"env": 1})),
        main(json!({"resources": 1})),
        main(json!({"resources": {"limits": {"cpu": "many"}}})),
        main(json!({"args": ["{{.inputs.none}}"]})),
        merged(main(json!({})), &json!({"initContainers": "x"})),
    ];
    for spec in shapes {
        let node = json!({"podTemplate": {"pod_spec": spec, "primary_container_name": "main"}});
        let mut harness = harness(&json!({}), &node, &json!({}));
        assert_eq!(
            (harness.settle(), harness.ending()),
            (String::new(), "Failed BadTaskSpecification".into()),
            "{spec}"
        );
    }
}
