//! A launch plan of the package, which runs as a sub-workflow.

use super::*;

fn calling(plan: &Value, more: &Value) -> Harness {
    let call = json!({"kind": "workflow", "workflow": {"subWorkflowRef": "s", "berth": plan}});
    let inner =
        json!({"subWorkflows": {"s": {"nodes": {"a": plain(), "b": plain()}, "outputBindings": from("o0", "a")}}});
    workflow(&json!({"n0": call, "n1": plain()}), &merged(inner, more))
}

#[test]
fn its_settings_reach_its_own_tasks_where_the_caller_has_none() {
    let plan = json!({
        "labels": {"tier": "plan", "team": "plan"}, "environment": {"A": "plan", "B": "plan"}, "serviceAccount": "plan",
        "interruptible": true, "maxParallelism": 1,
    });
    let caller = json!({"metadata": {"labels": {"team": "caller"}}, "executionConfig": {"EnvironmentVariables": {"B": "caller"}}});
    let mut harness = calling(&plan, &caller);
    assert_eq!(harness.settle(), "w-n0-0-a-0 w-n1-0");
    let settings = |pod: &Value| {
        let (labels, env) = (&pod["metadata"]["labels"], pod["spec"]["containers"][0]["env"].as_array().unwrap());
        let variables = ["A", "B"].map(|name| env.iter().find(|it| it["name"] == name).map(|it| &it["value"]));
        json!([labels["tier"], labels["team"], labels["interruptible"], variables, pod["spec"]["serviceAccountName"]])
    };
    assert_eq!(settings(harness.pod("w-n0-0-a-0")), json!(["plan", "caller", "true", ["plan", "caller"], "plan"]));
    assert_eq!(settings(harness.pod("w-n1-0")), json!([null, "caller", "false", [null, "caller"], null]));
    assert_eq!(harness.succeed("w-n0-0-a-0", 1), "w-n0-0-b-0 w-n1-0");
}

#[test]
fn it_can_overwrite_the_cache_for_its_own_tasks() {
    let cached = json!({"tasks": {"t": {"metadata": {"discoverable": true}}}});
    let mut first = workflow(&json!({"n0": plain()}), &cached);
    first.settle();
    first.succeed("w-n0-0", 1);
    let mut next = calling(&json!({"overwriteCache": true}), &merged(cached, &json!({"metadata": {"name": "v"}})));
    next.store.clone_from(&first.store);
    assert_eq!(next.settle(), "v-n0-0-a-0 v-n0-0-b-0");
}
