//! Dynamic tasks that call themselves.

use super::*;

/// As in a merge sort: sub-workflows, in the last of which a branch leads back to the task.
fn turn(workflows: usize) -> DynamicJobSpec {
    let call = |name: usize| json!({"id": "n0", "workflowNode": {"subWorkflowRef": {"name": name.to_string()}}});
    let one = json!({"primitive": {"integer": 1}});
    let again = json!({"id": "n1", "taskNode": {"referenceId": {"name": "t"}}});
    let case = json!({"condition": {"comparison": {"leftValue": one, "rightValue": one}}, "thenNode": again});
    let branch = json!({"id": "n0", "branchNode": {"ifElse": {"case": case}}});
    let interface = json!({"outputs": {"variables": {"o0": {}}}});
    let workflow = |name: usize| {
        let node = if name == workflows { branch.clone() } else { call(name + 1) };
        json!({"id": {"name": name.to_string()}, "interface": interface, "nodes": [node], "outputs": from("o0", "n0")})
    };
    let container = json!({"image": "i", "args": ["{{.outputPrefix}}"]});
    let task = json!({"id": {"name": "t"}, "type": "python-task", "interface": interface, "container": container});
    let inner: Vec<_> = (1..=workflows).map(workflow).collect();
    let job = json!({"nodes": [call(1)], "outputs": from("o0", "n0"), "tasks": [task], "subworkflows": inner});
    serde_json::from_value(job).unwrap()
}

fn recurse(workflows: usize, turns: usize) -> Harness {
    let mut harness = workflow(&json!({"n0": plain()}), &json!({}));
    let mut pod = harness.settle();
    for _ in 0..turns {
        pod = harness.end(&pod, "futures.pb", &turn(workflows));
        harness.status = berth_api::decode(&json!(harness.status).to_string()).unwrap();
        if pod.is_empty() {
            return harness;
        }
    }
    harness.succeed(&pod, 7);
    harness
}

#[test]
fn recursion_goes_far_and_ends_at_a_limit_with_stack_to_spare() {
    let test = || {
        let deep = recurse(1, 31);
        assert_eq!((&*deep.ending(), deep.created.len()), (r#"Success {"o0":7}"#, 32));

        let endless = recurse(12, 99);
        assert!(endless.status.message.ends_with("it is nested more than 200 deep"), "{}", endless.status.message);
        assert!(deep.store.keys().chain(endless.store.keys()).all(|path| path.as_str().len() < 640));
    };
    // A quarter of what the manager's threads have.
    std::thread::Builder::new().stack_size(4 << 20).spawn(test).unwrap().join().unwrap();
}
