use serde_json::{Value, json};

use super::*;
use crate::library::Library;

fn variables(types: &[(&str, &str)]) -> Value {
    let each = |(name, simple): &(&str, &str)| (name.to_string(), json!({"type": {"simple": simple, "metadata": {}}}));
    json!({"variables": types.iter().map(each).collect::<Value>()})
}

fn from(node: &str, var: &str) -> Value {
    json!([{"var": "x", "binding": {"promise": {"nodeId": node, "var": var}}}])
}

fn call(id: &str, task: &str, inputs: Value) -> Value {
    let mut node = json!({"id": id, "taskNode": {"referenceId": {"name": task}}});
    node["inputs"] = inputs;
    node
}

fn workflow(name: &str, nodes: Value) -> WorkflowTemplate {
    let interface = json!({"inputs": variables(&[("n", "INTEGER")]), "outputs": variables(&[("x", "INTEGER")])});
    let mut template = json!({"id": {"name": name}, "interface": interface, "outputs": from("n0", "o0")});
    template["nodes"] = nodes;
    serde_json::from_value(template).unwrap()
}

fn entities(workflows: impl IntoIterator<Item = WorkflowTemplate>) -> Entities {
    let task = |(name, output)| {
        let interface = json!({"inputs": variables(&[("x", "INTEGER")]), "outputs": variables(&[("o0", output)])});
        let metadata = json!({"retries": {"retries": 2}, "timeout": "30s"});
        serde_json::from_value(json!({"id": {"name": name}, "interface": interface, "metadata": metadata})).unwrap()
    };
    let registration = Registration { project: "p".into(), domain: "d".into(), version: "v".into() };
    Entities::new(registration, [("double", "INTEGER"), ("show", "STRING")].map(task), workflows)
}

#[test]
fn a_branch_is_flattened_and_linked_as_flyte_does_it() {
    let condition = json!({"comparison": {"leftValue": {"var": "x"}, "rightValue": {"primitive": {"integer": 1}}}});
    let case = json!({"condition": condition, "thenNode": call("n0", "double", from("n1", "o0"))});
    let branch = json!({"id": "n0", "inputs": from("", "n"), "branchNode": {"ifElse": {"case": case}}});
    let definition =
        entities([]).compile(&workflow("w", json!([branch, call("n1", "double", from("", "n"))]))).unwrap();
    assert_eq!(definition.spec.order, ["n1", "n0"]);

    let written = json!(definition);
    let edges = json!({
        "downstream": {"start-node": ["n0", "n1"], "n0": ["end-node"], "n1": ["end-node"]},
        "upstream": {"n0": ["start-node"], "n1": ["start-node"], "n0-n0": ["n1"], "end-node": ["n0", "n1"]},
    });
    let key = r#"resource_type:TASK project:"p" domain:"d" name:"double" version:"v""#;
    let child = json!({
        "id": "n0-n0", "kind": "task", "task": key, "inputBindings": from("n1", "o0"),
        "retry": {"minAttempts": 3}, "executionDeadline": "30s", "activeDeadline": "60s",
    });
    assert_eq!((&written["spec"]["edges"], &written["spec"]["nodes"]["n0-n0"]), (&edges, &child));
    assert_eq!(written["tasks"][key]["interface"]["inputs"]["variables"]["x"], json!({"type": {"simple": "INTEGER"}}));
    assert_eq!(serde_json::from_value::<Definition>(written).unwrap().prepare(), Ok(definition));
}

#[test]
fn a_launch_plan_becomes_a_sub_workflow_with_its_inputs_bound() {
    let mut entities = entities([workflow("inner", json!([call("n0", "double", from("", "n"))]))]);
    let fixed = json!({"literals": {"n": {"scalar": {"primitive": {"integer": "10"}}}}});
    let plan = json!({"id": {"name": "plan"}, "spec": {"workflowId": {"name": "inner"}, "fixedInputs": fixed}});
    let plan: crate::proto::admin::LaunchPlan = serde_json::from_value(plan).unwrap();
    entities.add(Library { launch_plans: vec![plan], ..Library::default() });
    let alias = json!([{"var": "x", "alias": "o0"}]);
    let node = json!({"id": "n0", "outputAliases": alias, "workflowNode": {"launchplanRef": {"name": "plan"}}});
    let definition = entities.compile(&workflow("w", json!([node]))).unwrap();
    let bound = json!([{"var": "n", "binding": fixed["literals"]["n"]}]);
    assert_eq!((json!(definition.spec.nodes["n0"].input_bindings), definition.sub_workflows.len()), (bound, 1));
}

#[test]
fn a_fault_is_reported_with_its_node() {
    let first = || call("n0", "double", from("", "n"));
    let text = json!([{"var": "x", "binding": {"scalar": {"primitive": {"stringValue": "a"}}}}]);
    let itself = json!([{"id": "n0", "workflowNode": {"subWorkflowRef": {"name": "w"}}}]);
    let many = (0..=crate::graph::MAX_NODES).map(|n| json!({"id": format!("n{n}"), "gateNode": {"sleep": {}}}));
    let cases = [
        (
            json!([call("n0", "double", from("n1", "o0")), call("n1", "double", from("n1", "o0"))]),
            "node n1 is part of a cycle",
        ),
        (json!([call("n0", "double", from("n9", "o0"))]), "node n0 refers to node \"n9\", which does not exist"),
        (json!([call("n0", "triple", from("", "n"))]), "node n0: there is no task triple"),
        (json!([call("n0", "double", from("", "m"))]), "node n0: input x: the workflow has no input \"m\""),
        (json!([call("n0", "double", json!([]))]), "node n0: input x is missing"),
        (json!([call("n0", "double", text)]), "node n0: input x: \"a\" is not of type integer"),
        (json!([call("n0", "show", from("", "n"))]), "output x: integer is wanted, and o0 of node n0 is string"),
        (json!([first(), call("n1", "show", from("n0", "o1"))]), "node n1: input x: node n0 has no output \"o1\""),
        (json!([first(), first()]), "two nodes have the id n0"),
        (json!([first(), call("../up", "show", from("", "n"))]), "\"../up\" is not a node id"),
        (itself, "it is nested more than 16 deep, or within itself"),
        (many.collect(), "the workflow has 10001 nodes, and the limit is 10000"),
    ];
    for (nodes, want) in cases {
        let workflow = workflow("w", nodes);
        let error = entities([workflow.clone()]).compile(&workflow).unwrap_err().to_string();
        assert!(error.contains(want), "{error}");
    }
}

#[test]
fn a_share_of_a_map_is_rounded_up_but_not_by_float_error() {
    for (ratio, size, want) in [(0.07, 100, 7), (0.5, 3, 2), (0.0, 3, 0), (1.0, 3, 3)] {
        let array = crate::graph::Array { min_success_ratio: Some(ratio), ..Default::default() };
        assert_eq!(array.required(size), want, "{ratio} of {size}");
    }
}

/// A package of this version, with the task `name` and a launch plan of that name whose workflow calls it.
fn package(name: &str, version: &str) -> Library {
    let mut library = entities([workflow(name, json!([call("n0", name, from("", "n"))]))]).into_library();
    library.tasks.truncate(1);
    library.tasks[0].id = Some(Identifier { name: name.into(), ..Identifier::default() });
    let plan = json!({"id": {"name": name}, "spec": {"workflowId": {"name": name}}});
    library.launch_plans.push(serde_json::from_value(plan).unwrap());
    Registration { project: "theirs".into(), domain: "d".into(), version: version.into() }.fill_all(&mut library);
    library
}

fn registry(wanted: &Reference) -> Option<Library> {
    let oldest_first = [("double", "v1"), ("triple", "v1"), ("triple", "v2")];
    let fits = |(name, version): &(&str, &str)| wanted.name == *name && wanted.version.iter().all(|it| it == version);
    oldest_first.into_iter().rfind(fits).map(|(name, version)| package(name, version))
}

#[test]
fn a_reference_is_its_registered_version_or_else_the_packages_own() {
    let own = "{{ registration.version }}";
    let cases = [
        ("double", own, Ok("v")),
        ("double", "v1", Ok("v1")),
        ("double", "v9", Ok("v")),
        ("triple", "v1", Ok("v1")),
        ("triple", own, Ok("v2")),
        ("triple", "v9", Err("there is no task triple of version v9, in the package or registered")),
        ("halve", own, Err("there is no task halve, in the package or registered")),
    ];
    for (name, version, want) in cases {
        let mut node = call("n0", name, from("", "n"));
        node["taskNode"]["referenceId"] = json!({"project": "other", "name": name, "version": version});
        let mut own = entities([workflow("w", json!([node]))]).into_library();
        Registration { project: "p".into(), domain: "d".into(), version: "v".into() }.fill_all(&mut own);
        let (root, mut entities) = (own.workflows[0].clone(), entities([]));
        entities.tasks.clear();
        entities.add(own);
        match (entities.link(&root, &|wanted| Ok(registry(wanted))), want) {
            (Ok(definition), Ok(want)) => {
                let versions: Vec<_> = definition.tasks.values().map(|task| task.id.clone().unwrap().version).collect();
                assert_eq!(versions, [want], "{name} {version}");
            }
            (Err(error), Err(want)) => assert!(error.to_string().starts_with(want), "{error}"),
            (got, _) => panic!("{name} {version}: {got:?}"),
        }
    }
}

#[test]
fn a_dynamic_task_calls_the_launch_plans_in_its_object_and_the_registered_ones() {
    let embedded: Embedded = serde_json::from_str(include_str!("../../fixtures/definitions-v1.json")).unwrap();
    assert_eq!(embedded.open().unwrap(), package("own", "v"));
    let plan = |id: &str, name: &str, version: &str| {
        let inputs = json!([{"var": "n", "binding": {"scalar": {"primitive": {"integer": 1}}}}]);
        json!({"id": id, "inputs": inputs, "workflowNode": {"launchplanRef": {"name": name, "version": version}}})
    };
    let job = json!({"nodes": [plan("dn0", "own", "v"), plan("dn1", "triple", "v1"), plan("dn2", "triple", "v2")]});
    let compile = |plans| dynamic(serde_json::from_value(job.clone()).unwrap(), None, None, plans);
    let found = |wanted: &Reference| Ok(registry(wanted));
    let definition = compile(LaunchPlans::Within(Some(&embedded), &found)).unwrap();
    assert_eq!((definition.sub_workflows.len(), definition.tasks.len()), (3, 3));
    assert!(compile(LaunchPlans::Flyteadmin).unwrap().sub_workflows.is_empty());
    assert!(matches!(compile(LaunchPlans::Within(None, &found)), Err(CompileError::Unresolved("launch plan", _))));
}
